"""The steps that lead from a storage to a view of it. Each can be read and written through."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir import ir

from loopgrad.ir import tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import shape_of
from loopgrad.ops import layout


@dataclass(frozen=True)
class Slice:
    window: tensor.Window

    def extents(self, before: list[Index]) -> list[Index]:
        return tensor.window_extents(self.window)

    def read(self, b: Builder, base: ir.Value) -> ir.Value:
        return layout.read(b, base, self.window)

    def write(self, b: Builder, base: ir.Value, part: ir.Value) -> ir.Value:
        return layout.write(b, base, self.window, part)


@dataclass(frozen=True)
class Permute:
    axes: tuple[int | None, ...]
    """Every axis of the base, in a new order, with None for each new unit axis."""

    def extents(self, before: list[Index]) -> list[Index]:
        return [1 if axis is None else before[axis] for axis in self.axes]

    def read(self, b: Builder, base: ir.Value) -> ir.Value:
        return layout.rearrange(b, base, self.axes)

    def write(self, b: Builder, base: ir.Value, part: ir.Value) -> ir.Value:
        return layout.rearrange(b, part, [self.axes.index(k) for k in range(len(shape_of(base)))])


@dataclass(frozen=True)
class Reshape:
    sizes: tuple[Index, ...]

    def extents(self, before: list[Index]) -> list[Index]:
        return list(self.sizes)

    def read(self, b: Builder, base: ir.Value) -> ir.Value:
        return layout.reshape(b, base, self.sizes)

    def write(self, b: Builder, base: ir.Value, part: ir.Value) -> ir.Value:
        return layout.reshape(b, part, tensor.extents(b, base))


Step = Slice | Permute | Reshape
Steps = tuple[Step, ...]


class Move(NamedTuple):
    """One of `runtime.views.STEPS`, by which NumPy makes a view that a call returns."""

    name: str
    arguments: tuple[Any, ...] = ()


COMPACT = Move("compact")
"""A copy, unless the array is in C order."""


def move_for(step: Step) -> Move:
    if isinstance(step, Slice):
        return Move("slice", step.window)
    return Move("permute", step.axes) if isinstance(step, Permute) else Move("reshape", step.sizes)


def then(b: Builder, steps: Steps, step: Step) -> Steps:
    """Add a step. Slices move to the front and merge, so that `a[i].T[j]` touches only its part."""
    last = steps[-1] if steps else None
    if isinstance(step, Slice) and isinstance(last, Slice):
        inner = iter(step.window)

        def within(outer: tensor.Range) -> tensor.Range:
            if outer.size is None:
                return outer
            part = next(inner)
            if part.size is not None and is_(part.size, 0):
                return tensor.Range(0, 0)
            start = b.index.add(outer.start, b.index.mul(part.start, outer.step))
            stride = 1 if part.size is None else b.index.mul(part.step, outer.step)
            return tensor.Range(start, part.size, stride)

        return (*steps[:-1], Slice(tuple(map(within, last.window))))
    if isinstance(step, Slice) and isinstance(last, Permute):
        pairs = list(zip(last.axes, step.window, strict=True))
        if all(part.size is None or is_(part.size, 1) for axis, part in pairs if axis is None):
            parts = {axis: part for axis, part in pairs if axis is not None}
            window = tuple(parts[axis] for axis in range(len(parts)))
            kept = [axis for axis, part in enumerate(window) if part.size is not None]
            axes = tuple(
                None if axis is None else kept.index(axis)
                for axis, part in pairs
                if part.size is not None
            )
            sliced = then(b, steps[:-1], Slice(window)) if window else steps[:-1]
            return then(b, sliced, Permute(axes))
    if isinstance(step, Permute) and isinstance(last, Permute):
        axes = tuple(None if axis is None else last.axes[axis] for axis in step.axes)
        return then(b, steps[:-1], Permute(axes))
    if isinstance(step, Permute) and step.axes == tuple(range(len(step.axes))):
        return steps
    return (*steps, step)


def read(b: Builder, base: ir.Value, steps: Steps) -> ir.Value:
    for step in steps:
        base = step.read(b, base)
    return base


def write(b: Builder, base: ir.Value, steps: Steps, part: ir.Value) -> ir.Value:
    """`base`, with what the steps lead to replaced by `part`."""
    if not steps:
        return part
    if len(steps) > 1:
        part = write(b, steps[0].read(b, base), steps[1:], part)
    return steps[0].write(b, base, part)


def slices_in(steps: Steps) -> int:
    """How many steps are slices. With several, a write stores the whole first one back."""
    return sum(isinstance(step, Slice) for step in steps)


def keeps_order(steps: Steps) -> bool:
    """Whether the view's axes are in the same order as the storage's."""
    orders = ([a for a in s.axes if a is not None] for s in steps if isinstance(s, Permute))
    return all(order == sorted(order) for order in orders)


def is_dense(b: Builder, extents: list[Index], steps: Steps) -> bool:
    """Whether a view of a row-major storage is certainly row-major and without gaps."""
    for step in steps:
        if isinstance(step, Slice):
            wide = [k for k, p in enumerate(step.window) if not (p.size is None or is_(p.size, 1))]
            if wide and not (
                is_(step.window[wide[0]].step, 1)
                and tensor.same_window(
                    b, step.window[wide[0] + 1 :], tensor.whole(extents[wide[0] + 1 :])
                )
            ):
                return False
        extents = step.extents(extents)
    return keeps_order(steps)
