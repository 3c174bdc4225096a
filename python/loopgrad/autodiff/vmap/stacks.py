"""Stacks: tensors that hold one value for each batch element, along the batch axis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mlir import ir

from loopgrad.autodiff.vmap.extents import largest_extents
from loopgrad.dtypes import INDEX, DType
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, dynamic, mixed, static
from loopgrad.ir.types import (
    describe,
    element_of,
    info,
    is_tensor,
    scalar_type,
    shape_of,
    tape_entry,
    tape_type,
    tensor_type,
)
from loopgrad.ops import elementwise, layout

_Item = TypeVar("_Item")

Values = list[ir.Value]

_RAGGED = "a mapped function's result differs in shape between batch elements"


@dataclass(frozen=True)
class Stacks:
    b: Builder
    count: Index
    last: bool = False
    """Whether the batch axis is the last, rather than the first."""

    def join(self, for_batch: _Item, others: Sequence[_Item]) -> tuple[_Item, ...]:
        """An item for each axis of a stack, from the item of the batch axis and the others."""
        return (*others, for_batch) if self.last else (for_batch, *others)

    def type_for(self, own: ir.Type) -> ir.Type:
        described = describe(own)
        if described.kind == "tape":
            return tape_type(self.type_for(tape_entry(own)))
        return tensor_type(self.join(static([self.count])[0], described.shape), described.element)

    def extents(self, stack: ir.Value) -> list[Index]:
        """The extents of one batch element's value."""
        sizes = tensor.extents(self.b, stack)
        return sizes[:-1] if self.last else sizes[1:]

    def window(self, own: tensor.Window) -> tensor.Window:
        """The same window of every batch element."""
        return self.join(tensor.Range(0, self.count), own)

    def empty(self, sizes: Sequence[Index], element: DType) -> ir.Value:
        return tensor.empty(self.b, self.join(self.count, sizes), element)

    def blank(self, own: ir.Type) -> ir.Value:
        """A stack without content, whose other dynamic extents are 0."""
        described, zero = describe(own), self.b.index.value(0)
        return self.empty([zero if n is None else n for n in described.shape], described.element)

    def repeat(self, value: ir.Value) -> ir.Value:
        sizes = tensor.extents(self.b, value)
        if walk.definer(value, "tensor.empty") is not None:
            return self.empty(sizes, element_of(value))
        access = affine.access(d + (not self.last) for d in range(len(sizes)))
        copies = generic.Generic(self.join(self.count, sizes), [(value, access)], lambda x, _: x[0])
        return generic.emit(self.b, copies)

    def from_leading(self, stack: ir.Value) -> ir.Value:
        """A stack in this layout, from one whose batch axis is first."""
        return layout.rearrange(self.b, stack, self.join(0, range(1, len(shape_of(stack)))))

    def to_leading(self, stack: ir.Value) -> ir.Value:
        axes = self.join(0, range(1, len(shape_of(stack))))
        return layout.rearrange(self.b, stack, sorted(range(len(axes)), key=axes.__getitem__))

    def read(self, stack: ir.Value, part_of_batch: tensor.Range) -> ir.Value:
        return layout.read(
            self.b, stack, self.join(part_of_batch, tensor.whole(self.extents(stack)))
        )

    def element(self, stack: ir.Value, number: Index, own: ir.Type) -> ir.Value:
        found = self.read(stack, tensor.Range(number))
        return found if found.type == own else generic.fill(self.b, found, [])

    def write(self, stack: ir.Value, part_of_batch: tensor.Range, part: ir.Value) -> ir.Value:
        """Batch element 0 is written first, and decides the dynamic extents."""
        b, some = self.b, part_of_batch.size is not None
        sizes = self.extents(part) if some else tensor.extents(b, part)

        def checked() -> Values:
            for pair in zip(sizes, self.extents(stack), strict=True):
                elementwise.agree(b, pair, _RAGGED)
            return [stack]

        if None in static(sizes):
            is_first = b.index.compare("eq", part_of_batch.start, 0)
            (stack,) = control.branch(
                b, is_first, lambda: [self.empty(sizes, element_of(part))], checked
            )
        return self._insert(stack, part_of_batch, part, sizes)

    def _insert(
        self, stack: ir.Value, part_of_batch: tensor.Range, part: ir.Value, sizes: Sequence[Index]
    ) -> ir.Value:
        if is_tensor(part) and not shape_of(part):
            part = tensor.extract(self.b, part, [])
        return layout.write(self.b, stack, self.join(part_of_batch, tensor.whole(sizes)), part)

    def collect(self, types: Sequence[ir.Type], step: Callable[[Index], Values]) -> Values:
        """The stacks of what `step` gives for each batch element in turn.

        Where their extents have bounds, the iterations do not depend on each other. They only find
        the least and the greatest of each extent, which must turn out to be equal.
        """
        b, inits = self.b, list(map(self.blank, types))
        body = b.block([scalar_type(INDEX), *walk.types(inits)])
        number, *stacks = walk.arguments(body)
        b.index.assume(number, 0, b.index.range(self.count)[1] - 1)
        with b.at(body):
            parts = step(number)
        bounded, extremes = {}, []
        for k, part in enumerate(parts):
            bounds = None if info(part).is_static else largest_extents(b, part, body)
            with b.at(body):
                if bounds is None:
                    stacks[k] = self.write(stacks[k], tensor.Range(number), part)
                    continue
                sizes = tensor.extents(b, part)
                stacks[k] = self._insert(stacks[k], tensor.Range(number), part, sizes)
                for size, name in itertools.product(dynamic(sizes), ("minsi", "maxsi")):
                    extremes.append(b.arith(name, body.add_argument(size.type, b.location), size))
            bounded[k], inits[k] = bounds, self.empty(bounds, element_of(part))
            inits += [x for most in dynamic(bounds) for x in (most, b.index.value(0))]
        control.close(b, body, stacks + extremes)
        results = walk.results(control.for_op(b, (0, self.count, 1), inits, body))
        stacks, found = results[: len(parts)], iter(results[len(parts) :])
        for k, bounds in bounded.items():
            agreed = (
                elementwise.agree(b, pair, _RAGGED) for pair in zip(found, found, strict=True)
            )
            stacks[k] = self._trimmed(stacks[k], bounds, mixed(static(bounds), agreed))
        return stacks

    def _trimmed(
        self, stack: ir.Value, bounds: Sequence[Index], sizes: Sequence[Index]
    ) -> ir.Value:
        b, window = self.b, self.window(tensor.whole(sizes))
        tests = (b.index.compare("eq", *pair) for pair in zip(bounds, sizes, strict=True))
        is_full = functools.reduce(b.both, tests)
        return control.branch(b, is_full, lambda: [stack], lambda: [layout.read(b, stack, window)])[
            0
        ]
