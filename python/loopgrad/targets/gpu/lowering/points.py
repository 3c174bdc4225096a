"""Computing a kernel's values at the points that one thread has at once.

Each value is computed once for each of the thread's positions along the dimensions that it changes
along. This reuse is what makes a register tile.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import traits, walk
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of
from loopgrad.targets.device.bodies import Body, Place, dimension_of, place_of
from loopgrad.targets.gpu.lowering.memory import Block, can_pack, lane, pack
from loopgrad.targets.gpu.plans.meaning import VECTOR_BYTES, Blocking

Copy = Mapping[int, int]
"""For some dimensions, which of the thread's positions is meant."""

_ON_VECTORS = {f"arith.{name}" for name in "addf subf mulf divf negf".split()}


class Axis(NamedTuple):
    """A thread's positions along a dimension: the tile's start, plus `own`, plus each offset."""

    start: Index
    own: Index
    offsets: Sequence[int]
    is_inside: bool
    """Whether they are certainly less than the extent."""


def alignment_of(place: Place, along: int, lanes: int) -> int:
    """The alignment of an array's vectors, which start at multiples of `lanes`."""
    size = place.element.itemsize
    steps = (n if isinstance(n, int) else 1 for d, n in enumerate(place.strides) if d != along)
    return math.gcd(VECTOR_BYTES, place.alignment, size * lanes, *(size * n for n in steps))


class Points:
    """The values in one region of code."""

    def __init__(
        self, body: Body, blocking: Blocking, block: Block, axes: Mapping[int, Axis]
    ) -> None:
        self.b, self.body, self.blocking, self.block, self.axes = (
            body.b,
            body,
            blocking,
            block,
            axes,
        )
        self.vector = body.plan.vector
        self.lanes = 1 if blocking.product else body.plan.lanes
        self.known: dict[object, ir.Value] = {}
        self._staged = {body.arguments[k]: each for k, each in blocking.staged.items()}
        self._packed = {x for x, place in body.inputs.items() if self._loads_vectors(x, place)}
        for value, op in body.code.items():
            if op.name in _ON_VECTORS and not self._packed.isdisjoint(walk.operands(op)):
                self._packed.add(value)

    def inner(self, axes: Mapping[int, Axis]) -> Points:
        return Points(self.body, self.blocking, self.block, {**self.axes, **axes})

    def has_vectors(self, place: Place) -> bool:
        """Whether whole vectors of an array can be read and written."""
        if self.lanes == 1 or not can_pack(place.element):
            return False
        extent = self.body.extents[self.vector]
        return (
            is_(place.strides[self.vector], 1)
            and isinstance(extent, int)
            and not extent % self.lanes
        )

    def _loads_vectors(self, value: ir.Value, place: Place) -> bool:
        if value not in self._staged:
            return self.has_vectors(place)
        return (
            self.lanes > 1
            and can_pack(place.element)
            and self.vector in self._staged[value].strides
        )

    def is_packed(self, value: ir.Value) -> bool:
        return value in self._packed

    def copies(
        self, dimensions: Iterable[int], *, by_vectors: bool = False
    ) -> Iterator[dict[int, int]]:
        listed = sorted(dimensions)
        counts = (len(self.axes[d].offsets) for d in listed)
        steps = (self.lanes if by_vectors and d == self.vector else 1 for d in listed)
        for numbers in itertools.product(*map(range, itertools.repeat(0), counts, steps)):
            yield dict(zip(listed, numbers, strict=True))

    def key(self, value: ir.Value, copy: Copy) -> tuple[object, ...]:
        return value, *(copy[d] for d in sorted(self.body.dimensions(value)))

    # Positions.

    def within_tile(self, d: int, copy: Copy) -> Index:
        return self.b.index.add(self.axes[d].own, self.axes[d].offsets[copy[d]])

    def position(self, d: int, copy: Copy, width: int = 0) -> Index:
        """With a `width`, it is clamped so that this many elements from it are in range."""
        ix, axis = self.b.index, self.axes[d]
        width *= not axis.is_inside
        if (key := ("position", d, copy[d], width)) not in self.known:
            found = (
                self.position(d, copy) if width else ix.add(axis.start, self.within_tile(d, copy))
            )
            self.known[key] = ix.min(found, ix.sub(self.body.extents[d], width)) if width else found
        return self.known[key]

    def is_inside(self, copy: Copy) -> ir.Value:
        b, found = self.b, self.b.constant(True, BOOL)
        for d in copy:
            if not self.axes[d].is_inside:
                found = b.both(
                    found, b.index.compare("lt", self.position(d, copy), self.body.extents[d])
                )
        return found

    # Values.

    def _load(self, value: ir.Value, copy: Copy, lanes: int) -> ir.Value:
        place, moving, memory = (
            self.body.inputs[value],
            self.body.dimensions(value),
            self.block.heap,
        )
        if (staged := self._staged.get(value)) is None:
            point = {d: self.position(d, copy, lanes if d == self.vector else 1) for d in moving}
        else:
            strides = [staged.strides.get(d, 0) for d in range(len(place.strides))]
            place, memory = (
                Place(staged.offset, strides, place.element, VECTOR_BYTES),
                self.block.shared,
            )
            point = {d: self.within_tile(d, copy) for d in moving}
        alignment = alignment_of(place, self.vector, lanes) if lanes > 1 else 1
        return memory.load(place.at(self.b, point), place.element, lanes, alignment)

    def packed(self, value: ir.Value, copy: Copy) -> ir.Value:
        """The vector that starts at a copy."""
        if (key := ("packed", *self.key(value, copy))) not in self.known:
            first = copy[self.vector]
            if value not in self._packed:
                each = ({**copy, self.vector: first + k} for k in range(self.lanes))
                found = pack(self.b, [self.scalar(value, x) for x in each])
            elif value in self.body.inputs:
                found = self._load(value, copy, self.lanes)
            else:
                op = self.body.code[value]
                found = self.b.value(op.name, [self.packed(x, copy) for x in walk.operands(op)])
            self.known[key] = found
        return self.known[key]

    def address(self, view: ir.Value, indices: Sequence[ir.Value], copy: Copy) -> Index:
        """The address of an element that the body indexes. A point out of range gets the first."""
        place = place_of(view)
        found = place.at(self.b, [self.scalar(index, copy) for index in indices])
        return self.b.index.select(self._is_in_range(indices, copy), found, place.address)

    def _is_in_range(self, values: Sequence[ir.Value], copy: Copy) -> ir.Value:
        """Whether the point is in range. Others read a neighbour's input, perhaps overwritten."""
        return self.is_inside({d: copy[d] for x in values for d in self.body.dimensions(x)})

    def _compute(self, value: ir.Value, copy: Copy) -> ir.Value:
        b, body = self.b, self.body
        if value in self._packed:
            number = copy[self.vector] % self.lanes
            return lane(
                b, self.packed(value, {**copy, self.vector: copy[self.vector] - number}), number
            )
        if value in body.inputs:
            return self._load(value, copy, 1)
        op = body.code[value]
        if op.name == "sched.index":
            return b.index.value(
                self.position(dimension_of(op), copy, 1) if body.dimensions(value) else 0
            )
        if op.name == "memref.load":
            view, *indices = walk.operands(op)
            return self.block.heap.load(self.address(view, indices, copy), element_of(value))
        if op.name in traits.INTEGER_DIVISIONS:
            left, right = (self.scalar(x, copy) for x in walk.operands(op))
            return b.value(op.name, [left, b.select(self._is_in_range([value], copy), right, 1)])
        return body.apply(op, lambda x: self.scalar(x, copy))

    def scalar(self, value: ir.Value, copy: Copy) -> ir.Value:
        if (outer := self.body.outer(value)) is not None:
            return outer
        if (key := self.key(value, copy)) not in self.known:
            self.known[key] = self._compute(value, copy)
        return self.known[key]
