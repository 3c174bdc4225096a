"""Sums, extrema and diagonals of sparse matrices."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from scipy import sparse

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import axis_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.library.scipy.sparse import dense, entries
from loopgrad.frontend.library.scipy.sparse.construction import from_dense
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse, method
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.ir import generic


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


class _Vector(LibraryRecord):
    """A sparse array with one axis, on its way to a dense one."""

    _shown = "a sparse array with one axis"
    _instead_of_array = "call its `.toarray()`"

    def __getattr__(self, name: str) -> Any:
        if name in ("toarray", "todense"):
            return functools.partial(lambda: self.parts["array"].copy())
        if name.startswith("_") or name == "parts":
            raise AttributeError(name)
        raise CompileError(f"`.{name}` is not supported on {self._shown}", self._instead_of_array)


def _extremes_along(ufunc: np.ufunc, a: Sparse, axis: int) -> Any:
    if a.dtype.kind == "c":
        a._refuse("a complex extremum along an axis")
    require(a.shape[axis] > 0, ValueError, "zero-size array to reduction operation")
    own = entries.summed(a)
    lines, count = own.places[1 - axis], a.shape[1 - axis]
    filled = entries.sum_by(lines, entries.zeros(own.values.shape, np.int64) + 1, count)
    neutral = generic.neutral("max" if ufunc is np.maximum else "min", own.values.element)
    found = np.where(filled < a.shape[axis], a.dtype.type(0), a.dtype.type(neutral))
    ufunc.at(found, entries.table(lines), own.values)
    if a.is_array:
        return _Vector({"array": found})
    return from_dense(sparse.coo_matrix, np.expand_dims(found, axis))


def _extreme(ufunc: np.ufunc, a: Sparse, axis: Any = None) -> Any:
    if axis is not None:
        return _extremes_along(ufunc, a, axis_of(axis, 2))
    values = entries.sorted_in_place(a).values
    has_zero = values.shape[0] < a.shape[0] * a.shape[1]
    # An implicit zero takes part only if there is one. Otherwise the first entry stands in for it.
    first = np.concatenate([values[:1], entries.zeros(1, a.dtype)])[0]
    return ufunc.reduce(np.append(values, np.where(has_zero, a.dtype.type(0), first)))


Sparse.FUNCTIONS[np.max] = method("max")(functools.partial(_extreme, np.maximum))
Sparse.FUNCTIONS[np.min] = method("min")(functools.partial(_extreme, np.minimum))
Sparse.FUNCTIONS[np.sum], Sparse.FUNCTIONS[np.mean] = _sum, _mean


def _count(a: Sparse, is_counted: Any, axis: Any) -> Any:
    kept = 1 - axis_of(axis, 2)
    return entries.sum_by(a.places[kept], is_counted.astype(np.int64), a.shape[kept])


@method("count_nonzero")
def _count_nonzero(a: Sparse, axis: Any = None) -> Any:
    a = entries.sorted_in_place(a)
    if axis is None:
        return np.count_nonzero(a.values)
    return _count(a, a.values != 0, axis).astype(a._real.count_nonzero(axis).dtype)


@method("getnnz")
def _count_stored(a: Sparse, axis: Any = None) -> Any:
    if axis is None:
        return a.nnz
    own = a if a.pattern.is_summed else entries.summed(a)
    stored = own.stored
    every = ~entries.zeros(own.values.shape, bool) if stored is None else stored
    return _count(own, every, axis).astype(a._real.getnnz(axis).dtype)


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
