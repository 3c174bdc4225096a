"""Measuring a machine's peak arithmetic and its bandwidths."""

from __future__ import annotations

import string
import time
from pathlib import Path

from mlir import ir

from loopgrad.costmodel import features
from loopgrad.hardware.machine import Rates
from loopgrad.ir import kernel
from loopgrad.ir.context import compiling
from loopgrad.tuning import tasks
from loopgrad.tuning.bench import Bench

_ROWS = 384  # For each thread.
_MEMORY_BYTES = 64 << 20


def measure(bench: Bench, deadline: float) -> Rates:
    hardware, threads = bench.hardware, bench.threads
    template = string.Template(Path(__file__).with_name("probes.mlir").read_text())

    def seconds_and_task(number: int, extent: int) -> tuple[float, tasks.Task]:
        with compiling():
            module = ir.Module.parse(template.substitute(n=extent))
            task = tasks.isolate(kernel.in_module(module.operation)[number], hardware, threads)
        return bench.race(task, [], 2, None, deadline - time.monotonic()).seconds, task

    seconds, product = seconds_and_task(0, _ROWS * threads)
    sizes = hardware.l2_bytes * threads // 2, _MEMORY_BYTES
    bandwidths = (size / seconds_and_task(1, size // 16)[0] for size in sizes)
    return Rates(features.flops(product.shape) / seconds, *bandwidths)
