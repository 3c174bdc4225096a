"""Taylor mode through the ops that have derivative rules of their own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.autodiff.checkpointing.budgets import budget_of
from loopgrad.autodiff.checkpointing.deferred import is_exact
from loopgrad.autodiff.taylor import solvers
from loopgrad.autodiff.taylor.stacks import padded
from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops
from loopgrad.ir.diff.taylor import Curves, Taylor, flat, grouped
from loopgrad.ops import elementwise

Expanded = tuple[Sequence[ir.Value], Curves]
"""The values that replace an op's results, and the derivatives of the wanted ones."""


def _by_forward_rule(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> Expanded:
    """The rule gives `y'` from `x` and `x'`. The other derivatives are those of that function.

    If it uses the op once again, as most custom rules do, that makes one copy for each order.
    """
    operands, count = walk.operands(op), len(op.results)

    def alone(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
        made = b.clone(op, {})
        for k, value in enumerate(given):
            made.operands[k] = value
        return walk.results(made)

    whole = functions.define(op, "composite", walk.types(operands), alone)

    def rule(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
        tangents = dict(zip(curves, given[len(operands) :], strict=True))
        results, moved = derivative_ops.jvp(b, whole, given[: len(operands)], tangents, wanted)
        return [*results, *moved]

    inputs = [*operands, *(curve[0] for curve in curves.values())]
    of = range(count, count + len(wanted))
    higher: Curves = {}
    if order == 1:
        results = rule(b, inputs)
    else:
        moving = {k: curve[: order - 1] for k, curve in curves.items()}
        moving |= {k: c[1:] for k, c in enumerate(curves.values(), len(operands)) if c[1:]}
        function = functions.define(op, "slopes", walk.types(inputs), rule)
        results, higher = Taylor(function, inputs, moving, of, order - 1).emit(b)
    found = {k: [results[n], *higher.get(n, ())] for k, n in zip(wanted, of, strict=True)}
    return results[:count], found


def _as_function(near: ir.Operation, diff_op: Taylor) -> ir.Operation:
    def body(b: Builder, given: list[ir.Value]) -> list[ir.Value]:
        results, found = diff_op.on(given).emit(b)
        return [*results, *flat(found)]

    return functions.define(near, "taylor", walk.types(diff_op.operands), body)


def _checkpoint(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> Expanded:
    diff_op = Taylor(functions.callee(op), walk.operands(op), curves, wanted, order)
    wider = _as_function(op, diff_op)
    types, callee = functions.result_types(wider), functions.symbol(wider)
    return diff_op.split(walk.results(b.op(op.name, diff_op.operands, types, {"callee": callee})))


def _scaled(b: Builder, value: ir.Value, name: str, number: int) -> ir.Value:
    if number == 1:
        return value
    return elementwise.alike(b, lambda x: b.arith(name, x, number), value)


def _replayed(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> Expanded:
    """The op gives `y = f(x)` and `g = Jᵀs`. Its expansion is one diff.vjp with the same budget.

    With `n` for the order, the gradient of `⟨y, s⟩⁽ⁿ⁾` by `x⁽ⁿ⁻ᵏ⁾` is `C(n, k)·g⁽ᵏ⁾`.
    """
    if not is_exact(op):
        return _by_forward_rule(b, op, curves, wanted, order)
    diff_op, budget = derivative_ops.parse(op), budget_of(op)
    inputs, count = diff_op.inputs, len(op.results) - len(diff_op.wrt)
    moving = {k: curve for k, curve in curves.items() if k < len(inputs)}
    moving |= {k: padded(b, curves.get(k, ()), inputs[k], order) for k in diff_op.wrt}
    of = list(dict.fromkeys([*diff_op.of, *(k for k in wanted if k < count)]))
    inner = Taylor(diff_op.callee, inputs, moving, of, order)
    cotangents = {}
    for n, seed in enumerate(diff_op.seeds or [b.like(1, op.results[0])]):
        places = [of[n], *range(count + n * order, count + (n + 1) * order)]
        for k, derivative in enumerate([seed, *curves.get(len(inputs) + n, ())]):
            cotangents[places[order - k]] = _scaled(b, derivative, "mulf", math.comb(order, k))
    degrees = {k: len(curve) for k, curve in moving.items()}
    numbers = grouped(range(len(inputs), len(inner.operands)), degrees)
    by = [n for k in diff_op.wrt for n in (*reversed(numbers[k]), k)]
    function, options = _as_function(op, inner), budget and budget.attributes
    outputs, gradients = derivative_ops.vjp(b, function, inner.operands, cotangents, by, options)
    results, found = inner.split(outputs)
    lengths = dict.fromkeys(range(count, len(op.results)), order + 1)
    for n, (value, *rest) in grouped(gradients, lengths).items():
        results.append(value)
        found[n] = [_scaled(b, x, "divf", math.comb(order, k)) for k, x in enumerate(rest, 1)]
    return results, found


_RULES: dict[str, Callable[[Builder, ir.Operation, Curves, Sequence[int], int], Expanded]] = {
    "diff.checkpoint": _checkpoint,
    "diff.fixed_point": solvers.of_solution,
    "diff.undo": solvers.of_solution,
    "diff.root": solvers.of_implicit,
    "diff.linear_solve": solvers.of_implicit,
    "diff.reversible": solvers.of_reversible,
    "diff.grad": _replayed,
    "diff.vjp": _replayed,
}


def expand(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> Expanded:
    return _RULES.get(op.name, _by_forward_rule)(b, op, curves, wanted, order)
