"""Choosing what to measure next. It serves a kernel's plans and a table's rows alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from loopgrad.costmodel.model import Features, Group, Matrix
from loopgrad.costmodel.transfer import Learner

Integers = NDArray[np.int64]

STRATEGIES = "evolution", "annealing", "random"
CLOSING_SHARE = 0.15
"""The last part of a budget goes to the coordinate descent."""

_LEAST_EPSILON, _MOST_EPSILON, _TOURNAMENT = 0.05, 0.75, 12
_LEAST_GAIN, _PATIENCE = 1.01, 8
_OPTIMISM = 1.0  # How many deviations of uncertainty count towards a candidate's score.
_FRESH, _PARENTS, _CHILDREN, _GENERATIONS = 256, 48, 384, 3
_CHAINS, _MOVES = 128, 10


class Space(Protocol):
    """A point is a choice for each knob. It decodes to a row, which says what to measure."""

    sizes: tuple[int, ...]

    def sample(self, rng: np.random.Generator, count: int) -> Integers: ...
    def contains(self, points: Integers) -> NDArray[np.bool_]: ...
    def decode(self, points: Integers) -> Integers: ...
    def encode(self, rows: Integers) -> Integers: ...
    def features(self, rows: Integers) -> Features: ...


def check_strategy(name: str) -> str:
    if name not in STRATEGIES:
        raise ValueError(f"the search must be one of {', '.join(STRATEGIES)}, not {name!r}")
    return name


class _Pool:
    """The distinct candidates that one proposal has scored."""

    def __init__(self, space: Space, learner: Learner) -> None:
        self._space, self._learner = space, learner
        self.places: dict[bytes, int] = {}
        self.points = np.zeros((0, len(space.sizes)), np.int64)
        self.scores: Matrix = np.zeros(0, np.float32)
        self._features: list[Features] = []

    def add(self, points: Integers) -> Integers:
        """The place of each of these points."""
        rows, known = self._space.decode(points), len(self.places)
        places = np.array(
            [self.places.setdefault(x.tobytes(), len(self.places)) for x in rows], int
        )
        distinct, firsts = np.unique(places, return_index=True)
        if len(new := firsts[distinct >= known]):
            self._features.append(self._space.features(rows[new]))
            self.points = np.concatenate([self.points, points[new]])
            self.scores = np.concatenate(
                [self.scores, self._learner.predict(self._features[-1]).mean]
            )
        return places

    def ranked(self) -> Integers:
        """All points, by their score with a bonus for uncertainty."""
        if not self._features:
            return self.points
        names, values = self._features[0].names, np.concatenate([x.values for x in self._features])
        # The members' disagreement is judged among the leaders, since only their order matters.
        order = np.argsort(-self.scores, kind="stable")
        leaders, rest = np.split(order, [_CHILDREN])
        mean, uncertainty = self._learner.predict(Features(names, values[leaders]))
        leaders = leaders[np.argsort(-mean - _OPTIMISM * uncertainty, kind="stable")]
        return self.points[np.concatenate([leaders, rest])]


class Search:
    def __init__(self, space: Space, learner: Learner, strategy: str, seed: Sequence[int]) -> None:
        self.space, self._learner, self._strategy = space, learner, strategy
        self._rng, self._sizes = np.random.default_rng(seed), np.array(space.sizes)
        self._seen: set[bytes] = set()
        self._points = self._leaders = np.zeros((0, len(space.sizes)), np.int64)
        self.group: Group | None = None
        """What has been measured."""
        self.scored = 0
        """How many candidates the model has scored, each counted once for each proposal."""

    def exclude(self, rows: Integers) -> None:
        self._seen.update(row.tobytes() for row in rows)

    def record(self, rows: Integers, seconds: Sequence[float]) -> None:
        self.exclude(rows)
        self._points = np.concatenate([self._points, self.space.encode(rows)])
        (names, values), times = self.space.features(rows), np.array(seconds, float)
        if self.group is not None:
            values = np.concatenate([self.group.features.values, values])
            times = np.concatenate([self.group.seconds, times])
        self.group = Group(Features(names, values), times)

    def _fastest(self, count: int) -> Integers:
        if self.group is None:
            return self._points
        return self._points[np.argsort(self.group.seconds, kind="stable")[:count]]

    def _mutate(self, points: Integers) -> Integers:
        """Turn a knob or two, each by a step or to anywhere."""
        rng, turnable = self._rng, np.flatnonzero(self._sizes > 1)
        points, every = points.copy(), np.arange(len(points))
        for chosen in (every, every[rng.random(len(points)) < 0.4]) if len(turnable) else ():
            knob = rng.choice(turnable, len(chosen))
            step = np.where(
                rng.random(len(chosen)) < 0.5,
                rng.choice([-1, 1], len(chosen)),
                rng.integers(1, self._sizes[knob]),
            )
            points[chosen, knob] = (points[chosen, knob] + step) % self._sizes[knob]
        return points

    def _add(self, pool: _Pool, points: Integers) -> None:
        pool.add(points[self.space.contains(points)])

    def _evolve(self, pool: _Pool) -> None:
        rng = self._rng
        for _ in range(_GENERATIONS):
            parents = np.concatenate(
                [pool.points[np.argsort(-pool.scores)[:_PARENTS]], self._fastest(8)]
            )
            one, other = (parents[rng.integers(len(parents), size=_CHILDREN)] for _ in range(2))
            crosses = (rng.random((_CHILDREN, 1)) < 0.3) & (rng.random(one.shape) < 0.5)
            self._add(pool, self._mutate(np.where(crosses, other, one)))

    def _anneal(self, pool: _Pool) -> None:
        current = np.argsort(-pool.scores)[:_CHAINS]
        for temperature in pool.scores[current].std() * np.linspace(1, 0.05, _MOVES):
            moved = self._mutate(pool.points[current])
            chains = np.flatnonzero(self.space.contains(moved))
            places = pool.add(moved[chains])
            loss = pool.scores[current[chains]] - pool.scores[places]
            accepted = loss <= temperature * self._rng.exponential(size=len(chains))
            current[chains[accepted]] = places[accepted]

    def _neighbours(self) -> Integers:
        """The points that differ from the best in one knob."""
        best = self._fastest(1)
        found = np.repeat(best, sum(self.space.sizes), axis=0)
        knobs = np.repeat(np.arange(len(self._sizes)), self._sizes)
        found[np.arange(len(found)), knobs] = np.concatenate([*map(np.arange, self._sizes)])
        return found

    def _guided(self, is_closing: bool) -> Integers:
        pool = _Pool(self.space, self._learner)
        if is_closing:
            self._add(pool, self._neighbours())
        else:
            fresh = self.space.sample(self._rng, _FRESH)
            self._add(pool, np.concatenate([self._fastest(8), self._leaders, fresh]))
            if len(pool.points):
                (self._anneal if self._strategy == "annealing" else self._evolve)(pool)
        self.scored += len(pool.points)
        ranked = pool.ranked()
        self._leaders = self._leaders if is_closing else ranked[:_CHAINS]
        return ranked

    def _unseen(self, points: Integers, chosen: dict[bytes, Integers], count: int) -> None:
        for row in self.space.decode(points):
            if len(chosen) >= count:
                return
            if (name := row.tobytes()) not in self._seen:
                chosen[name] = row

    def _epsilon(self) -> float:
        """The share of trials that explore. It grows while the model's choices bring nothing."""
        if self.group is None:
            return 0
        seconds = self.group.seconds
        fruitless = len(seconds) - 1 - int(np.argmax(seconds <= _LEAST_GAIN * seconds.min()))
        stalled = min(1, fruitless / max(_PATIENCE, len(seconds) / 2))
        return _LEAST_EPSILON + (_MOST_EPSILON - _LEAST_EPSILON) * stalled

    def _explorers(self, count: int) -> Integers:
        """Each is the best of a few random points, so it is new but seldom hopeless."""
        points = self.space.sample(self._rng, count * _TOURNAMENT)
        if len(points) < count * _TOURNAMENT:
            return points
        scores = self._learner.predict(self.space.features(self.space.decode(points))).mean
        return points[scores.reshape(count, -1).argmax(axis=1) + _TOURNAMENT * np.arange(count)]

    def propose(self, count: int, progress: float) -> Integers:
        """Up to `count` rows that have not been measured. `progress` goes from 0 to 1."""
        chosen: dict[bytes, Integers] = {}
        if self._strategy != "random" and self._learner.model is not None:
            if progress >= 1 - CLOSING_SHARE and self.group is not None:
                self._unseen(self._guided(is_closing=True), chosen, count)
            elif explorers := self._rng.binomial(count, self._epsilon()):
                self._unseen(self._explorers(explorers), chosen, count)
            if len(chosen) < count:
                self._unseen(self._guided(is_closing=False), chosen, count)
        for drawn in (2 * count, 16 * (count + len(self._seen))):
            if len(chosen) < count:
                self._unseen(self.space.sample(self._rng, drawn), chosen, count)
        return np.array(list(chosen.values()), np.int64)
