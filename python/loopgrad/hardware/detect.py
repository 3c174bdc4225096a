"""Describing the machine that we run on, and finding the description that a target names."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import TypeVar

from loopgrad.errors import Error
from loopgrad.hardware.description import BUILT_IN, CPUS, Cpu, Description, read
from loopgrad.hardware.devices import CHIPS, Accelerator, Gpu
from loopgrad.ir import _compiler
from loopgrad.runtime import device
from loopgrad.support.cores import thread_count as thread_count
from loopgrad.support.cores import usable_cores as usable_cores

_Kind = TypeVar("_Kind")

FAMILIAR = "cpu", "opencl", "cuda", "npu"
# The families of features that LLVM uses without being asked. Virtual machines hide many others.
_GENERATED = (
    *"sse ssse avx fma f16c xop bmi tbm lzcnt popcnt movbe gfni egpr ndd push2pop2 ccmp".split(),
    *"sve sme dotprod fullfp16 i8mm lse".split(),
)
_unfiled: dict[str, Description] = {}


@functools.cache
def host_triple() -> str:
    return str(_compiler.host_machine()[0])


@functools.cache
def host_features(sign: str = "+") -> frozenset[str]:
    """The features that this CPU has, or with "-" those that it is known to lack."""
    flags = _compiler.host_machine()[2].split(",")
    return frozenset(flag[1:] for flag in flags if flag.startswith(sign))


def open_device(hardware: Accelerator) -> device.Device:
    """Raises Error, which says what to install, if there is none."""
    return device.open_for(dataclasses.asdict(hardware))


def runs_here(hardware: Description) -> bool:
    if not isinstance(hardware, Cpu):
        with contextlib.suppress(Error):
            return bool(open_device(hardware))
        return False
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
def host() -> Cpu:
    """The widest built-in description that runs here, with this machine's processor and caches."""
    usable = [x for x in map(read, CPUS.values()) if isinstance(x, Cpu) and runs_here(x)]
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


@functools.cache
def _present_gpu(api: str) -> Gpu:
    """This machine's GPU. Without one, a common kind, for which code can still be made."""
    usual = read(BUILT_IN["sm_80" if api == "cuda" else "opencl-generic"])
    assert isinstance(usual, Gpu)
    try:
        found = device.open_for({"family": "gpu", "api": api}).facts()
    except Error:
        return usual
    if api == "cuda":
        known = [chip for chip in CHIPS if int(chip[3:]) <= found["capability"]] or CHIPS[:1]
        usual = dataclasses.replace(usual, chip=known[-1], tensor_cores=known[-1] != CHIPS[0])
    return dataclasses.replace(
        usual,
        name=found["name"],
        cores=found["cores"],
        max_threads=min(usual.max_threads, found["max_threads"]),
        shared_bytes=min(usual.shared_bytes, found["shared_bytes"]),
        has_f64=found["has_f64"],
        plain_barriers=found.get("plain_barriers", False),
        cpu_vector_bytes=found.get("cpu_vector_bytes", 0),
    )


def name_for(hardware: Description) -> str:
    """A target's name, in this process, for a description that has no file. Passes take names."""
    name = f"<hardware {hash(hardware):x}>"
    _unfiled[name] = hardware
    return name


def resolve(target: str) -> Description:
    """The description of this machine's hardware, of a built-in kind, or in a file."""
    if target == "cpu":
        return host()
    if target in _unfiled:
        return _unfiled[target]
    if target in ("opencl", "cuda"):
        return _present_gpu(target)
    target = "npu-910b" if target == "npu" else target
    if target not in BUILT_IN and not os.path.exists(target):
        known = ", ".join(f'"{name}"' for name in (*FAMILIAR, *BUILT_IN))
        raise Error(
            f'unknown target "{target}": use {known}, or the path of a hardware description'
        )
    return read(BUILT_IN.get(target, Path(target)))


def resolve_as(kind: type[_Kind], target: str) -> _Kind:
    """As `resolve`, for a pass that serves one family."""
    found = resolve(target)
    if not isinstance(found, kind):
        raise Error(f'this cannot be done for "{target}", whose family is {found.family}')
    return found


def accelerator(target: str) -> Accelerator:
    if isinstance(found := resolve(target), Cpu):
        raise Error(f'this cannot be done for "{target}", which is a CPU')
    return found
