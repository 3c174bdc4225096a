"""What each loop of a plan touches, and so what moves through each cache."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from loopgrad.schedule.batch import Batch
from loopgrad.schedule.traffic import byte_strides, distinct

Floats = NDArray[np.float64]

LINE = 64
_WAY = 4096  # Addresses this far apart compete for one set of the first cache.


def _touched(strides: list[int], itemsize: int, spans: Floats) -> tuple[Floats, Floats, Floats]:
    """For boxes of an array: the bytes of cache lines that they touch, the cache capacity that
    they take with set conflicts, and their longest contiguous run.
    """
    run, runs = np.full(spans.shape[1:], float(itemsize)), np.ones(spans.shape[1:])
    apart = np.full(spans.shape[1:], float(_WAY))
    for stride in sorted(set(strides) - {0}):
        # Dimensions with one stride slide over the same elements, as a window and its place do.
        steps = 1 + sum(spans[d] - 1 for d, each in enumerate(strides) if each == stride)
        joins = (runs == 1) & (stride <= np.maximum(run, LINE))
        run, runs = run + joins * stride * (steps - 1), np.where(joins, runs, runs * steps)
        apart = np.where(joins | (steps == 1), apart, np.minimum(apart, math.gcd(stride, _WAY)))
    lines = run + LINE / 2
    return lines * runs, np.where(runs > 1, np.maximum(lines, apart), lines) * runs, run


class Locality:
    """A plan's levels are its register tile, and then each loop from the innermost."""

    def __init__(self, batch: Batch) -> None:
        shape, count = batch.shape, len(batch.extents)
        position = np.argsort(batch.order, axis=1)
        outside = np.where(batch.shared > 0, batch.shared - 2 * count, position)
        in_tile, over_tiles = count - position, 2 * count - outside.argsort(axis=1).argsort(axis=1)
        level = np.arange(2 * count + 1)
        smallest = np.minimum(batch.groups, batch.spans)
        spans = np.where(
            level >= in_tile.T[..., None], batch.spans.T[..., None], smallest.T[..., None]
        )
        spans = np.where(level >= over_tiles.T[..., None], batch.extents[:, None, None], spans)
        spans = spans.astype(float)
        self.points: Floats = spans.prod(axis=0)
        """The points that one run of each level covers."""
        self.tile_level, self._plans = count, np.arange(len(batch.vector))
        self.touched: dict[int, Floats] = {}
        self.runs: dict[int, Floats] = {}
        self.room = np.zeros(self.points.shape)
        for k in distinct(shape):
            operand = shape.operands[k]
            strides = byte_strides(shape, operand)
            touched, room, run = _touched(strides, operand.itemsize, spans)
            if batch.staged[:, k].any():
                dense = spans[np.array(strides) != 0].prod(axis=0) * operand.itemsize
                is_dense = (batch.staged[:, k, None] > 0) & (level <= count)
                touched, room, run = (np.where(is_dense, dense, x) for x in (touched, room, run))
            self.touched[k], self.runs[k] = touched, run
            self.room += room
        self.total: Floats = sum(self.touched.values(), np.zeros(self.points.shape))

    def at(self, values: Floats, level: NDArray[np.int64]) -> Floats:
        return values[self._plans, level]

    def level_above(self, capacity: float, *, with_conflicts: bool) -> NDArray[np.int64]:
        """The outermost loop whose iterations each fit a cache. Its run reads each line once."""
        fits = (
            np.maximum.accumulate(self.room if with_conflicts else self.total, axis=1) <= capacity
        )
        return np.minimum(fits.sum(axis=1), fits.shape[1] - 1)

    def bytes_per_point(self, level: NDArray[np.int64]) -> Floats:
        return self.at(self.total, level) / self.at(self.points, level)
