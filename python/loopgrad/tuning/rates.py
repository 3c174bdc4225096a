"""Measuring a machine's peak arithmetic and its bandwidths."""

from __future__ import annotations

import time

from mlir import ir

from loopgrad.ir.context import compiling
from loopgrad.ir.sched import kernel
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.interface import Rates
from loopgrad.tuning import tasks
from loopgrad.tuning.bench import Bench


def measure(bench: Bench, deadline: float) -> Rates:
    hardware, threads = bench.hardware, bench.threads

    def time_kernel(text: str, number: int, rounds: int) -> tuple[float, KernelShape]:
        with compiling():
            module = ir.Module.parse(text)
            task = tasks.isolate(kernel.in_module(module.operation)[number], hardware, threads)
        # A machine that has just woken is slow for a while, and these rates are peaks.
        measurements = (
            bench.measure(task, [], rounds, None, deadline - time.monotonic()) for _ in range(3)
        )
        return min(measurement.seconds for measurement in measurements), task.shape

    return hardware.rates(threads, time_kernel)
