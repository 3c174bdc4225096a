"""What LLVM and the operating system say of the processor that we run on."""

from __future__ import annotations

import functools
from pathlib import Path

from loopgrad.ir import _compiler


@functools.cache
def triple() -> str:
    return str(_compiler.host_machine()[0])


def architecture() -> str:
    return triple().split("-")[0].replace("arm64", "aarch64")


@functools.cache
def features(sign: str = "+") -> frozenset[str]:
    """The features that this CPU has, or with "-" those that it is known to lack."""
    flags = _compiler.host_machine()[2].split(",")
    return frozenset(flag[1:] for flag in flags if flag.startswith(sign))


def cache_sizes() -> dict[int, int]:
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
