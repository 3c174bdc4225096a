"""Helpers for writing library functions: run-time checks, scalar functions and traced routines."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import element_type, wrap
from loopgrad.frontend.tracer.views import Move
from loopgrad.ops import elementwise, scalar


def require(condition: Any, error: type[Exception], problem: str) -> None:
    """Raise `error` at run time unless `condition` holds for every element."""
    current().exceptions[error.__name__] = error
    current().b.check(to_ir(np.all(condition)), error, problem)


def apply_scalar(function: scalar.Function, a: Any, output: DType | None = None) -> Any:
    """Apply a function of `ops.scalar` to each element. By default it keeps their type."""
    b = current().b
    return wrap(
        elementwise.apply(b, functools.partial(function, b), to_ir(a)), output or element_type(a)
    )


def read_only(source: Any, value: ir.Value, name: str, move: Move | None = None) -> Any:
    """A copy that stands for one of NumPy's read-only views of `source`."""
    result = source.detached(value)
    result.storage.row_major, result.storage.made_from = False, move and (source, (move,))
    result.storage.refusal = CompileError(
        f"the result of {name} is read-only", "write to a copy of it, made with `.copy()`"
    )
    return result


def run(routine: Callable[..., Any], *args: Any) -> Any:
    """Trace a function of `routines`."""
    return current().call(routine, args, {})
