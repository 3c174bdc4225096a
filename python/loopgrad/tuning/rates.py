"""Measuring a machine's peak arithmetic and its bandwidths."""

from __future__ import annotations

import string
import time
from pathlib import Path

from mlir import ir

from loopgrad.hardware import machine
from loopgrad.hardware.description import Cpu
from loopgrad.hardware.devices import Npu
from loopgrad.hardware.machine import Rates
from loopgrad.ir.context import compiling
from loopgrad.ir.sched import kernel
from loopgrad.targets.cpu.plans import features
from loopgrad.targets.npu.plans.meaning import SIDE
from loopgrad.tuning import tasks
from loopgrad.tuning.bench import Bench

_ROWS = 384  # For each thread.
_MEMORY_BYTES = 64 << 20


def _modelled(npu: Npu) -> Rates:
    """The arithmetic is that of 16-bit products, which no kernel passes."""
    hertz, most = npu.clock_mhz * 1e6, npu.vector_cores * npu.core_bandwidth
    bandwidth = hertz * min(npu.total_bandwidth, most)
    return Rates(hertz * npu.cube_cores * 2 * SIDE**3, bandwidth, bandwidth)


def measure(bench: Bench, deadline: float) -> Rates:
    hardware, threads = bench.hardware, bench.threads
    if isinstance(hardware, Npu):
        return _modelled(hardware)
    template = string.Template(Path(__file__).with_name("probes.mlir").read_text())

    def seconds_and_task(number: int, extent: int, rounds: int) -> tuple[float, tasks.Task]:
        with compiling():
            module = ir.Module.parse(template.substitute(n=extent))
            task = tasks.isolate(kernel.in_module(module.operation)[number], hardware, threads)
        # A machine that has just woken is slow for a while, and these are roofs.
        races = (bench.race(task, [], rounds, None, deadline - time.monotonic()) for _ in range(3))
        return min(race.seconds for race in races), task

    seconds, product = seconds_and_task(
        0, _ROWS * (threads if isinstance(hardware, Cpu) else min(hardware.cores, 8)), 12
    )
    sizes = (machine.of(hardware, threads).cached_bytes // 2, 6), (_MEMORY_BYTES, 1)
    bandwidths = (size / seconds_and_task(1, size // 16, rounds)[0] for size, rounds in sizes)
    return Rates(features.flops(product.shape) / seconds, *bandwidths)
