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


@functools.cache
def host_triple() -> str:
    return str(_compiler.host_machine()[0])


@functools.cache
def host_features() -> frozenset[str]:
    return frozenset(flag[1:] for flag in _compiler.host_machine()[2].split(",") if flag[:1] == "+")


def runs_here(hardware: Hardware) -> bool:
    architecture = host_triple().split("-")[0].replace("arm64", "aarch64")
    return hardware.architecture == architecture and host_features().issuperset(hardware.requires)


def _cache_sizes() -> dict[str, int]:
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = ((cache / n).read_text().strip() for n in ("level", "type", "size"))
            if level in "12" and kind != "Instruction":
                sizes[f"l{level}_bytes"] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return {name: size for name, size in sizes.items() if size}


@functools.cache
def host() -> Hardware:
    """The widest built-in description that runs here, with this machine's processor and caches."""
    usable = [each for each in map(read, BUILT_IN.values()) if runs_here(each)]
    if not usable:
        raise Error("this CPU is not supported: loopgrad needs x86-64 with SSE4.2, or 64-bit Arm")
    _, cpu, features = _compiler.host_machine()
    best = max(usable, key=lambda each: each.vector_bytes)
    return dataclasses.replace(best, llvm_cpu=cpu, llvm_features=features, **_cache_sizes())  # type: ignore[arg-type]


def resolve(target: str) -> Hardware:
    """The description for "cpu", for a built-in name, or in a file."""
    if target == "cpu":
        return host()
    if target in _PLANNED:
        raise Error(f'the target "{target}" is not available in this release; use "cpu"')
    if target not in BUILT_IN and not os.path.exists(target):
        known = ", ".join(f'"{name}"' for name in ("cpu", *BUILT_IN))
        raise Error(
            f'unknown target "{target}": use {known}, or the path of a hardware description'
        )
    return read(BUILT_IN.get(target, Path(target)))


def _usable_cores() -> int:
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
        return min(_usable_cores(), _MAX_THREADS)
    if not (text.isascii() and text.isdigit() and 1 <= int(text) <= _MAX_THREADS):
        raise Error(f"LOOPGRAD_NUM_THREADS must be from 1 to {_MAX_THREADS}, not '{text}'")
    return int(text)
