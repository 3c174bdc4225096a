"""Extents, Python's numbers, assertions and control flow."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.layers.values import widened
from loopgrad.frontend.tracer.values import asarray, python_type
from loopgrad.importers import control
from loopgrad.importers.torch.aten.registry import lowers

_Body = Callable[..., Any]


def _define(prefix: str, name: str, function: _Body) -> None:
    lowers(name, prefix=prefix)(lambda *xs: run(function, *xs))


_ARITHMETIC = "add sub mul truediv floordiv mod pow neg pos abs lshift rshift and_ or_"
for _name in f"{_ARITHMETIC} eq ne lt le gt ge".split():
    _define("operator", _name, getattr(operator, _name))
for _name in "ceil floor trunc sqrt".split():
    _define("math", _name, getattr(math, _name))
for _name, _function in (("max", max), ("min", min), ("float", float), ("int", int), ("sum", sum)):
    _define("torch", f"sym_{_name}", _function)
lowers("sym_not", prefix="torch")(lambda flag: flag ^ True)
lowers("sym_size.int")(lambda x, dim: x.shape[dim])
lowers("sym_numel")(lambda x: x.size)


@lowers("_local_scalar_dense")
def _item(x: Any) -> Any:
    return widened(x).reshape(()).item()


@lowers("_assert_scalar _assert_async _assert_async.msg")
def _assert(condition: Any, message: str = "an assertion of the model failed") -> None:
    require(asarray(condition), RuntimeError, message)


def _on_tensors(body: _Body) -> _Body:
    """Loops and branches pass on a tensor without axes as a NumPy scalar."""
    return lambda *xs: body(*(x if python_type(x) else asarray(x) for x in xs))


@lowers("cond", prefix="higher_order")
def _cond(condition: Any, then: _Body, otherwise: _Body, operands: Sequence[Any]) -> Any:
    return control.branch(condition, lambda: then(*operands), lambda: otherwise(*operands))


@lowers("while_loop", prefix="higher_order")
def _while(test: _Body, step: _Body, state: Sequence[Any], others: Sequence[Any]) -> Any:
    return control.repeat(
        lambda *xs: _on_tensors(test)(*xs, *others)[0],
        lambda *xs: _on_tensors(step)(*xs, *others),
        state,
    )


@lowers("while_loop_stack_output", prefix="higher_order")
def _while_stacked(test: _Body, step: _Body, state: Sequence[Any], others: Sequence[Any]) -> Any:
    """Every state after the first, for a derivative. With no step, it gives the first."""

    def body(k: Any, _: Any, before: Sequence[Any]) -> tuple[Any, Any, Any]:
        following = control.branch(
            _on_tensors(test)(*before, *others)[0],
            lambda: _on_tensors(step)(*before, *others),
            lambda: before,
        )
        return _on_tensors(test)(*following, *others)[0], following, following

    return control.collect(body, np.iinfo(np.int64).max, True, state, len(state))[len(state) :]


@lowers("scan", prefix="higher_order")
def _scan(
    step: _Body, state: Sequence[Any], sequences: Sequence[Any], others: Sequence[Any]
) -> Any:
    def body(before: Sequence[Any], items: Sequence[Any]) -> tuple[Any, Any]:
        found = _on_tensors(step)(*before, *items, *others)
        return found[: len(state)], [0 if x is None else x for x in found[len(state) :]]

    return control.scan(body, state, sequences)
