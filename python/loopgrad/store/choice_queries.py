"""Writing and reading what the tuning store holds of programs' choices."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from loopgrad.choices import settings
from loopgrad.choices.candidates import Candidate, Knobs
from loopgrad.choices.chip import Chip
from loopgrad.costmodel.calibration import Timed
from loopgrad.store import queries, schema
from loopgrad.store.queries import Rows
from loopgrad.targets.interface import Machine


class ChoiceTrial(NamedTuple):
    candidate: Candidate
    seconds: float
    """Of the whole program. Infinite if it failed."""
    failure: str | None = None


class PlaceTrials(NamedTuple):
    """The trials at one place of one program, on one machine and by one compiler."""

    machine: str
    program: str
    compiler: str
    key: str
    chip: Chip
    trials: Sequence[ChoiceTrial]

    @property
    def has_known_sizes(self) -> bool:
        """If not, the candidates' work is a guess, and a model must not learn from it."""
        return "n" not in self.key.partition("@")[2]

    def timed(self) -> Timed:
        ran = [each for each in self.trials if not each.failure]
        candidates, seconds = [x.candidate for x in ran], [x.seconds for x in ran]
        return Timed(settings.kind_of(self.key), self.chip, candidates, seconds)


def add_trials(measured: PlaceTrials) -> None:
    rows = [
        (
            *measured[:4],
            settings.show_knobs(each.candidate.knobs),
            schema.work_to_text(measured.chip, each.candidate.work),
            None if each.failure else each.seconds,
            each.failure,
        )
        for each in measured.trials
    ]
    queries.merge({"choice_trials": rows})


def set_choices(
    machine: Machine, chosen: Mapping[str, tuple[Knobs, float] | None], *, pinned: bool = False
) -> None:
    """Store knobs with the speed-ups that they gave, or with None remove them."""
    rows = {key: each and (settings.show_knobs(each[0]), each[1]) for key, each in chosen.items()}
    queries.replace("choices", machine, rows, pinned=pinned)


def trials_in(rows: Rows) -> list[PlaceTrials]:
    """A row that is not valid is skipped."""
    grouped: dict[tuple[str, str, str, str, Chip], list[ChoiceTrial]] = defaultdict(list)
    for row in rows["choice_trials"]:
        with contextlib.suppress(ValueError):
            given = dict(zip(schema.TABLES["choice_trials"], row, strict=True))
            machine, program, compiler, key, knobs, text, seconds, failure = schema.checked(
                "choice_trials", given
            )
            chip, work = schema.work_from_text(text)
            candidate = Candidate(settings.parse_knobs(knobs), "", work)
            trial = ChoiceTrial(candidate, seconds or math.inf, failure)
            grouped[machine, program, compiler, key, chip].append(trial)
    return [PlaceTrials(*names, trials) for names, trials in grouped.items()]
