"""Predicting what tuning a kernel will save, before any trial."""

from __future__ import annotations

from typing import NoReturn

from loopgrad.targets.interface import Rates, Target

_ATTAINABLE = 0.75  # The share of the roofline that the best plans reach.
_CLOSED = 0.5  # The share of the gap to that which tuning is expected to close.


def _never_timed(*_: object) -> NoReturn:
    raise AssertionError("a simulated chip's rates follow from its description")


def _described_rates(hardware: Target, threads: int) -> Rates:
    if hardware.is_simulated:
        return hardware.rates(threads, _never_timed)
    chip = hardware.chip_for_choices()
    cores = chip.cores if hardware.has_device else threads
    return Rates(1e9 * chip.gflops * cores, 1e9 * chip.cache_gbs * cores, 1e9 * chip.memory_gbs)


def saving(
    hardware: Target, threads: int, seconds: float, flops: float, moved: int, itemsize: int = 4
) -> float:
    """The seconds that a call of a kernel may lose, from its distance to the chip's roofline."""
    rates = _described_rates(hardware, threads)
    least = rates.least_seconds(hardware.machine(threads), flops, itemsize, moved)
    launch = hardware.chip_for_choices().launch_ns * 1e-9
    return _CLOSED * max(0.0, seconds - launch - least / _ATTAINABLE)
