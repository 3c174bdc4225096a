"""Indices and slices with Python's meaning, and indexing by arrays of integers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX, U64
from loopgrad.ir import affine, control, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import HIGHEST, LOWEST, Index, is_
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import dynamic_broadcasting, elementwise, layout, ordering, reduce, scalar

Indices = Mapping[int, ir.Value]
"""An integer array or scalar for some axes."""


def out_of_bounds(index: object, axis: int, size: Index) -> str:
    shown = f"index {index}" if isinstance(index, int) else "index"
    length = f" with size {size}" if isinstance(size, int) else ""
    return f"{shown} is out of bounds for axis {axis}{length}"


def _from_end(b: Builder, index: Index, size: Index) -> Index:
    negative = b.index.decide("lt", index, 0)
    if negative is None:
        return b.index.select(b.index.compare("lt", index, 0), b.index.add(index, size), index)
    return b.index.add(index, size) if negative else index


def position(b: Builder, index: Index, size: Index, axis: int) -> Index:
    """A checked position along an axis, where negative indices count from the end."""
    place = _from_end(b, index, size)
    if not (b.index.decide("ge", place, 0) and b.index.decide("lt", place, size)):
        inside = b.compare("ult", b.index.value(place), b.index.value(size))
        b.check(inside, IndexError, out_of_bounds(index, axis, size))
    return place


def slice_range(
    b: Builder, start: Index | None, stop: Index | None, step: Index, size: Index
) -> tensor.Range:
    """The part of an axis that `start:stop:step` takes."""
    ix = b.index
    if isinstance(size, int) and not any(isinstance(n, ir.Value) for n in (start, stop, step)):
        taken = range(size)[start:stop:step]
        return tensor.Range(taken.start if taken else 0, len(taken), step if len(taken) > 1 else 1)

    if is_(ix.fold(step), LOWEST):  # It has no negative, and takes the same one element.
        step = -HIGHEST

    def ends(backward: bool) -> list[ir.Value]:
        low, high = -backward, ix.sub(size, int(backward))
        first, last = (
            default if end is None else ix.min(ix.max(_from_end(b, end, size), low), high)
            for end, default in zip((start, stop), (low, high)[:: 1 - 2 * backward], strict=True)
        )
        if backward:
            count = ix.trip_count(last, first, ix.sub(0, step))
        else:
            count = ix.trip_count(first, last, step)
        return [ix.value(ix.max(first, 0)), ix.value(count)]

    b.check(ix.compare("ne", step, 0), ValueError, "slice step cannot be zero")
    first, count = control.branch(
        b, ix.compare("lt", step, 0), lambda: ends(True), lambda: ends(False)
    )
    return tensor.Range(ix.fold(first), ix.assume(ix.fold(count), 0, ix.range(size)[1]), step)


def _positions(b: Builder, indices: ir.Value, size: Index, axis: int) -> ir.Value:
    """Checked, non-negative positions."""
    limit = b.convert(b.index.value(size), I64)

    def wrap(index: ir.Value, length: ir.Value) -> ir.Value:
        index = b.convert(index, I64)
        return b.select(b.compare("lt", index, 0), b.arith("addi", index, length), index)

    places = elementwise.apply(b, wrap, indices, limit)
    # One comparison of the farthest place, as an unsigned number, lets the error show that place.
    toggled = functools.partial(reduce.toggle_order, b, "max", element=U64)
    farthest = toggled(reduce.reduce(b, "max", toggled(places), range(len(shape_of(places)))))
    count = b.index.product(tensor.extents(b, places))
    end = size if b.index.decide("gt", size, 0) else b.index.max(size, b.index.sub(1, count))
    inside = b.compare("ult", b.convert(farthest, INDEX), b.index.value(end))
    b.check(inside, IndexError, out_of_bounds(None, axis, size))
    return places


class Selection:
    """The elements that index arrays pick. Their broadcast axes stand at `at` among the others."""

    def __init__(
        self, b: Builder, sizes: list[Index], indices: Indices, at: int, *, check: bool = True
    ) -> None:
        """Without `check`, the caller knows that each index is in bounds, and not negative."""
        self._b, self._sizes, self._at = b, sizes, at
        self._picked = elementwise.broadcast_extents(
            b, [tensor.extents(b, index) for index in indices.values()]
        )
        self._places = {
            axis: _positions(
                b, dynamic_broadcasting.expand(b, index, self._picked), sizes[axis], axis
            )
            if check
            else index
            for axis, index in indices.items()
        }
        others = [n for axis, n in enumerate(sizes) if axis not in indices]
        self.extents = [*others[:at], *self._picked, *others[at:]]

    def gather(self, source: ir.Value, axes: Sequence[int] | None = None) -> ir.Value:
        """With `axes`, the elements are picked from that transpose of `source`."""
        b, end = self._b, self._at + len(self._picked)

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            given = dict(zip(self._places, elements, strict=True))
            others = iter([*range(self._at), *range(end, len(self.extents))])
            point = [
                b.convert(given[axis], INDEX) if axis in given else at(next(others))
                for axis in range(len(self._sizes))
            ]
            point = point if axes is None else [point[axes.index(k)] for k in range(len(point))]
            return tensor.extract(b, source, point)

        inputs = [elementwise.broadcast_input(p, self.extents[:end]) for p in self._places.values()]
        return elementwise.compute(b, generic.Generic(self.extents, inputs, body))

    def scatter(
        self,
        target: ir.Value,
        values: ir.Value,
        update: Callable[[ir.Value, ir.Value], ir.Value] | None = None,
        read: Callable[[Builder, ir.Value, tensor.Window], ir.Value] = layout.read,
        write: Callable[[Builder, ir.Value, tensor.Window, ir.Value], ir.Value] = layout.write,
    ) -> ir.Value:
        """Write `values` in order, or `update(old, value)` for each. They are broadcast first.

        With other ways to `read` and `write` a window, the elements can be in a view of `target`.
        """
        b, at = self._b, self._at
        values = elementwise.broadcast_to(b, values, self.extents)

        def step(point: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
            window = tensor.whole(self._sizes)
            for axis, places in self._places.items():
                place = generic.element_at(
                    b, elementwise.broadcast_input(places, self._picked), point
                )
                window = tensor.replace_axis(window, axis, tensor.Range(b.convert(place, INDEX)))
            every = tensor.whole(self.extents)
            source = (*every[:at], *map(tensor.Range, point), *every[at + len(point) :])
            part = layout.read(b, values, source)
            if update is not None:
                part = elementwise.apply(b, update, read(b, carried[0], window), part)
            return [write(b, carried[0], window, part)]

        return generic.over_points(b, self._picked, [target], step)[0]


def gathered_sums(b: Builder, weights: ir.Value, places: ir.Value, source: ir.Value) -> ir.Value:
    """For each `i`, the sum over `k` of `weights[i, k] * source[places[i, k]]`, unchecked."""
    (count, width), rest = tensor.extents(b, weights), tensor.extents(b, source)[1:]

    def term(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        weight, place = elements
        point = [b.convert(place, INDEX), *map(at, range(1, len(rest) + 1))]
        return scalar.multiply(b, weight, tensor.extract(b, source, point))

    access, kind = affine.access([0, len(rest) + 1]), reduce.kind_for("add", element_of(source))
    inputs = [(weights, access), (places, access)]
    return generic.emit(b, generic.Generic([count, *rest, width], inputs, term, kind, 1))


def nonzero(b: Builder, mask: ir.Value) -> list[ir.Value]:
    """For each axis of a boolean tensor, the positions of its true elements."""
    assert element_of(mask) == BOOL
    sizes = tensor.extents(b, mask)
    total = reduce.reduce(b, "add", elementwise.convert(b, mask, I64), range(len(sizes)))
    count = b.index.assume(b.convert(total, INDEX), 0, HIGHEST)
    places, columns = ordering.flat_nonzero(b, mask, count), []
    for size in reversed(sizes[1:]):
        divisor = b.convert(b.index.value(b.index.max(size, 1)), I64)
        rows = elementwise.apply(b, functools.partial(b.arith, "divui"), places, divisor)
        columns.append(
            elementwise.apply(
                b,
                lambda x, row, n: b.arith("subi", x, b.arith("muli", row, n)),
                places,
                rows,
                divisor,
            )
        )
        places = rows
    return [places, *reversed(columns)]
