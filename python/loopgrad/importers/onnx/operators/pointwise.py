"""Operators that work element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.layers import activations
from loopgrad.frontend.library.layers.values import cast, each, special, truncated_quotient
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.onnx.operators.registry import constants, lowers

_Function = Callable[..., Any]


def _define(name: str, function: _Function) -> None:
    lowers(name, widens=True)(lambda *xs: each(function, *xs))


def _folding(function: np.ufunc) -> _Function:
    return lambda *xs: functools.reduce(function, xs)


_SAME = "Abs Ceil Cos Cosh Exp Expm1 Floor Log1p Reciprocal Sign Sin Sinh Sqrt Tan Tanh Add"
_TABLE: dict[str, _Function] = {
    **{name: getattr(np, name.lower()) for name in f"{_SAME} Equal Greater Less IsNaN".split()},
    **{f"A{name}": getattr(np, f"arc{name}") for name in "cos cosh sin sinh tan tanh".split()},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{x}": getattr(np, f"bitwise_{x.lower()}") for x in ("And", "Or", "Xor", "Not")},
    "Neg": np.negative,
    "Round": np.rint,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda x, y: x / y if is_float(x.dtype) else truncated_quotient(x, y),
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "Max": _folding(np.maximum),
    "Min": _folding(np.minimum),
    "Sum": _folding(np.add),
    "Mean": lambda *xs: functools.reduce(np.add, xs) / len(xs),
    "Erf": functools.partial(special, "erf"),
    "Sigmoid": activations.sigmoid,
    "Relu": activations.relu,
    "PRelu": activations.leaky_relu,
    "Softplus": activations.softplus,
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}
for _name, _function in _TABLE.items():
    _define(_name, _function)


@lowers("Where")
def _where(condition: Any, x: Any, y: Any) -> Any:
    return each(lambda p, q, flag: np.where(flag, p, q), x, y, condition)


@lowers("Pow", widens=True)
def _power(x: Any, y: Any) -> Any:
    if is_float(x.dtype):
        if isinstance(y, np.ndarray | np.generic) and y.ndim == 0 and y == 3:
            return each(lambda p: p * p * p, x)
        return each(np.power, x, cast(y, x.dtype))
    return cast(np.power(x, y), x.dtype)


@lowers("Mod", widens=True)
def _mod(x: Any, y: Any, *, fmod: int = 0) -> Any:
    return each(np.fmod if fmod else np.remainder, x, y)


@lowers("BitShift")
def _shift(x: Any, y: Any, *, direction: str) -> Any:
    return each(np.left_shift if direction == "LEFT" else np.right_shift, x, y)


@lowers("IsInf", widens=True)
def _is_infinite(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return (x == np.inf) & bool(detect_positive) | (x == -np.inf) & bool(detect_negative)


@lowers("Cast")
def _cast(x: Any, *, to: int, saturate: int = 1, round_mode: str = "") -> Any:
    """Its options are for types that are not supported."""
    return cast(x, helper.tensor_dtype_to_np_dtype(to))


@lowers("CastLike")
def _cast_like(x: Any, like: Any, *, saturate: int = 1, round_mode: str = "") -> Any:
    return cast(x, like.dtype)


@lowers("Clip", widens=True)
def _clip(x: Any, low: Any = None, high: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for function, limit in (
        (np.maximum, low if min is None else min),
        (np.minimum, high if max is None else max),
    ):
        x = x if limit is None else each(function, x, cast(limit, x.dtype))
    return x


@lowers("LeakyRelu", widens=True)
def _leaky_relu(x: Any, *, alpha: float = 0.01) -> Any:
    return each(lambda y: activations.leaky_relu(y, alpha), x)


@lowers("Elu", widens=True)
def _elu(x: Any, *, alpha: float = 1.0) -> Any:
    return _selu(x, alpha=alpha, gamma=1.0)


@lowers("Selu", widens=True)
def _selu(x: Any, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    # The branch that is not taken must not overflow, or its derivative would be NaN.
    return each(lambda y: gamma * np.where(y > 0, y, alpha * np.expm1(np.where(y > 0, 0, y))), x)


@lowers("HardSigmoid", widens=True)
def _hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return each(lambda y: np.clip(y * alpha + beta, 0, 1), x)


@lowers("Gelu", widens=True)
def _gelu(x: Any, *, approximate: str = "none") -> Any:
    return each(lambda y: activations.gelu(y, approximate), x)


@lowers("Dropout")
def _dropout(
    x: Any, rate: Any = None, is_training: Any = None, *, ratio: float = 0, seed: int = 0
) -> Any:
    if constants(is_training, [False])[0] and constants(rate, [0.5])[0]:
        raise Unsupported("it draws random numbers")
    return x, np.ones_like(x, bool)
