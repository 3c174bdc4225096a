"""An analytic estimate of a candidate's time, from its work and the chip's description."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from loopgrad.choices.candidates import Candidate, Traffic, Work
from loopgrad.choices.chip import Chip

_PRODUCT_SHARE, _ELEMENT_SHARE = 0.7, 0.45  # Of the peak.
_FUNCTION_OPS = {4: 14, 8: 24}  # By the size of an element.
_L1_SPEEDUP, _LAST_SHARE, _MEMORY_SHARE = 2.5, 0.55, 0.3  # Of a core's rate from its L2.
_CALL_SECONDS, _ROW_SECONDS = 15e-9, 2e-9
_OVERLAP = 0.6  # The share of the shorter of arithmetic and traffic that the longer hides.


class Terms(NamedTuple):
    """The seconds that each resource adds to a candidate's time."""

    flops: float
    products: float
    functions: float
    l1: float
    l2: float
    last: float
    memory: float
    launches: float
    calls: float
    rows: float

    @property
    def seconds(self) -> float:
        return sum(self)


_ONES = (1.0,) * len(Terms._fields)
_ARITHMETIC, _TRAFFIC = slice(0, 3), slice(3, 7)


def _misses(working_set: float, capacity: float) -> float:
    """The share of accesses that miss a cache. It rises from half the capacity to twice that."""
    return min(1.0, max(0.0, 0.5 + math.log2(max(working_set, 1) / capacity) / 2))


def _levels(traffic: Traffic, chip: Chip, busy: float) -> list[float]:
    """The bytes that come from each cache, and from memory."""
    own = traffic.working_set / (1 if traffic.is_private else busy)
    beyond_l1 = _misses(own, chip.l1_bytes)
    beyond_l2 = min(beyond_l1, _misses(own, chip.l2_bytes))
    beyond_last = min(beyond_l2, _misses(own * busy, chip.last_bytes))
    shares = 1 - beyond_l1, beyond_l1 - beyond_l2, beyond_l2 - beyond_last, beyond_last
    return [traffic.bytes * share for share in shares]


def _phase(work: Work, chip: Chip, factors: Sequence[float]) -> Terms:
    tasks = max(1.0, work.tasks)
    busy = tasks / math.ceil(tasks / chip.cores)
    peak, rate = chip.gflops * 1e9 * busy * 4 / max(4, work.itemsize), chip.cache_gbs * 1e9 * busy
    arithmetic = (
        work.flops / (peak * _ELEMENT_SHARE),
        work.product_flops / (peak * _PRODUCT_SHARE),
        work.functions * _FUNCTION_OPS[8 if work.itemsize > 4 else 4] / (peak * _ELEMENT_SHARE),
    )
    moved = [_levels(each, chip, busy) for each in work.traffic]
    l1, l2, last, memory = (sum(each[level] for each in moved) for level in range(4))
    traffic = (
        l1 / (rate * _L1_SPEEDUP),
        l2 / rate,
        last / (rate * _LAST_SHARE),
        memory / min(rate * _MEMORY_SHARE, chip.memory_gbs * 1e9),
    )
    launches = work.launches * chip.launch_ns * 1e-9
    if not chip.is_device:  # A kernel that is too short for threads is only called.
        threaded = (sum(arithmetic) + sum(traffic)) * (busy - 1)
        launches = min(launches, work.launches * _CALL_SECONDS + threaded)
    starts = launches, work.calls * _CALL_SECONDS / busy, work.rows * _ROW_SECONDS / busy
    found = [x * y for x, y in zip((*arithmetic, *traffic, *starts), factors, strict=True)]
    shorter = _ARITHMETIC if sum(found[_ARITHMETIC]) < sum(found[_TRAFFIC]) else _TRAFFIC
    found[shorter] = [(1 - _OVERLAP) * each for each in found[shorter]]
    return Terms._make(found)


def terms(candidate: Candidate, chip: Chip, factors: Sequence[float] = _ONES) -> Terms:
    """`factors` correct the time that each resource takes."""
    phases = [_phase(work, chip, factors) for work in candidate.work or [Work()]]
    return Terms._make(map(sum, zip(*phases, strict=True)))
