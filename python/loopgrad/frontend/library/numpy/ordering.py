"""Sorting and searching."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.frontend.library import routines
from loopgrad.frontend.library.arguments import axes_of, inexact, one_of, promoted_arrays
from loopgrad.frontend.library.building import run
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.outlining import enclosing_orders
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_type, new_array, wrap
from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.index import is_
from loopgrad.ops import elementwise, layout, ordering, reduce

_BLOCK, _LEAST_BLOCKS = 64, 32


def _rising(ranks: Any, lines: Any) -> ir.Value | None:
    """Ranks as `ops.ordering` takes them."""
    if ranks is None:
        return None
    ranks = asarray(ranks)
    if any(not is_(n, 1) for n in ranks.extents[:-1]):
        ranks = np.broadcast_to(ranks, (*lines.shape[:-1], ranks.shape[-1]))
    return to_ir(ranks if is_(ranks.extents[-1], 1) else arranged(ranks), I64)


def order_of(lines: Any, ranks: Any = None) -> Any:
    """The positions that sort along the last axis, or that partition it at some ranks."""
    found = ordering.argsort(current().b, lines.read(), lines.element, _rising(ranks, lines))
    return new_array(found, I64)


def _may_be_differentiated(a: Any) -> bool:
    return a.element.is_float and any(enclosing_orders().values())


def taken(lines: Any, order: Any) -> Any:
    """As `np.take_along_axis` along the last axis, for positions that are known to be there."""
    b, last = current().b, lines.ndim - 1

    def element(places: list[ir.Value], at: generic.Position) -> ir.Value:
        return tensor.extract(b, source, [*map(at, range(last)), b.convert(places[0], INDEX)])

    source, places = lines.read(), (order.read(), affine.identity(order.ndim))
    return new_array(
        generic.emit(b, generic.Generic(order.extents, [places], element)), lines.element
    )


def arranged(lines: Any, ranks: Any = None) -> Any:
    """The elements in the order of `order_of`. Its positions are found only for a derivative."""
    if _may_be_differentiated(lines):
        return taken(lines, order_of(lines, ranks))
    found = ordering.sort(current().b, lines.read(), lines.element, _rising(ranks, lines))
    return new_array(found, lines.element)


def at_ranks(lines: Any, ranks: Any) -> Any:
    """The elements that sorting along the last axis would put at the ranks along theirs."""
    ranks = asarray(ranks)[(None,) * (lines.ndim - np.ndim(ranks))]
    if _may_be_differentiated(lines):
        return taken(lines, np.take_along_axis(order_of(lines, ranks), ranks, -1))
    return np.take_along_axis(arranged(lines, ranks), ranks, -1)


def along_axis(arrange: Callable[[Any], Any], a: Any, axis: Any) -> Any:
    """Apply a function of the last axis to any axis, where None stands for the flattened array."""
    a, axis = (asarray(a).flatten(), 0) if axis is None else (asarray(a), axis)
    return np.moveaxis(arrange(np.moveaxis(a, axis, -1)), -1, axis).copy()


def _sorting(
    arrange: Callable[[Any], Any], a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    # A stable sort is a valid answer for every kind.
    one_of("kind", kind, None, "quicksort", "mergesort", "heapsort", "stable")
    return along_axis(arrange, a, axis)


provides(np.argsort, method="argsort", c_order=True)(functools.partial(_sorting, order_of))
provides(np.sort)(functools.partial(_sorting, arranged))


@provides(method="sort")
def _sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = _sorting(arranged, a, int(axis), kind)


@provides(np.median)
def _median(
    a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    b, a = current().b, inexact(a)
    axes = axes_of(axis, a.ndim)
    lines = np.moveaxis(asarray(new_array(layout.merge_axes(b, a.read(), axes), a.element)), 0, -1)
    count = lines.shape[-1]
    ranks = arange((count - 1) // 2, count // 2 + 1)[:count]
    median = np.where(np.isnan(lines).any(-1), math.nan, at_ranks(lines, ranks).mean(-1))
    found = to_ir(median)
    return wrap(reduce.keep_axes(b, found, axes) if keepdims else found, element_type(median))


def _places(keys: Any, wanted: Any, right: bool) -> Any:
    """Many elements are each sought within their block's span, which is short if they rise."""
    count = wanted.size
    if not isinstance(count, int) or count < _LEAST_BLOCKS * _BLOCK:
        return run(routines.bisect, keys, wanted, right)
    blocks = np.pad(wanted, (0, -count % _BLOCK), "edge").reshape(-1, _BLOCK)
    least = blocks.min(1)
    bounds = run(routines.bisect, keys, np.concatenate([least, blocks.max(1)]), right).reshape(
        2, -1
    )
    bounds[0] *= least == least  # A NaN hides the least number.
    return run(routines.bisect, keys, wanted, right, bounds, _BLOCK)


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
    places = _places(keys, wanted.flatten(), side == "right")
    return wrap(layout.reshape(current().b, places.read(), wanted.extents), places.element)
