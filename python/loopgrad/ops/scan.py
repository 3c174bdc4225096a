"""Combining elements one after another along an axis."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from loopgrad.ir import control, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, static
from loopgrad.ops import elementwise, layout

Combine = Callable[[ir.Value, ir.Value], ir.Value]
"""Takes the total so far and the next element, and gives a scalar of the same type."""


def accumulate(b: Builder, combine: Combine, value: ir.Value, axis: int) -> ir.Value:
    """Every running total. The first is the first element."""
    sizes = tensor.extents(b, value)
    if 0 in static(sizes) or static(sizes)[axis] == 1:
        return value

    def chained(total: ir.Value, term: ir.Value) -> ir.Value:
        return generic.with_either_zero(combine(total, term))

    def line(point: list[Index], outer: list[ir.Value]) -> list[ir.Value]:
        def at(place: Index) -> tensor.Window:
            return (*map(tensor.Range, [*point, place]), *tensor.whole(sizes[axis + 1 :]))

        def step(place: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            pair = (layout.read(b, carried[0], at(k)) for k in (b.index.sub(place, 1), place))
            return [layout.write(b, carried[0], at(place), elementwise.apply(b, chained, *pair))]

        return control.loop(b, (1, sizes[axis], 1), outer, step)

    (result,) = generic.over_points(b, sizes[:axis], [value], line)
    b.extents[result] = sizes
    return result


def fold(
    b: Builder, combine: Combine, value: ir.Value, axis: int, start: ir.Value | None
) -> ir.Value:
    """The last total, from a scalar `start`. Without one, the axis must not be empty."""
    sizes = tensor.extents(b, value)
    rest = [*sizes[:axis], *sizes[axis + 1 :]]

    def at(place: Index) -> ir.Value:
        window = tensor.replace_axis(tensor.whole(sizes), axis, tensor.Range(place))
        return layout.read(b, value, window)

    def step(place: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        return [elementwise.apply(b, combine, carried[0], at(place))]

    first = at(0) if start is None else elementwise.broadcast_to(b, start, rest)
    (result,) = control.loop(b, (int(start is None), sizes[axis], 1), [first], step)
    b.extents[result] = rest
    return result
