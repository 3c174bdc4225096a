"""Reductions along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import normalization, windows
from loopgrad.frontend.library.layers.normalization import peak
from loopgrad.frontend.library.layers.values import cast, each, highest, lowest, positions, widened
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers.onnx.operators.registry import LOWERINGS, Context, constants, lowers

_Function = Callable[..., Any]


def _log_sum_exp(x: Any, axes: Any, keepdims: bool) -> Any:
    shift = normalization.finite_or_zero(peak(asarray(x), axes))
    found = normalization.log_of_total(x, shift, axes) + shift
    return found if keepdims else np.squeeze(found, axes)


def _summing(before: _Function, after: _Function = lambda x: x) -> _Function:
    return lambda x, axes, keepdims: after(np.sum(before(x), axes, keepdims=keepdims))


def _define(name: str, function: _Function) -> None:
    @lowers(f"Reduce{name}", widens=True)
    def _(
        x: Any,
        given: Any = None,
        *,
        axes: Any = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Any:
        chosen = constants(given, axes) or range(0 if noop_with_empty_axes else x.ndim)
        source = x if x.size else asarray(x)  # Of an empty mean, NumPy would warn.
        return cast(function(source, tuple(chosen), keepdims=bool(keepdims)), x.dtype)


_TABLE: dict[str, _Function] = {
    "Sum": np.sum,
    "Prod": np.prod,
    "Mean": np.mean,
    "Max": lambda x, axes, keepdims: np.max(x, axes, keepdims=keepdims, initial=lowest(x.dtype)),
    "Min": lambda x, axes, keepdims: np.min(x, axes, keepdims=keepdims, initial=highest(x.dtype)),
    "L1": _summing(np.abs),
    "L2": _summing(np.square, np.sqrt),
    "SumSquare": _summing(np.square),
    "LogSum": _summing(lambda x: x, np.log),
    "LogSumExp": _log_sum_exp,
}
for _name, _function in _TABLE.items():
    _define(_name, _function)


@lowers("Log")
def _log(op: Context, x: Any) -> Any:
    """Exporters spell out the logarithm of a sum of exponentials, which loses a total near 1."""
    total = op.maker(x, "ReduceSum")
    if total is None or (terms := op.maker(total.inputs[0], "Exp")) is None:
        return cast(each(np.log, widened(x)), x.dtype)
    inputs = widened(terms.inputs[0]), *total.inputs[1:]
    return cast(LOWERINGS["ReduceLogSumExp"].function(*inputs, **total.attributes), x.dtype)


def _define_position(name: str, function: _Function) -> None:
    @lowers(name, widens=True)
    def _(x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        found = function(
            np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims)
        )
        return x.shape[axis] - 1 - found if select_last_index else found


def _define_running(name: str, function: _Function, neutral: int) -> None:
    @lowers(name, widens=True)
    def _(x: Any, given: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
        axis = constants(given)[0] % x.ndim
        x = np.flip(x, axis) if reverse else x
        if exclusive:
            x = windows.padded(x, [(1, -1), *[(0, 0)] * (x.ndim - 1 - axis)], neutral)
        found = cast(function(x, axis), x.dtype)
        return np.flip(found, axis) if reverse else found


def _hardmax(x: Any, axis: int) -> Any:
    places = positions(x.shape[axis], x.ndim - 1 - axis % x.ndim)
    return cast(np.argmax(x, axis, keepdims=True) == places, x.dtype)


def _define_softmax(name: str, function: _Function) -> None:
    # ONNX defines Softmax as steps that each round to the operand's type.
    @lowers(name, widens=name != "Softmax")
    def _(op: Context, x: Any, *, axis: int | None = None) -> Any:
        if op.version >= 13:
            return function(x, -1 if axis is None else axis)
        rows = x.reshape(*x.shape[: 1 if axis is None else axis], -1)
        return function(rows, -1).reshape(x.shape)


_define_position("ArgMax", np.argmax)
_define_position("ArgMin", np.argmin)
_define_running("CumSum", np.cumsum, 0)
_define_running("CumProd", np.cumprod, 1)
_define_softmax("Softmax", normalization.softmax)
_define_softmax("LogSoftmax", normalization.log_softmax)
_define_softmax("Hardmax", _hardmax)
