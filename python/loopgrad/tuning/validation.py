"""End-to-end validation of new plans. A kernel that is faster alone can slow the others down."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Mapping
from typing import NamedTuple

from loopgrad.driver.loading import Code
from loopgrad.schedule.plan import Plan
from loopgrad.store import plans
from loopgrad.tuning.bench import timing_lock
from loopgrad.tuning.extraction import Program

_ROUNDS, _SAMPLE_SECONDS, _LONG_SECONDS = 9, 2e-3, 0.05
# Most of the program may be unchanged, so noise can make good plans seem slightly slower.
_LEAST_SPEEDUP = 0.98


class Outcome(NamedTuple):
    before: float
    after: float
    """Seconds for a call of the program."""
    kept: list[str]
    """The keys of the kernels whose new plans passed."""


class Validation:
    def __init__(self, program: Program, compile_seconds: float, deadline: float) -> None:
        self._program, self._deadline = program, deadline
        self._lenders: Mapping[str, str] = {}
        wanted = 2 * _ROUNDS * max(program.seconds, _SAMPLE_SECONDS)
        self.seconds = compile_seconds + 2 * min(wanted, 3 * program.seconds + 0.2)
        """The time to set aside for one attempt."""

    def _timed(self, code: Code, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            code.run(self._program.inputs())
        return (time.perf_counter() - start) / count

    def _compare(self, new: Mapping[str, Plan]) -> tuple[float, float]:
        """A call's seconds with the current plans and with these, interleaved."""
        program, codes = self._program, [self._program.code]
        if new:
            stored = plans.stored(program.code.options.machine)
            lenders = {key: shape for key, shape in self._lenders.items() if key in new}
            codes.append(program.with_options(plans=stored.with_plans(new, lenders)))
        tries = 2 if program.seconds < _LONG_SECONDS else 1
        times: list[list[float]] = []
        with timing_lock(is_timing=True, deadline=self._deadline):
            one = self._timed(codes[0], 1) if tries > 1 else program.seconds
            count = math.ceil(_SAMPLE_SECONDS / one)
            for number in range(_ROUNDS):
                is_needed = bool(new) and number == 0
                if is_needed or time.monotonic() + 2 * tries * count * one < self._deadline:
                    times.append([min(self._timed(x, count) for _ in range(tries)) for x in codes])
        before = statistics.median([row[0] for row in times] or [one])
        return before, before * statistics.median([row[-1] / row[0] for row in times] or [1])

    def run(self, new: Mapping[str, Plan], lenders: Mapping[str, str]) -> Outcome:
        """Drop the last half of the plans until the rest pass. Give the most promising first.

        `lenders` has the shapes of those that will also serve kernels of nearby sizes.
        """
        kept, self._lenders = list(new), lenders
        while True:
            before, after = self._compare({key: new[key] for key in kept})
            if before >= _LEAST_SPEEDUP * after:
                return Outcome(before, after, kept)
            kept = kept[: len(kept) // 2]
            if not kept or time.monotonic() + self.seconds > self._deadline:
                return Outcome(before, before, [])
