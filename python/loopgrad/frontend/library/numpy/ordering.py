"""Sorting and searching."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loopgrad.frontend.library import routines
from loopgrad.frontend.library.arguments import axes_of, inexact, one_of, promoted_arrays
from loopgrad.frontend.library.building import run, run_batched
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_type, new_array, wrap
from loopgrad.ops import elementwise, layout, reduce


@provides(np.argsort, method="argsort", c_order=True)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    # A stable sort is a valid answer for every kind.
    one_of("kind", kind, None, "quicksort", "mergesort", "heapsort", "stable")
    a, axis = (asarray(a).flatten(), 0) if axis is None else (asarray(a), axis)
    lines = np.moveaxis(a, axis, -1)
    order = run_batched(routines.merge_order, [lines], 1, lines.shape[-1:], np.int64)
    return np.moveaxis(order, -1, axis).copy()


@provides(np.sort)
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(asarray(a), _argsort(a, axis, kind), axis)


@provides(method="sort")
def _sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = _sort(a, int(axis), kind)


@provides(np.median)
def _median(
    a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    b, a = current().b, inexact(a)
    axes = axes_of(axis, a.ndim)
    ordered = _sort(new_array(layout.merge_axes(b, a.read(), axes), a.element), 0)
    count = ordered.shape[0]
    middle = ordered[(count - 1) // 2 : count // 2 + 1].mean(0)
    median = np.where(np.isnan(ordered).any(0), math.nan, middle)
    found = to_ir(median)
    return wrap(reduce.keep_axes(b, found, axes) if keepdims else found, element_type(median))


@provides(np.searchsorted, method="searchsorted", c_order=True)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    one_of("side", side, "left", "right")
    keys, wanted = promoted_arrays(a, v)
    if keys.ndim != 1:
        raise ValueError("the sorted array must have one axis")
    if sorter is not None:
        problem = "`sorter` must be as long as the array"
        elementwise.agree(current().b, [*keys.extents, *asarray(sorter).extents], problem)
        keys = keys[asarray(sorter)]
    places = run(routines.bisect, keys, wanted.flatten(), side == "right")
    return wrap(layout.reshape(current().b, places.read(), wanted.extents), places.element)
