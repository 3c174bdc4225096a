"""Further views, conversions and descriptions of arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library.arguments import (
    axis_of,
    extents_of,
    items_of,
    one_of,
)
from loopgrad.frontend.library.building import read_only, require
from loopgrad.frontend.library.numpy.extras.common import (
    extends,
    flat,
    ndim_of,
    shape_of,
)
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Traced,
    asarray,
    from_index,
    new_array,
)
from loopgrad.ops import elementwise, windows


@extends(sliding_window_view)
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, writeable: bool = False
) -> Any:
    one_of("writeable", writeable, False)
    b, x, widths = current().b, asarray(x), [*map(operator.index, items_of(window_shape))]
    axes = range(x.ndim) if axis is None else [axis_of(k, x.ndim) for k in items_of(axis)]
    if len(axes) != len(widths) or min(widths, default=1) < 1:
        raise ValueError("`window_shape` must have one positive length for each axis")
    found = x
    for k, width in zip(axes, widths, strict=True):
        require(found.shape[k] >= width, ValueError, "the window is larger than the array")
        value = windows.patches(b, np.moveaxis(found, k, -1).read(), [width], [1], [1])
        found = FUNCTIONS[np.moveaxis](new_array(value, x.element), -2, k)
    return read_only(x, found.read(), "sliding_window_view")


@provides(np.dsplit)
def _dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return np.split(asarray(ary), indices_or_sections, 2)


def _unstack(x: Any, /, *, axis: int = 0) -> Any:
    return tuple(np.moveaxis(asarray(x), axis, 0))


if hasattr(np, "unstack"):  # From NumPy 2.1.
    provides(np.unstack)(_unstack)


@provides(np.rollaxis)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    order = np.rollaxis(np.empty(range(ndim_of(a))), axis, start).shape
    return np.transpose(asarray(a), order)


@extends(np.diagflat)
def _diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(flat(v), k)


@provides(np.asfortranarray)
def _asfortranarray(a: Any, dtype: Any = None) -> Any:
    a = np.atleast_1d(FUNCTIONS[np.asarray](a, dtype))
    found = a.detached(a.read())
    found.storage.row_major = False
    return found


@provides(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    a = FUNCTIONS[np.asarray](a, dtype)
    require(np.isfinite(a), ValueError, "array must not contain infs or NaNs")
    return a


@provides(np.fromiter)
def _fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    one_of("count", count, -1)
    found = FUNCTIONS[np.array](FUNCTIONS[list](iter), dtype)
    if found.ndim != 1:
        raise ValueError("np.fromiter takes numbers")
    return found


@extends(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    try:
        np.broadcast_shapes(*(tuple(map(int, shape_of(a))) for a in (a1, a2)))
    except ValueError:
        return False
    return FUNCTIONS[bool](np.all(asarray(a1) == asarray(a2)))


@provides(np.iterable, takes_complex=True)
def _iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Traced) else isinstance(y, GrownList) or np.iterable(y)


@provides(np.broadcast_shapes)
def _broadcast_shapes(*args: Any) -> Any:
    return tuple(
        map(from_index, elementwise.broadcast_extents(current().b, [*map(extents_of, args)]))
    )
