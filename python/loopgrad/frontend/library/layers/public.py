"""The functions of `loopgrad.nn` in compiled code: their arguments, passed on to the layers."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from loopgrad import nn
from loopgrad.frontend.library.arguments import inexact, promoted_arrays
from loopgrad.frontend.library.layers import activations, normalization, windows
from loopgrad.frontend.library.layers.values import cast, widened
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import to_array
from loopgrad.frontend.tracer.values import asarray


def _over_images(layer: Any, x: Any) -> Any:
    """Apply a layer of batches to a batch or to one image. The result is in C order."""
    result: Any = to_array(layer(x if x.ndim == 4 else x[None]))
    return result if x.ndim == 4 else result[0]


@provides(nn.conv2d)
def _conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    x, weight, groups = asarray(x), asarray(weight), operator.index(groups)
    geometry = nn._convolution(x, weight, bias, stride, padding, dilation, groups)
    x, weight = promoted_arrays(x, weight, dtype=nn._floats(x, weight))
    result = _over_images(lambda y: windows.convolve(y, weight, None, geometry, groups), x)
    return result if bias is None else result + asarray(bias)[:, None, None]


@provides(nn.max_pool2d)
def _max_pool2d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1
) -> Any:
    x = inexact(x)
    geometry = nn._pooling(x, kernel_size, stride, padding, dilation)
    return _over_images(lambda y: windows.pool("max", y, geometry), x)


@provides(nn.avg_pool2d)
def _avg_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    x = inexact(x)
    geometry = nn._pooling(x, kernel_size, stride, padding, 1)
    totals = _over_images(lambda y: windows.pool("add", y, geometry), widened(x))
    return cast(totals / math.prod(geometry.window), x.dtype)


@provides(nn.softmax)
def softmax(x: Any, axis: Any = -1) -> Any:
    return normalization.softmax(inexact(x), axis)


@provides(nn.log_softmax)
def log_softmax(x: Any, axis: Any = -1) -> Any:
    return normalization.log_softmax(inexact(x), axis)


@provides(nn.layer_norm)
def _layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5, axis: Any = -1
) -> Any:
    x = inexact(x)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return normalization.affine(normalization.standardized(x, axes, eps)[0], weight, bias)


@provides(nn.sigmoid)
def _sigmoid(x: Any) -> Any:
    return activations.sigmoid(inexact(x))


@provides(nn.relu)
def _relu(x: Any) -> Any:
    x = asarray(x)
    return activations.relu(cast(x, np.result_type(x.dtype, 0)))[()]


@provides(nn.gelu)
def _gelu(x: Any, approximate: str = "none") -> Any:
    return activations.gelu(inexact(x), approximate)
