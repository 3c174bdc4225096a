"""A product of 16-bit floats on tensor cores, by `mma.sync` of the shape m16n8k16.

A warp's threads form eight groups of four. Of each 16 x 8 fragment of the result, a thread has its
group's row and the one 8 further on, in two neighbouring columns. The factors are spread in the
same way, with `k` in the place of the columns.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import I64
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, scalar_type
from loopgrad.schedule.products import Product
from loopgrad.targets.gpu.lowering.kernels import KernelLowering, Sum, Values
from loopgrad.targets.gpu.lowering.memory import lane, matrix, pack
from loopgrad.targets.gpu.lowering.points import Axis, Points
from loopgrad.targets.gpu.plans.meaning import FRAGMENT, WARP

_HALF = 8


class TensorLowering(KernelLowering):
    @property
    def _product(self) -> Product:
        assert self.blocking.product is not None
        return self.blocking.product

    @functools.cached_property
    def numbers(self) -> dict[int, Index]:
        """The number of the thread's warp along each dimension."""
        ix = self.b.index
        within = ix.remainder(self.thread, WARP)
        self._group, self._pair = ix.divide(within, 4), ix.mul(ix.remainder(within, 4), 2)
        return self._numbers(ix.divide(self.thread, WARP))

    def _corner(self, d: int) -> Index:
        return self.b.index.mul(self.numbers[d], self.blocking.groups[d])

    def axis(self, d: int, start: Index) -> Axis:
        ix, found, size = self.b.index, super().axis(d, start), self.blocking.groups[d]
        if d == self._product.m:
            return found._replace(
                own=ix.add(self._corner(d), self._group), offsets=range(0, size, _HALF)
            )
        if d == self._product.n:
            offsets = [first + k for first in range(0, size, _HALF) for k in range(2)]
            return found._replace(own=ix.add(self._corner(d), self._pair), offsets=offsets)
        return found

    def sums(self, points: Points) -> list[Sum]:
        return [Sum(self.body.sums[0], x, False) for x in points.copies(self.body.shape.kept)]

    def _fragment(self, number: int, d: int, first: int, depth: Index) -> ir.Value:
        ix, staged, k = self.b.index, self.blocking.staged[number], self._product.k
        element = element_of(self.body.arguments[number])
        row = ix.add(ix.add(self._corner(d), self._group), first)
        start = ix.add(ix.mul(row, staged.strides[d]), ix.add(depth, self._pair))
        start = ix.add(ix.mul(start, element.itemsize), staged.offset)
        rows = range(0, self.blocking.widths[d], _HALF)
        shifts = (x * staged.strides[d] + y * staged.strides[k] for y in (0, _HALF) for x in rows)
        addresses = (ix.add(start, shift * element.itemsize) for shift in shifts)
        return matrix(self.b, [self.block.shared.load(x, element, 2, 4) for x in addresses])

    def step(self, points: Points, sums: Sequence[Sum], values: Values) -> Values:
        b, (left, right, m, n, k), groups = self.b, self._product, self.blocking.groups
        totals = {(x.copy[m], x.copy[n]): value for x, value in zip(sums, values, strict=True)}
        shape = {
            "mmaShape": ir.ArrayAttr.get(
                [ir.IntegerAttr.get(scalar_type(I64), x) for x in FRAGMENT]
            )
        }
        for deeper in range(0, groups[k], FRAGMENT[2]):
            depth = b.index.add(points.axes[k].own, deeper)
            lefts = [self._fragment(left, m, x, depth) for x in range(0, groups[m], FRAGMENT[0])]
            rights = [self._fragment(right, n, x, depth) for x in range(0, groups[n], FRAGMENT[1])]
            for i, j in ((i, j) for i in range(len(lefts)) for j in range(len(rights))):
                rows = [pack(b, [totals[2 * i + x, 2 * j + y] for y in (0, 1)]) for x in (0, 1)]
                new = b.value(
                    "nvgpu.mma.sync", [lefts[i], rights[j], matrix(self.b, rows)], None, shape
                )
                totals |= {
                    (2 * i + x, 2 * j + y): lane(b, new, x, y) for x in (0, 1) for y in (0, 1)
                }
        return [totals[x.copy[m], x.copy[n]] for x in sums]
