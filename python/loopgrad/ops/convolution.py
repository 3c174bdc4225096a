"""The discrete convolution of two vectors."""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import affine, control, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_, static
from loopgrad.ir.types import element_of, info
from loopgrad.ops import elementwise, layout, padding, reduce, scalar

_FEW_TAPS = 32  # With more, masks are slow enough to be left out where all taps are finite.
_SLIDING = (affine.combine([(1, affine.dim(0)), (1, affine.dim(1))]),)


def _slid(
    b: Builder, signal: ir.Value, taps: ir.Value, start: Index, length: Index, *, masked: bool
) -> ir.Value:
    """The dot products of the taps with `length` windows of the signal, the first at `start`.

    A window may reach past an end, where the signal is zero. If `masked`, the taps are zero too.
    """
    ix, element = b.index, element_of(signal)
    (n,), (m,) = tensor.extents(b, signal), tensor.extents(b, taps)
    end = ix.add(start, ix.add(length, ix.sub(m, 1)))
    margins = ix.max(ix.sub(0, start), 0), ix.max(ix.sub(end, n), 0)
    first = ix.max(start, 0)
    size = ix.sub(ix.min(end, n), first)
    part = layout.read(b, signal, (tensor.Range(first, size),))
    zero, one = b.constant(0, element), b.constant(1, element)
    padded = padding.with_constant(b, part, [margins], zero)
    inputs = [(padded, _SLIDING), (taps, affine.access([1]))]
    if masked:
        inside = padding.with_constant(b, generic.fill(b, one, [size]), [margins], zero)
        inputs.append((inside, _SLIDING))

    def term(elements: list[ir.Value], _: generic.Position) -> ir.Value:
        x, tap, *mask = elements
        return scalar.multiply(b, x, b.select(b.convert(mask[0], BOOL), tap, 0) if mask else tap)

    kind = reduce.kind_for("add", element)
    return generic.emit(b, generic.Generic([length, m], inputs, term, kind, 1))


def _ordered(b: Builder, long: ir.Value, short: ir.Value, start: Index, length: Index) -> ir.Value:
    ix, (n,), (m,) = b.index, tensor.extents(b, long), tensor.extents(b, short)
    reach = ix.sub(m, 1)
    taps = layout.read(b, short, (tensor.Range(reach, m, -1),))
    before, whole = ix.sub(reach, start), ix.sub(n, reach)
    after = ix.sub(ix.sub(length, before), whole)

    def end(first: Index, count: Index) -> ir.Value:
        """The windows that overhang an end. Taps that are not finite are masked: 0 * inf is NaN."""
        slid = functools.partial(_slid, b, long, taps, first, count)
        if not info(taps).is_float or ix.decide("le", m, _FEW_TAPS):
            return slid(masked=info(taps).is_float)
        finite = elementwise.apply(b, functools.partial(scalar.isfinite, b), taps)
        is_plain = reduce.reduce(b, "and", finite, [0])
        (found,) = control.branch(
            b, is_plain, lambda: [slid(masked=False)], lambda: [slid(masked=True)]
        )
        b.extents[found] = [count]
        return found

    parts = [_slid(b, long, taps, 0, whole, masked=False)]
    if not is_(before, 0):
        parts.insert(0, end(ix.sub(0, before), before))
    if not is_(after, 0):
        parts.append(end(whole, after))
    return tensor.cast(b, layout.concatenate(b, parts, 0), static([length]))


def convolve(b: Builder, x: ir.Value, y: ir.Value, start: Index, length: Index) -> ir.Value:
    """A part of the full convolution, which includes every place where the two overlap fully.

    Neither may be empty. The shorter slides along the longer.
    """
    (n,), (m,) = tensor.extents(b, x), tensor.extents(b, y)
    (found,) = control.branch(
        b,
        b.index.compare("lt", n, m),
        lambda: [_ordered(b, y, x, start, length)],
        lambda: [_ordered(b, x, y, start, length)],
    )
    b.extents[found] = [length]
    return found
