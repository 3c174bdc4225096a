"""Tuning a program for one kind of machine: sharing out the time, and keeping what is better."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from loopgrad.costmodel import files
from loopgrad.costmodel.model import Group
from loopgrad.costmodel.transfer import Learner
from loopgrad.store import queries
from loopgrad.store.database import COMPILER
from loopgrad.tuning import rates, training
from loopgrad.tuning.bench import Bench, timing_lock
from loopgrad.tuning.extraction import KernelGroup, Program
from loopgrad.tuning.kernels import Improvement, KernelTuner
from loopgrad.tuning.results import TunedKernel, Tuning
from loopgrad.tuning.validation import Validation
from loopgrad.tuning.workers import Failure, OutOfTime

_HISTORY_TRIALS = 600  # How many trials of this machine's other kernels the model sees.
_INHERITED = 4  # How many of an earlier compiler's best plans are tried again.
_SPARE_SECONDS = 0.4


class Settings(NamedTuple):
    start: float
    seconds: float
    trials: float
    """The limits on time and on trials. Either may be infinite."""
    seed: int
    model: str
    strategy: str
    pretrained: bool


class Session:
    def __init__(self, program: Program, bench: Bench, settings: Settings) -> None:
        self._bench, self._settings = bench, settings
        self.machine = bench.hardware.machine(bench.threads)
        self._deadline = settings.start + settings.seconds
        start = time.monotonic()
        self._groups = program.extract_tasks(bench.hardware, bench.threads)
        self._validation: Validation | None = None
        # In a simulator, kernels do not disturb each other.
        if self.machine == program.code.options.machine and not bench.hardware.is_simulated:
            self._validation = Validation(program, time.monotonic() - start, self._deadline)
        self._tuners: dict[str, KernelTuner] = {}
        self._history: list[Group] = []
        self.trials = self.failed = 0
        self.curve: list[tuple[float, int, float]] = []
        self.stopped = threading.Event()

    # Starting.

    def _prepare(self) -> None:
        settings, rows = self._settings, queries.dump(self.machine)
        known = queries.rates_in(rows).get(str(self.machine)) or rates.measure(
            self._bench, self._deadline
        )
        base = training.start_for(self.machine, settings.model) if settings.pretrained else None
        self._learner = Learner(files.kind_named(settings.model), base, settings.seed)
        for group in self._groups:
            if group.task is not None:
                tuner = KernelTuner(
                    group.task, self._bench, known, self._learner, settings.strategy, settings.seed
                )
                self._tuners[group.key] = tuner
                if group.plan != group.task.default:
                    tuner.pending.append(group.plan)
        self._resume(rows)
        self._learn()

    def _resume(self, rows: queries.Rows) -> None:
        """Load these kernels' stored trials, and the latest trials of others to learn from."""
        own = [row for row in rows["trials"] if row[1] in self._tuners]
        others = [row for row in rows["trials"] if row[1] not in self._tuners]
        for stored in queries.trials_in({**rows, "trials": own + others[-_HISTORY_TRIALS:]}):
            tuner = self._tuners.get(stored.key)
            if tuner is not None and stored.compiler == COMPILER:
                tuner.remember(stored.trials)
                continue
            if tuner is not None:
                best = sorted(stored.trials, key=lambda each: each.seconds)[:_INHERITED]
                tuner.pending += [x.plan for x in best if x.plan not in tuner.pending]
            if self._settings.pretrained:
                self._history.append(training.group_of(stored))

    def _learn(self) -> None:
        if self._settings.strategy != "random":
            measured = (tuner.search.group for tuner in self._tuners.values())
            self._learner.learn([*self._history, *filter(None, measured)])

    # Searching.

    def _tuned(self) -> list[tuple[KernelGroup, KernelTuner]]:
        return [
            (group, self._tuners[group.key]) for group in self._groups if group.key in self._tuners
        ]

    def _speedup(self) -> float:
        """The speed-up of all the kernels together, as their trials suggest."""
        before = sum(group.seconds for group in self._groups)
        after = before - sum(
            group.seconds * tuner.saving(group.plan) for group, tuner in self._tuned()
        )
        return before / after if after else 1.0

    def _closing_seconds(self) -> float:
        """The time to reserve for confirming the best plans, and for end-to-end validation."""
        confirming = sum(
            x.confirming_seconds() for group, x in self._tuned() if x.finalists(group.plan)
        )
        validating = self._validation.seconds if self._validation else 0
        return min(self._settings.seconds / 2, 1.5 * confirming + validating + _SPARE_SECONDS)

    def _most_promising(self) -> tuple[KernelGroup, KernelTuner] | None:
        open_ = [(group, tuner) for group, tuner in self._tuned() if not tuner.is_exhausted]
        return max(open_, key=lambda x: x[1].priority(x[0].calls, x[0].seconds_each), default=None)

    def _search(self, report: Callable[[Session], None]) -> None:
        settings, start = self._settings, time.monotonic()
        per_trial: dict[str, float] = {}
        while not self.stopped.is_set() and (chosen := self._most_promising()):
            group, tuner = chosen
            now, end = time.monotonic(), self._deadline - self._closing_seconds()
            affordable = (end - now) / 1.2 / per_trial.get(group.key, 0.05 + 6 * group.seconds_each)
            count = int(min(self._bench.batch, settings.trials - self.trials, affordable))
            if count < 1:
                return
            progress = max(self.trials / settings.trials, (now - start) / (end - start))
            try:
                trials = tuner.step(count, progress, min(self._deadline, end + 0.2))
            except Failure as failure:
                tuner.is_exhausted, group.note = True, f"cannot be timed: {failure}"
                continue
            self.trials += len(trials)
            self.failed += sum(bool(each.failure) for each in trials)
            self.curve.append((time.monotonic() - settings.start, self.trials, self._speedup()))
            report(self)
            with timing_lock(is_timing=False, deadline=self._deadline):
                self._learn()
            per_trial[group.key] = (time.monotonic() - now) / max(1, len(trials))

    # Closing.

    def _confirm(self) -> dict[str, Improvement]:
        """The plans that beat the current ones when measured again, the most promising first."""
        found: dict[str, Improvement] = {}
        validating = self._validation.seconds if self._validation else 0
        deadline = self._deadline - min(validating, self._settings.seconds / 4)
        for group, tuner in sorted(
            self._tuned(), key=lambda x: -x[0].seconds * x[1].saving(x[0].plan)
        ):
            try:
                improvement = None if self.stopped.is_set() else tuner.confirm(group.plan, deadline)
            except Failure as failure:
                group.note = f"cannot be timed: {failure}"
            except OutOfTime:
                group.note = "out of time; tune again"
            else:
                if improvement:
                    found[group.key] = improvement
        return found

    def _row(self, group: KernelGroup, improvement: Improvement | None) -> TunedKernel:
        tuner, before = self._tuners.get(group.key), group.seconds_each
        if (
            tuner is not None
            and group.plan in tuner.trials
            and not tuner.trials[group.plan].failure
        ):
            before = tuner.trials[group.plan].seconds
        plan, before, after, _ = improvement or (group.plan, before, before, 1)
        trials, roofline = (len(tuner.trials), tuner.roofline) if tuner else (0, None)
        figures = group.calls, trials, before, after, roofline
        return TunedKernel(
            group.key, group.span, *figures, str(plan), bool(improvement), group.note
        )

    def run(self, report: Callable[[Session], None]) -> Tuning:
        if any(group.task for group in self._groups):
            with contextlib.suppress(OutOfTime):
                self._prepare()
                self._search(report)
        improvements, before, after = self._confirm(), None, None
        if self._validation is not None and not self.stopped.is_set():
            before, after, kept = self._validation.run({k: x.plan for k, x in improvements.items()})
            for group in self._groups:
                if group.key in improvements and group.key not in kept:
                    del improvements[group.key]
                    group.note = "faster alone, but not in the program"
        if improvements and not self.stopped.is_set():
            queries.set_plans(
                self.machine, {key: (x.plan, x.speedup) for key, x in improvements.items()}
            )
        rows = [self._row(group, improvements.get(group.key)) for group in self._groups]
        counts = self.trials, self.failed, sum(x.search.scored for x in self._tuners.values())
        seconds = time.monotonic() - self._settings.start
        return Tuning(self.machine.label, before, after, rows, *counts, seconds, self.curve)
