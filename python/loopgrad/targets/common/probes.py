"""Measuring a machine's peak arithmetic and its bandwidths, with the kernels of probes.mlir."""

from __future__ import annotations

import string
from pathlib import Path

from loopgrad.schedule.traffic import flops
from loopgrad.targets.interface import KernelTimer, Rates

_PRODUCT, _COPY = 0, 1
_ROWS_PER_CORE = 384
_MEMORY_BYTES = 64 << 20


def measure(time_kernel: KernelTimer, cores: int, cached_bytes: int) -> Rates:
    template = string.Template(Path(__file__).with_name("probes.mlir").read_text())

    def bandwidth(size: int, rounds: int) -> float:
        # The copy reads and writes eight bytes for each element.
        return size / time_kernel(template.substitute(n=size // 16), _COPY, rounds)[0]

    seconds, shape = time_kernel(template.substitute(n=_ROWS_PER_CORE * cores), _PRODUCT, 12)
    return Rates(
        flops(shape) / seconds, bandwidth(cached_bytes // 2, 6), bandwidth(_MEMORY_BYTES, 1)
    )
