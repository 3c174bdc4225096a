"""Convolution and pooling: reductions over a window that slides along the last axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of
from loopgrad.ops import layout, reduce, scalar

_T = TypeVar("_T")


def _positions(
    b: Builder,
    sizes: Sequence[Index],
    window: Sequence[Index],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> list[Index]:
    """In how many places the window fits along each axis."""
    ix, counts = b.index, []
    for size, length, stride, dilation in zip(sizes, window, strides, dilations, strict=True):
        room = ix.sub(size, ix.add(ix.mul(ix.sub(length, 1), dilation), 1))
        b.check(ix.compare("ge", room, 0), ValueError, "the window is larger than the padded input")
        counts.append(ix.add(ix.divide(ix.max(room, 0), stride), 1))
    return counts


def _sliding(
    places: int, taps: int, strides: Sequence[int], dilations: Sequence[int]
) -> list[affine.Expr]:
    """The position along each axis, given the first dimension of the places and of the window."""
    return [
        affine.combine([(stride, affine.dim(places + k)), (dilation, affine.dim(taps + k))])
        for k, (stride, dilation) in enumerate(zip(strides, dilations, strict=True))
    ]


def _over_windows(
    b: Builder,
    x: ir.Value,
    window: Sequence[Index],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> generic.Generic:
    sizes = tensor.extents(b, x)
    leading = len(sizes) - len(window)
    places = _positions(b, sizes[leading:], window, strides, dilations)
    return generic.Generic(
        [*sizes[:leading], *places, *window],
        [(x, (*affine.identity(leading), *_sliding(leading, len(sizes), strides, dilations)))],
        lambda elements, _: elements[0],
    )


def correlate(
    b: Builder,
    x: ir.Value,
    weight: ir.Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> ir.Value:
    """What neural networks call convolution, without padding, as one kernel.

    The axes of `x` are batch, channels and space. Those of `weight` are filters, the channels of
    one group, and space. The channels must already agree. With `channels_last`, they are the last
    axis of `x` and of the result.
    """

    def arranged(channels: Sequence[_T], space: Sequence[_T]) -> list[_T]:
        return [*space, *channels] if channels_last else [*channels, *space]

    batch, *space = tensor.extents(b, x)
    del space[-1 if channels_last else 0]
    filters, channels, *window = tensor.extents(b, weight)
    places = _positions(b, space, window, strides, dilations)
    split = [filters] if groups == 1 else [groups, b.index.divide(filters, groups)]
    kept = [batch, *arranged(split, places)]
    if groups > 1:
        x = layout.reshape(b, x, [batch, *arranged([groups, channels], space)])
        weight = layout.reshape(b, weight, [*split, channels, *window])
    own = range(1 + len(places), len(kept)) if channels_last else range(1, 1 + len(split))
    # The first dimension of the window, and the dimension of the channels.
    taps, inner = (
        (len(kept), len(kept) + len(window)) if channels_last else (len(kept) + 1, len(kept))
    )
    sliding = _sliding(1 if channels_last else own.stop, taps, strides, dilations)
    work = generic.Generic(
        [*kept, *arranged([channels], window)],
        [
            (x, (affine.dim(0), *arranged(affine.access([*own[:-1], inner]), sliding))),
            (weight, affine.access([*own, inner, *range(taps, taps + len(window))])),
        ],
        lambda elements, _: scalar.multiply(b, *elements),
        reduce.kind_for("add", element_of(x)),
        1 + len(window),
    )
    return layout.reshape(b, generic.emit(b, work), [batch, *arranged([filters], places)])


def patches(
    b: Builder, x: ir.Value, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> ir.Value:
    """Every window. The last axes are replaced by the window's position, then its elements."""
    return generic.emit(b, _over_windows(b, x, window, strides, dilations))


def weighted_sums(
    b: Builder, x: ir.Value, taps: ir.Value, element: DType, skips_zeros: bool
) -> ir.Value:
    """The sum of products with the taps in each window. They have the rank of `x`.

    With `skips_zeros`, a tap of zero does not pass on an infinity or a NaN.
    """
    window = tensor.extents(b, taps)
    rank, steps = len(window), [1] * len(window)
    work = _over_windows(b, x, window, steps, steps)

    def term(elements: list[ir.Value], _: generic.Position) -> ir.Value:
        x, tap = elements
        if skips_zeros:  # Finite elements stay, for the derivative by this tap.
            x = b.select(b.either(b.compare("ne", tap, 0), scalar.isfinite(b, x)), x, 0)
        return scalar.multiply(b, x, tap)

    inputs = [*work.inputs, (taps, affine.access(range(rank, 2 * rank)))]
    kind = reduce.kind_for("add", element)
    return generic.emit(b, generic.Generic(work.extents, inputs, term, kind, rank))


def pool(
    b: Builder,
    kind: str,
    x: ir.Value,
    element: DType,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> ir.Value:
    """A reduction of some kind over each window, without padding."""
    work = _over_windows(b, reduce.toggle_order(b, kind, x, element), window, strides, dilations)
    work = replace(work, kind=reduce.kind_for(kind, element), reductions=len(window))
    return reduce.toggle_order(b, kind, generic.emit(b, work), element)
