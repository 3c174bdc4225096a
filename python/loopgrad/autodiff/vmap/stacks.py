"""Stacks: tensors that hold one value for each batch element, along the batch axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, static
from loopgrad.ir.types import (
    describe,
    element_of,
    is_tensor,
    shape_of,
    tape_entry,
    tape_type,
    tensor_type,
)
from loopgrad.ops import elementwise, layout

_Item = TypeVar("_Item")

Values = list[ir.Value]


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
                elementwise.agree(
                    b, pair, "a mapped function's result differs in shape between batch elements"
                )
            return [stack]

        if None in static(sizes):
            is_first = b.index.compare("eq", part_of_batch.start, 0)
            (stack,) = control.branch(
                b, is_first, lambda: [self.empty(sizes, element_of(part))], checked
            )
        if is_tensor(part) and not shape_of(part):
            part = tensor.extract(b, part, [])
        return layout.write(b, stack, self.join(part_of_batch, tensor.whole(sizes)), part)

    def collect(self, types: Sequence[ir.Type], step: Callable[[Index], Values]) -> Values:
        """The stacks of what `step` gives for each batch element in turn."""

        def body(number: ir.Value, stacks: Values) -> Values:
            pairs = zip(stacks, step(number), strict=True)
            return [self.write(stack, tensor.Range(number), part) for stack, part in pairs]

        return control.loop(self.b, (0, self.count, 1), list(map(self.blank, types)), body)
