"""Convolution, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import sampling, selection, windows
from loopgrad.frontend.library.layers.values import full, positions
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.torch import interpolation
from loopgrad.importers.torch.aten.registry import Context, lowers
from loopgrad.importers.tracing import pullback
from loopgrad.support.geometry import Geometry

_Numbers = Sequence[int] | int


def _geometry(rank: int, window: Any, strides: Any, padding: Any, dilations: Any = 1) -> Geometry:
    def listed(numbers: Any) -> list[int]:
        found = [*map(int, numbers if isinstance(numbers, Sequence) else [numbers])]
        return found * rank if len(found) == 1 else found

    margins = [(n, n) for n in listed(padding)]
    return Geometry(listed(window), listed(strides or window), listed(dilations), margins)


def _cut_back(geometry: Geometry, extra: Sequence[Any]) -> Geometry:
    pairs = zip(geometry.margins, extra, strict=True)
    return geometry._replace(margins=[(before, after - n) for (before, after), n in pairs])


@lowers("convolution", widens=True)
def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    strides: _Numbers,
    padding: _Numbers,
    dilations: _Numbers,
    is_transposed: bool,
    extra: Sequence[int],
    groups: int,
) -> Any:
    rank = x.ndim - 2
    geometry = _geometry(rank, weight.shape[2:], strides, padding, dilations)
    if not is_transposed:
        return windows.convolve(x, weight, bias, geometry, int(groups))
    geometry = _cut_back(geometry, [*extra] * (rank // len(extra)))
    return windows.convolve_transposed(x, weight, bias, geometry, int(groups))


@lowers("convolution_backward", widens=True)
def _convolution_backward(slope: Any, x: Any, weight: Any, _: Any, *options: Any) -> Any:
    options = options[:-1]  # The last says which results are wanted. The others are dead code.
    strides, padding, dilations, is_transposed, _, groups = options
    geometry = _geometry(x.ndim - 2, weight.shape[2:], strides, padding, dilations)
    if is_transposed:
        for_input = windows.convolve(slope, weight, None, geometry, groups)
        for_input = for_input[(..., *map(slice, x.shape[2:]))]
    else:
        axes = zip(x.shape[2:], geometry.spans, geometry.strides, geometry.margins, strict=True)
        unread = [(n + sum(margin) - span) % stride for n, span, stride, margin in axes]
        reaching = _cut_back(geometry, unread)
        for_input = windows.convolve_transposed(slope, weight, None, reaching, groups)
    (for_weight,) = pullback(lambda w: _convolution(x, w, None, *options), [weight], slope)
    return for_input, for_weight, np.sum(slope, (0, *range(2, x.ndim)))


def _batched(rank: int, function: Callable[..., Any], *tensors: Any) -> Any:
    """The axis of the batch may be left out."""
    if tensors[0].ndim == rank + 2:
        return function(*tensors)
    found = function(*(x[None] for x in tensors))
    return [x[0] for x in found] if isinstance(found, tuple) else found[0]


def _adaptive_average(x: Any, sizes: Sequence[int]) -> Any:
    for axis, count in enumerate(sizes, x.ndim - len(sizes)):
        size = int(x.shape[axis])
        if count == size:
            continue
        if count and size % count == 0:
            parts = x.reshape(*x.shape[:axis], count, size // count, *x.shape[axis + 1 :])
            x = np.mean(parts, axis + 1)
            continue
        starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
        places = starts[:, None] + np.arange(np.max(ends - starts, initial=1))
        # A short window reads its first element again, at a share of that one's weight.
        is_spare = places >= ends[:, None]
        shares = np.where(is_spare | (places == starts[:, None]), 1 + is_spare.sum(1)[:, None], 1)
        weights = 1 / (shares * (ends - starts)[:, None])
        x = sampling.resampled(x, axis, np.where(is_spare, starts[:, None], places), weights)
    return x


lowers("adaptive_avg_pool1d _adaptive_avg_pool2d _adaptive_avg_pool3d", widens=True)(
    _adaptive_average
)


@lowers("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward", widens=True)
def _adaptive_average_backward(slope: Any, x: Any) -> Any:
    return pullback(lambda y: _adaptive_average(y, slope.shape[1:]), [x], slope)


def _define_pools(rank: int) -> None:
    @lowers(f"avg_pool{rank}d", widens=True)
    def average(
        x: Any,
        window: _Numbers,
        strides: _Numbers,
        padding: _Numbers,
        rounds_up: bool,
        counts_margins: bool,
        divisor: int | None = None,
    ) -> Any:
        geometry = _geometry(rank, window, strides, padding)
        if x.dtype.kind != "f":
            raise Unsupported("it averages integers")
        if divisor is None:
            return _batched(
                rank, lambda y: windows.average(y, geometry, rounds_up, counts_margins), x
            )
        whole = geometry.rounded_up(x.shape[-rank:]) if rounds_up else geometry
        return _batched(rank, lambda y: windows.pool("add", y, whole) / divisor, x)

    if rank == 1:  # PyTorch has the others only with two axes or three.
        return

    @lowers(f"avg_pool{rank}d_backward", widens=True)
    def _(slope: Any, x: Any, *options: Any) -> Any:
        return pullback(lambda y: average(y, *options), [x], slope)

    @lowers(f"max_pool{rank}d_with_indices")
    def _(x: Any, window: Any, strides: Any, padding: Any, dilations: Any, rounds_up: bool) -> Any:
        geometry = _geometry(rank, window, strides, padding, dilations)
        geometry = geometry.rounded_up(x.shape[-rank:]) if rounds_up else geometry

        def both(images: Any) -> tuple[Any, Any]:
            maxima = windows.pool("max", images, geometry)
            return maxima, windows.positions_of_maxima(images, maxima, geometry)

        return _batched(rank, both, x)

    @lowers(f"max_pool{rank}d_with_indices_backward", widens=True)
    def _(slope: Any, x: Any, *options: Any) -> Any:
        images = math.prod(x.shape[:-rank])
        places, slopes = (
            y.reshape(images, math.prod(y.shape[-rank:])) for y in (options[-1], slope)
        )
        zeros = full([images, math.prod(x.shape[-rank:])], 0, x.dtype)
        return selection.scattered(zeros, (positions(images, 1), places), slopes, np.add).reshape(
            x.shape
        )


for _rank in (1, 2, 3):
    _define_pools(_rank)


def _resizing(
    op: Context, x: Any, size: Any, factors: Any
) -> tuple[list[int], list[int], Any, Any]:
    """The operand's shape, the result's size, the scales, and PyTorch's type of the elements."""
    shape = [1, int(x.shape[1]), *map(int, x.shape[2:])]
    size = size or [n * factor for n, factor in zip(shape[2:], factors, strict=True)]
    return shape, [*map(int, size)], factors or [None, None], op.examples[0].dtype


@lowers("upsample_nearest2d.vec")
def _nearest(op: Context, x: Any, size: Any, factors: Any) -> Any:
    channels_last = op.node.args[0].order == (0, 2, 3, 1)
    places = interpolation.nearest_places(
        *_resizing(op, x, size, factors), channels_last=channels_last
    )
    for axis, place in enumerate(places, 2):
        x = sampling.resampled(x, axis, place.numpy())
    return x


@lowers("upsample_bilinear2d.vec", widens=True)
def _bilinear(op: Context, x: Any, size: Any, corners: bool, factors: Any) -> Any:
    shape, size, scales, dtype = _resizing(op, x, size, factors)
    for axis, each in enumerate(zip(shape[2:], size, scales, strict=True), 2):
        low, high, share = (y.numpy() for y in interpolation.linear_taps(*each, corners, dtype))
        x = sampling.resampled(x, axis, np.stack([low, high], 1), np.stack([1 - share, share], 1))
    return x


@lowers("grid_sampler_2d grid_sampler_3d", widens=True)
def _grid_sample(x: Any, grid: Any, mode: int, edges: int, corners: bool) -> Any:
    names = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[edges]
    return sampling.grid_sample(x, grid, *names, corners)


@lowers("grid_sampler_2d_backward grid_sampler_3d_backward", widens=True)
def _grid_sample_backward(slope: Any, x: Any, grid: Any, *options: Any) -> Any:
    return pullback(lambda *xs: _grid_sample(*xs, *options[:3]), [x, grid], slope)
