"""Distinct elements, set operations, and sorting by parts or by several keys."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.frontend.library.arguments import (
    one_of,
    promoted_arrays,
)
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.numpy.creation import full, zeros
from loopgrad.frontend.library.numpy.extras import loops
from loopgrad.frontend.library.numpy.extras.common import (
    along,
    extends,
    flat,
    integers,
    same_length,
    shape_of,
)
from loopgrad.frontend.library.numpy.ordering import along_axis, arranged, order_of
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.values import (
    asarray,
)


@extends(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(asarray, keys)
    order = np.argsort(first, axis)
    for key in others:
        for pair in zip(first.shape, key.shape, strict=True):
            same_length("all keys must have the same shape", *pair)
        ranks = np.argsort(np.take_along_axis(key, order, axis), axis)
        order = np.take_along_axis(order, ranks, axis)
    return order


def _partitioning(
    arrange: Callable[[Any, Any], Any], a: Any, kth: Any, axis: Any = -1, kind: str = "introselect"
) -> Any:
    one_of("kind", kind, "introselect")
    (a, axis), kth = along(a, axis), integers(kth)
    require((kth >= -a.shape[axis]) & (kth < a.shape[axis]), ValueError, "`kth` is out of bounds")
    return along_axis(lambda lines: arrange(lines, flat(kth) % a.shape[axis]), a, axis)


extends(np.argpartition, method="argpartition", c_order=True)(
    functools.partial(_partitioning, order_of)
)
extends(np.partition)(functools.partial(_partitioning, arranged))


@provides(method="partition")
def _partition_in_place(a: Any, kth: Any, axis: int = -1, kind: str = "introselect") -> None:
    a[...] = _partitioning(arranged, a, kth, operator.index(axis), kind)


@extends(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    items, k = along(ar, axis)
    items = np.moveaxis(items, k, 0)
    count, is_plain = items.shape[0], items.ndim == 1
    rows = items[:, None] if is_plain else items.reshape(count, math.prod(items.shape[1:]))
    order = _lexsort(rows.T[::-1])
    ordered = np.sort(rows, 0) if is_plain and not (return_index or return_inverse) else rows[order]
    differs = ordered[1:] != ordered[:-1]
    if equal_nan and is_plain:
        differs &= ordered[:-1] == ordered[:-1]
    is_first = full(count, True)
    is_first[1:] = differs.any(1)
    starts = np.flatnonzero(is_first)
    found = [ordered[starts, 0] if is_plain else np.moveaxis(items[order[starts]], 0, k)]
    if return_index:
        found.append(order[starts])
    if return_inverse:
        inverse = zeros(count, np.int64)
        inverse[order] = np.cumsum(is_first) - 1
        found.append(inverse.reshape(shape_of(ar)) if axis is None else inverse)
    if return_counts:
        found.append(np.diff(starts, append=count))
    return tuple(found) if len(found) > 1 else found[0]


def _named_unique(original: Any, *flags: bool) -> None:
    kind = type(original([0]))
    extends(original)(lambda x: kind(*_unique(x, *flags, equal_nan=False)))


_named_unique(np.unique_all, True, True, True)
_named_unique(np.unique_inverse, False, True, False)
_named_unique(np.unique_counts, False, False, True)
extends(np.unique_values)(lambda x: _unique(x, equal_nan=False))

_FEW = 64
"""Comparing with each of this many elements is faster than a search."""


@extends(np.isin, c_order=True)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    one_of("kind", kind, None, "sort", "table")
    element, tests = asarray(element), flat(test_elements)
    if isinstance(tests.size, int) and tests.size <= _FEW:
        found = np.any(element[..., None] == tests, -1)
    elif isinstance(tests.size, int) and element.ndim:
        element, tests = promoted_arrays(element, tests)
        if np.can_cast(tests.dtype, np.int64):
            found = run(loops.is_among_integers, *promoted_arrays(element, tests, dtype=np.int64))
        else:
            found = run(loops.is_among, element, tests)
    else:
        tests = np.sort(tests)
        found = np.searchsorted(tests, element, "right") > np.searchsorted(tests, element)
        found = found & (element == element)
    return asarray(~found if invert else found)


def _distinct(a: Any, assume_unique: bool) -> Any:
    return flat(a) if assume_unique else _unique(a)


@extends(np.union1d)
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(np.concatenate([flat(ar1), flat(ar2)]))


@extends(np.intersect1d)
def _intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    (first, places), (second, others) = (_unique(x, True) for x in promoted_arrays(ar1, ar2))
    is_shared = _isin(first, second)
    found = first[is_shared]
    return (found, places[is_shared], others[_isin(second, first)]) if return_indices else found


@extends(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first = _distinct(ar1, assume_unique)
    return first[_isin(first, ar2, invert=True)]


@extends(np.setxor1d)
def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return np.sort(np.concatenate([_setdiff1d(ar1, ar2), _setdiff1d(ar2, ar1)]))
