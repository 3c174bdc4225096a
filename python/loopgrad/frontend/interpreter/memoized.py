"""Calling a function under `functools.cache` or `functools.lru_cache`.

Its source is not traced, since its cache may hold a result that the source would no longer give.
The real function is called instead, and its result is captured and guarded as a global is.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from loopgrad.errors import CompileError
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.library import native
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Scalar
from loopgrad.staging import tracing

_WRAPPER = type(functools.cache(len))


def is_memoized(function: Any) -> bool:
    return isinstance(function, Foreign) and function.real_class is _WRAPPER


def _literal(value: Any) -> Any:
    """The value of an argument, which its `repr` must give back."""
    error = CompileError(
        "a function under `functools.cache` or `lru_cache` takes only Python's numbers, strings "
        "and tuples that are known when compiling",
        "remove the decorator, or call `function.__wrapped__(...)`, to compile its source",
    )
    value = native.materialize(value)
    if type(value) is tuple:
        return tuple(map(_literal, value))
    if isinstance(value, Scalar) and not value.element.is_float:  # A float may have a derivative.
        value = native.known(value, error)
    if type(value) in (int, bool, str, type(None)):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    raise error


def call(guards: Guards, function: Foreign, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    real, given = guards.pin(function), _literal(tuple(args))
    named = {name: _literal(value) for name, value in kwargs.items()}
    outer, tracing.call = tracing.call, None  # Its cache must get real values.
    try:
        result = real(*given, **named)
    except Exception as error:  # Python would raise it only if this path is taken.
        current().fail(type(error), str(error))
    finally:
        tracing.call = outer
    shown = [*map(repr, given), *([f"**{named!r}"] if named else [])]
    return guards.member(real, f"({', '.join(shown)})", result)
