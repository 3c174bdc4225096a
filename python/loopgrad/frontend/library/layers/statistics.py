"""Variances and running sums, which float32 arithmetic alone would get visibly wrong.

Given float32, as on a target that has nothing wider, these make up for its rounding and its range.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers.values import along, cast, each
from loopgrad.frontend.tracer.values import asarray


def spread(x: Any, axes: tuple[int, ...], correction: Any, *, root: bool) -> tuple[Any, Any]:
    """The variance, or with `root` the standard deviation, and the mean. Both keep their axes."""
    x, count = asarray(x), math.prod(x.shape[axis] for axis in axes)
    mean = np.mean(x, axes, keepdims=True)
    freedom = np.maximum(cast(count - correction, x.dtype), 0)
    if x.dtype != np.float32:
        squares = np.sum(each(lambda y, m: (y - m) * (y - m), x, mean), axes, keepdims=True)
        return np.sqrt(squares / freedom) if root else squares / freedom, mean
    # Scaled deviations have squares in range, and their own mean is the error of the first.
    smallest = np.finfo(np.float32).tiny
    scale = np.max(np.abs(x - mean), axes, keepdims=True, initial=smallest)
    scaled = (x - mean) / scale
    error = np.mean(scaled, axes, keepdims=True)
    variance = np.sum(np.square(scaled - error), axes, keepdims=True) / freedom
    return np.sqrt(variance) * scale if root else variance * scale * scale, mean


def _rounding_error(before: Any, term: Any, after: Any) -> Any:
    """What `after` lacks of `before + term`, by Knuth's two-sum."""
    total = before + term
    part = total - before
    error = (total - after) + ((before - (total - part)) + (term - part))
    return np.where(np.isfinite(error), error, error.dtype.type(0))


def running_sum(x: Any, axis: int) -> Any:
    totals = np.cumsum(x, axis)
    if x.dtype != np.float32:
        return totals
    earlier, later = along(axis, slice(None, -1)), along(axis, slice(1, None))
    errors = each(_rounding_error, totals[earlier], x[later], totals[later])
    first = totals[along(axis, slice(None, 1))]
    return np.concatenate([first, totals[later] + np.cumsum(errors, axis)], axis)
