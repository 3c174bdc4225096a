"""Describing the machine that we run on, and finding the description that a target names."""

from __future__ import annotations

import dataclasses
import functools
import os
from pathlib import Path

from loopgrad.errors import Error
from loopgrad.hardware.description import BUILT_IN, Hardware, read
from loopgrad.ir import _compiler

_PLANNED = ("cuda", "opencl", "npu")
_MAX_THREADS = 1024
# The families of features that LLVM uses without being asked. Virtual machines hide many others.
_GENERATED = (
    *"sse ssse avx fma f16c xop bmi tbm lzcnt popcnt movbe gfni egpr ndd push2pop2 ccmp".split(),
    *"sve sme dotprod fullfp16 i8mm lse".split(),
)
_unfiled: dict[str, Hardware] = {}


@functools.cache
def host_triple() -> str:
    return str(_compiler.host_machine()[0])


@functools.cache
def host_features(sign: str = "+") -> frozenset[str]:
    """The features that this CPU has, or with "-" those that it is known to lack."""
    flags = _compiler.host_machine()[2].split(",")
    return frozenset(flag[1:] for flag in flags if flag.startswith(sign))


def runs_here(hardware: Hardware) -> bool:
    architecture = host_triple().split("-")[0].replace("arm64", "aarch64")
    if hardware.architecture != architecture or not host_features().issuperset(hardware.requires):
        return False
    # `requires` may be incomplete, and an instruction that the CPU lacks would end the process.
    lacking = hardware.features & host_features("-")
    return not any(name.startswith(_GENERATED) for name in lacking)


def _cache_sizes() -> dict[int, int]:
    """The bytes of each level of data cache, where the system tells them."""
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = ((cache / n).read_text().strip() for n in ("level", "type", "size"))
            if kind != "Instruction":
                sizes[int(level)] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return {level: size for level, size in sizes.items() if size}


@functools.cache
def host() -> Hardware:
    """The widest built-in description that runs here, with this machine's processor and caches."""
    usable = [each for each in map(read, BUILT_IN.values()) if runs_here(each)]
    if not usable:
        raise Error("this CPU is not supported: loopgrad needs x86-64 with SSE4.2, or 64-bit Arm")
    _, cpu, features = _compiler.host_machine()
    best = max(usable, key=lambda each: each.vector_bytes)
    sizes = _cache_sizes()
    return dataclasses.replace(
        best,
        llvm_cpu=cpu,
        llvm_features=features,
        l1_bytes=sizes.get(1, best.l1_bytes),
        l2_bytes=sizes.get(2, best.l2_bytes),
    )


def name_for(hardware: Hardware) -> str:
    """A target's name, in this process, for a description that has no file. Passes take names."""
    name = f"<hardware {hash(hardware):x}>"
    _unfiled[name] = hardware
    return name


def resolve(target: str) -> Hardware:
    """The description for "cpu", for a built-in name, or in a file."""
    if target == "cpu":
        return host()
    if target in _unfiled:
        return _unfiled[target]
    if target in _PLANNED:
        raise Error(f'the target "{target}" is not available in this release; use "cpu"')
    if target not in BUILT_IN and not os.path.exists(target):
        known = ", ".join(f'"{name}"' for name in ("cpu", *BUILT_IN))
        raise Error(
            f'unknown target "{target}": use {known}, or the path of a hardware description'
        )
    return read(BUILT_IN.get(target, Path(target)))


def usable_cores() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, int(quota) // int(period)))
    except (OSError, ValueError):
        return cores


def thread_count() -> int:
    """LOOPGRAD_NUM_THREADS, or else the number of cores that this process may use."""
    text = os.environ.get("LOOPGRAD_NUM_THREADS", "").strip()
    if not text:
        return min(usable_cores(), _MAX_THREADS)
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= _MAX_THREADS):
        raise Error(f"LOOPGRAD_NUM_THREADS must be from 1 to {_MAX_THREADS}, not '{text}'")
    return int(text)
