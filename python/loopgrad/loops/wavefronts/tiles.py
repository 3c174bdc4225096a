"""Moving the rows of a strip between a tensor and diagonals that are contiguous in memory.

Rows are skewed by reading them again with another row length. That leaves only copies and one
transposition, whose derivatives are of the same kind.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.tensor import Range
from loopgrad.ir.types import element_of, info, shape_of
from loopgrad.loops.wavefronts.placements import Axis, Placement, placement
from loopgrad.loops.wavefronts.terms import Term, Terms, difference
from loopgrad.loops.wavefronts.vectors import Vectors, clamped
from loopgrad.ops import layout

_MAX_SPREAD = 4  # How far apart the loads that share a tile can be.


class Span(NamedTuple):
    """Consecutive rows or columns. With no size, it is one row, which is read as a vector."""

    start: Index
    size: Index | None
    within: tuple[Index, Index] | None = None
    """The first that counts, and the one past the last."""


def covered(v: Vectors, axis: Axis, extent: Index) -> tuple[Index, Index]:
    """The first row or column that an axis has an element for, and the one past the last."""
    index, offset = v.b.index, v.index(axis.offset)
    start = index.sub(0, offset) if axis.sign > 0 else index.sub(index.add(offset, 1), extent)
    return start, index.add(start, extent)


def _subscript(v: Vectors, axis: Axis, extent: Index, at: Index) -> Index:
    return clamped(v.b, v.b.index.add(v.b.index.mul(at, axis.sign), v.index(axis.offset)), extent)


def _clipped(v: Vectors, axis: Axis, extent: Index, span: Span) -> tuple[Range, Range]:
    """The part of a span that an axis has: as a range of the axis, and as one of the span."""
    index, (low, high) = v.b.index, covered(v, axis, extent)
    if span.within is not None:
        low, high = index.max(low, span.within[0]), index.min(high, span.within[1])
    skipped = index.min(index.max(index.sub(low, span.start), 0), span.size)
    size = index.max(index.sub(index.min(index.sub(high, span.start), span.size), skipped), 0)
    first = _subscript(v, axis, extent, index.add(span.start, skipped))
    return Range(first, size, axis.sign), Range(skipped, size)


def _windows(
    v: Vectors, source: ir.Value, place: Placement, rows: Span, columns: Span
) -> tuple[tensor.Window, tensor.Window]:
    """The cells that a tensor has: as a window of it, and as one of the rows and columns."""
    b, spans = v.b, {place.rows: rows, place.columns: columns}
    axes = {axis.number: axis for axis in spans if axis is not None}
    outer, inner = [], {}
    for number, extent in enumerate(tensor.extents(b, source)):
        if place.subscripts[number].name == "ring":
            offset, size = place.subscripts[number].data
            outer.append(Range(b.index.remainder(b.index.add(rows.start, offset + size), size)))
        elif (axis := axes.get(number)) is None:
            outer.append(Range(clamped(b, v.index(place.subscripts[number]), extent)))
        elif spans[axis].size is None:
            outer.append(Range(_subscript(v, axis, extent, rows.start)))
        else:
            part, inner[axis] = _clipped(v, axis, extent, spans[axis])
            outer.append(part)
    return tuple(outer), tuple(inner[axis] for axis in spans if axis in inner)


def _in_order(b: Builder, block: ir.Value, place: Placement) -> ir.Value:
    is_transposed = place.rows is not None and place.rows.number > place.columns.number
    return layout.rearrange(b, block, [1, 0]) if is_transposed and shape_of(block)[1:] else block


def read(
    v: Vectors, source: ir.Value, place: Placement, rows: Span, columns: Span, length: Index
) -> ir.Value:
    """Some cells of a tensor, in rows that are padded to a length. Those it lacks are arbitrary."""
    b, (outer, inner) = v.b, _windows(v, source, place, rows, columns)
    sizes = [length] if rows.size is None else [rows.size, length]
    zeros = generic.fill(b, b.constant(0, element_of(source)), sizes)
    block = _in_order(b, tensor.extract_slice(b, source, outer), place)
    return tensor.insert_slice(b, block, zeros, inner)


def write(
    v: Vectors, block: ir.Value, target: ir.Value, place: Placement, rows: Span, columns: Span
) -> ir.Value:
    """The inverse of `read`."""
    b, (outer, inner) = v.b, _windows(v, target, place, rows, columns)
    part = _in_order(b, tensor.extract_slice(b, block, inner), place)
    return tensor.insert_slice(b, part, target, outer)


def _with_row_length(b: Builder, block: ir.Value, start: int, rows: int, length: int) -> ir.Value:
    flat = tensor.reshape(b, block, [info(block).size()])
    part = tensor.extract_slice(b, flat, (Range(start, rows * length),))
    return tensor.reshape(b, part, [rows, length])


def _read_diagonals(
    v: Vectors, source: ir.Value, place: Placement, rows: Span, steps: Span, skew: int
) -> ir.Value:
    """Some cells of a tensor, skewed: element `[step, row]` is in column `step - skew * row`."""
    b, count, size = v.b, rows.size, steps.size
    assert isinstance(count, int) and isinstance(size, int)
    lag = skew * (count - 1)
    columns = Span(b.index.sub(steps.start, lag), size + lag)
    padded = read(v, source, place, rows, columns, size + lag)
    skewed = _with_row_length(b, padded, lag, count, size + lag - skew)
    return layout.rearrange(b, tensor.extract_slice(b, skewed, tensor.whole([count, size])), [1, 0])


def complete_rows(
    b: Builder, pending: ir.Value, diagonals: ir.Value, steps: Index, skew: int
) -> tuple[ir.Value, ir.Value]:
    """The columns that all rows have passed after some steps, and what is `pending` after those.

    `pending` has, for each row, its cells of as many earlier steps as the last row lags behind.
    """
    (lanes, lag), (capacity, _) = shape_of(pending), shape_of(diagonals)
    assert lanes and lag and capacity
    room = tensor.empty(b, [lanes + 1, lag + capacity], element_of(diagonals))
    rows = tensor.insert_slice(b, pending, room, tensor.whole([lanes, lag]))
    window = Range(0, lanes), Range(lag, capacity)
    rows = tensor.insert_slice(b, layout.rearrange(b, diagonals, [1, 0]), rows, window)
    rest = tensor.extract_slice(b, rows, (Range(0, lanes), Range(steps, lag)))
    return _with_row_length(b, rows, 0, lanes, lag + capacity + skew), rest


@dataclass
class Tile:
    """Loads from one tensor that are a few rows and columns apart."""

    source: ir.Value
    place: Placement
    loads: dict[Term, tuple[int, int]] = field(default_factory=dict)
    """For each, how far down and to the right of `place` it reads."""

    def add(self, load: Term) -> bool:
        """Take a load in, if it is near."""
        place = self.place
        if load.data != self.source or place.rows is None:
            return False
        gaps = list(map(difference, load.operands, place.subscripts))
        down, right = (axis.sign * (gaps[axis.number] or 0) for axis in (place.rows, place.columns))
        if (
            None in gaps
            or not sum(abs(x or 0) for x in gaps) == abs(down) + abs(right) <= _MAX_SPREAD
        ):
            return False
        self.loads[load] = down, right
        return True

    def read(
        self, v: Vectors, rows: Span, steps: Span, skew: int
    ) -> Iterator[tuple[Term, tuple[ir.Value, int, int]]]:
        """Each load with the diagonals for some steps, and its own first step and lane in those."""
        index, (downs, rights) = v.b.index, zip(*self.loads.values(), strict=True)
        rows, steps = (
            Span(index.add(span.start, min(xs)), index.add(span.size, max(xs) - min(xs)))
            for span, xs in ((rows, downs), (steps, rights))
        )
        steps = Span(steps.start, steps.size + skew * (max(downs) - min(downs)))
        diagonals = _read_diagonals(v, v.tensor(self.source), self.place, rows, steps, skew)
        for load, (down, right) in self.loads.items():
            lane = down - min(downs)
            yield load, (diagonals, right - min(rights) + skew * lane, lane)


def group(t: Terms, terms: Iterable[Term]) -> list[Tile]:
    """Tiles for the loads among some terms that step with both loops."""
    made: list[Tile] = []
    for load in (x for x in terms if x.name == "load"):
        place = placement(t, load.operands)
        if place and place.rows and not any(tile.add(load) for tile in made):
            made.append(Tile(load.data, place, {load: (0, 0)}))
    return made
