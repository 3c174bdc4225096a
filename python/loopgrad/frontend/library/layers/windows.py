"""Convolution and pooling, on arrays with the axes batch, channels and space.

They are computed with the channels last, and give transposed views. Vectors are then full whatever
the size of the image. An input with the channels first keeps that layout if there are too few
channels to fill vectors, or if its rows fill them and the work is too light to repay transposing.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers.values import (
    ALL,
    each,
    full,
    lowest,
    per_channel,
    positions,
    stored_order,
)
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_type, wrap
from loopgrad.ir.index import HIGHEST
from loopgrad.ops import padding, windows
from loopgrad.support.geometry import Geometry, Margins

_VECTOR_CHANNELS = 16
_LONG_ROW = 32


def padded(x: Any, margins: Margins, filler: Any = 0, mode: str = "constant") -> Any:
    """With margins around its last axes. A negative one takes elements away."""
    x = asarray(x)
    margins = [*[(0, 0)] * (x.ndim - len(margins)), *((int(p), int(q)) for p, q in margins)]
    widths, b = [(max(p, 0), max(q, 0)) for p, q in margins], current().b
    if mode == "constant":
        found = padding.with_constant(b, x.read(), widths, to_ir(filler, x.element))
    else:
        found = padding.with_copies(b, x.read(), widths, mode)
    return wrap(found, x.element)[
        (..., *(slice(max(-p, 0), min(q, 0) or None) for p, q in margins))
    ]


def _stays_channels_first(x: Any, channels: Any, *, is_light: bool = False) -> bool:
    has_few = isinstance(channels, int) and channels < _VECTOR_CHANNELS
    has_long_rows = isinstance(x.shape[-1], int) and x.shape[-1] >= _LONG_ROW
    return stored_order(x) is None and (has_few or (is_light and has_long_rows))


def _channels_last(x: Any, margins: Margins, filler: Any) -> Any:
    return to_ir(padded(np.moveaxis(asarray(x), 1, -1), [*margins, (0, 0)], filler))


def convolve(x: Any, weight: Any, bias: Any, geometry: Geometry, groups: int = 1) -> Any:
    if x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise ValueError(f"filters of shape {weight.shape} do not fit an input of shape {x.shape}")
    b, steps = current().b, (geometry.strides, geometry.dilations)
    is_depthwise, is_pointwise = groups > 1 and weight.shape[1] == 1, max(geometry.window) == 1
    is_light = (is_depthwise or is_pointwise) and max(geometry.strides) == 1
    if _stays_channels_first(x, weight.shape[0], is_light=is_light):
        images = to_ir(padded(x, geometry.margins))
        found = wrap(windows.correlate(b, images, to_ir(weight), *steps, groups), element_type(x))
    else:
        images = _channels_last(x, geometry.margins, 0)
        made = windows.correlate(b, images, to_ir(weight), *steps, groups, channels_last=True)
        found = np.moveaxis(wrap(made, element_type(x)), -1, 1)
    return found if bias is None else each(np.add, found, per_channel(bias, x.ndim))


def convolve_transposed(x: Any, weight: Any, bias: Any, geometry: Geometry, groups: int) -> Any:
    """The margins are cut from the result. The axes of `weight` are inputs, outputs and space."""
    x, weight, rank = asarray(x), asarray(weight), len(geometry.window)
    if any(stride > 1 for stride in geometry.strides):
        sizes = [
            (n - 1) * stride + 1 for n, stride in zip(x.shape[2:], geometry.strides, strict=True)
        ]
        spread = np.moveaxis(full((x.shape[0], *sizes, x.shape[1]), 0, x.dtype), -1, 1)
        spread[(ALL, ALL, *(slice(None, None, stride) for stride in geometry.strides))] = x
        x = spread
    inputs, outputs, *window = weight.shape
    turned = np.swapaxes(weight.reshape(groups, inputs // groups, outputs, *window), 1, 2)
    turned = np.flip(turned, tuple(range(3, 3 + rank))).reshape(groups * outputs, -1, *window)
    pairs = zip(geometry.spans, geometry.margins, strict=True)
    margins = [(span - 1 - before, span - 1 - after) for span, (before, after) in pairs]
    return convolve(x, turned, bias, geometry._replace(strides=[1] * rank, margins=margins), groups)


def pool(kind: str, x: Any, geometry: Geometry) -> Any:
    """The "max" or the sum ("add") of each window."""
    b, element = current().b, element_type(x)
    filler = lowest(x.dtype) if kind == "max" else 0
    if _stays_channels_first(x, x.shape[1]):
        images = to_ir(padded(x, geometry.margins, filler))
        return wrap(windows.pool(b, kind, images, element, *geometry[:3]), element)
    images = _channels_last(x, geometry.margins, filler)
    found = windows.pool(b, kind, images, element, *([*each, 1] for each in geometry[:3]))
    return np.moveaxis(wrap(found, element), -1, 1)


def average(x: Any, geometry: Geometry, rounds_up: bool, counts_margins: bool) -> Any:
    sizes = x.shape[2:]
    whole = geometry.rounded_up(sizes) if rounds_up else geometry
    totals, count = pool("add", x, whole), x.dtype.type(1)
    for axis, (before, after) in enumerate(geometry.margins):
        low, high = (-before, sizes[axis] + after) if counts_margins else (0, sizes[axis])
        taps = np.arange(geometry.window[axis]) * geometry.dilations[axis] - before
        places = np.arange(totals.shape[2 + axis])[:, None] * geometry.strides[axis] + taps
        inside = np.sum((places >= low) & (places < high), axis=1).astype(x.dtype)
        count = count[..., None] * inside
    return each(np.divide, totals, count.flat[0] if np.ptp(count) == 0 else count)


def patches(x: Any, geometry: Geometry, filler: Any = 0) -> Any:
    images = to_ir(padded(x, geometry.margins, filler))
    return wrap(windows.patches(current().b, images, *geometry[:3]), element_type(x))


def positions_of_maxima(x: Any, maxima: Any, geometry: Geometry) -> Any:
    """Within each image, flattened. It is the first of equal maxima, or else the last NaN."""
    sizes, within = x.shape[2:], tuple(range(-len(geometry.window), 0))
    places = patches(positions(math.prod(sizes)).reshape(sizes), geometry, HIGHEST)

    def rank(element: Any, best: Any, place: Any) -> Any:
        return np.where(element != element, -1 - place, np.where(element == best, place, HIGHEST))

    seen, best = patches(x, geometry, lowest(x.dtype)), maxima[(..., *[None] * len(within))]
    first = np.min(each(rank, seen, best, places), within)
    return np.where(first < 0, -1 - first, first)
