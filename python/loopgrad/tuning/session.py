"""Tuning a program for one kind of machine: sharing out the time, and keeping what is better."""

from __future__ import annotations

import contextlib
import math
import statistics
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from loopgrad._tuned import TunedKernel, Tuning
from loopgrad.costmodel import files
from loopgrad.costmodel.model import Group
from loopgrad.costmodel.transfer import Learner
from loopgrad.driver import plans
from loopgrad.driver.database import COMPILER
from loopgrad.driver.loading import Code
from loopgrad.driver.plans import Plans
from loopgrad.hardware.machine import Machine
from loopgrad.tuning import rates, store, training
from loopgrad.tuning.bench import Bench, turn
from loopgrad.tuning.kernels import KernelTuner, Verdict
from loopgrad.tuning.survey import Program, Use
from loopgrad.tuning.workers import Failure, OutOfTime

_HISTORY_TRIALS = 600  # Of other kernels on this machine, the latest first.
_INHERITED = 4  # The best plans of an earlier compiler that are tried again.
_CHECK_ROUNDS, _CHECK_SECONDS = 9, 2e-3
_TOLERATED = 0.98  # The program as a whole may seem this fast, since most of it may be unchanged.


class Settings(NamedTuple):
    start: float
    seconds: float
    trials: float
    """Either may be infinite."""
    seed: int
    model: str
    strategy: str
    pretrained: bool


def _timed(code: Code, program: Program, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        code.run(program.inputs)
    return (time.perf_counter() - start) / count


class Session:
    def __init__(self, program: Program, bench: Bench, settings: Settings) -> None:
        self._program, self._bench, self._settings = program, bench, settings
        self.machine = Machine.of(bench.hardware, bench.threads)
        self._deadline = settings.start + settings.seconds
        start = time.monotonic()
        self._uses = program.uses(bench.hardware, bench.threads)
        self._is_local = self.machine == program.code.target.machine
        # The closing check of the whole program compiles it once more, and runs it both ways.
        runs = 2 * min(
            2 * _CHECK_ROUNDS * max(program.seconds, _CHECK_SECONDS), 3 * program.seconds + 0.2
        )
        self._check_seconds = (time.monotonic() - start + runs) * self._is_local
        self._tuners: dict[str, KernelTuner] = {}
        self._history: list[Group] = []
        self.trials = self.failed = 0
        self.curve: list[tuple[float, int, float]] = []
        self.stopped = threading.Event()

    # Starting.

    def _prepare(self) -> None:
        settings, rows = self._settings, store.dump(self.machine)
        known = store.rates_in(rows).get(str(self.machine)) or rates.measure(
            self._bench, self._deadline
        )
        base = training.base_model(settings.model)[0] if settings.pretrained else None
        self._learner = Learner(files.kind_named(settings.model), base, settings.seed)
        for use in self._uses:
            if use.task is not None:
                tuner = KernelTuner(
                    use.task, self._bench, known, self._learner, settings.strategy, settings.seed
                )
                self._tuners[use.key] = tuner
                tuner.pending += [use.plan] * (use.plan != use.task.default)
        for record in reversed(store.records_in(rows)):
            own = self._tuners.get(record.key)
            if own is not None and record.compiler == COMPILER:
                own.remember(record.trials)
                continue
            if own is not None:
                best = sorted(record.trials, key=lambda each: each.seconds)[:_INHERITED]
                own.pending += [x.plan for x in best if not x.failure and x.plan not in own.pending]
            room = _HISTORY_TRIALS - sum(len(each.seconds) for each in self._history)
            if room > 0 and settings.pretrained:
                self._history.append(
                    training.group_of(record._replace(trials=record.trials[-room:]))
                )
        self._learn()

    def _learn(self) -> None:
        if self._settings.strategy != "random":
            groups = (tuner.search.group for tuner in self._tuners.values())
            self._learner.learn([*self._history, *filter(None, groups)])

    # Searching.

    def _tuned(self) -> list[tuple[Use, KernelTuner]]:
        return [(use, self._tuners[use.key]) for use in self._uses if use.key in self._tuners]

    def _speedup(self) -> float:
        """Of all the kernels together, by their trials."""
        before = after = sum(use.seconds for use in self._uses)
        for use, tuner in self._tuned():
            if (current := tuner.trials.get(use.plan)) and not current.failure:
                after -= use.seconds * (1 - tuner.best / current.seconds)
        return before / after if after else 1.0

    def _closing_seconds(self) -> float:
        confirming = sum(
            x.confirming_seconds() for use, x in self._tuned() if x.finalists(use.plan)
        )
        return min(self._settings.seconds / 2, self._check_seconds + 1.5 * confirming + 0.1)

    def _search(self, report: Callable[[Session], None]) -> None:
        settings, start = self._settings, time.monotonic()
        per_trial: dict[str, float] = {}
        while self.trials < settings.trials and not self.stopped.is_set():
            if not (open_ := [(use, x) for use, x in self._tuned() if not x.is_exhausted]):
                return
            use, tuner = max(open_, key=lambda x: x[1].claim(x[0].calls, x[0].seconds / x[0].calls))
            now, end = time.monotonic(), self._deadline - self._closing_seconds()
            affordable = (end - now) / per_trial.get(use.key, 0.05 + 6 * use.seconds / use.calls)
            if (
                count := int(
                    min(self._bench.batch, settings.trials - self.trials, affordable / 1.2)
                )
            ) < 1:
                return
            progress = max(self.trials / settings.trials, (now - start) / (end - start))
            try:
                trials = tuner.step(count, progress, min(self._deadline, end + 0.2))
            except Failure as failure:
                tuner.is_exhausted, use.note = True, f"cannot be timed: {failure}"
                continue
            self.trials += len(trials)
            self.failed += sum(bool(each.failure) for each in trials)
            self.curve.append((time.monotonic() - settings.start, self.trials, self._speedup()))
            report(self)
            with turn(is_timing=False, deadline=self._deadline):
                self._learn()
            per_trial[use.key] = (time.monotonic() - now) / max(1, len(trials))

    # Closing.

    def _confirm(self) -> dict[str, Verdict]:
        def gain(pair: tuple[Use, KernelTuner]) -> float:
            use, tuner = pair
            current = tuner.trials.get(use.plan)
            return (
                use.calls * (current.seconds - tuner.best) if current and not current.failure else 0
            )

        found = {}
        for use, tuner in sorted(self._tuned(), key=gain, reverse=True):
            try:
                if not self.stopped.is_set() and (
                    verdict := tuner.confirm(use.plan, self._deadline)
                ):
                    found[use.key] = verdict
            except Failure as failure:
                use.note = f"cannot be timed: {failure}"
            except OutOfTime:
                use.note = "out of time; tune again"
        return found

    def _compare(self, verdicts: dict[str, Verdict]) -> tuple[float, float]:
        """A call's seconds with the current plans and with these, interleaved."""
        program, stored = self._program, plans.stored(self.machine)
        new = Plans(stored.by_key | {key: each.plan for key, each in verdicts.items()})
        codes = [program.code, program.with_plans(new)] if verdicts else [program.code]
        times: list[list[float]] = []
        with turn(is_timing=True, deadline=self._deadline):
            is_short = program.seconds < 0.05
            one = _timed(codes[0], program, 1) if is_short else program.seconds
            count = math.ceil(_CHECK_SECONDS / one)
            while len(times) < _CHECK_ROUNDS:
                if (
                    len(times) >= len(codes) - is_short
                    and time.monotonic() + 4 * count * one > self._deadline
                ):
                    break
                times.append(
                    [min(_timed(x, program, count) for _ in range(1 + is_short)) for x in codes]
                )
        before = statistics.median([row[0] for row in times] or [one])
        return before, before * statistics.median([row[-1] / row[0] for row in times] or [1])

    def _check(self, verdicts: dict[str, Verdict]) -> tuple[float, float]:
        """A kernel that is faster alone can slow its neighbours. Such plans are dropped."""
        calls = {use.key: use for use in self._uses}
        ranked = sorted(
            verdicts, key=lambda k: calls[k].calls * (verdicts[k].after - verdicts[k].before)
        )
        while True:
            before, after = self._compare(verdicts)
            if before >= _TOLERATED * after:
                return before, after
            has_time = time.monotonic() + self._check_seconds < self._deadline
            for key in ranked[len(verdicts) // 2 * has_time : len(verdicts)]:
                calls[key].note = "faster alone, but not in the program"
                del verdicts[key]
            if not verdicts:
                return before, before

    def _row(self, use: Use, verdict: Verdict | None) -> TunedKernel:
        tuner, before = self._tuners.get(use.key), use.seconds / use.calls
        if tuner is not None and use.plan in tuner.trials and not tuner.trials[use.plan].failure:
            before = tuner.trials[use.plan].seconds
        plan, before, after, _ = verdict or (use.plan, before, before, 1)
        trials, roofline = (len(tuner.trials), tuner.roofline) if tuner else (0, None)
        return TunedKernel(
            use.key,
            use.span,
            use.calls,
            trials,
            before,
            after,
            roofline,
            str(plan),
            bool(verdict),
            use.note,
        )

    def run(self, report: Callable[[Session], None]) -> Tuning:
        if any(use.task for use in self._uses):
            with contextlib.suppress(OutOfTime):
                self._prepare()
                self._search(report)
        verdicts = self._confirm()
        before, after = (
            self._check(verdicts) if self._is_local and not self.stopped.is_set() else (None, None)
        )
        if verdicts and not self.stopped.is_set():
            store.set_plans(self.machine, {key: (x.plan, x.speedup) for key, x in verdicts.items()})
        rows = [self._row(use, verdicts.get(use.key)) for use in self._uses]
        scored = sum(tuner.search.scored for tuner in self._tuners.values())
        seconds = time.monotonic() - self._settings.start
        return Tuning(
            self.machine.label,
            before,
            after,
            rows,
            self.trials,
            self.failed,
            scored,
            seconds,
            self.curve,
        )
