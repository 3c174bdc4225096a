"""A space of plans that a function builds from named knobs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopgrad.schedule.batch import Batch, Integers
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape

_DRAWS, _LANDMARKS = 12, 256


class Knobs(NamedTuple):
    choices: Mapping[str, Sequence[Any]]
    build: Callable[..., Plan | None]
    """Takes a choice for each knob. Gives None for a plan that is illegal or sure to be slow."""


def powers_of_two(least: int, most: int) -> list[int]:
    """`least`, twice that, and so on, up to the first that is at least `most`."""
    return [least << k for k in range(max(1, (-(-most // least) - 1).bit_length() + 1))]


def rows_of(plans: Sequence[Plan], shape: KernelShape) -> Integers:
    """Like `batch.rows_of`, but a tile that covers its whole dimension keeps its size."""
    every, operands = range(len(shape.extents)), range(len(shape.operands))
    rows = [
        [
            *(x.vector, x.lanes, *x.order, *x.unroll, *x.tiles),
            *(x.parallel.index(d) + 1 if d in x.parallel else 0 for d in every),
            *(k in x.stage for k in operands),
        ]
        for x in plans
    ]
    return np.array(rows, np.int64).reshape(len(plans), 2 + 4 * len(every) + len(operands))


class KnobSpace:
    def __init__(self, shape: KernelShape, knobs: Knobs) -> None:
        self.shape, self._knobs = shape, knobs
        self.sizes = tuple(map(len, knobs.choices.values()))
        self._plan_at = functools.lru_cache(maxsize=1 << 16)(self._build)
        self._points: dict[Plan, tuple[int, ...]] = {}

    def _build(self, point: tuple[int, ...]) -> Plan | None:
        pairs = zip(self._knobs.choices.items(), point, strict=True)
        plan = self._knobs.build(**{name: choices[k] for (name, choices), k in pairs})
        if plan is not None:
            self._points.setdefault(plan, point)
        return plan

    def _at(self, points: Integers) -> list[Plan | None]:
        return [self._plan_at(tuple(point)) for point in points.tolist()]

    def rows(self, plans: Sequence[Plan]) -> Integers:
        return rows_of(plans, self.shape)

    def plans(self, rows: Integers) -> list[Plan]:
        return Batch.plans_of(rows, self.shape)

    def contains(self, points: Integers) -> NDArray[np.bool_]:
        return np.array([plan is not None for plan in self._at(points)], bool)

    def decode(self, points: Integers) -> Integers:
        """The plans at points that the space contains, as rows."""
        return self.rows([plan for plan in self._at(points) if plan is not None])

    def encode(self, rows: Integers) -> Integers:
        """The point of each plan, or else of the nearest among some that are drawn."""
        found = [self._points.get(plan) for plan in self.plans(rows)]
        if None in found:
            drawn = self.sample(np.random.default_rng(0), _LANDMARKS)
            distances = np.abs(np.log1p(rows)[:, None] - np.log1p(self.decode(drawn))).sum(axis=2)
            nearest = (
                drawn[distances.argmin(axis=1)]
                if len(drawn)
                else [(0,) * len(self.sizes)] * len(rows)
            )
            found = [own or tuple(near) for own, near in zip(found, nearest, strict=True)]
        return np.array(found, np.int64).reshape(len(rows), len(self.sizes))

    def sample(self, rng: np.random.Generator, count: int) -> Integers:
        found = np.zeros((0, len(self.sizes)), np.int64)
        for _ in range(_DRAWS):
            points = rng.integers(self.sizes, size=(2 * count, len(self.sizes)))
            if len(found := np.concatenate([found, points[self.contains(points)]])) >= count:
                break
        return found[:count]

    scatter = sample
