"""The functions that stand for subscripts: taking, finding and filling elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.dtypes import BOOL, I64, is_integer
from loopgrad.frontend.library.arguments import axis_of, count_of, one_of, promoted_arrays
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy import ufuncs
from loopgrad.frontend.library.numpy.creation import arange, eye, full, zeros
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import result_type, to_index, to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    asarray,
    dtype_of,
    element_for,
    from_index,
    is_scalar,
    new_array,
)
from loopgrad.ir import traits, walk
from loopgrad.ops import elementwise, indexing


def _integers(indices: Any) -> Any:
    return promoted_arrays(indices, dtype=np.int64)[0]


@provides(np.take, method="take", out=True, c_order=True)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    one_of("mode", mode, "raise", "wrap", "clip")
    a, axis = (asarray(a).flatten(), 0) if axis is None else (asarray(a), axis)
    axis, places = axis_of(axis, a.ndim), _integers(indices)[()]
    if mode != "raise":
        size = a.shape[axis]
        places = places % size if mode == "wrap" else np.clip(places, 0, size - 1)
    return a[(*[slice(None)] * axis, places)].copy()


def _along_axis(a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The subscript that takes `indices` along one axis, and everything along the others."""
    axis, indices = axis_of(axis, a.ndim), asarray(indices)
    if indices.ndim != a.ndim or not indices.element.is_integer:
        raise ValueError("the indices must be integers, with as many axes as the array")
    return tuple(
        indices if k == axis else arange(n)[(..., *[None] * (a.ndim - 1 - k))]
        for k, n in enumerate(a.shape)
    )


@provides(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = (asarray(arr).flatten(), 0) if axis is None else (asarray(arr), axis)
    return arr[_along_axis(arr, indices, axis)]


@provides(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr[_along_axis(arr, indices, axis)] = values


@provides(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = (asarray(arr).flatten(), 0) if axis is None else (asarray(arr), axis)
    axis, b = axis_of(axis, arr.ndim), current().b
    size = arr.extents[axis]
    if is_scalar(obj) and is_integer(dtype_of(obj)):  # The result's extent is then known.
        place = from_index(indexing.position(b, to_index(obj), size, axis))
        kept = arange(from_index(b.index.sub(size, 1)))
        return _take(arr, kept + (kept >= place), axis)
    keep = full(from_index(size), True)
    keep[obj] = False
    return arr[(*[slice(None)] * axis, keep)]


@provides(np.nonzero, method="nonzero")
def _nonzero(a: Any) -> Any:
    if not asarray(a).ndim:
        raise ValueError("nonzero takes an array with at least one axis")
    return tuple(new_array(x, I64) for x in indexing.nonzero(current().b, to_ir(a, BOOL)))


@provides(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return _nonzero(asarray(a).flatten())[0]


@provides(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.stack(_nonzero(a)).T


@provides(np.ix_)
def _ix(*args: Any) -> Any:
    lines = [asarray(x) for x in args]
    if any(x.ndim != 1 for x in lines):
        raise ValueError("np.ix_ takes arrays with one axis")
    lines = [_flatnonzero(x) if x.dtype == bool else x for x in lines]
    last = len(lines) - 1
    return tuple(x[(*[None] * k, ..., *[None] * (last - k))] for k, x in enumerate(lines))


@provides(np.bincount, fold=False)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    b, x = current().b, _integers(x)
    if x.ndim != 1 or (weights is not None and np.ndim(weights) != 1):
        raise ValueError("np.bincount takes arrays with one axis")
    if weights is not None:
        sizes = [*x.extents, *asarray(weights).extents]
        elementwise.agree(b, sizes, "np.bincount needs one weight for each number")
    require(x >= 0, ValueError, "np.bincount takes no negative numbers")
    length = b.index.max(to_index(x.max(initial=-1) + 1), count_of(minlength))
    totals = zeros(from_index(length), np.int64 if weights is None else np.float64)
    np.add.at(totals, x, 1 if weights is None else weights)
    return totals


@provides(method="fill")
def _fill(a: Any, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("an array can be filled only with a scalar")
    a[...] = value


@provides(np.copyto)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    src = ufuncs.operand(src)
    ufuncs.store(src, dst, where, element_for(result_type(src, dst)))


@provides(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2:
        raise ValueError("np.fill_diagonal is supported for matrices only")
    b, maker = current().b, walk.definer(to_ir(a), "linalg.generic")
    if (
        maker is not None
        and maker.block == b.ip.block
        and traits.body_names(maker)
        and not np.ndim(val)
    ):
        # A mask fuses with what has just computed the matrix, which need then not be stored.
        a[eye(a.shape[0], a.shape[1], dtype=bool)] = val
        return
    places = arange(from_index(b.index.min(*a.extents)))
    a[places, places] = _take(val, places, mode="wrap") if np.ndim(val) else val
