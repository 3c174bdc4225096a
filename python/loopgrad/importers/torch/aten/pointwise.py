"""Operators that work element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.layers import activations
from loopgrad.frontend.library.layers.values import (
    cast,
    each,
    special,
    truncated_quotient,
    wide_type,
)
from loopgrad.frontend.tracer.values import asarray, python_type
from loopgrad.importers.torch.aten.registry import Context, lowers
from loopgrad.importers.torch.tensors import DTYPES

_Function = Callable[..., Any]


def _in_type(function: _Function, dtype: Any, *operands: Any) -> Any:
    return each(function, *(asarray(cast(x, dtype)) for x in operands))


def _define(names: str, function: _Function, operands: int) -> None:
    """The first arguments are converted to the result's type. The others are passed as they are."""

    @lowers(names)
    def _(op: Context, *args: Any) -> Any:
        return _in_type(lambda *xs: function(*xs, *args[operands:]), op.dtype, *args[:operands])


def _overloads(name: str) -> str:
    return f"{name}.Tensor {name}.Scalar"


def _for_floats(function: _Function) -> _Function:
    return lambda x: function(x) if is_float(x.dtype) else x


def _elu(x: Any, alpha: float, scale: float, input_scale: float) -> Any:
    return np.where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))


def _sign(x: Any) -> Any:
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _softplus(x: Any, beta: float, threshold: float) -> Any:
    return np.where(x * beta > threshold, x, np.log1p(np.exp(x * beta)) / beta)


_SAME = "cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh sqrt tan tanh abs reciprocal"
_UNARY: dict[str, _Function] = {
    **{name: getattr(np, name) for name in _SAME.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in "cos cosh sin sinh tan tanh".split()},
    **{name: _for_floats(getattr(np, name)) for name in ("ceil", "floor", "trunc")},
    **{name: functools.partial(special, name) for name in ("erf", "erfc")},
    "round": _for_floats(np.rint),
    "neg": np.negative,
    "bitwise_not": np.invert,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sign": _sign,
    "sigmoid": activations.sigmoid,
    "silu": lambda x: x * activations.sigmoid(x),
    "relu": activations.relu,
    "leaky_relu": activations.leaky_relu,
    "gelu": activations.gelu,
    "elu": _elu,
    "softplus": _softplus,
}
_BINARY: dict[str, _Function] = {
    **{_overloads(f"bitwise_{x}"): getattr(np, f"bitwise_{x}") for x in ("and", "or", "xor")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "fmax", "fmin", "hypot")},
    _overloads("mul"): np.multiply,
    f"{_overloads('div')} true_divide.Tensor": np.divide,
    _overloads("copysign"): np.copysign,
    "atan2": np.arctan2,
}
for _operands, _table in enumerate((_UNARY, _BINARY), 1):
    for _names, _function in _table.items():
        _define(_names, _function, _operands)


def _define_sum(name: str, function: np.ufunc) -> None:
    @lowers(_overloads(name))
    def _(op: Context, x: Any, y: Any, alpha: Any) -> Any:
        if type(alpha) in (int, float) and alpha == 1:
            return _in_type(function, op.dtype, x, y)
        return _in_type(lambda p, q, factor: function(p, q * factor), op.dtype, x, y, alpha)


def _define_quotient(names: str, function: _Function) -> None:
    @lowers(names)
    def _(op: Context, x: Any, y: Any) -> Any:
        return _quotient(function, op, x, y)


def _quotient(function: _Function, op: Context, x: Any, y: Any) -> Any:
    if not is_float(op.dtype):
        require(asarray(y) != 0, RuntimeError, "ZeroDivisionError")
    return _in_type(function, op.dtype, x, y)


def _define_comparison(name: str, function: np.ufunc) -> None:
    @lowers(_overloads(name))
    def _(op: Context, x: Any, y: Any) -> Any:
        first, second = op.examples
        # Rounding comes first: 0.1 equals the half that stands for it.
        common = DTYPES[torch.result_type(first, (python_type(y) or (lambda: second))())]
        return _in_type(function, wide_type(common), cast(x, common), cast(y, common))


def _define_test(name: str) -> None:
    lowers(name, widens=True)(lambda *xs: each(getattr(np, name), *xs))


_define_sum("add", np.add)
_define_sum("sub", np.subtract)
_define_quotient(_overloads("fmod"), np.fmod)
_define_quotient(f"{_overloads('remainder')} remainder.Scalar_Tensor", np.remainder)
for _name, _ufunc in (
    *(("eq", np.equal), ("ne", np.not_equal), ("lt", np.less), ("le", np.less_equal)),
    *(("gt", np.greater), ("ge", np.greater_equal)),
):
    _define_comparison(_name, _ufunc)
for _name in "isinf isnan signbit logical_and logical_not logical_or logical_xor".split():
    _define_test(_name)


@lowers("div.Tensor_mode div.Scalar_mode")
def _divide(op: Context, x: Any, y: Any, rounding: str | None) -> Any:
    functions = {None: np.divide, "floor": np.floor_divide, "trunc": truncated_quotient}
    return _quotient(functions[rounding], op, x, y)  # type: ignore[arg-type]


def _whole_power(base: Any, exponent: Any) -> Any:
    """A negative exponent gives 0, unless the base is 1 or -1."""
    found = np.power(base, np.abs(exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, found)


_POWERS: dict[float, _Function] = {
    3: lambda x: x * x * x,
    2: lambda x: x * x,
    1: lambda x: x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor")
def _power(op: Context, base: Any, exponent: Any) -> Any:
    if not is_float(op.dtype):
        return _whole_power(*(asarray(cast(x, op.dtype)) for x in (base, exponent)))
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _in_type(_POWERS[exponent], op.dtype, base)
    return _in_type(np.power, op.dtype, base, exponent)


@lowers("clamp clamp.Tensor hardtanh")
def _clamp(op: Context, x: Any, low: Any, high: Any) -> Any:
    for function, limit in ((np.maximum, low), (np.minimum, high)):
        x = x if limit is None else _in_type(function, op.dtype, x, limit)
    return x


@lowers("fma", prefix="prims")
def _multiply_and_add(op: Context, *operands: Any) -> Any:
    return _in_type(lambda x, y, z: x * y + z, op.dtype, *operands)


@lowers("where.self")
def _where(op: Context, condition: Any, x: Any, y: Any) -> Any:
    x, y = cast(x, op.dtype), cast(y, op.dtype)
    return each(lambda p, q, flag: np.where(flag, p, q), x, y, condition)


@lowers("native_dropout", widens=True)
def _dropout(x: Any, p: float, mask: Any) -> Any:
    if mask is False:
        return x, np.ones_like(x, bool)
    return each(lambda y, kept: y * kept * (0.0 if p == 1 else 1 / (1 - p)), x, mask)
