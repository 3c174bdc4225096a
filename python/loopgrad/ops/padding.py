"""Adding margins to an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of
from loopgrad.ops import elementwise, layout, scalar

Widths = Sequence[tuple[Index, Index]]
"""The margins before and after each axis. None is negative."""


def _edge(b: Builder, place: ir.Value, size: ir.Value) -> ir.Value:
    return b.arith("minsi", b.arith("maxsi", place, 0), b.arith("subi", size, 1))


def _reflect(b: Builder, place: ir.Value, size: ir.Value) -> ir.Value:
    period = b.arith("maxsi", b.arith("muli", b.arith("subi", size, 1), 2), 1)
    place = scalar.remainder(b, place, period)
    return b.arith("minsi", place, b.arith("subi", period, place))


def _symmetric(b: Builder, place: ir.Value, size: ir.Value) -> ir.Value:
    period = b.arith("muli", size, 2)
    place = scalar.remainder(b, place, period)
    return b.arith("minsi", place, b.arith("subi", b.arith("subi", period, 1), place))


MODES: dict[str, Callable[[Builder, ir.Value, ir.Value], ir.Value]] = {
    "edge": _edge,
    "wrap": scalar.remainder,
    "reflect": _reflect,
    "symmetric": _symmetric,
}
"""For a position outside an axis of some size, the position inside that it copies."""


def _is_none(pair: tuple[Index, Index]) -> bool:
    return is_(pair[0], 0) and is_(pair[1], 0)


def with_constant(b: Builder, value: ir.Value, widths: Widths, filler: ir.Value) -> ir.Value:
    if all(map(_is_none, widths)):
        return value
    sizes = tensor.extents(b, value)
    extents = [b.index.sum([n, *pair]) for n, pair in zip(sizes, widths, strict=True)]
    window = tuple(tensor.Range(before, n) for n, (before, _) in zip(sizes, widths, strict=True))
    return layout.write(b, generic.fill(b, filler, extents), window, value)


def _source(b: Builder, size: Index, width: int, mode: str, is_last: bool) -> tensor.Range | None:
    """The slice of an axis that a margin copies. None if it may go round the axis again."""
    ix, count, skipped = b.index, 1 if mode == "edge" else width, int(mode == "reflect")
    if not ix.decide("le", count + skipped, size):
        return None
    if mode == "wrap":
        return tensor.Range(0 if is_last else ix.sub(size, count), count)
    start = ix.sub(size, 1 + skipped) if is_last else count - 1 + skipped
    return tensor.Range(start, count, -1 if count > 1 else 1)


def _margin(
    b: Builder, value: ir.Value, axis: int, width: Index, mode: str, *, is_last: bool
) -> ir.Value:
    sizes = tensor.extents(b, value)
    extents = [*sizes[:axis], width, *sizes[axis + 1 :]]
    if is_(width, 0):
        return tensor.empty(b, extents, element_of(value))
    # The transpose of a gather is a scalar loop, and later passes cannot tell which rows it reads.
    if isinstance(width, int) and (part := _source(b, sizes[axis], width, mode, is_last)):
        copied = layout.read(b, value, tensor.replace_axis(tensor.whole(sizes), axis, part))
        return elementwise.broadcast_to(b, copied, extents)
    start = sizes[axis] if is_last else b.index.sub(0, width)

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        point = [at(d) for d in range(len(sizes))]
        place = b.arith("addi", b.convert(b.index.value(point[axis]), I64), elements[0])
        point[axis] = b.convert(MODES[mode](b, place, elements[1]), INDEX)
        return tensor.extract(b, value, point)

    inputs = [(b.convert(b.index.value(n), I64), ()) for n in (start, sizes[axis])]
    return generic.emit(b, generic.Generic(extents, inputs, body))


def with_copies(b: Builder, value: ir.Value, widths: Widths, mode: str) -> ir.Value:
    """Fill the margins with the array's own elements, in one of the `MODES`."""
    ix = b.index
    for axis, (before, after) in enumerate(widths):
        if not _is_none((before, after)):
            size = tensor.extents(b, value)[axis]
            fine = b.either(ix.compare("gt", size, 0), ix.compare("eq", ix.add(before, after), 0))
            b.check(fine, ValueError, f"an empty axis cannot be padded in the mode '{mode}'")
            first = _margin(b, value, axis, before, mode, is_last=False)
            last = _margin(b, value, axis, after, mode, is_last=True)
            value = layout.concatenate(b, [first, value, last], axis)
    return value
