"""What can be compiled besides a Python function. These only describe; the frontend traces them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, NamedTuple


class Gradient(NamedTuple):
    function: Any
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool


class Jvp(NamedTuple):
    """Takes the primals and the tangents, as two tuples."""

    function: Any
    has_aux: bool


class Vjp(NamedTuple):
    """Takes the primals. Gives the outputs and a pullback, which cannot leave compiled code."""

    function: Any
    has_aux: bool


class MlirFunction(NamedTuple):
    text: str
    name: str
    file: str


class Staged:
    """A callable that is traced as its program when compiled code calls it."""

    _program: Any


class _Tracing(threading.local):
    call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any] | None = None
    """While this thread traces, the function that traces a call."""


tracing = _Tracing()
