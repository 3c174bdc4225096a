"""Inserting, replacing and picking elements."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import (
    axis_of,
    extents_of,
    is_sequence,
    one_of,
)
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.creation import arange, zeros
from loopgrad.frontend.library.numpy.extras.common import (
    along,
    extends,
    flat,
    in_range,
    integers,
    ndim_of,
    same_length,
)
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import result_type
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.frontend.tracer.values import (
    asarray,
    dtype_of,
    from_index,
)


@extends(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr, axis = along(arr, axis)
    size, values = arr.shape[axis], asarray(values).astype(arr.dtype)
    if isinstance(obj, slice):
        obj = arange(size)[obj]
    elif is_sequence(obj) and dtype_of(obj).kind == "b":
        obj = np.flatnonzero(asarray(obj))
    places = flat(integers(obj))
    require((places >= -size) & (places <= size), IndexError, "an index is out of bounds")
    places = np.where(places < 0, places + size, places)
    if isinstance(places.size, int) and places.size == 1:  # All the values go to that one place.
        values = values[(None,) * (arr.ndim - values.ndim)] if values.ndim < arr.ndim else values
        values = values if ndim_of(obj) else np.moveaxis(values, 0, axis)
        added = places + arange(values.shape[axis])
        moves = (arange(size) >= places) * values.shape[axis]
    else:
        if not isinstance(places.size, int) and values.ndim:
            problem = "an array of indices whose length varies cannot take several values for one"
            require((places.size != 1) | (values.size == 1), ValueError, Limitation(problem))
        order = np.argsort(places)
        added, moves = places.copy(), np.searchsorted(places[order], arange(size), "right")
        added[order] += arange(places.size)
    before = (slice(None),) * axis
    made = zeros((*arr.shape[:axis], size + added.size, *arr.shape[axis + 1 :]), arr.dtype)
    made[(*before, added)] = values
    made[(*before, arange(size) + moves)] = arr
    return made


def _cycled(values: Any, places: Any) -> Any:
    """The elements at these places of the values, repeated without end."""
    values = flat(values)
    require(values.size > 0, ValueError, Limitation("there are no values to put"))
    return values[places % values.size]


@provides(method="put")
def _put_method(a: Any, indices: Any, values: Any, mode: str = "raise") -> None:
    places = in_range(flat(integers(indices)), a.size, mode)
    a.flat[places] = _cycled(values, arange(places.size))


provides(np.put)(lambda a, ind, v, mode="raise": _put_method(a, ind, v, mode))


def _replace(a: Any, mask: Any, values: Any, is_packed: bool) -> None:
    mask = flat(mask).astype(bool)
    same_length("the mask and the array must be of one size", mask.size, a.size)
    places = np.cumsum(mask) - 1 if is_packed else arange(mask.size)
    a[...] = np.where(mask, _cycled(values, places).astype(a.dtype), flat(a)).reshape(a.shape)


provides(np.place)(lambda arr, mask, vals: _replace(arr, mask, vals, True))
provides(np.putmask)(lambda a, mask, values: _replace(a, mask, values, False))


@extends(np.choose, method="choose", out=True)
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    options = list(map(operand, choices))
    which = in_range(integers(a), len(options), mode)
    require((which >= 0) & (which < len(options)), ValueError, "invalid entry in choice array")
    return np.select([which == k for k in range(len(options))], options, False)[()]


@extends(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if ndim_of(condition) != 1:
        raise ValueError("the condition must have one axis")
    return np.take(asarray(a), np.flatnonzero(asarray(condition)), axis)


provides(method="compress")(lambda a, condition, axis=None: _compress(condition, a, axis))
extends(np.extract)(lambda condition, arr: _compress(flat(condition), arr))


@extends(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb") -> Any:
    one_of("trim", trim := trim.lower(), "fb", "bf", "f", "b")
    if getattr(filt, "ndim", None) != 1:
        raise CompileError("np.trim_zeros is supported only on a vector", "slice the array")
    size, is_kept = filt.shape[0], filt != 0
    start = np.min(np.where(is_kept, arange(size), size), initial=size) if "f" in trim else None
    end = np.max(np.where(is_kept, arange(size) + 1, 0), initial=0) if "b" in trim else None
    return filt[start:end]


@extends(np.resize, c_order=True)
def _resize(a: Any, new_shape: Any) -> Any:
    a, shape = flat(a), [*map(from_index, extents_of(new_shape))]
    padded = np.append(a, zeros(1, a.dtype))  # An empty array gives zeros.
    return padded[arange(math.prod(shape)) % np.maximum(a.size, 1)].reshape(shape)


@extends(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    a = flat(ary)
    parts = [flat(x) for x in (to_begin, a[1:] - a[:-1], to_end) if x is not None]
    return np.concatenate(parts, dtype=a.dtype)


@extends(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = np.moveaxis(asarray(p), axis, 0)
    if not is_float(dtype := result_type(p, period)):
        raise CompileError("np.unwrap of integers needs a float `period`", "write it as `360.0`")
    steps, half = np.diff(p, axis=0), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    found = p.astype(dtype)
    found[1:] += np.cumsum(jumps, 0)
    return np.moveaxis(found, 0, axis)


def _running(
    ufunc: np.ufunc,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Any:
    x = np.atleast_1d(asarray(x))
    if axis is None and x.ndim > 1:
        raise ValueError("`axis` is required for an array with several axes")
    axis = axis_of(axis or 0, x.ndim)
    found = ufunc.accumulate(x, axis, dtype)
    widths = [(int(k == axis), 0) for k in range(x.ndim)]
    return np.pad(found, widths, constant_values=ufunc.identity) if include_initial else found


if hasattr(np, "cumulative_sum"):  # From NumPy 2.1.
    extends(np.cumulative_sum)(functools.partial(_running, np.add))
    extends(np.cumulative_prod)(functools.partial(_running, np.multiply))
