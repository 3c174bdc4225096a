"""Holding the derivatives of a value in one tensor, along a new first axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.forward import zero_like
from loopgrad.ir import generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tensor, shape_of


def padded(
    b: Builder, derivatives: Sequence[ir.Value], value: ir.Value, order: int
) -> list[ir.Value]:
    """A value's first derivatives, then zeros up to an order."""
    return [*derivatives, *(zero_like(b, value) for _ in range(len(derivatives), order))]


class Stacks(NamedTuple):
    """A stack holds the derivatives 1 to `order` of a `value`, and takes its extents from it."""

    b: Builder
    order: int

    def extents(self, value: ir.Value) -> list[Index]:
        return [self.order, *tensor.extents(self.b, value)]

    def typed(self, stack: ir.Value, value: ir.Value) -> ir.Value:
        return tensor.cast(self.b, stack, (self.order, *shape_of(value)))

    def blank(self, value: ir.Value) -> ir.Value:
        return self.typed(tensor.empty(self.b, self.extents(value), element_of(value)), value)

    def _row(self, value: ir.Value, k: Index) -> tensor.Window:
        return tensor.Range(self.b.index.sub(k, 1)), *tensor.whole(tensor.extents(self.b, value))

    def read(self, stack: ir.Value, value: ir.Value, k: Index) -> ir.Value:
        b, row = self.b, self._row(value, k)
        if not is_tensor(value):
            return tensor.extract(b, stack, [row[0].start])
        return tensor.cast(b, tensor.extract_slice(b, stack, row), shape_of(value))

    def write(self, stack: ir.Value, value: ir.Value, k: Index, derivative: ir.Value) -> ir.Value:
        row = self._row(value, k)
        if not is_tensor(value):
            return tensor.insert(self.b, derivative, stack, [row[0].start])
        return tensor.insert_slice(self.b, derivative, stack, row)

    def pack(self, value: ir.Value, derivatives: Sequence[ir.Value] = ()) -> ir.Value:
        """The stack that starts with these derivatives. The rest are zero."""
        if len(derivatives) == self.order:
            stack = self.blank(value)
        else:
            zero = self.b.constant(0, element_of(value))
            stack = self.typed(generic.fill(self.b, zero, self.extents(value)), value)
        for k, derivative in enumerate(derivatives, 1):
            stack = self.write(stack, value, k, derivative)
        return stack

    def unpack(self, stack: ir.Value, value: ir.Value) -> list[ir.Value]:
        return [self.read(stack, value, k + 1) for k in range(self.order)]
