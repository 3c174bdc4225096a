"""The parts of `loopgrad.nn` that have kernels of their own. The rest of it is traced as it is."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import nn
from loopgrad.frontend.library.arguments import (
    inexact,
    promoted,
)
from loopgrad.frontend.library.building import (
    apply_scalar,
)
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, implements, new_array, wrap
from loopgrad.ir import tensor
from loopgrad.ir.types import HALVES, element_of, shape_of
from loopgrad.ops import padding, scalar, windows


def _padded(value: ir.Value, geometry: nn._Geometry, filler: float) -> ir.Value:
    b, widths = current().b, [*[(0, 0)] * (len(shape_of(value)) - 2), *geometry.margins]
    return padding.with_constant(b, value, widths, b.constant(filler, element_of(value)))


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
    images, filters = promoted(x if x.ndim == 4 else x[None], weight, dtype=nn._floats(x, weight))
    images = _padded(images, geometry, 0)
    result: Any = new_array(
        windows.correlate(
            current().b, images, filters, geometry.strides, geometry.dilations, groups
        )
    )
    result = result if x.ndim == 4 else result[0]
    return result if bias is None else result + asarray(bias)[:, None, None]


def _pool(kind: str, x: Any, geometry: nn._Geometry, filler: float) -> Any:
    window, strides, dilations, _ = geometry
    images = _padded(inexact(x).read(), geometry, filler)
    return new_array(windows.pool(current().b, kind, images, window, strides, dilations))


@provides(nn.max_pool2d)
def _max_pool2d(
    x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1
) -> Any:
    return _pool(
        "max", x, nn._pooling(asarray(x), kernel_size, stride, padding, dilation), -math.inf
    )


@provides(nn.avg_pool2d)
def _avg_pool2d(x: Any, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Any:
    x = inexact(x)
    geometry = nn._pooling(x, kernel_size, stride, padding, 1)
    wide = x.astype(np.float32) if x.element in HALVES else x
    means = _pool("add", wide, geometry, 0) / math.prod(geometry.window)
    return means.astype(x.dtype, copy=False)


@implements(nn._peak)
def peak(x: Any, axis: Any) -> Any:
    b = current().b
    largest = asarray(np.max(x, axis, keepdims=True, initial=-math.inf)).read()
    fixed = b.value("diff.stop_gradient", [largest])
    b.extents[fixed] = tensor.extents(b, largest)
    return wrap(fixed)


def _each(name: str, x: Any) -> Any:
    return apply_scalar(scalar.UFUNCS[name], inexact(x))


provides(nn.sigmoid)(functools.partial(_each, "expit"))
provides(nn._normal_cdf)(functools.partial(_each, "ndtr"))
