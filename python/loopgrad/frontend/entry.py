"""Tracing one call of a program into a module."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import staging
from loopgrad.errors import CompileError, Span, UnitExtent
from loopgrad.frontend.boundary.binder import Binder
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.results import Results
from loopgrad.frontend.interpreter.interpreter import Interpreter
from loopgrad.frontend.library import python  # noqa: F401
from loopgrad.frontend.library.layers import public  # noqa: F401
from loopgrad.frontend.library.numpy import conversion
from loopgrad.frontend.library.scipy import special
from loopgrad.frontend.recursion.detection import Outline, Plan
from loopgrad.frontend.recursion.overflows import Overflows
from loopgrad.frontend.tracer.hints import explain
from loopgrad.frontend.tracer.trace import CannotUnroll, NeedStatic, TooLarge, Trace, Unreachable
from loopgrad.frontend.transforms import (
    custom_rules,  # noqa: F401
    implicit,  # noqa: F401
    imported,  # noqa: F401
    solvers,  # noqa: F401
    taylor,  # noqa: F401
    vmap,  # noqa: F401
)
from loopgrad.ir import _compiler, interface, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.context import recursion_limit
from loopgrad.ops import stretching
from loopgrad.runtime.preconditions import Preconditions
from loopgrad.runtime.results import Outcome
from loopgrad.runtime.signature import Assumption

ENTRY = "entry"

_Call = Callable[[list[Any]], list[Any]]


@dataclass
class Traced:
    module: ir.Module
    bind: Binder
    wrap: Callable[[_Call], Callable[[list[Any]], Any]]
    """Given the compiled function, gives one from what `bind` returns to the program's result."""
    exceptions: dict[str, type[BaseException]]
    outcome: Outcome
    paths: list[str]
    """How each thing that `bind` returns was reached."""
    assumptions: list[Assumption]
    """Those that an artifact must check, since it cannot be compiled again."""
    unstretched: frozenset[str] = frozenset()
    """The places that assume that a run-time extent is not a 1 that broadcasts."""


def _checked(bind: Binder, check: Callable[[list[Any]], bool]) -> Binder:
    def bind_and_check(
        program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any] | None:
        found = bind(program, args, kwargs)
        return found if found is not None and check(found) else None

    return bind_and_check


def _until_stretched(traced: Traced, places: set[str]) -> Traced:
    """A trace that is given up once one of these places has to broadcast a run-time extent."""

    def wrap(call: _Call) -> Callable[[list[Any]], Any]:
        def noting(inputs: list[Any]) -> list[Any]:
            try:
                return call(inputs)
            except UnitExtent:
                stretching.needed.update(places)
                raise

        return traced.wrap(noting)

    bind = _checked(traced.bind, lambda _: places.isdisjoint(stretching.needed))
    exceptions = traced.exceptions | {UnitExtent.__name__: UnitExtent}
    return replace(
        traced, bind=bind, wrap=wrap, exceptions=exceptions, unstretched=frozenset(places)
    )


def _attempt(
    module: ir.Module,
    program: Any,
    args: Any,
    kwargs: Any,
    static: set[Hashable],
    plan: Plan,
    history: dict[str, Any],
) -> Traced:
    function = add_function(module.operation, ENTRY, [])
    with Builder(walk.body(function)) as b:
        trace = Trace(b, module.operation, static)
        outside = Guards(trace, walk.body(function), history)
        outer, trace.call = staging.tracing.call, Interpreter(trace, outside, plan).call
        staging.tracing.call = trace.call
        try:
            with trace.active(), np.errstate(all="ignore"):
                callee, given, named = outside.call(program, args, kwargs)
                try:
                    value = trace.call(callee, given, named)
                except Unreachable:
                    value = None
                results = Results(outside, value)
                outcome = results.outcome()
        except CompileError as error:
            error.trace = error.trace or ((trace.returned_at,) if trace.returned_at else ())
            raise
        finally:
            staging.tracing.call = outer
        finish_function(b, function, results.outputs)
    interface.set_written(function, results.written)
    bind = outside.binder(results.extra)
    needed = Preconditions(*outcome.preconditions)
    bind = _checked(bind, needed.checker()) if needed.targets or needed.ordered_at else bind
    if trace.recurses:
        limit = recursion_limit()
        bind = _checked(bind, lambda _: recursion_limit() == limit)
    paths = [x.path for x in outside.inputs] + [x.path for x in outside.containers]
    made = {
        Assumption.NDARRAYS: trace.needs_ndarrays,
        Assumption.NUMBER_TYPES: trace.reads_number_types,
        Assumption.DISTINCT: outside.keeps_apart,
    }
    assumptions = [each for each, is_made in made.items() if is_made]
    traced = Traced(module, bind, outcome.wrap, trace.exceptions, outcome, paths, assumptions)
    places = stretching.assumed.pop(b, None)
    return _until_stretched(traced, places) if places else traced


def _definition(program: Any) -> tuple[Span, ...]:
    code = staging.code_of(program)
    return (Span(code.co_filename, code.co_firstlineno),) if hasattr(code, "co_filename") else ()


def _for_the_user(error: BaseException, program: Any) -> BaseException:
    # A TypeError outside any statement is about the arguments of the call itself.
    if isinstance(error, TypeError | MemoryError) or not isinstance(error, Exception):
        return error
    refusal = error if isinstance(error, CompileError) else explain(error)
    refusal.trace = refusal.trace or _definition(program)
    # It shows the user's own calls. The tracer's hundreds of frames would bury them.
    return refusal.with_traceback(None)


def _until_settled(
    program: Any, args: Any, kwargs: Any, plan: Plan, history: dict[str, Any]
) -> Traced:
    static: set[Hashable] = set()
    reason: CompileError | None = None
    while True:
        module, plan.suspect = ir.Module.create(), None
        try:
            return _attempt(module, program, args, kwargs, static, plan, history)
        except BaseException as error:
            _compiler.drop_references(module.operation)
            if isinstance(error, NeedStatic):
                static, reason = static | error.origins, error.reason
            elif not isinstance(error, Outline):
                shown = reason if reason and isinstance(error, CannotUnroll) else error
                if isinstance(shown, TooLarge) and plan.refused:
                    shown = next(reversed(plan.refused.values()))
                elif isinstance(shown, CompileError) and plan.inline_suspect(shown):
                    continue
                raise _for_the_user(shown, program) from shown.__cause__


def trace(
    program: Any, args: tuple[Any, ...], kwargs: dict[str, Any], history: dict[str, Any]
) -> Traced:
    """Trace a call. `history` is kept by the caller between traces of one program."""
    special.register()
    conversion.register_scalar_types()
    traced = _until_settled(program, args, kwargs, plan := Plan(), history)
    if plan.suspect is None:
        return traced
    overflows = history.setdefault("overflows", Overflows())
    inputs = traced.bind(program, args, kwargs)
    if inputs is not None and not overflows.allows(inputs):
        try:
            return _until_settled(program, args, kwargs, Plan(may_outline=False), history)
        except CompileError:
            overflows.give_up(inputs)
    bind = _checked(traced.bind, overflows.allows)
    return replace(traced, bind=bind, wrap=lambda call: overflows.noting(traced.wrap(call)))
