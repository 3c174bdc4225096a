"""Reductions, running totals, norms and sorting of complex arrays."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

import numpy as np

from loopgrad.frontend.library import routines
from loopgrad.frontend.library.arguments import axes_of, axis_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.complex_numbers.lifting import (
    RULES,
    Call,
    Function,
    as_written,
    lift,
    linear,
    on_truth,
    replaces,
    rule,
    writing,
)
from loopgrad.frontend.library.numpy.reductions import reduced_axes, root
from loopgrad.frontend.library.registry import real_only
from loopgrad.frontend.tracer.complex_values import is_complex, map_parts
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, new_array
from loopgrad.ops import layout

lift(linear(0, "initial"), "sum")
lift(linear(), "cumsum trace mean")
lift(as_written, "ptp linalg.norm cov cumulative_sum cumulative_prod")
lift(as_written, "corrcoef polyfit nanprod nancumsum nancumprod lexsort")
lift(as_written, "unique unique_all unique_counts unique_inverse union1d")


def _merged(a: Any, axes: tuple[int, ...]) -> Any:
    """A copy in which these axes are one, which comes first."""
    b = current().b
    return map_parts(lambda x: new_array(layout.merge_axes(b, x.read(), axes), x.element), a)


def _fold(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """A reduction by any ufunc, as a loop."""
    a = FUNCTIONS[np.asarray](array, dtype)
    axes = reduced_axes(ufunc, a, axis)
    start = ufunc.identity if initial is None else initial
    if where is not True:
        if ufunc.identity is None:
            raise real_only(f"np.{ufunc.__name__}.reduce with `where`")
        a = np.where(np.broadcast_to(where, a.shape), a, ufunc.identity)
    rows = _merged(a, axes)
    count, *rest = rows.shape
    if start is None:
        require(count > 0, ValueError, f"a zero-size array has no {ufunc.__name__}")
        first, rows = rows[0].copy(), rows[1:]
    else:
        first = FUNCTIONS[np.full](rest, start, a.dtype)[()]
    total = run(routines.fold, ufunc, first, rows)
    return np.expand_dims(total, axes) if keepdims else total


def _running(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    totals = FUNCTIONS[np.array](array, dtype)
    run(routines.accumulate, ufunc, np.moveaxis(totals, axis_of(axis, totals.ndim), 0))
    return totals


def _by_ufunc(choose: Function) -> Any:
    """The rule for a method of ufuncs. `choose` takes the ufunc and the real function."""

    def adapt(function: Function) -> Function:
        @functools.wraps(function)
        def lifted(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Any:
            inspect.signature(function).bind(ufunc, *args, **kwargs)
            return choose(ufunc, function)(ufunc, *args, **kwargs)

        return lifted

    return adapt


def _reducing(by_loop: Function, ufunc: np.ufunc, function: Function) -> Function:
    if ufunc in (np.add, np.subtract):
        return linear(1, "initial")(function)
    return on_truth(1)(function) if ufunc.__name__.startswith("logical") else by_loop


def _at(ufunc: np.ufunc, function: Function) -> Function:
    if ufunc not in (np.add, np.subtract):
        raise real_only(f"np.{ufunc.__name__}.at")
    return writing(1, 3)(function)


RULES["ufunc.reduce"] = _by_ufunc(functools.partial(_reducing, _fold))
RULES["ufunc.accumulate"] = _by_ufunc(functools.partial(_reducing, _running))
RULES["ufunc.at"] = _by_ufunc(_at)
RULES["ufunc.outer"] = RULES["ufunc.reduceat"] = as_written


@replaces("prod")
def _prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _fold(np.multiply, a, axis, dtype, keepdims=keepdims, initial=initial, where=where)


@replaces("cumprod")
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a, axis = (asarray(a).flatten(), 0) if axis is None else (np.atleast_1d(asarray(a)), axis)
    return _running(np.multiply, a, axis, dtype)


def _extreme(
    ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None
) -> Any:
    return _fold(ufunc, a, axis, keepdims=keepdims, initial=initial)


def _position(ufunc: np.ufunc, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = asarray(a)
    is_best = (a == _fold(ufunc, a, axis, keepdims=True)) | np.isnan(a)
    return np.argmax(asarray(is_best), axis, keepdims=keepdims)


for _name, _ufunc in (("max", np.maximum), ("min", np.minimum)):
    replaces(_name)(functools.partial(_extreme, _ufunc))
    replaces(f"arg{_name}")(functools.partial(_position, _ufunc))


def _variance(
    a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, where: Any = True
) -> Any:
    a = asarray(a)
    real, imag = (x.var(axis, ddof=ddof, keepdims=keepdims, where=where) for x in (a.real, a.imag))
    return real + imag


replaces("var")(_variance)
replaces("std")(functools.wraps(_variance)(lambda *a, **k: root(_variance(*a, **k))))


@replaces("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is not None and is_complex(asarray(weights)):
        raise real_only("np.average with these weights")
    average = functools.partial(
        FUNCTIONS[np.average], axis=axis, weights=weights, keepdims=keepdims
    )
    return map_parts(average, asarray(a))


def _argsort(call: Call) -> Any:
    """Stable sorts by the imaginary part, by the real part, and by which parts are NaN."""
    z, axis = asarray(call.data["a"]), call.arguments.get("axis", -1)
    z, axis = (z.flatten(), 0) if axis is None else (z, axis)
    order = call.run([z.imag])
    for key in (z.real, np.isnan(z.real) * 2 + np.isnan(z.imag)):
        order = np.take_along_axis(order, call.run([np.take_along_axis(key, order, axis)]), axis)
    return order


lift(rule(_argsort), "argsort")


@replaces(".sort")
def _sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, int(axis), kind)


@replaces("sort")
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return np.take_along_axis(asarray(a), np.argsort(asarray(a), axis, kind), axis)


@replaces("median")
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = asarray(a)
    axes = axes_of(axis, a.ndim)
    ordered = _sort(_merged(a, axes), 0)
    count = ordered.shape[0]
    middle = ordered[(count - 1) // 2 : count // 2 + 1].mean(0)
    found = np.where(np.isnan(ordered).any(0), math.nan, middle)
    return np.expand_dims(found, axes) if keepdims else found[()]


@replaces("nansum")
def _nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(asarray(a), axis, dtype, keepdims=keepdims, where=~np.isnan(asarray(a)))


@replaces("nanmean")
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.mean(asarray(a), axis, dtype, keepdims=keepdims, where=~np.isnan(asarray(a)))
