"""Tracing one call of a program into a module."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import staging
from loopgrad.errors import (
    CompileError,
    ComplexEigenvalues,
    NonFiniteFactor,
    Span,
    UnitExtent,
    WrongGuess,
)
from loopgrad.frontend.boundary.binder import Binder, Script
from loopgrad.frontend.boundary.guards import Guards
from loopgrad.frontend.boundary.places import Place
from loopgrad.frontend.boundary.results import Results
from loopgrad.frontend.boundary.symbols import Position
from loopgrad.frontend.foreign import clocks  # noqa: F401
from loopgrad.frontend.foreign.expressions import Linkage, check_lent
from loopgrad.frontend.interpreter.interpreter import Interpreter
from loopgrad.frontend.library import python  # noqa: F401
from loopgrad.frontend.library.guesses import Evaluate, Guesser
from loopgrad.frontend.library.layers import public  # noqa: F401
from loopgrad.frontend.library.numpy import conversion
from loopgrad.frontend.recursion.detection import Outline, RecursionPlan
from loopgrad.frontend.recursion.overflows import Overflows
from loopgrad.frontend.tracer.hints import explain
from loopgrad.frontend.tracer.trace import CannotUnroll, NeedStatic, TooLarge, Trace, Unreachable
from loopgrad.ir import _compiler, interface, walk
from loopgrad.ir.builder import Builder, add_function, finish_function
from loopgrad.ir.context import recursion_limit
from loopgrad.runtime import generators
from loopgrad.runtime.preconditions import Preconditions
from loopgrad.runtime.results import Outcome
from loopgrad.runtime.signature import Requirement
from loopgrad.runtime.stacking import Form
from loopgrad.staging.assumptions import Assumption, Condition, Failure, History, Retry
from loopgrad.staging.dynamic import UNDECLARED
from loopgrad.staging.extents import ExtentPolicy, Generality
from loopgrad.staging.identity import Label, label_of

ENTRY = "entry"

_Call = Callable[[list[Any]], list[Any]]
_Run = Callable[[list[Any]], Any]

_NEW_INDICES = Failure(
    Assumption.GUESSED_INDICES,
    "the indices of a sparse matrix changed, so they are now read at run time",
)
_NOT_REAL = Failure(Assumption.REAL_EIGENVALUES, "a real matrix has complex eigenvalues")
_NOT_FINITE = Failure(Assumption.FINITE_FACTORS, "a sparse matrix has met an infinity or a NaN")


@dataclass
class TracedCall:
    """A traced module, with what is needed to call it for any call that meets its assumptions."""

    module: ir.Module
    label: Label
    exceptions: dict[str, type[BaseException]]
    callbacks: dict[str, Callable[..., Any]]
    outcome: Outcome
    places: list[Place]
    """Where each value that `bind` returns comes from."""
    script: Script
    bind: Binder
    """Runs the guards of `script`, and then the `conditions`."""
    wrap: Callable[[_Call], _Run]
    """Turns the compiled function into one from what `bind` returns to the program's result."""
    requirements: list[Requirement]
    """What an artifact must check for itself, since it has no guards."""
    no_broadcast_sites: frozenset[str]
    """The locations that assume that no run-time extent is a 1 that broadcasts."""
    generality: Generality
    symbols: list[list[Position]]
    """For each symbolic extent, where the inputs have it."""
    stacked: dict[str, Form]
    """The path and the form of each list that is passed as arrays."""
    conditions: list[Condition] = field(default_factory=list)
    generators: Sequence[int] = ()
    """The numbers of the inputs that are the states of random generators."""

    def __post_init__(self) -> None:
        self.run_guards = self.bind

    def assume(self, condition: Condition) -> None:
        earlier, holds = self.bind, condition.holds

        def bind(program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any] | None:
            inputs = earlier(program, args, kwargs)
            return inputs if inputs is not None and holds(inputs) else None

        self.bind = bind
        self.conditions.append(condition)

    def explainer(self) -> Callable[[Any, tuple[Any, ...], dict[str, Any]], list[Failure]]:
        """A function that says why `bind` rejects a call. It does not keep the module alive."""
        script, run_guards, conditions = self.script, self.run_guards, self.conditions

        def explain(program: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Failure]:
            if (inputs := run_guards(program, args, kwargs)) is None:
                return script.explain(program, args, kwargs)
            failed = next((each for each in conditions if not each.holds(inputs)), None)
            return [failed.explain(inputs)] if failed else []

        return explain


def _assume_separate_arrays(traced: TracedCall, preconditions: Preconditions) -> None:
    """Assume that an array that is written in place is not also another input."""
    places = traced.places

    def explain(inputs: list[Any]) -> Failure:
        number, other, span = preconditions.find_duplicate(inputs)
        detail = f"{places[number]} is written in place, and is now also {places[other]}"
        return Failure(Assumption.ALIASING, detail, span)

    traced.assume(Condition(preconditions.checker(), explain))


def _assume_recursion_limit(traced: TracedCall) -> None:
    limit = recursion_limit()

    def explain(_: list[Any]) -> Failure:
        detail = f"Python's recursion limit changed from {limit} to {recursion_limit()}"
        return Failure(Assumption.RECURSION_LIMIT, detail)

    traced.assume(Condition(lambda _: recursion_limit() == limit, explain))


def _assume_no_dynamic_broadcast(traced: TracedCall, history: History) -> None:
    """After one failure, all of the trace's sites broadcast. That bounds the number of compiles."""
    sites, failed, wrap = traced.no_broadcast_sites, history.broadcasts, traced.wrap

    def watch(call: _Call) -> _Run:
        def run(inputs: list[Any]) -> list[Any]:
            try:
                return call(inputs)
            except UnitExtent as error:
                detail = "an extent that is known only at run time was 1, and has to broadcast"
                failure = Failure(Assumption.NO_DYNAMIC_BROADCAST, detail, error.span)
                failed.update(dict.fromkeys(sites, failure))
                raise Retry from None

        return wrap(run)

    def explain(_: list[Any]) -> Failure:
        return next(failed[site] for site in sites if site in failed)

    traced.assume(Condition(lambda _: sites.isdisjoint(failed), explain))
    traced.exceptions = traced.exceptions | {UnitExtent.__name__: UnitExtent}
    traced.wrap = watch


def _assume_until_raised(
    traced: TracedCall, error: type[Exception], failure: Failure, failures: list[Failure]
) -> None:
    """Assume what the code checks by raising `error`. `failures` is that list of the history."""
    wrap = traced.wrap

    def watch(call: _Call) -> _Run:
        def run(inputs: list[Any]) -> list[Any]:
            try:
                return call(inputs)
            except error:
                failures.append(failure)
                raise Retry from None

        return wrap(run)

    traced.assume(Condition(lambda _: not failures, lambda _: failures[0]))
    traced.exceptions = traced.exceptions | {error.__name__: error}
    traced.wrap = watch


def _requirements(trace: Trace, guards: Guards) -> list[Requirement]:
    is_required = {
        Requirement.NDARRAYS: trace.needs_ndarrays,
        Requirement.NUMBER_TYPES: trace.reads_number_types,
        Requirement.DISTINCT: guards.needs_distinct_containers,
    }
    return [each for each in Requirement if is_required[each]]


def _for_the_user(error: BaseException, program: Any) -> BaseException:
    # A TypeError outside any statement is about the arguments of the call itself.
    if isinstance(error, TypeError | MemoryError) or not isinstance(error, Exception):
        return error
    refusal = error if isinstance(error, CompileError) else explain(error)
    if not refusal.trace and (span := label_of(program).span):
        refusal.trace = (span,)
    # The error shows the user's own calls. The tracer's hundreds of frames would bury them.
    return refusal.with_traceback(None)


@dataclass
class _Tracer:
    """Traces one call, and starts again whenever an attempt learns that it assumed too much."""

    program: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    history: History
    policy: ExtentPolicy
    evaluate: Evaluate
    plan: RecursionPlan
    static: dict[Hashable, Span | None] = field(default_factory=dict)
    """The arguments to take as constants and the loops to unroll, each with the line that asked."""

    def run(self) -> TracedCall:
        reason: CompileError | None = None
        plan = self.plan
        while True:
            module, plan.suspect = ir.Module.create(), None
            try:
                return self._attempt(module)
            except BaseException as error:
                _compiler.drop_references(module.operation)
                if isinstance(error, NeedStatic):
                    self.static = dict.fromkeys(error.origins, error.span) | self.static
                    reason = error.reason
                elif not isinstance(error, Outline):
                    shown = reason if reason and isinstance(error, CannotUnroll) else error
                    if isinstance(shown, TooLarge) and plan.refused:
                        shown = next(reversed(plan.refused.values()))
                    elif isinstance(shown, CompileError) and plan.inline_suspect(shown):
                        continue
                    raise _for_the_user(shown, self.program) from shown.__cause__

    def _attempt(self, module: ir.Module) -> TracedCall:
        self.policy.restart()
        function, label = add_function(module.operation, ENTRY, []), label_of(self.program)
        with Builder(walk.body(function)) as b:
            b.broadcast_sites = frozenset(self.history.broadcasts)
            trace = Trace(b, module.operation, set(self.static))
            trace.is_exported = self.policy.is_exported
            trace.declares_extents = self.policy.history.declaration is not UNDECLARED
            trace.assumes_real_eigenvalues = not (trace.is_exported or self.history.spectra)
            trace.assumes_finite_factors = not (trace.is_exported or self.history.infinities)
            guards = Guards(trace, walk.body(function), self.history, self.policy, self.static)
            if not (self.history.wrong_guesses or trace.is_exported):
                trace.guesser = Guesser(walk.body(function), guards.integer_inputs, self.evaluate)
            with (linkage := Linkage(guards)).active():
                results, outcome = self._interpret(trace, guards, label)
            finish_function(b, function, results.outputs)
        interface.set_written(function, results.written)
        interface.set_symbols(function, guards.symbols.described())
        interface.set_elements(
            module.operation, [x.element for x in guards.inputs], results.elements
        )
        traced = TracedCall(
            module=module,
            label=label,
            exceptions=trace.exceptions,
            callbacks=linkage.callbacks,
            outcome=outcome,
            places=guards.bound_places,
            script=guards.script,
            bind=guards.binder(),
            wrap=outcome.wrap,
            requirements=_requirements(trace, guards),
            no_broadcast_sites=frozenset(b.no_broadcast_sites),
            generality=self.policy.used,
            stacked={each.place.path: each.form for each in guards.stacked},
            symbols=list(guards.symbols.positions.values()),
        )
        preconditions = Preconditions(*outcome.preconditions)
        if preconditions.targets or preconditions.ordered_at:
            _assume_separate_arrays(traced, preconditions)
        if states := [
            k for k, x in enumerate(guards.inputs) if x.storage and x.storage.is_threaded
        ]:
            traced.generators = states
            traced.wrap = lambda call: generators.advancing(outcome.wrap(call), states)
        if trace.recurses:
            _assume_recursion_limit(traced)
        if trace.guesser and trace.guesser.has_guessed:
            _assume_until_raised(traced, WrongGuess, _NEW_INDICES, self.history.wrong_guesses)
        if ComplexEigenvalues.__name__ in trace.exceptions:
            _assume_until_raised(traced, ComplexEigenvalues, _NOT_REAL, self.history.spectra)
        if NonFiniteFactor.__name__ in trace.exceptions:
            _assume_until_raised(traced, NonFiniteFactor, _NOT_FINITE, self.history.infinities)
        if traced.no_broadcast_sites:
            _assume_no_dynamic_broadcast(traced, self.history)
        return traced

    def _interpret(self, trace: Trace, guards: Guards, label: Label) -> tuple[Results, Outcome]:
        outer, trace.call = staging.tracing.call, Interpreter(trace, guards, self.plan).call
        staging.tracing.call = trace.call
        try:
            with trace.active(), np.errstate(all="ignore"):
                callee, args, kwargs = guards.call(self.program, self.args, self.kwargs, label)
                try:
                    value = trace.call(callee, args, kwargs)
                except Unreachable:
                    value = None
                check_lent()
                results = Results(guards, value)
                return results, results.outcome()
        except CompileError as error:
            if not error.trace and trace.returned_at:
                error.trace = (trace.returned_at,)
            raise
        finally:
            staging.tracing.call = outer


def trace(
    program: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    policy: ExtentPolicy,
    evaluate: Evaluate,
) -> TracedCall:
    """Trace a call. The caller keeps `history` between the traces of one function."""
    conversion.register_scalar_types()
    tracer = functools.partial(_Tracer, program, args, kwargs, history, policy, evaluate)
    traced = tracer(plan := RecursionPlan()).run()
    if plan.suspect is None:  # It has no run-time recursion.
        return traced
    overflows = Overflows(history)
    inputs = traced.bind(program, args, kwargs)
    if inputs is not None and not overflows.allows(inputs):
        try:
            return tracer(RecursionPlan(may_outline=False)).run()
        except CompileError:
            overflows.give_up(inputs)
    wrap, span = traced.wrap, plan.suspect.span
    traced.assume(overflows.condition())
    traced.wrap = lambda call: overflows.watch(wrap(call), span)
    return traced
