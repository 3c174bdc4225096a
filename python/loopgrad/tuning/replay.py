"""Tuning over a table of measurements. A row's time is seen only when the search visits it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from loopgrad.costmodel import files
from loopgrad.costmodel.model import Features, Group, Matrix, Model, Samples
from loopgrad.costmodel.transfer import Learner
from loopgrad.errors import Error
from loopgrad.tuning.search import Integers, Search
from loopgrad.tuning.tables import Cell, Table

DEFAULT_KIND = "trees"
_BATCH = 2
_MAX_PAIRS, _MAX_LEVELS = 28, 8
_HISTORY_ROWS = 3000  # Rows from each table: the best make a third, and the rest are sampled.


def _in_order(cell: Cell) -> tuple[bool, Cell]:
    return isinstance(cell, str), cell


class TableSpace:
    """The distinct settings in a table, sorted, so that the order of its rows does not matter."""

    def __init__(self, columns: dict[str, list[Cell]]) -> None:
        self.levels = {name: sorted(set(columns[name]), key=_in_order) for name in sorted(columns)}
        self.sizes = tuple(map(len, self.levels.values()))
        self._points, self.first_rows = np.unique(self._locate(columns), axis=0, return_index=True)
        self._numbers = {point.tobytes(): k for k, point in enumerate(self._points)}
        self.table = self._parameter_features()

    def _locate(self, columns: dict[str, list[Cell]]) -> Integers:
        places = ({x: k for k, x in enumerate(each)} for each in self.levels.values())
        found = [
            [at.get(x, -1) for x in columns[name]]
            for name, at in zip(self.levels, places, strict=True)
        ]
        return np.ascontiguousarray(np.array(found, np.int64).T)

    def _find(self, points: Integers) -> Integers:
        return np.array([self._numbers.get(point.tobytes(), -1) for point in points], np.int64)

    def _parameter_features(self) -> Features:
        found, logs = {}, {}
        for (name, levels), at in zip(self.levels.items(), self._points.T, strict=True):
            if len(levels) > 1:
                found[f"{name} place"] = at / (len(levels) - 1)
            if 2 < len(levels) <= _MAX_LEVELS:
                found |= {f"{name} is {x}": at == k for k, x in enumerate(levels)}
            if len(levels) > 2 and all(isinstance(x, float) and x >= 1 for x in levels):
                values = np.array(levels, float)[at]
                found[f"{name} log"] = logs[name] = np.log2(values)
                whole = np.minimum(values, 2.0**62).astype(np.int64)
                found[f"{name} odd part"] = np.log2(whole // (whole & -whole))
        for one, other in itertools.islice(itertools.combinations(logs, 2), _MAX_PAIRS):
            found[f"{one} times {other}"] = logs[one] + logs[other]
        found = found or {"nothing": np.zeros(len(self._points))}
        return Features(tuple(found), np.stack([*found.values()], axis=1).astype(np.float32))

    def times_in(self, history: Table) -> NDArray[np.float64]:
        """Another table's time for each setting. It is NaN where that table lacks the setting."""
        if lacking := [
            name for name, x in self.levels.items() if name not in history.columns and len(x) > 1
        ]:
            raise Error(f"the history {history.path} has no column named {lacking[0]}")
        constant = {name: each[:1] * len(history.times) for name, each in self.levels.items()}
        numbers = self._find(self._locate(constant | history.columns))
        times = np.full(len(self._points), np.nan)
        np.fmin.at(times, numbers[numbers >= 0], history.times[numbers >= 0])
        if not np.isfinite(times).any():
            raise Error(f"the history {history.path} has no time for any setting of the table")
        return times

    def sample(self, rng: np.random.Generator, count: int) -> Integers:
        return rng.choice(self._points, min(count, len(self._points)), replace=False)

    scatter = sample

    def contains(self, points: Integers) -> NDArray[np.bool_]:
        return self._find(points) >= 0

    def decode(self, points: Integers) -> Integers:
        return self._find(points)[:, None]

    def encode(self, rows: Integers) -> Integers:
        return self._points[rows[:, 0]]

    def features(self, rows: Integers) -> Features:
        return self.table.take(rows[:, 0])


def history_speeds(space: TableSpace, histories: Sequence[Table]) -> Matrix:
    """Each setting's speed on each machine, relative to that machine's best. It may be NaN."""
    times = np.stack([space.times_in(each) for each in histories], axis=1)
    return (np.nanmin(times, axis=0) / times).astype(np.float32)


def _with_history(parameters: Features, speeds: Matrix, hidden: int | None = None) -> Features:
    """Add the other machines' speeds as features, except that of `hidden`, which is predicted."""
    others = speeds if hidden is None or speeds.shape[1] == 1 else np.delete(speeds, hidden, axis=1)
    others = np.where(np.isnan(others), np.nanmedian(others, axis=0), others)
    mean = others.mean(axis=1)
    each = others if others.shape == speeds.shape else np.insert(others, hidden or 0, mean, axis=1)
    summary = {"mean": mean, "least": others.min(axis=1), "most": others.max(axis=1)}
    names = *(f"history {name}" for name in (*summary, *range(speeds.shape[1]))), *parameters.names
    return Features(names, np.column_stack([*summary.values(), each, parameters.values]))


def _pretrain(kind: type[Model], parameters: Features, speeds: Matrix, seed: int) -> Model:
    """Train one model to predict each machine from the others, as it must later for the target."""
    rng, groups = np.random.default_rng(seed), []
    for k, own in enumerate(speeds.T):
        known = np.flatnonzero(~np.isnan(own))
        features = _with_history(parameters, speeds, k)
        promise = np.maximum(own, features.values[:, 0])[known]
        best, rest = np.split(known[np.argsort(-promise)], [_HISTORY_ROWS // 3])
        rows = np.concatenate([best, rng.permutation(rest)[: _HISTORY_ROWS - len(best)]])
        with np.errstate(divide="ignore"):
            groups.append(Group(features.take(rows), 1 / own[rows].astype(float)))
    return kind.train(Samples(groups), seed)


class Replay:
    """A table's parameters, and what its histories teach. It never holds the table's times."""

    def __init__(
        self, columns: dict[str, list[Cell]], histories: Sequence[Table], model: str
    ) -> None:
        self.space, self._kind = TableSpace(columns), files.kind_named(model)
        self._base: Model | None = None
        self._history_optima: list[int] = []
        """Each history's best setting. Trying these shows which history resembles the target."""
        if histories:
            speeds, parameters = history_speeds(self.space, histories), self.space.table
            self._history_optima = list(dict.fromkeys(np.nanargmax(speeds, axis=0).tolist()))
            self._base = _pretrain(self._kind, parameters, speeds, 0)
            self.space.table = _with_history(parameters, speeds)

    def run(
        self, measure: Callable[[int], float], trials: int, strategy: str, seed: int
    ) -> tuple[list[int], float]:
        """The rows that were visited, in order, and the trust in the histories at the end."""
        learner, visited = Learner(self._kind, self._base, seed), list[int]()
        search = Search(self.space, learner, strategy, [seed])
        first = self._history_optima[: trials // 4] if strategy != "random" else []
        while len(visited) < trials:
            count = min(max(_BATCH, len(visited) // 16), trials - len(visited))
            if first and not visited:
                settings = np.array(first)[:, None]
            elif not len(settings := search.propose(count, len(visited) / trials)):
                break
            rows = self.space.first_rows[settings[:, 0]].tolist()
            search.record(settings, [*map(measure, rows)])
            visited += rows
            if strategy != "random" and search.group is not None:
                learner.learn([search.group])
        return visited, learner.trust
