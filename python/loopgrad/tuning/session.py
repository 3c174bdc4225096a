"""Tuning a program for one kind of machine: sharing out the time, and keeping what is better."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from loopgrad.choices import chooser
from loopgrad.costmodel import files
from loopgrad.costmodel.model import Group
from loopgrad.costmodel.transfer import Learner
from loopgrad.schedule import nearby, traffic
from loopgrad.store import queries, schema
from loopgrad.store.database import COMPILER
from loopgrad.tuning import headroom, rates, training
from loopgrad.tuning.bench import Bench, timing_lock
from loopgrad.tuning.choices.tuner import ROUNDS, ChoiceTuner
from loopgrad.tuning.extraction import KernelGroup, Program
from loopgrad.tuning.kernels import Improvement, KernelTuner
from loopgrad.tuning.results import TunedKernel, Tuning
from loopgrad.tuning.validation import Validation
from loopgrad.tuning.workers import Failure, OutOfTime

_HISTORY_TRIALS = 600  # How many trials of this machine's other kernels the model sees.
_INHERITED = 4  # How many of an earlier compiler's best plans are tried again.
_SPARE_SECONDS = 0.4
_CHOICES_SHARES = 0.4, 0.8  # The least and the most of a run that promising choices may take.
_KERNELS_SECONDS = 3  # Besides compiling, it takes this long before kernels gain anything.
_LEAST_HOPE = 0.01  # The search ends once it may save no more than this share of a call.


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
        self._program, self._bench, self._settings = program, bench, settings
        self.machine = bench.hardware.machine(bench.threads)
        self._deadline = settings.start + settings.seconds
        self._validation: Validation | None = None
        with chooser.watching() as made:
            self._extract()
        self._choices: ChoiceTuner | None = None
        if made:
            shuffle = (
                np.random.default_rng(settings.seed) if settings.strategy == "random" else None
            )
            self._choices = ChoiceTuner(
                program, [*made.values()], bench, pretrained=settings.pretrained, shuffle=shuffle
            )
        self._is_at_limit = False
        self._tuners: dict[str, KernelTuner] = {}
        self._history: list[Group] = []
        self.trials = self.failed = 0
        self.curve: list[tuple[float, int, float]] = []
        self.stopped = threading.Event()

    def _extract(self) -> None:
        program, bench, start = self._program, self._bench, time.monotonic()
        self._groups = program.extract_tasks(bench.hardware, bench.threads)
        self._compile_seconds = time.monotonic() - start
        self._call_seconds = max(program.warm_seconds, sum(x.seconds for x in self._groups))
        # In a simulator, kernels do not disturb each other.
        if self.machine == program.code.options.machine and not bench.hardware.is_simulated:
            self._validation = Validation(program, self._compile_seconds, self._deadline)

    def _count(self, failures: list[str | None], speedup: float) -> None:
        self.trials += len(failures)
        self.failed += sum(map(bool, failures))
        self.curve.append((time.monotonic() - self._settings.start, self.trials, speedup))

    # Choices. They come first, since they decide what the kernels are.

    def _kernels_promise(self) -> float:
        """The share of a call that tuning the present kernels is predicted to save."""
        saved = 0.0
        for group in self._groups:
            if (task := group.task) is not None:
                work = traffic.flops(task.shape), traffic.moved_bytes(task.shape)
                machine, itemsize = (task.hardware, task.own_threads), task.shape.itemsize
                saved += group.calls * headroom.saving(
                    *machine, group.seconds_each, *work, itemsize
                )
        return saved / self._call_seconds

    def _search_choices(self, tuner: ChoiceTuner, report: Callable[[Session], None]) -> None:
        """Go on while they promise a gain, for a share of the run that follows from its size."""
        settings, start, rival = self._settings, time.monotonic(), self._kernels_promise()
        size = max(2, min(self._bench.builders, self._bench.batch))
        confirming = (ROUNDS + 2) * tuner.round_seconds(1) + _SPARE_SECONDS
        end, least = self._deadline - confirming, 2 * self._compile_seconds + _KERNELS_SECONDS
        batch_seconds = self._compile_seconds + (ROUNDS + 1) * tuner.round_seconds(size)
        while not self.stopped.is_set() and (promise := tuner.promise):
            now = time.monotonic()
            share = float(np.clip(promise / (promise + rival), *_CHOICES_SHARES))
            is_over = now - start > share * (end - start) and end - now > least
            count = math.ceil(min(size, share * settings.trials - self.trials))
            if is_over or count < 1 or now + batch_seconds > end:
                return
            trials = tuner.step(count, end)
            self._count([each.failure for each in trials], tuner.speedup)
            report(self)
            batch_seconds = time.monotonic() - now

    def _tune_choices(self, tuner: ChoiceTuner, report: Callable[[Session], None]) -> None:
        try:
            tuner.try_favourites(self._deadline)
            with contextlib.suppress(OutOfTime):
                self._search_choices(tuner, report)
            if not self.stopped.is_set():
                tuner.confirm(self._deadline)
        except Failure as failure:
            tuner.give_up(f"cannot be timed ({failure})")
        except OutOfTime:
            tuner.give_up("out of time; tune again")
        if tuner.gain == 1:
            return
        if self._validation is not None:  # A worker has left this code in the compile cache.
            self._program.code = self._program.with_options(forced=tuner.kept_setting().text)
            self._program.seconds /= tuner.gain
        if time.monotonic() + 2 * self._compile_seconds < self._deadline:
            self._extract()
        else:
            self._groups = []

    @property
    def _gain(self) -> float:
        return self._choices.gain if self._choices else 1.0

    # Starting on the kernels.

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

    def _is_hopeless(self) -> bool:
        """Someone who asks for a number of trials gets them, and one batch is always tried."""
        is_waiting = any(
            set(x.pending) - x.trials.keys() for _, x in self._tuned() if not x.is_exhausted
        )
        is_untried = not any(tuner.trials for tuner in self._tuners.values())
        if self._settings.trials < math.inf or is_waiting or is_untried:
            return False
        hope = sum(group.seconds * tuner.hope(group.seconds_each) for group, tuner in self._tuned())
        return hope < _LEAST_HOPE * self._call_seconds

    def _search(self, report: Callable[[Session], None]) -> None:
        settings, start = self._settings, time.monotonic()
        per_trial: dict[str, float] = {}
        while not self.stopped.is_set():
            if not (chosen := self._most_promising()) or self._is_hopeless():
                self._is_at_limit = any(x.trials for x in self._tuners.values())
                return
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
            self._count([each.failure for each in trials], self._gain * self._speedup())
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
        if self._choices is not None:
            self._tune_choices(self._choices, report)
        if any(group.task for group in self._groups):
            with contextlib.suppress(OutOfTime):
                self._prepare()
                self._search(report)
        elif self._groups and self._choices is not None:
            self._is_at_limit = True
        improvements, before, after = self._confirm(), None, None
        if self._validation is not None and not self.stopped.is_set():
            lenders = {
                key: schema.shape_to_text(self._tuners[key].task.shape)
                for key, each in improvements.items()
                if each.speedup >= nearby.LEAST_SPEEDUP
            }
            new = {key: each.plan for key, each in improvements.items()}
            before, after, kept = self._validation.run(new, lenders)
            before *= self._gain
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
        choices = self._choices
        return Tuning(
            *(self.machine.label, before, after, rows, *counts, seconds, self.curve),
            choices=choices.rows() if choices else [],
            choices_speedup=self._gain,
            is_at_limit=self._is_at_limit and (choices is None or choices.is_at_limit),
        )
