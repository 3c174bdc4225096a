"""How each read reaches its tensor: through an indexing map, or by gathering.

A subscript that leaves the tensor where its read is masked, or that wraps around or is clamped, is
still linear in a copy of the tensor that has margins.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import form, is_affine, points
from loopgrad.loops.raising.symbolic.terms import Term

_NEAR = 16  # Reads whose footprints are no further apart share a copy.

Ends = tuple[Index, Index, str | None]
"""An `Axis`, in IR values."""


class Axis(NamedTuple):
    """The indices that are read along an axis, and what those beyond its ends stand for."""

    low: Term
    high: Term
    mode: str | None
    """"zero", "wrap" or "edge". None if there are no such indices."""


@dataclass(eq=False)
class Padded:
    source: Term
    axes: list[Axis]


class Mapped(NamedTuple):
    """A read at linear indices, which count from the start of the tensor even if it is padded."""

    source: Term | Padded
    indices: Sequence[Term]


def extents_of(source: Term) -> Sequence[Term]:
    return [d.extent for d in source.bound] if source.op == "table" else source.args


def _can_map(index: Term) -> bool:
    """A map has no run-time offset, which a reversed dimension among others would need."""
    moving = {x: n for x, n in form(index)[0].items() if x.op == "dim"}
    is_static = all(n > 0 or d.extent.op == "const" for d, n in moving.items())
    return is_affine(index) and (len(moving) < 2 or is_static)


def _unclamped(a: Algebra, index: Term, size: Term) -> Term:
    for _ in range(2):
        end = {"arith.maxsi": a.const(0), "arith.minsi": a.shifted(size, -1)}.get(index.op)
        if end in index.args:
            index = index.args[index.args[0] is end]
    return index


def _unfolded(a: Algebra, index: Term, size: Term) -> tuple[Term, str]:
    """A subscript before it is wrapped around or clamped, and the mode of its `Axis`."""
    inner = index.args[0] if index.op == "wrap" else index
    if inner.op == "mod" and inner.args[1] is size:
        return inner.args[0], "wrap"
    if index.op == "wrap" and index.args[1] is size:
        return inner, "wrap"
    free = _unclamped(a, index, size)
    return free, "zero" if free is index else "edge"


def overhang(a: Algebra, index: Term, size: Term) -> tuple[int, int] | None:
    """For a subscript like `i + 1`, at how many of the first and last points it leaves its axis."""
    index = _unfolded(a, index, size)[0]
    steps = [n for x, n in form(index)[0].items() if x.op == "dim"]
    if steps != [1] or not (is_affine(index) and a.is_exact(index, size)):
        return None
    gaps = a.lowest(index), a.minus(size, a.highest(index), -1)
    before, after = (0 if a.holds(x) else x.number for x in gaps)
    return None if before is None or after is None else (-before, -after)


def _axis(a: Algebra, index: Term, size: Term) -> tuple[Term, Axis] | None:
    """A linear index that stands for a subscript, and the part of the axis that it covers."""
    index, mode = _unfolded(a, index, size)
    if not (_can_map(index) and a.is_exact(index, size)):
        return None
    low, high = a.lowest(index), a.highest(index)
    if a.holds(low) and a.holds(a.minus(size, high, -1)):
        return index, Axis(low, high, None)
    if mode != "zero":  # The margins come from the far end, so the whole axis is copied.
        before, after = a.minus(a.const(0), low).number, a.minus(high, size, 1).number
        if before is None or after is None or min(before, after) < -_NEAR:
            return None
        low, high = a.const(-max(before, 0)), a.shifted(size, max(after, 0) - 1)
    overlaps = high, a.minus(size, low, -1)
    is_near = a.plus(low, size), a.linear((2, size), (-1, high), offset=-1)
    if not index.dims or not all(map(a.assume, (*overlaps, *is_near))):
        return None
    return index, Axis(low, high, mode)


def _union(a: Algebra, one: Axis, other: Axis) -> Axis | None:
    below, above = a.minus(one.low, other.low).number, a.minus(other.high, one.high).number
    if below is None or above is None or max(abs(below), abs(above)) > _NEAR:
        return None
    if one.mode and other.mode and one.mode != other.mode:
        return None
    low, high = (other if below > 0 else one).low, (other if above > 0 else one).high
    return Axis(low, high, one.mode or other.mode)


def map_reads(a: Algebra, reads: Sequence[Term]) -> dict[Term, Mapped]:
    """The reads that need no gather."""
    found: dict[Term, Mapped] = {}
    copies: list[Padded] = []
    for read in reads:
        source, *indices = read.args
        parts = [_axis(a, *pair) for pair in zip(indices, extents_of(source), strict=True)]
        indices, axes = [x[0] for x in parts if x], [x[1] for x in parts if x]
        if len(axes) < len(parts):
            continue
        if not any(axis.mode for axis in axes):
            found[read] = Mapped(source, indices)
        elif points(read.dims) > _NEAR:
            for copy in (x for x in copies if x.source is source):
                joined = [
                    x for pair in zip(copy.axes, axes, strict=True) if (x := _union(a, *pair))
                ]
                if len(joined) == len(axes):
                    copy.axes = joined
                    break
            else:
                copies.append(copy := Padded(source, axes))
            found[read] = Mapped(copy, indices)
    return found


def pad(b: Builder, value: ir.Value, axes: Sequence[Ends]) -> ir.Value:
    """The elements from `low` to `high` along each axis, as `Axis` describes them."""
    ix, sizes = b.index, tensor.extents(b, value)
    extents = [ix.add(ix.sub(high, low), 1) for low, high, _ in axes]
    taken, placed = [], []
    for (low, high, mode), size, extent in zip(axes, sizes, extents, strict=True):
        start = ix.max(low, 0) if mode else low
        count = ix.sub(ix.min(ix.add(high, 1), size), start) if mode else extent
        count = size if mode in ("wrap", "edge") else count
        taken.append(tensor.Range(start, count))
        placed.append(tensor.Range(ix.sub(start, low), count))
    if any(mode == "zero" for *_, mode in axes):
        padded = generic.fill(b, b.constant(0, element_of(value)), extents)
    else:
        padded = tensor.empty(b, extents, element_of(value))
    inside = tensor.extract_slice(b, value, tuple(taken))
    padded = tensor.insert_slice(b, inside, padded, tuple(placed))
    for axis, (low, _, mode) in enumerate(axes):
        if mode in ("wrap", "edge"):
            padded = _with_margins(b, padded, axis, ix.sub(0, low), sizes[axis], mode)
    return padded


def _with_margins(
    b: Builder, padded: ir.Value, axis: int, before: Index, size: Index, mode: str
) -> ir.Value:
    """Fill the margins of one axis, around `size` elements that start at `before`."""
    ix, extents = b.index, tensor.extents(b, padded)
    end = ix.add(before, size)

    def part(start: Index, count: Index) -> tensor.Window:
        return tensor.replace_axis(tensor.whole(extents), axis, tensor.Range(start, count))

    margins = (0, before, size, before), (end, ix.sub(extents[axis], end), before, ix.sub(end, 1))
    for start, width, wrapped, edge in margins:
        if is_(width, 0):
            continue
        access = list(affine.identity(len(extents)))
        access[axis] = access[axis] if mode == "wrap" else affine.Expr()
        window = part(wrapped, width) if mode == "wrap" else part(edge, 1)
        source = tensor.extract_slice(b, padded, window), tuple(access)
        copy = generic.Generic(
            tensor.window_extents(part(start, width)), [source], lambda x, _: x[0]
        )
        padded = tensor.insert_slice(b, generic.emit(b, copy), padded, part(start, width))
    return padded
