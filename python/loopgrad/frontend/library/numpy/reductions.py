"""Reductions and running totals along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, I64, DType, NumpyDType, is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import axes_of, axis_of, inexact
from loopgrad.frontend.library.building import apply_scalar, require
from loopgrad.frontend.library.numpy.ufuncs import check_combinable
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, element_for, from_index, wrap
from loopgrad.ir import generic, tensor
from loopgrad.ops import elementwise, layout, ordering, reduce, scalar, scan

_KINDS = {
    "add": "add",
    "multiply": "mul",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "and",
    "logical_or": "or",
}
"""The ufuncs whose reductions are one kernel. The others become loops."""

_reduces = functools.partial(provides, out=True)


def _working_type(ufunc: np.ufunc, a: Any, dtype: Any) -> DType:
    check_combinable(ufunc, np.dtype(a.dtype if dtype is None else dtype))
    return element_for(ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype)


def _combiner(ufunc: np.ufunc, element: DType) -> scan.Combine:
    return functools.partial(scalar.ufunc(ufunc.__name__, element), current().b)


def _in_one_kernel(
    kind: str,
    value: ir.Value,
    element: DType,
    axes: tuple[int, ...],
    start: ir.Value | None,
    where: Any,
) -> ir.Value:
    b, kind = current().b, reduce.kind_for(kind, element)
    toggled = functools.partial(reduce.toggle_order, b, kind, element=element)
    value, start = toggled(value), None if start is None else toggled(start)
    if where is not True:
        mask = elementwise.broadcast_to(b, to_ir(where, BOOL), tensor.extents(b, value))
        neutral = b.constant(generic.neutral(kind, element.signless), element)
        value = elementwise.apply(b, b.select, mask, value, neutral)
    return toggled(reduce.reduce(b, kind, value, axes, start))


def reduced_axes(ufunc: np.ufunc, array: Any, axis: Any) -> tuple[int, ...]:
    """The axes of `ufunc.reduce`. NumPy raises if they are several, and the ufunc takes one."""
    axes = () if not array.ndim and axis in (0, -1) else axes_of(axis, array.ndim)
    if ufunc.__name__ not in _KINDS:
        ufunc.reduce(np.ones([1] * array.ndim, array.dtype), axes)
    return axes


@_reduces(ufunc_method="reduce")
def reduce_with(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    b, array, name = current().b, asarray(array), ufunc.__name__
    element = _working_type(ufunc, array, dtype)
    axes = reduced_axes(ufunc, array, axis)
    value, start = to_ir(array, element), None if initial is None else to_ir(initial, element)
    if np.ndim(initial):
        raise ValueError("`initial` must be a scalar")
    if where is not True and (name not in _KINDS or (start is None and ufunc.identity is None)):
        raise CompileError(f"this reduction by np.{name} cannot take `where`", "use `np.where`")
    if start is None and ufunc.identity is None:
        reduce.require_elements(b, value, axes, name)
    if name in _KINDS:
        value = _in_one_kernel(_KINDS[name], value, element, axes, start, where)
    else:
        if start is None and ufunc.identity is not None:
            start = to_ir(np.array(ufunc.identity), element)
        value = scan.fold(b, _combiner(ufunc, element), layout.merge_axes(b, value, axes), 0, start)
    return wrap(reduce.keep_axes(b, value, axes) if keepdims else value, element)


def _total(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return reduce_with(ufunc, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def _extreme(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return reduce_with(ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)


def _logical(
    ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    return reduce_with(ufunc, a, axis, keepdims=keepdims, where=where)


_sum = _reduces(np.sum, method="sum")(functools.partial(_total, np.add))
_reduces(np.prod, method="prod")(functools.partial(_total, np.multiply))
_reduces(np.max, np.amax, method="max")(functools.partial(_extreme, np.maximum))
_reduces(np.min, np.amin, method="min")(functools.partial(_extreme, np.minimum))
_reduces(np.any, method="any")(functools.partial(_logical, np.logical_or))
_reduces(np.all, method="all")(functools.partial(_logical, np.logical_and))


@provides(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = asarray(a)
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@provides(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(asarray(a).astype(bool), axis, keepdims=keepdims)


def _position(
    kind: Literal["max", "min"], a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    b, a = current().b, asarray(a)
    if axis is None:
        found = ordering.position_of(b, kind, a.flatten().read(), a.element, 0)
    else:
        found = ordering.position_of(b, kind, a.read(), a.element, axis_of(axis, a.ndim))
    return wrap(reduce.keep_axes(b, found, axes_of(axis, a.ndim)) if keepdims else found, I64)


_reduces(np.argmax, method="argmax")(functools.partial(_position, "max"))
_reduces(np.argmin, method="argmin")(functools.partial(_position, "min"))


# Moments.


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements go into each result."""
    if where is not True:
        return _sum(FUNCTIONS[np.broadcast_to](where, a.shape), axis, keepdims=keepdims)
    return from_index(current().b.index.product(a.extents[k] for k in axes_of(axis, a.ndim)))


def _moment_types(a: Any, dtype: Any) -> tuple[NumpyDType, NumpyDType]:
    """The type of a mean or a variance, and the type to compute it in.

    A 16-bit float can hold neither the sum nor the count of a large array.
    """
    result = np.dtype(dtype if dtype is not None else a.dtype if is_float(a.dtype) else np.float64)
    return result, np.dtype(np.float32) if element_for(result).is_half else result


def _quotient(total: Any, count: Any) -> Any:
    """`total / count`, in the type of `total`."""
    if is_float(total.dtype):
        count = FUNCTIONS[total.dtype.type](count)
    with np.errstate(all="ignore"):
        return FUNCTIONS[total.dtype.type](np.divide(total, count))


def _rounded(value: Any, dtype: NumpyDType) -> Any:
    return value if value.dtype == dtype else FUNCTIONS[dtype.type](value)


@_reduces(np.mean, method="mean")
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    a = asarray(a)
    result, working = _moment_types(a, dtype)
    total = _sum(a, axis, working, keepdims=keepdims, where=where)
    return _rounded(_quotient(total, _count(a, axis, keepdims, where)), result)


def _variance(
    finish: Callable[[Any], Any],
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    """A function of the variance, which is not rounded to 16 bits first."""
    a = asarray(a)
    result, working = _moment_types(a, dtype)
    gap = a - _mean(a, axis, working, keepdims=True, where=where)
    total = _sum(gap * gap, axis, working, keepdims=keepdims, where=where)
    freedom = np.maximum(_count(a, axis, keepdims, where) - ddof, 0)
    return _rounded(finish(_quotient(total, freedom)), result)


def root(powers: Any, degree: float = 2) -> Any:
    """The root of a sum of powers, with the derivative 0 where it is zero."""
    return apply_scalar(functools.partial(scalar.safe_root, degree=degree), inexact(powers))


_reduces(np.var, method="var")(functools.partial(_variance, lambda variance: variance))
_reduces(np.std, method="std")(functools.partial(_variance, root))


@provides(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    def finish(mean: Any, total: Any) -> Any:
        return (mean, np.full_like(mean, total)[()]) if returned else mean

    if weights is None:
        return finish(_mean(a, axis, keepdims=keepdims), _count(asarray(a), axis, keepdims, True))
    b, a, weights = current().b, inexact(a), asarray(weights)
    result, working = _moment_types(a, np.result_type(a.dtype, weights.dtype))
    weights = weights.astype(working)
    axes = range(a.ndim) if weights.ndim == a.ndim else [axis_of(axis, a.ndim)]
    for k, size in zip(axes, weights.extents, strict=True):
        elementwise.agree(b, [a.extents[k], size], "the weights do not match the array's shape")
    weights = np.expand_dims(weights, [k for k in range(a.ndim) if k not in axes])
    scale = _sum(weights, axis, keepdims=keepdims)
    require(scale != 0, ZeroDivisionError, "the weights sum to zero")
    return finish(_rounded(_sum(a * weights, axis, keepdims=keepdims) / scale, result), scale)


# Ignoring NaNs.


@provides(np.nansum)
def _nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(a, axis, dtype, keepdims=keepdims, where=~np.isnan(asarray(a)))


@provides(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(asarray(a)))


def _nan_extreme(
    ufunc: np.ufunc, worst: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    a = asarray(a)
    if not is_float(a.dtype):
        return _extreme(ufunc, a, axis, keepdims=keepdims)
    missing = np.isnan(a)
    found = _extreme(ufunc, np.where(missing, worst, a), axis, keepdims=keepdims)
    return np.where(missing.all(axis, keepdims=keepdims), math.nan, found)[()]


provides(np.nanmax)(functools.partial(_nan_extreme, np.maximum, -math.inf))
provides(np.nanmin)(functools.partial(_nan_extreme, np.minimum, math.inf))


# Running totals.


@_reduces(ufunc_method="accumulate")
def _accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    array = asarray(array)
    element = _working_type(ufunc, array, dtype)
    value = to_ir(array, element)
    return wrap(
        scan.accumulate(current().b, _combiner(ufunc, element), value, axis_of(axis, array.ndim)),
        element,
    )


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None:
        a, axis = asarray(a).flatten(), 0
    return _accumulate(ufunc, np.atleast_1d(asarray(a)), axis, dtype)


_reduces(np.cumsum, method="cumsum")(functools.partial(_running, np.add))
_reduces(np.cumprod, method="cumprod")(functools.partial(_running, np.multiply))
