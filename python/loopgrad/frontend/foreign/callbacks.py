"""Tracing `lg.pure_callback`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.errors import CompileError
from loopgrad.frontend.foreign.expressions import Apply, linkage
from loopgrad.frontend.foreign.functions import WithFunctions
from loopgrad.frontend.library.arguments import extents_of
from loopgrad.frontend.library.native import materialize_all
from loopgrad.frontend.tracer.complex_values import join
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import dtype_of, element_for, python_type, wrap
from loopgrad.ir import tensor
from loopgrad.ir.diff import foreign
from loopgrad.ir.types import element_of, shape_of
from loopgrad.runtime.foreign.callbacks import Callback
from loopgrad.staging.callbacks import NOT_DECLARED, PureCallback
from loopgrad.support import trees

_NO_DERIVATIVE = (
    "`lg.pure_callback` has no derivative, but a differentiated value reaches the result through it"
    "\ncall it in a function with a rule from `lg.custom_jvp` or `lg.custom_vjp`, or pass its "
    "arguments through `lg.stop_gradient`"
)


def _declared(leaf: Any) -> tuple[Any, np.dtype[Any]]:
    """The shape and the dtype of one result."""
    if python_type(leaf):
        return (), dtype_of(leaf)
    trace, names = current(), ("shape", "dtype")
    if not all(trace.call(hasattr, (leaf, name), {}) for name in names):
        raise CompileError(*NOT_DECLARED)
    shape, dtype = (trace.call(getattr, (leaf, name), {}) for name in names)
    return shape, element_for(dtype).numpy


def _result(value: ir.Value, dtype: np.dtype[Any]) -> Any:
    element = element_of(value) if dtype.kind == "c" else element_for(dtype)
    return wrap(value if shape_of(value) else tensor.extract(current().b, value, []), element)


@traces(PureCallback)
def _pure_callback(program: PureCallback, given: Sequence[Any], _: dict[str, Any]) -> Any:
    (function, shapes, args, kwargs), b = given, current().b
    outs: list[ir.Value] = []

    def declare(leaf: Any) -> np.dtype[Any] | None:
        if leaf is None:
            return None
        shape, dtype = _declared(leaf)
        element, extents = element_for(dtype), extents_of(shape)
        parts = [element.part] * 2 if element.is_complex else [element]
        outs.extend(tensor.empty(b, extents, part) for part in parts)
        return dtype

    declared = trees.map_leaves(declare, materialize_all(shapes))
    operands = WithFunctions()
    callee = operands.described(function)
    held = len(operands.outputs)  # The values that the function holds come before its arguments.
    call = operands.expression(Apply(callee, args, kwargs))
    refusal = CompileError(
        "an artifact cannot hold the Python function of `lg.pure_callback`",
        "export the code before the callback and the code after it, and call Python in between",
    )
    handlers = current().catching.handlers if current().catching else ()
    caught = tuple(kind for handler in handlers for kind in handler.classes)
    name = linkage().add_callback(Callback(call, declared, caught).function(), refusal)
    batching = foreign.Batching(program.vmap_method, held) if program.is_vectorized else None
    call_with = functools.partial(foreign.call, b, name, operands.outputs, refusal=_NO_DERIVATIVE)
    if not outs:  # It can only be there for what it does.
        results = [] if linkage().is_silent else call_with(effect="output")
    elif current().catching:
        # Python would go to a handler if it raised, so it has to run even if nothing uses it.
        *results, has_returned = call_with(outs, [BOOL])
        b.check(has_returned, RuntimeError, Limitation("a callback did not return"))
    else:
        results = call_with(outs, batching=batching)
    found = iter(results)

    def result(dtype: np.dtype[Any] | None) -> Any:
        if dtype is None:
            return None
        first = _result(next(found), dtype)
        return join(first, _result(next(found), dtype)) if dtype.kind == "c" else first

    return current().register(trees.map_leaves(result, declared))
