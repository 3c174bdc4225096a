"""Views whose position in their buffer differs from lane to lane."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir.index import Index
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.lanes import Item, Items, Linear, is_irregular
from loopgrad.targets.cpu.spmd.analysis.divergence import Buffer


class Offset(NamedTuple):
    """The sum of `linear`, `step` times the number of the lane, and `rest`."""

    linear: Linear = Linear()
    step: ir.Value | None = None
    rest: ir.Value | None = None
    """A vector."""
    unit: int = 0
    """A factor of all that is in `rest`."""

    @property
    def per_lane(self) -> int | None:
        return self.linear.per_lane if self.step is None and self.rest is None else None

    def plus(self, items: Items, index: Item | int, stride: Index, width: int) -> Offset:
        b = items.b

        def once(name: str, left: ir.Value | None, right: ir.Value) -> ir.Value:
            if left is None:
                return right
            return items.once((name, left, right), lambda: b.arith(name, left, right))

        if not isinstance(index, int) and is_irregular(index):
            if not isinstance(stride, int) or stride != 1:
                index = once("muli", index, items.value(b.index.value(stride), width))
            unit = math.gcd(self.unit, stride if isinstance(stride, int) else 1)
            return self._replace(rest=once("addi", self.rest, index), unit=unit)
        form = items.linear(index)
        if isinstance(stride, int):
            return self._replace(linear=self.linear.plus(form, stride))
        terms = [(stride, form.offset)]
        terms += [(once("muli", scalar, stride), factor) for scalar, factor in form.terms]
        moved = self._replace(linear=self.linear.plus(Linear(tuple(terms))))
        if not form.per_lane:
            return moved
        step = items.value(Linear(((stride, form.per_lane),)))
        return moved._replace(step=once("addi", self.step, step))

    def vector(self, items: Items, width: int) -> ir.Value:
        b, found = items.b, items.value(self.linear, width)
        if self.step is not None:
            spread = b.arith("muli", items.lane_numbers(width), items.value(self.step, width))
            found = b.arith("addi", found, spread)
        return found if self.rest is None else b.arith("addi", found, self.rest)


class Place(NamedTuple):
    """A view. `offset` and `strides` count elements, as each iteration sees them."""

    buffer: Buffer
    pointer: ir.Value
    extents: Sequence[Item | int]
    strides: Sequence[Index]
    element: DType
    offset: Offset = Offset()

    def at(self, items: Items, indices: Sequence[Item | int], width: int) -> Place:
        """The view that starts at an element."""
        offset = self.offset
        for index, stride in zip(indices, self.strides, strict=True):
            offset = offset.plus(items, index, stride, width)
        return self._replace(offset=offset)

    def size(self, items: Items) -> Index:
        """The number of elements, which must be the same in all lanes."""
        return items.b.index.product(
            n if isinstance(n, int) else items.index(n) for n in self.extents
        )

    def first_address(self, items: Items) -> ir.Value:
        """That of the first lane, if the offset is linear and the memory is shared."""
        start = items.index(self.offset.linear._replace(per_lane=0))
        return pointers.advance(items.b, self.pointer, start, self.element)

    def shifted(self, items: Items, count: Item | int, width: int) -> Place:
        return self._replace(offset=self.offset.plus(items, count, 1, width))
