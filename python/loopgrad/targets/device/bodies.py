"""A kernel at the level of addresses, as each device's lowering needs it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir import control, generic, memref, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_, mixed
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import element_of, info
from loopgrad.schedule import plan
from loopgrad.schedule.shape import shape_of_kernel

Step = Callable[[Index, list[ir.Value]], Sequence[ir.Value] | None]


class Place(NamedTuple):
    """An array in global memory. Its strides count elements."""

    address: Index
    strides: Sequence[Index]
    element: DType
    alignment: int

    def at(self, b: Builder, point: Mapping[int, Index] | Sequence[Index]) -> Index:
        steps = ((point[d], n) for d, n in enumerate(self.strides) if not is_(n, 0))
        size = self.element.itemsize
        return b.index.sum(
            [self.address, *(b.index.mul(k, b.index.mul(n, size)) for k, n in steps)]
        )


def place_of(view: ir.Value) -> Place:
    """The array that a `device.view` describes, with a stride for each of the view's axes."""
    op = walk.definer(view, "device.view")
    if op is None:
        raise InvalidIR(walk.uses(view)[0][0], "run --lower-to-addresses first")
    address, *given = walk.operands(op)
    strides = mixed(memref.layout(view.type)[0], given)
    return Place(address, strides, element_of(view), op.attributes["alignment"].value)


class Body:
    """A kernel's body. Each operand's `Place` has a stride for each dimension of the kernel."""

    def __init__(self, b: Builder, op: ir.Operation) -> None:
        self.b, self.op, self.work = b, op, kernel.parse(op)
        work = self.work
        self.extents, self.plan = work.extents, plan.from_attribute(work.plan)
        self.shape = shape_of_kernel(work, [target for target, _ in work.outputs])
        self.arguments = walk.arguments(work.block)
        self.scalars: dict[ir.Value, ir.Value] = {}
        self.inputs: dict[ir.Value, Place] = {}
        for argument, source in zip(self.arguments, work.inputs, strict=True):
            if info(source[0]).kind == "scalar":
                self.scalars[argument] = source[0]
            else:
                self.inputs[argument] = self._place(source)
        yielded = walk.operands(walk.terminator(work.block))
        self.outputs = list(zip(yielded, map(self._place, work.outputs), strict=True))
        self.code = {each.result: each for each in work.code}
        self.sums = [each for each in self.code.values() if each.name == "sched.reduce"]
        self._dimensions = {
            argument: frozenset(d for d, n in enumerate(place.strides) if not is_(n, 0))
            for argument, place in self.inputs.items()
        }
        for value, each in self.code.items():
            found = frozenset[int]().union(*map(self.dimensions, walk.operands(each)))
            if each.name == "sched.index" and not is_(self.extents[d := dimension_of(each)], 1):
                found = frozenset([d])
            is_sum = each.name == "sched.reduce"
            self._dimensions[value] = found.intersection(self.shape.kept) if is_sum else found

    def _place(self, source: generic.Input) -> Place:
        ix, (view, access), axes = self.b.index, source, place_of(source[0])
        strides: list[Index] = [0] * len(self.extents)
        for expr, stride in zip(access, axes.strides, strict=True):
            for d, factor in expr.terms:
                if not is_(self.extents[d], 1):
                    strides[d] = ix.add(strides[d], ix.mul(stride, factor))
        shift = axes._replace(address=0).at(self.b, [expr.offset for expr in access])
        size = element_of(view).itemsize
        alignment = (
            min(axes.alignment, shift & -shift or axes.alignment)
            if isinstance(shift, int)
            else size
        )
        return Place(ix.add(axes.address, shift), strides, axes.element, alignment)

    def dimensions(self, value: ir.Value) -> frozenset[int]:
        """The dimensions along which a value changes."""
        return self._dimensions.get(value, frozenset())

    def outer(self, value: ir.Value) -> ir.Value | None:
        """The value outside the kernel that this one stands for, if it is not computed inside."""
        is_inside = value in self.code or value in self.inputs
        return None if is_inside else self.scalars.get(value, value)

    def neutral(self, total: ir.Operation) -> ir.Value:
        element = element_of(total.result)
        return self.b.constant(generic.neutral(kernel.reduction_kind(total), element), element)

    def tile_at(self, number: Index) -> dict[int, Index]:
        """Where a numbered tile starts, along each dimension of the result."""
        ix, kept, starts = self.b.index, self.plan.order[: self.work.rank], {}
        for d in reversed(kept):
            count = self.tile_count(d)
            place = number if d == kept[0] else ix.remainder(number, count)
            number = number if d == kept[0] else ix.divide(number, count)
            starts[d] = 0 if is_(count, 1) else ix.mul(place, self.plan.tiles[d])
        return starts

    def block_of_sum(self, tiles: Sequence[int], most_tiles: int) -> tuple[int, int] | None:
        """How to cut a long sum into blocks: a dimension, and a block's extent along it.

        A block has the whole of each dimension that the plan nests inside that one. A sum of no
        more than two blocks is not cut.
        """
        reduced = self.plan.order[self.work.rank :]
        counts = [
            math.ceil(n / tiles[d]) if isinstance(n := self.extents[d], int) else math.inf
            for d in reduced
        ]
        if 0 in counts or math.prod(counts) <= 2 * most_tiles:
            return None
        while (inner := math.prod(counts[1:])) > most_tiles:
            reduced, counts = reduced[1:], counts[1:]
        return reduced[0], tiles[reduced[0]] * (most_tiles // int(inner))

    def tile_count(self, d: int) -> Index:
        return self.b.index.ceil_divide(self.extents[d], self.plan.tiles[d])

    def is_even(self, d: int) -> bool:
        """Whether the tiles certainly fill a dimension exactly."""
        extent, size = self.extents[d], self.plan.tiles[d]
        return size == 1 or (isinstance(extent, int) and extent % size == 0)

    def apply(self, op: ir.Operation, operand: Callable[[ir.Value], ir.Value]) -> ir.Value:
        """A copy of one of the body's arithmetic ops."""
        if not traits.is_arithmetic(op.name):
            raise InvalidIR(op, f"'{op.name}' cannot be lowered in a kernel")
        if op.name == "arith.constant":
            return self.b.constant(op.attributes["value"].value, op.result.type)
        return self.b.clone(op, {x: operand(x) for x in walk.operands(op)}).result


def dimension_of(position: ir.Operation) -> int:
    return int(position.attributes["dimension"].value)


def repeat(
    b: Builder, bounds: Sequence[Index], inits: Sequence[ir.Value], step: Step
) -> list[ir.Value]:
    """A counted loop, or just its body if that certainly runs once."""
    low, high = b.index.span((1, bounds[1]), (-1, bounds[0]))
    if isinstance(bounds[2], int) and low > 0 and high <= bounds[2]:
        return list(step(bounds[0], list(inits)) or ())
    return control.loop(b, bounds, inits, lambda k, carried: step(k, carried) or ())
