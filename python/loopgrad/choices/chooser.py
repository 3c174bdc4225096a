"""Making a choice in a pass.

A pass that has choices declares the option `choices`, and hands that to a `Chooser`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from mlir import ir

from loopgrad.choices import model, record, settings
from loopgrad.choices.candidates import Candidate, Sizes
from loopgrad.choices.chip import Chip
from loopgrad.choices.settings import Settings
from loopgrad.errors import Span
from loopgrad.ir.passes import InvalidIR, span_of


class Choice(NamedTuple):
    """A choice that a compile has made."""

    key: str
    span: Span | None
    candidates: Sequence[Candidate]
    taken: Candidate
    source: str
    """What decided: "predicted", "stored" or "forced"."""
    chip: Chip
    times: int
    """How many places have this key."""


_watched: ContextVar[dict[str, Choice] | None] = ContextVar("choices", default=None)


@contextlib.contextmanager
def watching() -> Iterator[dict[str, Choice]]:
    """Collect the choices that this thread makes, by their keys."""
    token = _watched.set(made := dict[str, Choice]())
    try:
        yield made
    finally:
        _watched.reset(token)


class Chooser:
    def __init__(self, module: ir.Operation, option: str) -> None:
        self._module = module
        try:
            self._settings = Settings.parse(option)
        except ValueError as error:
            raise InvalidIR(module, f"option 'choices': {error}") from None

    @property
    def chip(self) -> Chip:
        return self._settings.chip

    def _forced(self, kind: str) -> tuple[int, ...] | None:
        forced = self._settings.forced
        return forced.get(kind, forced.get(settings.ALL))

    def is_off(self, kind: str) -> bool:
        """Whether all places of a kind stay as they are, so that none need be looked for."""
        return self._forced(kind) == ()

    def is_forced(self, kind: str) -> bool:
        """Whether all places of a kind are to be transformed, even those too small to gain."""
        forced = self._settings.forced
        return (kind in forced or settings.ALL in forced) and not self.is_off(kind)

    def choose(
        self,
        kind: str,
        structure: object,
        sizes: Sizes,
        location: ir.Location,
        candidates: Sequence[Candidate],
    ) -> Candidate:
        """The candidate to apply at a place. The first must be the untransformed program.

        `structure` is any value whose `repr` tells this place from others, and is the same in each
        process. It holds no source lines and no sizes. Those are in `sizes`, with None for any that
        only the run knows.
        """
        assert not candidates[0].knobs and all(each.knobs for each in candidates[1:])
        if len(candidates) == 1:
            return candidates[0]
        key = settings.key_of(kind, structure, sizes)
        taken, source = self._select(key, location, candidates)
        record.add(self._module, location, key, source, taken.words)
        if (watched := _watched.get()) is not None:
            new = Choice(key, span_of(location), candidates, taken, source, self.chip, 0)
            known = watched.get(key, new)
            watched[key] = known._replace(times=known.times + 1)
        return taken

    def _select(
        self, key: str, location: ir.Location, candidates: Sequence[Candidate]
    ) -> tuple[Candidate, str]:
        kind, by_knobs = settings.kind_of(key), {each.knobs: each for each in candidates}
        if (forced := self._forced(kind)) is not None:
            if forced not in by_knobs:
                offered = "; ".join(map(settings.show_knobs, by_knobs))
                message = f"the choice {kind} has no candidate {settings.show_knobs(forced)} here"
                raise InvalidIR(location, message, f"it has {offered}")
            return by_knobs[forced], "forced"
        is_forced = self.is_forced(kind)
        for knobs in () if is_forced else self._settings.near(key):
            if knobs in by_knobs:
                return by_knobs[knobs], "stored"
        if not is_forced and self._settings.forced.get(settings.OTHERS) == ():
            return candidates[0], "predicted"
        weights = model.shipped(self.chip)
        seconds = [model.predict(kind, each, self.chip, weights).seconds for each in candidates]
        if is_forced:
            return candidates[seconds.index(min(seconds[1:]), 1)], "forced"
        pairs = zip(candidates, seconds, strict=True)
        untuned = [math.inf if each.needs_tuning else time for each, time in pairs]
        return candidates[model.favourite(candidates, untuned, self.chip)], "predicted"
