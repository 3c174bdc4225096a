"""Tracing `fixed_point` and `reversible`. Each is an op on outlined functions of the state."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad import _tolerances, _tree
from loopgrad._programs import solvers
from loopgrad.errors import CompileError
from loopgrad.frontend import forms
from loopgrad.frontend.forms import ArrayForm, ScalarForm
from loopgrad.frontend.native import solid
from loopgrad.frontend.outlining import Outlined, form_of, outline, put_together, take_apart
from loopgrad.frontend.programs import traces
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import to_index, to_ir
from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import DTYPES, element_of, is_tensor, segments
from loopgrad.ops import elementwise


def _is_numeric(leaf: Any) -> bool:
    return isinstance(forms.general(leaf), ScalarForm | ArrayForm)


def _converted(form: forms.Form, value: Any) -> Any:
    return put_together(form, value, take_apart(form, value))


def _follow(old: Any, new: Any, role: str, promote: bool) -> Any:
    """A leaf of the next state, with the last one's shape, and its type unless `promote`."""
    if old is None:
        return None
    b, new, form = current().b, solid(new), forms.general(old)
    if not _is_numeric(new):
        raise CompileError(_tolerances.BAD_STATE, f"return only those from {role}")
    before, after = (getattr(leaf, "extents", []) for leaf in (old, new))
    problem = _tolerances.changes_shape(role, *map(elementwise.show_shape, (before, after)))
    joined = forms.join(form, forms.general(new))
    if isinstance(joined, forms.Conflict):
        problem = problem if joined.is_shape else f"{role} mixes booleans and numbers in the state"
        raise CompileError(problem, "start from a state with the shapes and types of the result")
    for pair in zip(before, after, strict=True):
        elementwise.agree(b, pair, problem)
    if isinstance(joined, ArrayForm) and isinstance(form, ArrayForm):
        joined = dataclasses.replace(joined, shape=form.shape)
    return _converted(joined if promote else form, new)


def _outline(function: Any, state: Any, params: Any, role: str, *, promote: bool) -> Outlined:
    def call(given: Any, others: Any) -> Any:
        found = solid(current().call(function, [given, *others], {}))
        if not _tolerances.is_nested_alike(state, found):
            raise CompileError(
                _tolerances.changes_nesting(role), "use the same tuples, lists and dicts"
            )
        following = _tree.map_leaves(lambda x, y: _follow(x, y, role, promote), state, found)
        return current().register(following)

    return outline(call, state, params, role=role, orders=0)


def _outline_step(function: Any, state: Any, params: Any) -> Outlined:
    """The step, on a state whose types are wide enough for its results."""
    leaves = [leaf for leaf in _tree.leaves(state) if leaf is not None]
    if not leaves or not all(map(_is_numeric, leaves)):
        raise CompileError(_tolerances.BAD_STATE, "pass anything else as a parameter")
    while True:
        step = _outline(function, state, params, "the step", promote=True)
        form = step.output_form.parts[0]
        if form == form_of(state, "the state"):
            return step
        state = _converted(form, state)


def _tolerance(
    tol: Any, step: Outlined, default: Callable[[Iterable[np.dtype[Any]]], float]
) -> ir.Value:
    if tol is None:
        tol = default(DTYPES[element_of(value)] for value in step.operands[: step.count])
    if not _is_numeric(tol := solid(tol, "tol")) or is_tensor(found := to_ir(tol, "f64")):
        raise CompileError("tol must be a number", "pass one tolerance for the whole state")
    return found


@traces(solvers.FixedPoint)
def _fixed_point(program: solvers.FixedPoint, args: Sequence[Any], _: dict[str, Any]) -> Any:
    guess, params, tol, max_steps = args
    b = current().b
    step = _outline_step(program.function, solid(guess), params)
    limit = b.index.value(to_index(solid(max_steps, "max_steps")))
    operands = [*step.operands, _tolerance(tol, step, _tolerances.default_solve_tol), limit]
    attributes = {"callee": step.symbol, "solve": ir.StringAttr.get("forward")}
    return step.as_inputs(walk.results(b.op("diff.fixed_point", operands, step.types, attributes)))


def _taking(outlined: Outlined, captured: list[ir.Value]) -> ir.Attribute:
    """The same function, with `captured` after the state. That has all that it captures."""
    count = outlined.count

    def body(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
        own = [given[count + captured.index(value)] for value in outlined.operands[count:]]
        return functions.inline(b, outlined.function, [*given[:count], *own])

    types = walk.types([*outlined.operands[:count], *captured])
    return functions.symbol(functions.define(outlined.function, "step", types, body))


@traces(solvers.Reversible)
def _reversible(program: solvers.Reversible, args: Sequence[Any], _: dict[str, Any]) -> Any:
    state, params, tol, n = args
    b = current().b
    step = _outline_step(program.function, solid(state), params)
    inverse = _outline(program.inverse, step.inputs, params, "the inverse", promote=False)
    captured = list(dict.fromkeys(step.operands[step.count :] + inverse.operands[step.count :]))
    inputs, count = step.operands[: step.count] + captured, b.index.value(to_index(solid(n, "n")))
    operands = [*inputs, count, _tolerance(tol, step, _tolerances.default_drift_tol)]
    attributes = {"callee": _taking(step, captured), "inverse": _taking(inverse, captured)}
    attributes |= segments(inputs, [n], [tol], [])
    return step.as_inputs(walk.results(b.op("diff.reversible", operands, step.types, attributes)))
