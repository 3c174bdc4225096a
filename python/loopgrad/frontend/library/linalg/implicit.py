"""Giving a computed result the derivatives of the equation that it solves.

These build `diff.root` and `diff.linear_solve` with direct solvers. Derivatives of every order
differentiate only the equation, and call the same solver at the same point.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from loopgrad import staging
from loopgrad.frontend.tracer.outlining import (
    aval_of,
    enclosing_orders,
    flatten,
    outline_values,
    unflatten,
)
from loopgrad.frontend.tracer.trace import current
from loopgrad.ir import functions, marks, tensor, walk
from loopgrad.ir.diff import symmetric
from loopgrad.ir.diff.linear_solves import LinearSolve
from loopgrad.ir.types import shape_of

_ROLE = "a matrix equation"

Linear = Callable[[Any], Any]
Solver = Callable[[Any, Any], Any]
"""Takes a right side and the root, and solves with the equation's Jacobian there."""


def order() -> int:
    """How many times, at most, the code that is being traced is differentiated."""
    return sum(n for n in enclosing_orders().values() if n > 0)


def stopped(value: Any) -> Any:
    return current().call(staging.StopGradient(), (value,), {}) if order() else value


def _outlined(
    model: Any, parts: Sequence[tuple[Callable[..., Any], int]]
) -> tuple[list[ir.Operation], list[ir.Value]]:
    """Outline functions from some number of values like `model` to one such value.

    Returns them, and the captured values, all of which each takes after its own arguments.
    """
    aval, made, captured = aval_of(model, _ROLE), [], list[ir.Value]()
    for code, count in parts:
        function, _, captured = outline_values(
            lambda given, _, code=code: flatten(aval, code(*given)),  # type: ignore[misc]
            (model,) * count,
            role=_ROLE,
            orders=0,
            shared=captured,
            is_solved=True,
        )
        made.append((function, len(captured)))
    for function, taken in made:
        functions.add_arguments(function, walk.types(captured[taken:]))
    return [function for function, _ in made], captured


def _like(model: Any, given: Sequence[ir.Value], results: Sequence[ir.Value]) -> Any:
    b = current().b
    for old, new in zip(given, results, strict=True):
        if None in shape_of(old):
            b.extents[new] = tensor.extents(b, old)
    return unflatten(aval_of(model, _ROLE), model, results)


def linear_solve(product: Linear, right: Any, solve: Linear, solve_adjoint: Linear) -> Any:
    """The `x` for which `product(x)` is `right`. Only `product` is differentiated."""
    if not order():
        return solve(right)
    values = flatten(aval_of(right, _ROLE), right)
    made, captured = _outlined(right, [(product, 1), (solve, 1), (solve_adjoint, 1)])
    op = LinearSolve(made[0], made[1], made[2], values, captured, is_direct=True)
    return _like(right, values, op.emit(current().b))


def root(
    x: Any,
    residual: Callable[[Any], Any],
    solve: Solver,
    solve_adjoint: Solver | None = None,
    *,
    undefined: str | None = None,
) -> Any:
    """`x`, as a zero of `residual`. Without `solve_adjoint`, reverse mode transposes `solve`.

    A solver gives NaN for a derivative that does not exist, or that rounding would swamp. If that
    reaches a result, a `LinAlgError` says `undefined`.
    """
    if not order():
        return x
    values = flatten(aval_of(x, _ROLE), x)
    solvers = [(each, 2) for each in (solve, solve_adjoint) if each]
    made, captured = _outlined(x, [(residual, 1), *solvers])
    named = {"callee": made[0], "solver": made[1], "transposed": made[-1]}
    attributes = {name: functions.symbol(function) for name, function in named.items()}
    attributes |= dict.fromkeys((marks.DIRECT, marks.REPEATED), ir.UnitAttr.get())
    if undefined:
        attributes[marks.UNDEFINED] = ir.StringAttr.get(undefined)
    op = current().b.op("diff.root", [*values, *captured], walk.types(values), attributes)
    return _like(x, values, walk.results(op))


def with_derivatives(value: Any, formula: Callable[[], Any]) -> Any:
    """`value`, with the derivatives of a formula, whose own value is not computed."""
    return root(value, lambda x: x - formula(), lambda right, _: right, lambda right, _: right)


def with_symmetric_jacobian(function: Callable[[Any], Any], a: Any) -> Any:
    """`function(a)`, which is an array like `a`, and the gradient of some real function of `a`.

    It may capture only integers.
    """
    if not order():
        return function(a)
    values = flatten(aval_of(a, _ROLE), a)
    parts: list[Any] = [(lambda x, p: function(p) - x, 2), (lambda right, x, p: -right, 3)]
    (residual, negation), captured = _outlined(a, parts)
    return _like(a, values, symmetric.emit(current().b, residual, negation, values, captured))
