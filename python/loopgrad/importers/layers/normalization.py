"""Softmax, and scaling by a mean and a variance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import peak
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers.layers.values import each, per_channel


def softmax(x: Any, axis: int, *, masked_rows_are_zero: bool = False) -> Any:
    """A row that is all -inf gives NaN, unless that is asked to be zero."""
    x = asarray(x)
    shift = peak(x, axis)
    if masked_rows_are_zero:
        shift = each(lambda m: np.where(m == -np.inf, m.dtype.type(0), m), shift)
    weights = each(lambda y, m: np.exp(y - m), x, shift)
    total = np.sum(weights, axis, keepdims=True)
    if masked_rows_are_zero:
        total = each(lambda s: np.where(s == 0, s.dtype.type(1), s), total)
    return weights * (1 / total)


def log_of_total(x: Any, shift: Any, axes: Any) -> Any:
    """`log(sum(exp(x - shift)))`, where `shift` is the maximum. A total near 1 keeps its digits."""

    def is_top(y: Any, m: Any) -> Any:
        return (y == m).astype(y.dtype)

    rest = np.sum(each(lambda y, m: np.exp(y - m) - is_top(y, m), x, shift), axes, keepdims=True)
    return np.log1p(rest + (np.sum(each(is_top, x, shift), axes, keepdims=True) - 1))


def log_softmax(x: Any, axis: int) -> Any:
    x = asarray(x)
    shift = peak(x, axis)
    return each(lambda y, m, s: y - m - s, x, shift, log_of_total(x, shift, axis))


def moments(x: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    """The mean and the biased variance, which keep their axes."""
    mean = np.mean(asarray(x), tuple(axes), keepdims=True)
    return mean, np.mean(each(lambda y, m: (y - m) * (y - m), x, mean), tuple(axes), keepdims=True)


def inverse_deviation(variance: Any, epsilon: float) -> Any:
    return each(lambda v: 1 / np.sqrt(v + epsilon), variance)


def affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else each(np.multiply, x, weight)
    return x if bias is None else each(np.add, x, bias)


def standardized(x: Any, axes: Sequence[int], epsilon: float) -> tuple[Any, Any, Any]:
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
