"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import sampling, windows
from loopgrad.frontend.library.layers.values import positions
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.onnx.operators.registry import Context, lowers
from loopgrad.support.geometry import Geometry, Margins

_Numbers = Sequence[int]


def _halves(totals: Sequence[int], auto_pad: str) -> Margins:
    firsts = [n // 2 if auto_pad == "SAME_UPPER" else n - n // 2 for n in totals]
    return [(first, n - first) for first, n in zip(firsts, totals, strict=True)]


def _geometry(
    x: Any, window: _Numbers, strides: _Numbers, dilations: _Numbers, pads: _Numbers, auto_pad: str
) -> Geometry:
    rank = len(window)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    margins = list(zip(pads[:rank], pads[rank:], strict=True))
    found = Geometry(window, strides or [1] * rank, dilations or [1] * rank, margins)
    if not auto_pad.startswith("SAME"):
        return found
    axes = zip(map(int, x.shape[2:]), found.spans, found.strides, strict=True)
    totals = [max(0, (n - 1) // stride * stride + span - n) for n, span, stride in axes]
    return found._replace(margins=_halves(totals, auto_pad))


@lowers("Conv", widens=True)
def _convolution(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Numbers = (),
    group: int = 1,
    kernel_shape: _Numbers = (),
    pads: _Numbers = (),
    strides: _Numbers = (),
) -> Any:
    geometry = _geometry(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    return windows.convolve(x, weight, bias, geometry, group)


@lowers("ConvTranspose", widens=True)
def _transposed(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: _Numbers = (),
    group: int = 1,
    kernel_shape: _Numbers = (),
    output_padding: _Numbers = (),
    output_shape: _Numbers = (),
    pads: _Numbers = (),
    strides: _Numbers = (),
) -> Any:
    geometry = _geometry(x, weight.shape[2:], strides, dilations, pads, "NOTSET")
    extra, margins = output_padding or [0] * (x.ndim - 2), geometry.margins
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(x.shape[2:], geometry.strides, geometry.spans, extra, strict=True))
        wanted = output_shape[-len(axes) :] or [n * stride for n, stride, *_ in axes]
        whole = [(n - 1) * stride + span + more for n, stride, span, more in axes]
        totals = [n - m for n, m in zip(whole, wanted, strict=True)]
        halves = _halves([max(n, 0) for n in totals], auto_pad)
        margins = [(first, n - first) for (first, _), n in zip(halves, totals, strict=True)]
    margins = [(before, after - n) for (before, after), n in zip(margins, extra, strict=True)]
    return windows.convolve_transposed(x, weight, bias, geometry._replace(margins=margins), group)


def _indices(x: Any, maxima: Any, geometry: Geometry, is_column_major: bool) -> Any:
    sizes, places = x.shape[2:], windows.positions_of_maxima(x, maxima, geometry)
    if is_column_major:
        parts = (places // math.prod(sizes[k + 1 :]) % n for k, n in enumerate(sizes))
        places = sum(part * math.prod(sizes[:k]) for k, part in enumerate(parts))
    images = positions(x.shape[0], x.ndim - 1) * x.shape[1] + positions(x.shape[1], x.ndim - 2)
    return images * math.prod(sizes) + places


def _define_pool(name: str) -> None:
    @lowers(name, widens=True)
    def _(
        op: Context,
        x: Any,
        *,
        kernel_shape: _Numbers,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: _Numbers = (),
        p: int = 2,
        pads: _Numbers = (),
        storage_order: int = 0,
        strides: _Numbers = (),
    ) -> Any:
        geometry = _geometry(x, kernel_shape, strides, dilations, pads, auto_pad)
        rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
        if rounds_up and count_include_pad and any(geometry.overhang(x.shape[2:])):
            raise Unsupported(
                "ONNX and its runtime differ on the mean of a window past the padding"
            )
        if name == "AveragePool":
            return windows.average(x, geometry, rounds_up, bool(count_include_pad))
        geometry = geometry.rounded_up(x.shape[2:]) if rounds_up else geometry
        if name == "LpPool":
            return windows.pool("add", np.abs(x) ** p, geometry) ** (1 / p)
        maxima = windows.pool("max", x, geometry)
        return (
            maxima
            if op.outputs == 1
            else (maxima, _indices(x, maxima, geometry, bool(storage_order)))
        )


for _name in ("AveragePool", "LpPool", "MaxPool"):
    _define_pool(_name)


def _over_space(function: Callable[..., Any], x: Any) -> Any:
    return function(x, tuple(range(2, x.ndim)), keepdims=True)


lowers("GlobalAveragePool", widens=True)(lambda x: _over_space(np.mean, x))
lowers("GlobalMaxPool", widens=True)(lambda x: _over_space(np.max, x))
lowers("GlobalLpPool", widens=True)(
    lambda x, *, p=2: _over_space(np.sum, np.abs(x) ** p) ** (1 / p)
)


@lowers("GridSample", widens=True)
def _grid_sample(
    x: Any, grid: Any, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Any:
    return sampling.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))
