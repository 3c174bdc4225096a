"""Tuning one program's choices, a place at a time, with the best so far at all the others."""

from __future__ import annotations

import dataclasses
import functools
import math
import statistics
import time
from collections.abc import Mapping, Sequence

import numpy as np

from loopgrad.choices import model, settings
from loopgrad.choices.candidates import Knobs
from loopgrad.choices.chip import Chip
from loopgrad.choices.chooser import Choice
from loopgrad.choices.model import Weights
from loopgrad.costmodel import calibration
from loopgrad.store import choice_queries, plans, queries
from loopgrad.store.choice_queries import ChoiceTrial, PlaceTrials
from loopgrad.store.database import COMPILER
from loopgrad.tuning.bench import Bench, Timing
from loopgrad.tuning.choices import programs
from loopgrad.tuning.choices.programs import ProgramTask, Setting
from loopgrad.tuning.choices.search import ChoiceSearch
from loopgrad.tuning.extraction import Program
from loopgrad.tuning.results import TunedChoice

ROUNDS, _AB_ROUNDS = 3, 9
_LEAST_GAIN, _LEAST_WINS = 1.02, 0.66
LEAST_PROMISE = 0.004
"""A trial that is expected to save a smaller share of the program's time is not made."""
_HISTORY_PLACES = 40


class Place:
    def __init__(self, choice: Choice, chip: Chip, weights: Weights, seconds: float) -> None:
        self.choice, self.note = choice, ""
        self.knobs = [each.knobs for each in choice.candidates]
        self.start = self.best = self.kept = self.knobs.index(choice.taken.knobs)
        """The numbers of the first candidate in use, the fastest so far, and the stored one."""
        kind = settings.kind_of(choice.key)
        predicted = [model.predict(kind, each, chip, weights) for each in choice.candidates]
        # The root allows for a loop around the place, whose trips the pass did not count.
        share = min(1, choice.times * predicted[self.start].seconds / seconds) ** 0.5
        self.search_from = functools.partial(ChoiceSearch, self.knobs, predicted, share=share)
        self.search = self.search_from(self.start)
        self.favourite = model.favourite(choice.candidates, [x.seconds for x in predicted], chip)

    @property
    def awaits_tuning(self) -> bool:
        """Whether the model favours an untried candidate that it may not choose by itself."""
        is_new = self.choice.source == "predicted" and not self.search.seconds
        return is_new and self.choice.candidates[self.favourite].needs_tuning

    def remember(self, trials: Sequence[ChoiceTrial]) -> None:
        seconds = self.search.seconds
        for each in trials:
            if each.candidate.knobs in self.knobs:
                seconds.setdefault(self.knobs.index(each.candidate.knobs), each.seconds)
        fastest = min(seconds, key=seconds.__getitem__, default=self.best)
        if seconds.get(fastest, math.inf) * _LEAST_GAIN < seconds.get(self.best, math.inf):
            self.best = fastest


def _learned(history: Sequence[PlaceTrials], chip: Chip) -> Weights:
    """The shipped model, adapted to the latest trials of other programs on such chips."""
    alike = [x for x in history if x.chip.is_device == chip.is_device and x.has_known_sizes]
    return calibration.fit([x.timed() for x in alike[-_HISTORY_PLACES:]], model.shipped(chip))


class ChoiceTuner:
    def __init__(
        self,
        program: Program,
        choices: Sequence[Choice],
        bench: Bench,
        *,
        pretrained: bool = True,
        shuffle: np.random.Generator | None = None,
    ) -> None:
        """With `shuffle`, the candidates are tried in a random order."""
        self._program, self._bench, self._shuffle = program, bench, shuffle
        self._machine, self._chip = bench.hardware.machine(bench.threads), choices[0].chip
        self._stored = plans.stored(self._machine)
        history = choice_queries.trials_in(queries.dump(tables=("choice_trials",)))
        names = str(self._machine), program.key, COMPILER
        own = [x for x in history if (x.machine, x.program, x.compiler) == names]
        others = [x for x in history if x not in own]
        weights = _learned(others, self._chip) if pretrained else {}
        self.places = [Place(each, self._chip, weights, program.warm_seconds) for each in choices]
        for place in self.places:
            if place.choice.source == "forced" or place.choice.key in self._stored.pinned:
                place.note = "forced" if place.choice.source == "forced" else "pinned"
            elif program.code.externals.callbacks:
                place.note = "not tuned, since the program calls Python"
            else:
                place.remember([y for x in own if x.key == place.choice.key for y in x.trials])
        self._task: ProgramTask | None = None
        self.gain = 1.0
        """The speed-up that `confirm` has found."""

    def _open(self) -> list[Place]:
        return [place for place in self.places if not place.note]

    def _knobs(self, changes: Mapping[Place, int] = {}) -> dict[str, Knobs]:
        """Every place is named, or one of nearly the same size would follow another's change."""
        return {x.choice.key: x.knobs[changes.get(x, x.best)] for x in self._open()}

    def setting(self, changes: Mapping[Place, int] = {}) -> Setting:
        """The best choices so far, with some changed."""
        forced = self._program.code.options.forced
        if all(changes.get(x, x.best) == x.start for x in self._open()):
            return Setting(forced)
        entries = (f"{key}: {settings.show_knobs(x)}" for key, x in self._knobs(changes).items())
        return Setting("; ".join([forced, *entries]))

    def _oracle(self) -> Setting:
        """The untransformed program, unless that is the present one or might exhaust memory."""
        held = sum(x.choice.times * x.choice.candidates[0].held for x in self.places)
        is_same = not any(x.choice.taken.knobs for x in self.places)
        if is_same or held > self._program.code.options.hardware.memory_bytes() / 8:
            return Setting(self._program.code.options.forced)
        return Setting(settings.UNTRANSFORMED)

    def _beside(self, default: Setting) -> ProgramTask:
        if self._task is None:
            program, code = self._program, self._program.code
            self._task = ProgramTask(
                *(program.key, default, self._oracle(), self._bench.hardware, self._bench.threads),
                *(code.text, self._stored, code.options.memory, code.memory_limit),
                programs.pack(program.inputs()),
            )
        return dataclasses.replace(self._task, default=default)

    def _promises(self) -> dict[Place, float]:
        firsts = {place: place.search.propose(1) for place in self._open()}
        return {place: found[0][1] for place, found in firsts.items() if found}

    @property
    def promise(self) -> float:
        """The share of the program's time that the next trial of each place is expected to save."""
        least = 0 if self._shuffle else LEAST_PROMISE
        return sum(max(x, LEAST_PROMISE) for x in self._promises().values() if x >= least)

    @property
    def is_at_limit(self) -> bool:
        return not self.promise and all(x.note in ("", "pinned", "forced") for x in self.places)

    @property
    def speedup(self) -> float:
        """What the trials suggest."""
        timed = (x for x in self._open() if x.search.seconds.get(x.kept, math.inf) < math.inf)
        return (
            math.prod(x.search.seconds[x.kept] / x.search.seconds[x.best] for x in timed)
            * self.gain
        )

    def step(self, count: int, deadline: float) -> list[ChoiceTrial]:
        """Measure and store a batch at the most promising place. `promise` must not be 0."""
        promises = self._promises()
        if self._shuffle:
            place = list(promises)[self._shuffle.integers(len(promises))]
            untried = sorted(set(range(len(place.knobs))) - {place.best, *place.search.seconds})
            return self.measure(
                place, self._shuffle.permutation(untried)[:count].tolist(), deadline
            )
        place = max(promises, key=promises.__getitem__)
        (first, _), *rest = place.search.propose(count)
        return self.measure(place, [first, *(k for k, x in rest if x >= LEAST_PROMISE)], deadline)

    def measure(self, place: Place, numbers: Sequence[int], deadline: float) -> list[ChoiceTrial]:
        task = self._beside(self.setting())
        tried = [self.setting({place: k}) for k in numbers]
        measurement = self._bench.measure(task, tried, ROUNDS, 1.0, deadline - time.monotonic())
        # Trials are scaled to the place's earlier ones, so that the machine's drift cancels.
        unit = place.search.seconds.get(place.best, measurement.seconds)
        timings = zip([place.best, *numbers], [Timing(ratio=1), *measurement.timings], strict=True)
        trials = [
            ChoiceTrial(place.choice.candidates[k], unit * x.ratio, x.failure) for k, x in timings
        ]
        names = str(self._machine), self._program.key, COMPILER, place.choice.key
        choice_queries.add_trials(PlaceTrials(*names, self._chip, trials))
        place.remember(trials)
        return trials[1:]

    def confirm(self, deadline: float) -> bool:
        """Store the best choices if they beat the present ones in a measurement of their own."""
        present = self.kept_setting()
        if (best := self.setting()) == present:
            return False
        affordable = (deadline - time.monotonic()) / 2 / self.round_seconds(1)
        rounds = int(max(ROUNDS, min(_AB_ROUNDS, affordable)))
        (timing,) = self._bench.measure(
            self._beside(present), [best], rounds, None, deadline - time.monotonic()
        ).timings
        wins = statistics.fmean(each < 1 for each in timing.ratios or [1])
        if timing.failure or timing.ratio * _LEAST_GAIN > 1 or wins < _LEAST_WINS:
            return False
        self.gain /= timing.ratio
        for place in self._open():
            place.kept = place.best
        chosen = {key: (knobs, self.gain) for key, knobs in self._knobs().items()}
        choice_queries.set_choices(self._machine, chosen)
        return True

    def try_favourites(self, deadline: float) -> None:
        """Confirm the candidates that await tuning all together, which takes only one compile."""
        if not (places := [place for place in self._open() if place.awaits_tuning]):
            return
        for place in places:
            place.best = place.favourite
        self.confirm(deadline)
        for place in places:
            place.best, place.search = place.kept, place.search_from(place.kept)

    def kept_setting(self) -> Setting:
        return self.setting({place: place.kept for place in self.places})

    def round_seconds(self, count: int) -> float:
        """About how long it takes to time so many candidates once."""
        return (count + 1) * max(0.004, 1.5 * self._program.warm_seconds)

    def give_up(self, reason: str) -> None:
        """What has been stored stays, and the places are then left open to name it."""
        for place in self._open() if self.gain == 1 else ():
            place.note = reason

    def rows(self) -> list[TunedChoice]:
        def row(place: Place) -> TunedChoice:
            choice, is_improved = place.choice, place.kept != place.start
            words = choice.taken.words, choice.candidates[place.kept].words
            trials = len(place.search.seconds)
            return TunedChoice(
                choice.key,
                choice.span,
                trials,
                words[0],
                words[1],
                is_improved,
                place.note,
            )

        return [*map(row, self.places)]
