"""Tuning one kernel: its trials, its next batch, and whether its best plan really is better."""

from __future__ import annotations

import math
import statistics
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from loopgrad.costmodel.transfer import Learner
from loopgrad.schedule import traffic
from loopgrad.schedule.plan import Plan
from loopgrad.store import queries
from loopgrad.store.database import COMPILER
from loopgrad.store.queries import KernelTrials, Trial
from loopgrad.targets.interface import Rates
from loopgrad.tuning.bench import Bench
from loopgrad.tuning.runner import sample_seconds
from loopgrad.tuning.search import Search
from loopgrad.tuning.tasks import Task

_LEAST_ROUNDS, _MOST_ROUNDS, _CANDIDATE_SECONDS = 3, 7, 0.02
_FINAL_ROUNDS, _AB_ROUNDS = 9, 15
_FINALISTS = 5
_LEAST_GAIN, _LEAST_WINS = 1.01, 0.75
_LEAST_HEADROOM = 0.05  # Every kernel is assumed to be at least this far from its roofline.
_PATIENCE = 24  # This many trials without a gain halve a kernel's priority.
_HALF_LIFE, _LEAST_HOPE = 32, 0.02  # The same for its hope, and what that starts from at the least.


class Improvement(NamedTuple):
    plan: Plan
    before: float
    after: float
    """Seconds for a call, with the current plan and with this one."""
    speedup: float
    """The speed-up over the default plan."""


class KernelTuner:
    def __init__(
        self, task: Task, bench: Bench, rates: Rates, learner: Learner, strategy: str, seed: int
    ) -> None:
        self.task, self._bench, self.space = task, bench, task.space(rates)
        self.search = Search(self.space, learner, strategy, [seed, zlib.crc32(task.key.encode())])
        self.trials: dict[Plan, Trial] = {}
        self.pending: list[Plan] = []
        """Plans to try before any that the search proposes."""
        self.is_exhausted, self._trials_since_gain = False, 0
        self._rates = rates
        work = traffic.flops(task.shape), task.shape.itemsize, traffic.moved_bytes(task.shape)
        self.roofline = task.own_rates(rates).least_seconds(task.options.machine, *work)

    @property
    def best(self) -> float:
        return min((each.seconds for each in self.trials.values()), default=math.inf)

    @property
    def round_seconds(self) -> float:
        """About how long it takes to time one plan once."""
        default = self.trials.get(self.task.default)
        seconds = default.seconds if default else self.roofline
        # A simulated time is cached, so measuring it again costs nothing.
        return sample_seconds(0 if self.task.is_simulated else seconds)

    def priority(self, calls: int, guess: float) -> float:
        """The time that tuning might still save. `guess` is a call's time before any trial."""
        best = self.best if self.trials else guess
        headroom = max(best - self.roofline, _LEAST_HEADROOM * best)
        return calls * headroom / (1 + self._trials_since_gain / _PATIENCE)

    def hope(self, guess: float) -> float:
        """The share of its time that more trials may still save. Unlike `priority`, it runs out."""
        best = self.best if self.trials else guess
        if self.is_exhausted or not 0 < best < math.inf:
            return 0
        fading: float = 0.5 ** (self._trials_since_gain / _HALF_LIFE)
        return max(1 - self.roofline / best, _LEAST_HOPE) * fading

    def remember(self, trials: Sequence[Trial]) -> None:
        new = [each for each in trials if each.plan not in self.trials]
        if new:
            self.trials.update((each.plan, each) for each in new)
            self.search.record(self.space.rows([x.plan for x in new]), [x.seconds for x in new])

    def _next(self, count: int, progress: float) -> list[Plan]:
        self.pending = [plan for plan in self.pending if plan not in self.trials]
        if self.pending:
            return self.pending[:count]
        if self.task.default not in self.trials:
            self.search.exclude(self.space.rows([self.task.default]))
        return self.space.plans(self.search.propose(count, progress))

    def step(self, count: int, progress: float, deadline: float) -> list[Trial]:
        """Measure and store a batch, and return it."""
        default, best = self.task.default, self.best
        if not (plans := self._next(count, progress)):
            self.is_exhausted = True
            return []
        known = self.trials.get(default)
        lead = best / known.seconds if known else 1.0
        rounds = max(_LEAST_ROUNDS, min(_MOST_ROUNDS, int(_CANDIDATE_SECONDS / self.round_seconds)))
        measurement = self._bench.measure(
            self.task, plans, rounds, lead, deadline - time.monotonic()
        )
        default_trial = known or Trial(default, measurement.seconds)
        trials = [
            Trial(p, default_trial.seconds * x.ratio, x.failure)
            for p, x in zip(plans, measurement.timings, strict=True)
        ]
        task = self.task
        queries.add_trials(
            KernelTrials(
                task.key, task.shape, task.machine, self._rates, COMPILER, [default_trial, *trials]
            )
        )
        self.remember([default_trial, *trials])
        self._trials_since_gain = (
            0 if self.best * _LEAST_GAIN < best else self._trials_since_gain + len(trials)
        )
        return trials

    def saving(self, current: Plan) -> float:
        """The share of the current plan's time that the best trial seems to save."""
        trial = self.trials.get(current)
        return 1 - self.best / trial.seconds if trial and not trial.failure else 0

    def finalists(self, current: Plan) -> list[Plan]:
        """The fastest plans, of those that seem to beat the current one."""
        limit = self.trials[current].seconds if current in self.trials else math.inf
        faster = sorted(
            (x for x in self.trials.values() if x.seconds < limit), key=lambda x: x.seconds
        )
        return [each.plan for each in faster[:_FINALISTS]]

    def confirming_seconds(self) -> float:
        return self.round_seconds * ((_FINALISTS + 1) * (_FINAL_ROUNDS + 1) + 3 * (_AB_ROUNDS + 1))

    def confirm(self, current: Plan, deadline: float) -> Improvement | None:
        """Check that the best plan beats the current one, since the least of noisy times is luck.

        A final round among the fastest plans picks one. An A/B measurement against the current
        plan then decides, on times that played no part in the choice.
        """

        def rounds(most: int, plans: int) -> int:
            affordable = (deadline - time.monotonic()) / 2 / (self.round_seconds * (plans + 1))
            return int(max(_LEAST_ROUNDS, min(most, affordable)))

        if not (plans := self.finalists(current)):
            return None
        if len(plans) > 1:
            count = rounds(_FINAL_ROUNDS, len(plans))
            timings = self._bench.measure(
                self.task, plans, count, 1.0, deadline - time.monotonic()
            ).timings
            plans = [min(zip(plans, timings, strict=True), key=lambda pair: pair[1].ratio)[0]]
        count = rounds(_AB_ROUNDS, 2)
        measurement = self._bench.measure(
            self.task, [current, *plans], count, None, deadline - time.monotonic()
        )
        old, new = measurement.timings
        if old.failure or new.failure:
            return None
        gains = [x / y for x, y in zip(old.ratios, new.ratios, strict=True)]
        gain, wins = statistics.median(gains), statistics.fmean(each > 1 for each in gains)
        if gain < _LEAST_GAIN or wins < _LEAST_WINS:
            return None
        before = measurement.seconds * old.ratio
        return Improvement(plans[0], before, before / gain, gain / old.ratio)
