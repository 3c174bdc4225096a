"""Sums, extrema and diagonals of sparse matrices."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from loopgrad.frontend.library.arguments import axis_of
from loopgrad.frontend.library.scipy.sparse import dense, entries
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse, method
from loopgrad.frontend.tracer.dispatch import FUNCTIONS


@method("sum")
def _sum(a: Sparse, axis: Any = None, dtype: Any = None) -> Any:
    values = a.values.astype(np.zeros(0, a.dtype).sum(dtype=dtype).dtype)
    if axis is None:
        return values.sum(dtype=values.dtype)
    kept = 1 - axis_of(axis, 2)
    totals = entries.sum_by(a.places[kept], values, a.shape[kept])
    return totals if a.is_array else dense.like(a, np.expand_dims(totals, 1 - kept))


@method("mean")
def _mean(a: Sparse, axis: Any = None) -> Any:
    count = a.shape[0] * a.shape[1] if axis is None else a.shape[axis_of(axis, 2)]
    return _sum(a, axis, np.result_type(a.dtype, 1.0)) / count


def _extreme(ufunc: np.ufunc, a: Sparse) -> Any:
    values = entries.sorted_in_place(a).values
    has_zero = values.shape[0] < a.shape[0] * a.shape[1]
    # An implicit zero takes part only if there is one. Otherwise the first entry stands in for it.
    first = np.concatenate([values[:1], entries.zeros(1, a.dtype)])[0]
    return ufunc.reduce(np.append(values, np.where(has_zero, a.dtype.type(0), first)))


Sparse.FUNCTIONS[np.max] = method("max")(functools.partial(_extreme, np.maximum))
Sparse.FUNCTIONS[np.min] = method("min")(functools.partial(_extreme, np.minimum))
Sparse.FUNCTIONS[np.sum], Sparse.FUNCTIONS[np.mean] = _sum, _mean


@method("diagonal")
def diagonal(a: Sparse, k: Any = 0) -> Any:
    k, (height, width) = operator.index(k), a.shape
    first = max(-k, 0)
    count = FUNCTIONS[max](FUNCTIONS[min](height, width - k) - first, 0)
    if a.is_known:
        return entries.values_at(a, rows := first + np.arange(count), rows + k)
    rows, columns = a.places
    # The other entries go to a last place, which is cut off.
    places = np.where(columns - rows == k, rows - first, count)
    return entries.sum_by(places, a.values, count + 1)[:-1].copy()


method("trace")(lambda a, offset=0: diagonal(a, offset).sum())
