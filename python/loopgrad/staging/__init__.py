"""Programs: descriptions of what to compile, such as a gradient. The frontend traces them.

This package imports no compiler code, so making a compiled function is cheap.
"""

from __future__ import annotations

import abc
import functools
import sys
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from loopgrad.errors import Span


class Program(abc.ABC):  # noqa: B024
    """A named tuple that describes a call. Its tracer is registered with `programs.traces`.

    Its numbers are constants of the trace. Its field `function`, if any, has the user's code.
    """


@Program.register
class Gradient(NamedTuple):
    function: Any
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool
    memory: int | None = None
    holomorphic: bool = False


@Program.register
class Jvp(NamedTuple):
    """Takes the primals and the tangents, as two tuples."""

    function: Any
    has_aux: bool


@Program.register
class Vjp(NamedTuple):
    """Takes the primals. Gives the outputs and a pullback, which cannot leave compiled code."""

    function: Any
    has_aux: bool
    memory: int | None = None
    is_repeated: bool = False
    """Whether an earlier call has given the function's output, such as what it prints."""


@Program.register
class Checkpoint(NamedTuple):
    function: Any


@Program.register
class CheckFinite(NamedTuple):
    function: Any


@Program.register
class StopGradient(NamedTuple):
    """Takes one value, and gives it back."""


@Program.register
class MlirFunction(NamedTuple):
    source: str | bytes
    """The module's text or bytecode."""
    name: str
    file: str


class Native:
    """A function that the tracer calls directly with traced arguments. It must never change."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str = "function",
        parameters: tuple[str, ...] = (),
        span: Span | None = None,
    ) -> None:
        self._function = function
        self.name, self.parameters, self.span = name, parameters, span
        """What the log calls it and its arguments."""
        self.families: dict[Hashable, Any] = {}
        """The driver keeps here the code of the programs that contain this function."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


class Staged:
    """A callable that is traced as its program when compiled code calls it."""

    _program: Any
    __call__: Callable[..., Any]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _wrap(self, function: Any) -> None:
        """Take a function's name and docstring, and be updated as it would by `%autoreload`."""
        functools.update_wrapper(self, function, updated=())
        autoreload = sys.modules.get(AUTORELOAD)
        if autoreload and _RELOAD_RULE not in autoreload.UPDATE_RULES:
            autoreload.UPDATE_RULES.append(_RELOAD_RULE)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def __reduce__(self) -> str | tuple[Any, ...]:
        from loopgrad.staging import pickling

        return pickling.reduce(self)

    def __setstate__(self, state: Any) -> None:
        from loopgrad.staging import pickling

        pickling.restore(self, state)

    @property
    def _carrier(self) -> Callable[[], Any]:
        """What a pickle of a function in `__main__` refers to."""
        from loopgrad.staging import pickling

        return pickling.carrier_of(self)


def _is_reloaded(old: object, new: object) -> bool:
    return isinstance(old, Staged) and type(old) is type(new)


def _reload(old: Staged, new: Staged) -> None:
    vars(old).update(new.__getstate__())


AUTORELOAD = "IPython.extensions.autoreload"
_RELOAD_RULE = _is_reloaded, _reload


NATIVE: set[object] = set()
"""The functions that the tracer calls directly with traced arguments, without reading source."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


def native(function: _Function) -> _Function:
    NATIVE.add(function)
    return function


def is_native(function: object) -> bool:
    return isinstance(function, Native) or function in NATIVE


class _Tracing(threading.local):
    call: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any] | None = None
    """While this thread traces, the function that traces a call."""


tracing = _Tracing()
