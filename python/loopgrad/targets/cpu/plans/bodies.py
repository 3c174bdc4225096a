"""The innermost loop of a plan, once LLVM has unrolled its short sums whole.

Copies in one body share the loads of a sliding window, and what the loop does not change is loaded
in front of it. Both save work, and both take registers.
"""

from __future__ import annotations

import numpy as np

from loopgrad.schedule.batch import Batch, ceil_div
from loopgrad.schedule.traffic import byte_strides, distinct
from loopgrad.targets.cpu.plans.locality import Floats

_UNROLLED_SIZE = 300  # About the most instructions that LLVM unrolls a loop to.
_LOAD_SIZE, _BROADCAST_SIZE = 1, 3


class Body:
    def __init__(self, batch: Batch) -> None:
        shape, self._batch = batch.shape, batch
        self._plans = plans = np.arange(len(batch.vector))
        inner = (x for x in map(shape.operands.__getitem__, distinct(shape)) if shape.is_inner(x))
        strides = np.array([byte_strides(shape, x) for x in inner], int)
        strides = strides.reshape(-1, len(batch.extents))
        self.steps = ceil_div(batch.spans, batch.groups)
        """The trips of each dimension's loop in a tile."""
        most = ceil_div(batch.spans, batch.widths)
        self.copies = np.minimum(batch.unroll, most).astype(float)
        """The copies of the body along each dimension."""
        is_vector = strides[:, batch.vector] != 0
        sizes = np.where(is_vector, _LOAD_SIZE, _BROADCAST_SIZE)
        is_even = batch.extents % batch.spans == 0
        is_open = np.ones(len(plans), bool)
        self.dimension = batch.order[:, 0].copy()
        """The dimension that the loop runs over."""
        self.margin = np.zeros(len(plans))
        """How far the loop is from being unrolled too, as a ratio of sizes."""
        for d in batch.order.T[::-1]:
            trips = self.steps[plans, d]
            size = self.copies.prod(axis=1) * max(1, shape.inner_ops - shape.sums)
            size = (size + (sizes * self._loads(strides)).sum(axis=0)) * trips
            is_flat = (trips == 1) | (is_even[plans, d] & (size <= _UNROLLED_SIZE))
            self.dimension = np.where(is_open, d, self.dimension)
            self.margin = np.where(is_open, size / _UNROLLED_SIZE, self.margin)
            is_open &= is_flat
            self.copies[plans, d] = np.where(is_open, most[plans, d], self.copies[plans, d])
        loads = self._loads(strides)
        is_still = strides[:, self.dimension] == 0
        self.hoisted: Floats = (loads * is_still).sum(axis=0)
        self.vector_loads: Floats = (loads * (~is_still & is_vector)).sum(axis=0)
        self.scalar_loads: Floats = (loads * (~is_still & ~is_vector)).sum(axis=0)
        self.trips = self.steps[plans, self.dimension]
        self.waiting: Floats = sum(map(self._waiting, strides), np.zeros(len(plans)))
        """The loaded values that stay in registers for a later step of a sliding window."""

    def _waiting(self, strides: np.ndarray) -> Floats:
        """For one operand. The further out the window's loop is, the more values stay live."""
        batch, rank = self._batch, self._batch.shape.rank
        places, found = np.argsort(batch.order, axis=1), np.zeros(len(self._plans))
        for d in rank + np.flatnonzero(strides[rank:]):
            is_along = (strides == strides[d]) & (batch.widths == 1)
            shared = ((self.copies - 1) * is_along)[:, :rank].sum(axis=1)
            at_once = np.where(places > places[:, [d]], self.copies, batch.unroll)
            across = np.where(is_along | (strides == 0), 1, at_once).prod(axis=1)
            found = np.maximum(found, shared * across * (self.copies[:, d] > 1) * is_along[:, d])
        return found

    def _loads(self, strides: np.ndarray) -> Floats:
        """For each operand and plan, the different addresses in one run of the body."""
        found = np.ones((len(strides), len(self._plans)))
        is_scalar = self._batch.widths == 1
        for own, each in zip(found, strides, strict=True):
            own *= np.where(is_scalar | (each == 0), 1, self.copies).prod(axis=1)
            for stride in set(each) - {0}:
                own *= 1 + ((self.copies - 1) * (is_scalar & (each == stride))).sum(axis=1)
        return found
