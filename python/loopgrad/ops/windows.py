"""Convolution and pooling: reductions over a window that slides along the last axes."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of
from loopgrad.ops import layout, reduce, scalar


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


def correlate(
    b: Builder,
    x: ir.Value,
    weight: ir.Value,
    strides: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
) -> ir.Value:
    """What neural networks call convolution, without padding, as one kernel.

    The axes of `x` are batch, channels and space. Those of `weight` are filters, the channels of
    one group, and space. The channels must already agree.
    """
    batch, _, *space = tensor.extents(b, x)
    filters, channels, *window = tensor.extents(b, weight)
    places = _positions(b, space, window, strides, dilations)
    split = [filters] if groups == 1 else [groups, b.index.divide(filters, groups)]
    kept = [batch, *split, *places]
    own = range(1, 1 + len(split))
    if groups > 1:
        x = layout.reshape(b, x, [batch, groups, channels, *space])
        weight = layout.reshape(b, weight, [*split, channels, *window])
    sliding = _sliding(own.stop, len(kept) + 1, strides, dilations)
    summed = range(len(kept), len(kept) + 1 + len(window))
    work = generic.Generic(
        [*kept, channels, *window],
        [
            (x, (*affine.access([0, *own[:-1], summed[0]]), *sliding)),
            (weight, affine.access([*own, *summed])),
        ],
        lambda elements, _: scalar.multiply(b, *elements),
        reduce.kind_for("add", element_of(x)),
        len(summed),
    )
    return layout.reshape(b, generic.emit(b, work), [batch, filters, *places])


def pool(
    b: Builder,
    kind: str,
    x: ir.Value,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> ir.Value:
    """A reduction of some kind over each window, without padding."""
    sizes = tensor.extents(b, x)
    leading = len(sizes) - len(window)
    places = _positions(b, sizes[leading:], window, strides, dilations)
    work = generic.Generic(
        [*sizes[:leading], *places, *window],
        [(x, (*affine.identity(leading), *_sliding(leading, len(sizes), strides, dilations)))],
        lambda elements, _: elements[0],
        reduce.kind_for(kind, element_of(x)),
        len(window),
    )
    return generic.emit(b, work)
