"""Layers of neural networks, on NumPy arrays. They work both in compiled code and on their own.

Images and filters are laid out as in PyTorch. The code here runs on plain arrays, and defines the
results. Compiled code gets `frontend/library/layers`, which imported models also use.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from loopgrad.support.geometry import Geometry

__all__ = [
    "avg_pool2d",
    "conv2d",
    "gelu",
    "layer_norm",
    "log_softmax",
    "max_pool2d",
    "relu",
    "sigmoid",
    "softmax",
]

_Pair = int | Sequence[int]
"""One number for both the height and the width, or one for each."""


def _pair(name: str, value: _Pair, least: int) -> tuple[int, ...]:
    pair = tuple(map(operator.index, value if isinstance(value, Sequence) else (value, value)))
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, or a pair of them")
    return pair


def _geometry(
    x: Any, size: _Pair, stride: _Pair, padding: _Pair | str, dilation: _Pair
) -> Geometry:
    if x.ndim not in (3, 4):
        raise ValueError(
            f"the input must have the axes (N, C, H, W) or (C, H, W), not {x.ndim} axes"
        )
    window = _pair("kernel_size", size, 1)
    strides, dilations = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    reach = [(n - 1) * gap for n, gap in zip(window, dilations, strict=True)]
    if not isinstance(padding, str):
        margins = [(n, n) for n in _pair("padding", padding, 0)]
    elif padding == "valid":
        margins = [(0, 0), (0, 0)]
    elif padding == "same" and strides == (1, 1):
        margins = [(n // 2, n - n // 2) for n in reach]
    else:
        raise ValueError("`padding` must be numbers, 'valid', or 'same' with a stride of 1")
    for length, margin, n in zip(x.shape[-2:], margins, reach, strict=True):
        if isinstance(length, int) and length + sum(margin) <= n:
            raise ValueError("the window is larger than the padded input")
    return Geometry(window, strides, dilations, tuple(margins))


def _floats(*arrays: Any) -> Any:
    """The type to compute in: that of the arrays, or float64 if none holds floats."""
    return np.result_type(*arrays, 0.0)


def _windows(x: NDArray[Any], geometry: Geometry, filler: float) -> NDArray[Any]:
    """A view of padded `x`, with two axes for the window's place and two more within it."""
    window, (down, across), (row_gap, column_gap), margins = geometry
    padded = np.pad(x, [*[(0, 0)] * (x.ndim - 2), *margins], constant_values=filler)
    spans = (window[0] - 1) * row_gap + 1, (window[1] - 1) * column_gap + 1
    every = sliding_window_view(padded, spans, axis=(-2, -1))
    found: NDArray[Any] = every[..., ::down, ::across, ::row_gap, ::column_gap]
    return found


def _convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: _Pair,
    padding: _Pair | str,
    dilation: _Pair,
    groups: int,
) -> Geometry:
    if weight.ndim != 4:
        raise ValueError("the weight must have the axes (O, C / groups, H, W)")
    filters, channels, *window = map(operator.index, weight.shape)
    geometry = _geometry(x, window, stride, padding, dilation)
    if groups < 1 or filters % groups:
        raise ValueError(f"{filters} filters do not split into {groups} groups")
    if operator.index(x.shape[-3]) != channels * groups:
        raise ValueError(f"the input must have {channels * groups} channels, not {x.shape[-3]}")
    if bias is not None and tuple(map(operator.index, np.shape(bias))) != (filters,):
        raise ValueError(f"the bias must have the shape ({filters},)")
    return geometry


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: _Pair = 1,
    padding: _Pair | str = 0,
    dilation: _Pair = 1,
    groups: int = 1,
) -> Any:
    """The cross-correlation of `x` (N, C, H, W) with `weight` (O, C / groups, KH, KW), plus `bias`.

    The axis N may be left out. `padding` adds zeros, and may also be "valid" or "same".
    """
    x, weight = np.asarray(x), np.asarray(weight)
    geometry = _convolution(x, weight, bias, stride, padding, dilation, groups)
    windows = _windows(x.astype(_floats(x, weight), copy=False), geometry, 0)
    parts = zip(np.split(windows, groups, -5), np.split(weight, groups), strict=True)
    products = [np.tensordot(part, filters, ((-5, -2, -1), (1, 2, 3))) for part, filters in parts]
    result = np.ascontiguousarray(np.moveaxis(np.concatenate(products, -1), -1, -3))
    return result if bias is None else result + np.asarray(bias)[:, None, None]


def _pooling(
    x: Any, size: _Pair, stride: _Pair | None, padding: _Pair, dilation: _Pair
) -> Geometry:
    geometry = _geometry(x, size, size if stride is None else stride, padding, dilation)
    if any(
        2 * before > n for (before, _), n in zip(geometry.margins, geometry.window, strict=True)
    ):
        raise ValueError("`padding` must be at most half of `kernel_size`")
    return geometry


def max_pool2d(
    x: ArrayLike,
    kernel_size: _Pair,
    stride: _Pair | None = None,
    padding: _Pair = 0,
    dilation: _Pair = 1,
) -> Any:
    """The maximum of each window of `x` (N, C, H, W). The stride defaults to the window's size."""
    x = _inexact(x)
    geometry = _pooling(x, kernel_size, stride, padding, dilation)
    return _windows(x, geometry, -math.inf).max(axis=(-2, -1))


def avg_pool2d(
    x: ArrayLike, kernel_size: _Pair, stride: _Pair | None = None, padding: _Pair = 0
) -> Any:
    """The mean of each window of `x` (N, C, H, W). Padding adds zeros, which count in the mean."""
    x = _inexact(x)
    return _windows(x, _pooling(x, kernel_size, stride, padding, 1), 0).mean(axis=(-2, -1))


def _inexact(x: ArrayLike) -> NDArray[Any]:
    array = np.asarray(x)
    return np.asarray(array, _floats(array))


def _peak(x: NDArray[Any], axis: int | tuple[int, ...] | None) -> Any:
    """A shift that keeps exponentials in range."""
    return np.max(x, axis, keepdims=True, initial=-math.inf)


def softmax(x: ArrayLike, axis: int | tuple[int, ...] | None = -1) -> Any:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    x = _inexact(x)
    weights = np.exp(x - _peak(x, axis))
    return weights / np.sum(weights, axis, keepdims=True)


def log_softmax(x: ArrayLike, axis: int | tuple[int, ...] | None = -1) -> Any:
    """The logarithm of `softmax`, which stays finite where that would round to zero."""
    x = _inexact(x)
    shifted = x - _peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
    axis: int | tuple[int, ...] = -1,
) -> Any:
    """`x` with mean 0 and variance 1 along `axis`, times `weight`, plus `bias`."""
    x = _inexact(x)
    centred = x - np.mean(x, axis, keepdims=True)
    result = centred * (1 / np.sqrt(np.mean(centred * centred, axis, keepdims=True) + eps))
    if weight is not None:
        result = result * weight
    return result if bias is None else result + bias


def sigmoid(x: ArrayLike) -> Any:
    """`1 / (1 + exp(-x))`, without overflow."""
    x = _inexact(x)
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


def relu(x: ArrayLike) -> Any:
    """`x` where it is positive, and otherwise 0. The derivative at 0 is 0."""
    x = np.asarray(x)
    return np.where(x <= 0, 0, x)[()]


def _normal_cdf(x: NDArray[Any]) -> Any:
    tails = np.vectorize(math.erfc, otypes=[float])(x.astype(float) * -math.sqrt(0.5))
    return (tails / 2).astype(x.dtype)


def gelu(x: ArrayLike, approximate: str = "none") -> Any:
    """`x` times the normal distribution function of `x`, which "tanh" approximates."""
    x = _inexact(x)
    if approximate == "none":
        return x * _normal_cdf(x)
    if approximate != "tanh":
        raise ValueError("`approximate` must be 'none' or 'tanh'")
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
