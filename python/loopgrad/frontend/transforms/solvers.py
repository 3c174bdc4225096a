"""Tracing `fixed_point` and `reversible`. Each is an op on outlined functions of the state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import F64
from loopgrad.errors import CompileError
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer.conversions import to_index, to_ir
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.outlining import Outlined, aval_of, outline
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.transforms import states
from loopgrad.ir import enums, functions, walk
from loopgrad.ir.types import element_of, is_tensor, segments
from loopgrad.staging import solvers, tolerances
from loopgrad.support import trees


def _outline(function: Any, state: Any, params: Any, role: str, *, promote: bool) -> Outlined:
    def call(given: Any, others: Any) -> Any:
        found = current().call(function, [given, *others], {})
        return states.conform(state, found, role, promote=promote)

    return outline(call, state, params, role=role, orders=0, is_solved=True)


def _outline_step(function: Any, state: Any, params: Any) -> Outlined:
    """The step, on a state whose types are wide enough for its results."""
    leaves = [leaf for leaf in trees.leaves(state) if leaf is not None]
    if not leaves or not all(map(states.is_numeric, leaves)):
        raise CompileError(tolerances.BAD_STATE, "pass anything else as a parameter")
    while True:
        step = _outline(function, state, params, "the step", promote=True)
        aval = step.output_aval.parts[0]
        if aval == aval_of(state, "the state"):
            return step
        state = states.converted(aval, state)


def _tolerance(
    tol: Any, step: Outlined, default: Callable[[Iterable[np.dtype[Any]]], float]
) -> ir.Value:
    if tol is None:
        tol = default(element_of(value).numpy for value in step.operands[: step.count])
    if not states.is_numeric(tol := materialize(tol, "tol")) or is_tensor(found := to_ir(tol, F64)):
        raise CompileError("tol must be a number", "pass one tolerance for the whole state")
    return found


@traces(solvers.FixedPoint)
def _fixed_point(program: solvers.FixedPoint, args: Sequence[Any], _: dict[str, Any]) -> Any:
    guess, params, tol, max_steps = args
    b = current().b
    step = _outline_step(program.function, materialize(guess), params)
    limit = b.index.value(to_index(materialize(max_steps, "max_steps")))
    operands = [*step.operands, _tolerance(tol, step, tolerances.default_solve_tol), limit]
    attributes = {"callee": step.symbol, "solve": enums.attribute("diff.solve", "forward")}
    return step.as_inputs(walk.results(b.op("diff.fixed_point", operands, step.types, attributes)))


@traces(solvers.Reversible)
def _reversible(program: solvers.Reversible, args: Sequence[Any], _: dict[str, Any]) -> Any:
    state, params, tol, n = args
    b = current().b
    step = _outline_step(program.function, materialize(state), params)
    inverse = _outline(program.inverse, step.inputs, params, "the inverse", promote=False)
    captured, (ahead, back) = states.with_shared_captures([step, inverse])
    inputs, count = (
        step.operands[: step.count] + captured,
        b.index.value(to_index(materialize(n, "n"))),
    )
    operands = [*inputs, count, _tolerance(tol, step, tolerances.default_drift_tol)]
    attributes = {"callee": functions.symbol(ahead), "inverse": functions.symbol(back)}
    attributes |= segments(inputs, [n], [tol], [])
    return step.as_inputs(walk.results(b.op("diff.reversible", operands, step.types, attributes)))
