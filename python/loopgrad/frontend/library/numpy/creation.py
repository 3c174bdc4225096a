"""Making arrays: filled ones, ranges, grids and special matrices."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopgrad.dtypes import BOOL, is_float, is_integer
from loopgrad.frontend.library.arguments import axes_of, count_of, extents_of, one_of
from loopgrad.frontend.library.building import read_only
from loopgrad.frontend.library.numpy import ufuncs
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.complex_values import is_complex, join, split
from loopgrad.frontend.tracer.conversions import (
    inferred_dtype,
    result_type,
    to_extent,
    to_index,
    to_ir,
)
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, dtype_of, element_for, from_index, new_array
from loopgrad.frontend.tracer.views import Move
from loopgrad.ir.index import Index
from loopgrad.ops import creation, elementwise, layout

_creates = functools.partial(provides, fold=False)


@_creates(np.full, c_order=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Any:
    one_of("order", order, "C", "F")
    element = element_for(inferred_dtype(fill_value) if dtype is None else dtype)
    if element.is_complex:
        parts = split(ufuncs.operand(fill_value))
        return join(*(full(shape, part, element.part.numpy, order) for part in parts))
    value = to_ir(fill_value, element)
    made = new_array(elementwise.broadcast_to(current().b, value, extents_of(shape)), element)
    made.storage.row_major = order == "C"
    return made


@_creates(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return full(shape, 0.0, dtype, order)


@_creates(np.ones)
def _ones(shape: Any, dtype: Any = None, order: str = "C") -> Any:
    return full(shape, 1.0, dtype, order)


@_creates(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = asarray(a)
    return full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


@_creates(np.zeros_like)
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 0, dtype, shape=shape)


@_creates(np.empty_like)
def _empty_like(prototype: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(prototype, 0, dtype, shape=shape)


@_creates(np.ones_like)
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


# Ranges.


def _counting(length: Index, dtype: Any) -> Any:
    element = element_for(dtype)
    return new_array(creation.iota(current().b, [length], 0, element), element)


@_creates(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if start is None or stop is None:
        start, stop = 0, start if stop is None else stop
    bounds = start, stop, 1 if step is None else step
    natural = np.result_type(np.int64, *map(dtype_of, bounds))
    dtype = natural if dtype is None else np.dtype(dtype)
    start, stop, step = (n.item() if hasattr(n, "item") else n for n in bounds)
    if is_float(natural):
        length = to_index(FUNCTIONS[math.ceil]((stop - start) / step))
    elif isinstance(step, int) and step == 1:
        length = to_extent(stop - start)
    else:
        length = to_extent(-((start - stop) // step))
    steps = _counting(current().b.index.max(length, 0), dtype)
    # NumPy takes the step from the first two elements, after rounding them to the result's type.
    first, second = (FUNCTIONS[dtype.type](n) for n in (start, start + step))
    return first + steps * np.subtract(second, first)


@_creates(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    b, count = current().b, count_of(num, "the number of samples must not be negative")
    start, stop = ufuncs.operand(start), ufuncs.operand(stop)
    working = result_type(start, stop, 0.0)
    start, stop = (FUNCTIONS[working.type](x) for x in (start, stop))
    gaps = from_index(b.index.sub(count, 1) if endpoint else count)
    step = (stop - start) / FUNCTIONS[max](gaps, 1)
    trailing = (..., *[None] * np.ndim(step))
    made = _counting(count, working)[trailing] * step + start
    if endpoint:
        last = _counting(count, np.int64)[trailing] == FUNCTIONS[max](gaps, 1)
        made = np.where(last, stop, made)
    made = np.moveaxis(made, 0, axis)
    if dtype is not None:
        made = (np.floor(made) if is_integer(np.dtype(dtype)) else made).astype(dtype)
    if not retstep:
        return made
    if isinstance(gaps, int):
        return made, step if gaps > 0 else math.nan
    return made, np.where(gaps > 0, step, math.nan)[()]


def stepped(part: slice) -> Any:
    """What a slice stands for in `np.r_` or `np.mgrid`. An imaginary step is a count."""
    start = 0 if part.start is None else part.start
    if not is_complex(part.step):
        return arange(start, part.stop, part.step)
    return linspace(start, part.stop, FUNCTIONS[int](abs(part.step)))


@_creates(np.logspace)
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    one_of("np.ndim(base)", np.ndim(base), 0)
    made = np.power(base, linspace(start, stop, num, endpoint))
    return made if dtype is None else made.astype(dtype)


@_creates(np.meshgrid, c_order=True)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if not copy:
        grids = _meshgrid(*xi, sparse=sparse, indexing=indexing)
        pairs = zip(map(asarray, xi), grids, strict=True)
        return tuple(read_only(x, grid.read(), "np.meshgrid without a copy") for x, grid in pairs)
    one_of("indexing", indexing, "xy", "ij")
    b, rank = current().b, len(xi)
    axes = [1, 0, *range(2, rank)] if indexing == "xy" and rank > 1 else range(rank)
    lines = []
    for x, axis in zip(xi, axes, strict=True):
        flat, places = asarray(x).flatten(), [0 if k == axis else None for k in range(rank)]
        lines.append(new_array(layout.rearrange(b, flat.read(), places), flat.element))
    if sparse or not lines:
        return tuple(lines)
    extents = elementwise.broadcast_extents(b, [line.extents for line in lines])
    return tuple(
        new_array(elementwise.broadcast_to(b, x.read(), extents), x.element) for x in lines
    )


@_creates(np.indices)
def _indices(dimensions: Any, dtype: Any = int) -> Any:
    b, extents, element = current().b, extents_of(dimensions), element_for(dtype)
    grids = [creation.iota(b, extents, axis, element) for axis in range(len(extents))]
    return new_array(layout.stack(b, grids, 0), element)


# Matrices.


def _band(predicate: str, rows: Any, columns: Any, k: Any) -> Any:
    extents = extents_of((rows, rows if columns is None else columns))
    return new_array(
        creation.band(current().b, extents[0], extents[1], predicate, to_index(k)), BOOL
    )


@_creates(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return _band("eq", N, M, k).astype(dtype)


@_creates(np.identity)
def _identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=dtype)


@_creates(np.tri)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return _band("le", N, M, k).astype(dtype)


def _triangle(predicate: str, m: Any, k: Any = 0) -> Any:
    m = asarray(m)
    rows, columns = m.shape[-2:][0], m.shape[-1]
    return np.where(_band(predicate, rows, columns, k), m, m.dtype.type(0))


provides(np.tril)(functools.partial(_triangle, "le"))
provides(np.triu)(functools.partial(_triangle, "ge"))


@provides(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = asarray(a)
    first, second = axes_of((axis1, axis2), a.ndim)
    place = to_extent(offset), first, second
    value = layout.diagonal(current().b, a.read(), *place)
    return read_only(a, value, "taking a diagonal", Move("diagonal", place))


@_creates(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    v = asarray(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("np.diag takes an array with one or two axes")
    ix, offset = current().b.index, to_extent(k)
    margins = ix.max(offset, 0), ix.max(ix.sub(0, offset), 0)
    columns = np.pad(v, tuple(map(from_index, margins)))
    return np.where(_band("eq", columns.shape[0], None, k), columns, v.dtype.type(0))
