"""The element-wise functions that are not plain ufuncs with one result."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from loopgrad.dtypes import BOOL, I32, I64, finfo, is_float
from loopgrad.frontend.library import routines
from loopgrad.frontend.library.arguments import inexact
from loopgrad.frontend.library.building import apply_scalar, run
from loopgrad.frontend.library.numpy import ufuncs
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import result_type, to_array, to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Array,
    asarray,
    element_for,
    from_index,
    new_array,
    python_scalar,
    python_type,
)
from loopgrad.ops import bits, elementwise

_SINC_TERMS = 10  # They give the derivatives at zero up to order 21.


@provides(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(asarray(condition))
    if len(choices) != 2:
        raise ValueError("np.where takes both of `x` and `y`, or neither")
    b, operands = current().b, list(map(ufuncs.operand, choices))
    element = element_for(result_type(*operands))
    values = [to_ir(x, element) for x in operands]
    return new_array(elementwise.apply(b, b.select, to_ir(condition, BOOL), *values), element)


@provides(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = list(map(ufuncs.operand, choicelist))
    found = to_array(default, element_for(result_type(*choices, default)))
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        found = where(condition, choice, found)
    return found


def _within_type(limit: Any, a: Any, is_lower: bool) -> Any:
    """A limit of `clip`. A Python int that limits nothing need not fit in the array's type."""
    if python_type(limit) is not int or not a.element.is_integer:
        return ufuncs.operand(limit)
    if is_lower:
        return FUNCTIONS[max](limit, a.element.lowest) if a.element != I64 else limit
    return FUNCTIONS[min](limit, a.element.highest) if a.element.bits < 64 else limit


@provides(method="clip", out=True)
def _clip_method(a: Any, min: Any = None, max: Any = None) -> Any:
    a, limits = asarray(a), [(np.maximum, min), (np.minimum, max)]
    limits = [(f, _within_type(x, a, f is np.maximum)) for f, x in limits if x is not None]
    found = a.astype(result_type(a, *(limit for _, limit in limits)))[()]
    for bound, limit in limits:
        found = bound(found, limit)
    return found


@provides(np.clip, out=True)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("np.clip takes `a_min` and `a_max`, or `min` and `max`")
    return _clip_method(a, min if a_min is None else a_min, max if a_max is None else a_max)


@provides(np.round, np.around, method="round", out=True)
def _round(a: Any, decimals: Any = 0) -> Any:
    a, decimals = asarray(a), operator.index(decimals)
    scale = 10.0 ** abs(decimals)
    if a.element.is_integer and decimals >= 0:
        return a.copy()[()]
    if decimals < 0:
        return (np.rint(a / scale) * scale).astype(a.dtype)
    return np.rint(a * scale) / scale if decimals else np.rint(a)


@provides(np.fix)
def _fix(x: Any) -> Any:
    return np.trunc(asarray(x))


@provides(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * inexact(x)
    # Near zero the quotient's derivatives cancel to noise, and those of the series do not.
    near = abs(angle) < 1
    small = np.where(near, angle, 0)
    square, series = small * small, 1
    for k in range(_SINC_TERMS, 0, -1):
        series = 1 - square * series * (1 / (2 * k * (2 * k + 1)))
    safe = np.where(near, 1, angle)
    return np.where(near, series, np.sin(safe) / safe)[()]


@provides(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = asarray(x)
    if not is_float(x.dtype):
        return x.copy()[()]
    limits, found = finfo(x.dtype), x
    for test, given, default in (
        (np.isnan(x), nan, 0),
        (x == math.inf, posinf, limits.max),
        (x == -math.inf, neginf, limits.min),
    ):
        found = where(test, default if given is None else given, found).astype(x.dtype)
    return found[()]


provides(np.isposinf)(lambda x: asarray(x) == math.inf)
provides(np.isneginf)(lambda x: asarray(x) == -math.inf)


@provides(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = ufuncs.operand(a), ufuncs.operand(b)
    if not (isinstance(b, Array) and b.dtype.kind == "f"):  # A float array needs no conversion.
        b = b * 1.0
    near = np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return near | np.isnan(a) & np.isnan(b) if equal_nan else near


@provides(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return python_scalar(to_ir(np.all(_isclose(a, b, rtol, atol, equal_nan))))


@provides(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> Any:
    b, left, right = current().b, asarray(a1), asarray(a2)
    if left.ndim != right.ndim:
        return False
    common = tuple(slice(from_index(n)) for n in map(b.index.min, left.extents, right.extents))
    same = to_ir(np.all(left[common] == right[common]))
    for pair in zip(left.extents, right.extents, strict=True):
        same = b.both(same, b.index.compare("eq", *pair))
    return python_scalar(same)


@provides(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = asarray(p), asarray(x)
    return run(routines.horner, p, x, np.zeros_like(x, result_type(p, x))[()])


@provides(np.divmod)
def _divmod(x1: Any, x2: Any) -> Any:
    return ufuncs.call(np.floor_divide, x1, x2), ufuncs.call(np.remainder, x1, x2)


def _in_loop_type(ufunc: np.ufunc, *inputs: Any) -> list[Any]:
    """The operands as arrays, in the type of a ufunc's first one."""
    operands = [*map(ufuncs.operand, inputs)]
    element = element_for(ufuncs.loop_types(ufunc, operands)[0])
    return [to_array(x, element) for x in operands]


@provides(np.modf)
def _modf(x: Any) -> Any:
    (x,) = _in_loop_type(np.modf, x)
    whole = np.trunc(x)
    return np.copysign(where(np.isinf(x), 0, x - whole), x), whole


@provides(np.frexp)
def _frexp(x: Any) -> Any:
    (x,) = _in_loop_type(np.frexp, x)
    exponent = apply_scalar(bits.exponent_of, x, I32)
    return np.ldexp(x, -exponent), exponent


@provides(np.gcd)
def _gcd(x1: Any, x2: Any) -> Any:
    pair = np.broadcast_arrays(*_in_loop_type(np.gcd, x1, x2))
    return abs(run(routines.euclid, *(x.copy()[()] for x in pair)))


@provides(np.lcm)
def _lcm(x1: Any, x2: Any) -> Any:
    x1, x2 = _in_loop_type(np.lcm, x1, x2)
    return abs(x1 // _gcd(x1, x2)) * abs(x2)
