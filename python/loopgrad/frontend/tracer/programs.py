"""How a call of each kind of program is traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Tracer = TypeVar("_Tracer", bound=Callable[[Any, Sequence[Any], dict[str, Any]], Any])

TRACERS: dict[type, Callable[[Any, Sequence[Any], dict[str, Any]], Any]] = {}


def traces(kind: type) -> Callable[[_Tracer], _Tracer]:
    """Register a function of the program, the arguments and the keyword arguments."""

    def register(tracer: _Tracer) -> _Tracer:
        TRACERS[kind] = tracer
        return tracer

    return register
