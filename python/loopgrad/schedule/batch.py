"""Many plans for one kernel, as the rows of a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape

Integers = NDArray[np.int64]


def ceil_div(x: Integers, y: Integers | int) -> Integers:
    return -(-x // y)


def rows_of(plans: Sequence[Plan], shape: KernelShape) -> Integers:
    """A tile that covers its whole dimension is written as 0, so equal plans get equal rows."""
    every, operands = range(len(shape.extents)), range(len(shape.operands))
    rows = []
    for plan in plans:
        tiles = [
            0 if n and size >= n else size
            for size, n in zip(plan.tiles, shape.extents, strict=True)
        ]
        shared = [d for d in plan.parallel if tiles[d]]
        places = [shared.index(d) + 1 if d in shared else 0 for d in every]
        staged = [k in plan.stage for k in operands]
        vector = plan.vector if plan.lanes > 1 else 0
        rows.append([vector, plan.lanes, *plan.order, *plan.unroll, *tiles, *places, *staged])
    return np.array(rows, np.int64).reshape(len(plans), 2 + 4 * len(every) + len(operands))


class Batch:
    """The columns of such a matrix, and what follows from them. Each has a row for each plan."""

    def __init__(self, rows: Integers, shape: KernelShape) -> None:
        count = len(shape.extents)
        self.shape, self.vector, self.lanes = shape, rows[:, 0], rows[:, 1]
        self.order, self.unroll, self.tiles, self.shared, self.staged = np.split(
            rows[:, 2:], count * np.arange(1, 5), axis=1
        )
        """`shared` is a dimension's place among the parallel ones, from 1, or else 0."""
        self.extents = np.array([shape.size([d]) for d in range(count)], np.int64)

    def plan(self, k: int) -> Plan:
        order, tiles, unroll, shared, staged = (
            each[k].tolist()
            for each in (self.order, self.tiles, self.unroll, self.shared, self.staged)
        )
        parallel = sorted((d for d, place in enumerate(shared) if place), key=shared.__getitem__)
        stage = (number for number, is_staged in enumerate(staged) if is_staged)
        vector = int(self.vector[k]), int(self.lanes[k])
        return Plan(
            tuple(order), tuple(tiles), tuple(unroll), *vector, tuple(parallel), tuple(stage)
        )

    @staticmethod
    def plans_of(rows: Integers, shape: KernelShape) -> list[Plan]:
        return [*map(Batch(rows, shape).plan, range(len(rows)))] if len(rows) else []

    @cached_property
    def widths(self) -> Integers:
        """The SIMD lanes along each dimension."""
        return np.where(
            self.vector[:, None] == np.arange(len(self.extents)), self.lanes[:, None], 1
        )

    @cached_property
    def groups(self) -> Integers:
        """The iterations of each dimension that run at once."""
        return self.unroll * self.widths

    @cached_property
    def spans(self) -> Integers:
        """The extents of a tile."""
        return np.where(self.tiles > 0, np.minimum(self.tiles, self.extents), self.extents)

    @cached_property
    def capacities(self) -> Integers:
        """The most that a tile can span, whatever the run-time extents are."""
        return np.where(self.tiles > 0, self.tiles, self.extents)

    @cached_property
    def counts(self) -> Integers:
        """The tiles along each dimension."""
        return ceil_div(self.extents, self.spans)

    @cached_property
    def tasks(self) -> Integers:
        found: Integers = np.where(self.shared > 0, self.counts, 1).prod(axis=1)
        return found

    @cached_property
    def code_copies(self) -> Integers:
        """How many times the body is in the code, remainders included."""
        left = self.extents % self.groups
        found: Integers = (self.unroll + ceil_div(left, self.widths)).prod(axis=1)
        return found

    @cached_property
    def staged_bytes(self) -> Integers:
        """For each operand. It is 0 if that is not staged."""
        sizes = [
            np.where(np.array(x.strides) != 0, self.capacities, 1).prod(axis=1) * x.itemsize
            for x in self.shape.operands
        ]
        return np.stack(sizes, axis=1) * self.staged

    @cached_property
    def partial_bytes(self) -> Integers:
        """Of the partial sums that a tiled reduction stages."""
        rank = self.shape.rank
        results = self.capacities[:, :rank].prod(axis=1) * self.shape.sums * self.shape.itemsize
        parts = np.where(self.shared[:, rank:].any(axis=1), self.tasks, 1)
        return np.where(self.tiles[:, rank:].any(axis=1), results * parts, 0)
