"""Choosing what to measure next. It serves a kernel's plans and a table's rows alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from loopgrad.costmodel.model import Features, Group, Matrix
from loopgrad.costmodel.transfer import Learner
from loopgrad.targets.interface import Space

Integers = NDArray[np.int64]

STRATEGIES = "evolution", "annealing", "random"
CLOSING_SHARE = 0.15
"""The last part of a budget goes to the coordinate descent."""

_EPSILON = 0.05  # The share of trials that explore, as in an epsilon-greedy search.
# After a stall, that share is _EXPLORED over the number of trials, within these bounds.
_STALLED_EPSILONS, _EXPLORED = (0.25, 0.9), 32
_TOURNAMENT = 16  # An exploring trial is the best of this many random points.
_LEAST_GAIN, _PATIENCE = 1.01, 10
_OPTIMISM = 1.0  # The weight of uncertainty in a score, as in an upper confidence bound.
_FRESH, _PARENTS, _CHILDREN = 256, 16, 384
# A proposal starts from the previous one's best points, so the first needs more generations.
_GENERATIONS, _FIRST_GENERATIONS = 4, 14
_LEAST_DIVERSE, _TRIALS_PER_UNDEREXPLORED = 3, 4
_CHAINS, _MOVES = 128, 10


def check_strategy(name: str) -> str:
    if name not in STRATEGIES:
        raise ValueError(f"the search must be one of {', '.join(STRATEGIES)}, not {name!r}")
    return name


class _Pool:
    """The distinct candidates that one proposal has scored. `held` fixes some of their knobs."""

    def __init__(self, space: Space, learner: Learner, held: dict[int, int] | None = None) -> None:
        self._space, self._learner, self.held = space, learner, held or {}
        self.indices: dict[bytes, int] = {}
        self.points = np.zeros((0, len(space.sizes)), np.int64)
        self.scores: Matrix = np.zeros(0, np.float32)
        self._features: list[Features] = []

    def add(self, points: Integers) -> Integers:
        """Score the points that are new. Returns each point's index in the pool."""
        rows, known = self._space.decode(points), len(self.indices)
        indices = np.array(
            [self.indices.setdefault(x.tobytes(), len(self.indices)) for x in rows], int
        )
        distinct, firsts = np.unique(indices, return_index=True)
        if len(new := firsts[distinct >= known]):
            self._features.append(self._space.features(rows[new]))
            self.points = np.concatenate([self.points, points[new]])
            self.scores = np.concatenate(
                [self.scores, self._learner.predict(self._features[-1]).mean]
            )
        return indices

    def ranked(self) -> tuple[Integers, Matrix]:
        """All points, the best first, and their scores with a bonus for uncertainty."""
        if not self._features:
            return self.points, self.scores
        names, values = self._features[0].names, np.concatenate([x.values for x in self._features])
        # Uncertainty is estimated for the best points alone, since only their order matters.
        elite, scores = np.argsort(-self.scores, kind="stable")[:_CHILDREN], self.scores.copy()
        scores[elite] += (
            _OPTIMISM * self._learner.predict(Features(names, values[elite])).uncertainty
        )
        order = np.argsort(-scores, kind="stable")
        return self.points[order], scores[order]


class Search:
    def __init__(self, space: Space, learner: Learner, strategy: str, seed: Sequence[int]) -> None:
        self.space, self._learner, self._strategy = space, learner, strategy
        self._rng, self._sizes = np.random.default_rng(seed), np.array(space.sizes)
        self._seen: set[bytes] = set()
        self._exhausted: set[tuple[int, int]] = set()
        """The pairs of a knob and a choice for which no unmeasured point was found."""
        self._points = self._elite = np.zeros((0, len(space.sizes)), np.int64)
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

    def mutate(self, points: Integers) -> Integers:
        """Change one or two knobs of each point, by one step or to a random choice."""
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
        points[:, list(pool.held)] = list(pool.held.values())
        pool.add(points[self.space.contains(points)])

    def _evolve(self, pool: _Pool, generations: int = _GENERATIONS) -> None:
        rng = self._rng
        for _ in range(generations):
            parents = np.concatenate(
                [pool.points[np.argsort(-pool.scores)[:_PARENTS]], self._fastest(8)]
            )
            one, other = (parents[rng.integers(len(parents), size=_CHILDREN)] for _ in range(2))
            crosses = (rng.random((_CHILDREN, 1)) < 0.3) & (rng.random(one.shape) < 0.5)
            self._add(pool, self.mutate(np.where(crosses, other, one)))

    def _anneal(self, pool: _Pool) -> None:
        current = np.argsort(-pool.scores)[:_CHAINS]
        for temperature in pool.scores[current].std() * np.linspace(1, 0.05, _MOVES):
            moved = self.mutate(pool.points[current])
            chains = np.flatnonzero(self.space.contains(moved))
            indices = pool.add(moved[chains])
            loss = pool.scores[current[chains]] - pool.scores[indices]
            accepted = loss <= temperature * self._rng.exponential(size=len(chains))
            current[chains[accepted]] = indices[accepted]

    def _neighbours(self) -> Integers:
        """The points that differ from the best in one knob."""
        best = self._fastest(1)
        found = np.repeat(best, sum(self.space.sizes), axis=0)
        knobs = np.repeat(np.arange(len(self._sizes)), self._sizes)
        found[np.arange(len(found)), knobs] = np.concatenate([*map(np.arange, self._sizes)])
        return found

    def _guided(self, is_closing: bool) -> tuple[Integers, Matrix]:
        pool = _Pool(self.space, self._learner)
        if is_closing:
            self._add(pool, self._neighbours())
        else:
            fresh = self.space.scatter(self._rng, _FRESH)
            self._add(pool, np.concatenate([self._fastest(8), self._elite, fresh]))
            if len(pool.points) and self._strategy == "annealing":
                self._anneal(pool)
            elif len(pool.points):
                self._evolve(pool, _GENERATIONS if len(self._elite) else _FIRST_GENERATIONS)
        self.scored += len(pool.points)
        ranked, scores = pool.ranked()
        self._elite = self._elite if is_closing else ranked[:_CHAINS]
        return ranked, scores

    def _diverse(self, points: Integers, scores: Matrix, count: int, weight: float) -> Integers:
        """The best new points that differ from each other. Similar ones teach the model little."""
        is_new = np.array([x.tobytes() not in self._seen for x in self.space.decode(points)], bool)
        if count < _LEAST_DIVERSE or is_new.sum() <= count:
            return points
        penalty, points, scores = weight * scores.std(), points[is_new], scores[is_new]
        knobs, similarity, chosen = points[:, self._sizes > 1], np.zeros(len(points)), list[int]()
        for _ in range(count):
            chosen.append(int(np.argmax(scores - penalty * similarity)))
            similarity = np.maximum(similarity, (knobs == knobs[chosen[-1]]).mean(axis=1) ** 2)
            scores[chosen[-1]] = -np.inf
        return points[chosen]

    def _choose_unseen(self, points: Integers, chosen: dict[bytes, Integers], count: int) -> None:
        """Add the rows of unmeasured points to `chosen`, until it has `count`."""
        for row in self.space.decode(points):
            if len(chosen) >= count:
                return
            if (name := row.tobytes()) not in self._seen:
                chosen[name] = row

    def _epsilon(self) -> float:
        """The share of trials that explore.

        It jumps when the model's choices have stopped paying, since a model that has seen one peak
        knows nothing of the others. It jumps less once the trials have covered more ground.
        """
        assert self.group is not None
        seconds = self.group.seconds
        since_gain = len(seconds) - 1 - int(np.argmax(seconds <= _LEAST_GAIN * seconds.min()))
        if since_gain < max(_PATIENCE, len(seconds) / 3):
            return _EPSILON
        return float(np.clip(_EXPLORED / len(seconds), *_STALLED_EPSILONS))

    def _explorers(self, count: int) -> Integers:
        """Points to explore. Each is the best of a few random ones, so it is seldom very slow."""
        points = self.space.sample(self._rng, count * _TOURNAMENT)
        if len(points) < count * _TOURNAMENT:
            return points
        scores = self._learner.predict(self.space.features(self.space.decode(points))).mean
        return points[scores.reshape(count, -1).argmax(axis=1) + _TOURNAMENT * np.arange(count)]

    def _underexplored(self) -> Integers:
        """The best points that have the choice of a knob that the trials have tried least.

        A choice may pay only once the other knobs suit it, which no single step finds.
        """
        shares = {
            (knob, choice): (1 + np.count_nonzero(self._points[:, knob] == choice)) * size
            for knob, size in enumerate(self.space.sizes)
            for choice in range(size if size > 1 else 0)
            if (knob, choice) not in self._exhausted
        }
        if not shares:
            return self._points
        knob, choice = min(shares, key=shares.__getitem__)
        pool = _Pool(self.space, self._learner, {knob: choice})
        self._add(pool, np.concatenate([self._elite, self.space.scatter(self._rng, _FRESH)]))
        if len(pool.points):
            self._evolve(pool)
        self.scored += len(pool.points)
        ranked = pool.ranked()[0]
        if all(row.tobytes() in self._seen for row in self.space.decode(ranked)):
            self._exhausted.add((knob, choice))
        return ranked

    def propose(self, count: int, progress: float) -> Integers:
        """Up to `count` rows that have not been measured. `progress` goes from 0 to 1."""
        chosen: dict[bytes, Integers] = {}
        if self._strategy != "random" and self._learner.model is not None:
            if progress >= 1 - CLOSING_SHARE and self.group is not None:
                self._choose_unseen(self._guided(is_closing=True)[0], chosen, count)
            elif self.group is not None:
                if count >= _TRIALS_PER_UNDEREXPLORED:
                    self._choose_unseen(
                        self._underexplored(), chosen, count // _TRIALS_PER_UNDEREXPLORED
                    )
                if explorers := self._rng.binomial(count - len(chosen), self._epsilon()):
                    self._choose_unseen(self._explorers(explorers), chosen, count)
            if len(chosen) < count:
                points, scores = self._guided(is_closing=False)
                diverse = self._diverse(points, scores, count - len(chosen), 1 - progress)
                self._choose_unseen(diverse, chosen, count)
        for drawn in (2 * count, 16 * (count + len(self._seen))):
            if len(chosen) < count:
                self._choose_unseen(self.space.sample(self._rng, drawn), chosen, count)
        return np.array(list(chosen.values()), np.int64)
