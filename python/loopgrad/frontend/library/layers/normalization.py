"""Softmax, and scaling by a mean and a variance."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers.values import each, in_stored_order, per_channel
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_type, wrap
from loopgrad.ir import tensor


def peak(x: Any, axis: Any) -> Any:
    """A shift that keeps exponentials in range. It cancels, so it is not differentiated."""
    b = current().b
    largest = asarray(np.max(x, axis, keepdims=True, initial=-math.inf)).read()
    fixed = b.value("diff.stop_gradient", [largest])
    b.extents[fixed] = tensor.extents(b, largest)
    return wrap(fixed, element_type(x))


def finite_or_zero(shift: Any) -> Any:
    """A `peak` to subtract where an infinite element must stay infinite, and not become NaN."""
    return np.where(np.isfinite(shift), shift, 0)


def exponentials(x: Any, axis: Any, *, masked_rows_are_zero: bool) -> tuple[Any, Any, Any]:
    """The parts of a softmax: `exp(x - shift)`, its total, and the shift."""
    shift = peak(x, axis)
    if masked_rows_are_zero:
        shift = each(lambda m: np.where(m == -np.inf, m.dtype.type(0), m), shift)
    weights = each(lambda y, m: np.exp(y - m), x, shift)
    total = np.sum(weights, axis, keepdims=True)
    if masked_rows_are_zero:
        total = each(lambda s: np.where(s == 0, s.dtype.type(1), s), total)
    return weights, total, shift


def softmax(x: Any, axis: Any, *, masked_rows_are_zero: bool = False) -> Any:
    """A row that is all -inf gives NaN, unless that is asked to be zero."""
    x = asarray(x)
    weights, total, _ = exponentials(x, axis, masked_rows_are_zero=masked_rows_are_zero)
    # The reciprocal of a large total has too few digits in 16 bits.
    return weights / total if x.dtype.itemsize == 2 else weights * (1 / total)


def log_of_total(x: Any, shift: Any, axes: Any) -> Any:
    """`log(sum(exp(x - shift)))`, where `shift` is the maximum. A total near 1 keeps its digits."""

    def is_top(y: Any, m: Any) -> Any:
        return (y == m).astype(y.dtype)

    rest = np.sum(each(lambda y, m: np.exp(y - m) - is_top(y, m), x, shift), axes, keepdims=True)
    return np.log1p(rest + (np.sum(each(is_top, x, shift), axes, keepdims=True) - 1))


def log_softmax(x: Any, axis: Any) -> Any:
    x = asarray(x)
    shift = peak(x, axis)
    return each(lambda y, m, s: y - m - s, x, shift, log_of_total(x, shift, axis))


def moments(x: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    """The mean and the biased variance, which keep their axes."""
    mean = np.mean(asarray(x), tuple(axes), keepdims=True)
    return mean, np.mean(each(lambda y, m: (y - m) * (y - m), x, mean), tuple(axes), keepdims=True)


def inverse_deviation(variance: Any, epsilon: Any) -> Any:
    return in_stored_order(lambda v, e: 1 / np.sqrt(v + e), variance, epsilon)


def affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else in_stored_order(operator.mul, x, weight)
    return x if bias is None else in_stored_order(operator.add, x, bias)


def standardized(x: Any, axes: Sequence[int], epsilon: Any) -> tuple[Any, Any, Any]:
    """With mean 0 and variance 1 along some axes. Also gives the mean and the factor."""
    mean, variance = moments(x, axes)
    factor = inverse_deviation(variance, epsilon)
    return each(lambda y, m, f: (y - m) * f, x, mean, factor), mean, factor


def by_channel(x: Any, weight: Any, bias: Any) -> Any:
    return affine(x, *(None if y is None else per_channel(y, x.ndim) for y in (weight, bias)))


def batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, epsilon: float) -> Any:
    factor = affine(inverse_deviation(variance, epsilon), weight, None)
    return by_channel(each(np.subtract, x, per_channel(mean, x.ndim)), factor, bias)


def batch_moments(x: Any) -> list[Any]:
    return [each.reshape(x.shape[1]) for each in moments(x, [0, *range(2, x.ndim)])]
