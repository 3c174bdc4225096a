"""Giving a function a derivative of the user's choice."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from loopgrad.api.core import check_callable, stop_gradient
from loopgrad.errors import CompileError
from loopgrad.staging import Staged, native, tracing
from loopgrad.staging.custom_rules import CustomJvp, CustomVjp, EnclosingRegion

_Function = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=_Function)


def _enclosing_region() -> object:
    return None if tracing.call is None else tracing.call(EnclosingRegion(), (), {})


class _WithRule(Staged):
    def __init__(self, program: CustomJvp | CustomVjp) -> None:
        check_callable(program.function)
        self._wrap(program.function)
        self._program, self._region = program, _enclosing_region()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.call is not None:
            return tracing.call(self._program, args, kwargs)
        # Under a derivative, the function gets copies and returns copies. Copy here too, so that
        # every call behaves the same.
        args, kwargs = stop_gradient((args, kwargs))
        return stop_gradient(self._program.function(*args, **kwargs))

    def _define(self, **fields: Any) -> None:
        if _enclosing_region() is not self._region:
            raise CompileError(
                "a rule cannot be defined in a run-time loop or branch that its function is not in",
                "define it next to the function, and put the condition inside the rule",
            )
        self._program = self._program._replace(**fields)


class WithJvp(_WithRule):
    """A function that `custom_jvp` has wrapped."""

    @native
    def defjvp(self, jvp: _Rule) -> _Rule:
        """Set the rule: `jvp(*nondiff, primals, tangents)` gives `(value, tangent)`."""
        check_callable(jvp)
        self._define(rule=jvp, parts=None)
        return jvp

    @native
    def defjvps(self, *jvps: _Function | None) -> None:
        """Set a rule for each argument: `jvp(tangent, value, *primals)`, or None for zero."""
        if self._program.nondiff:
            raise TypeError("defjvps cannot be used with nondiff_argnums; use defjvp")
        for jvp in jvps:
            if jvp is not None:
                check_callable(jvp)
        self._define(rule=None, parts=jvps)


class WithVjp(_WithRule):
    """A function that `custom_vjp` has wrapped."""

    @native
    def defvjp(self, fwd: _Function, bwd: _Function) -> None:
        """Set the rule. `fwd(*args)` gives `(value, residuals)`.

        `bwd(*nondiff, residuals, cotangent)` gives a tuple, with a cotangent or None for each of
        the other arguments.
        """
        check_callable(fwd)
        check_callable(bwd)
        self._define(rule=fwd, pullback=bwd)


def _nondiff(numbers: Iterable[int], names: Iterable[str]) -> tuple[int | str, ...]:
    if not isinstance(numbers, Iterable):
        raise TypeError("nondiff_argnums must be a tuple of integers")
    return (*map(operator.index, numbers), *([names] if isinstance(names, str) else names))


@overload
def custom_jvp(
    fn: _Function, nondiff_argnums: Iterable[int] = (), nondiff_argnames: Iterable[str] = ()
) -> WithJvp: ...
@overload
def custom_jvp(
    *, nondiff_argnums: Iterable[int] = (), nondiff_argnames: Iterable[str] = ()
) -> Callable[[_Function], WithJvp]: ...
@native
def custom_jvp(fn: Any = None, nondiff_argnums: Any = (), nondiff_argnames: Any = ()) -> Any:
    """`fn`, with the derivative that `.defjvp` or `.defjvps` then gives it, in both modes.

    Usable as a decorator. The result also works uncompiled, and never changes its arguments.
    """
    if fn is None:
        options = {"nondiff_argnums": nondiff_argnums, "nondiff_argnames": nondiff_argnames}
        return functools.partial(custom_jvp, **options)
    return WithJvp(CustomJvp(fn, _nondiff(nondiff_argnums, nondiff_argnames)))


@overload
def custom_vjp(
    fn: _Function, nondiff_argnums: Iterable[int] = (), nondiff_argnames: Iterable[str] = ()
) -> WithVjp: ...
@overload
def custom_vjp(
    *, nondiff_argnums: Iterable[int] = (), nondiff_argnames: Iterable[str] = ()
) -> Callable[[_Function], WithVjp]: ...
@native
def custom_vjp(fn: Any = None, nondiff_argnums: Any = (), nondiff_argnames: Any = ()) -> Any:
    """`fn`, with the reverse-mode derivative that `.defvjp` then gives it.

    Usable as a decorator. The result also works uncompiled, and never changes its arguments.
    """
    if fn is None:
        options = {"nondiff_argnums": nondiff_argnums, "nondiff_argnames": nondiff_argnames}
        return functools.partial(custom_vjp, **options)
    return WithVjp(CustomVjp(fn, _nondiff(nondiff_argnums, nondiff_argnames)))
