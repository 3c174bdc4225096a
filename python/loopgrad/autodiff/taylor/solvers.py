"""Taylor mode through solvers and reversible loops, which keep their bounds on memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.solvers import fixed_point, implicit, reversible, steps, undo
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.autodiff.taylor.stacks import Stacks, padded
from loopgrad.ir import control, functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff.taylor import Curves, Taylor, flat, grouped


def _order_by_order(
    b: Builder,
    op: ir.Operation,
    point: Values,
    leaves: list[int],
    moving: Curves,
    right: Curves | None,
    order: int,
    solve: Callable[[Values], Values],
) -> Curves:
    """The derivatives of the `leaves` of `x`, where `point` is `x` and then the parameters.

    Derivative `k` of the callee `F(x, p)` is `Fₓx⁽ᵏ⁾` plus a rest, which is what it would be if
    `x⁽ᵏ⁾` were zero. `solve` gives `x⁽ᵏ⁾` from that rest, or from `right⁽ᵏ⁾` minus it.
    """
    stacks = Stacks(b, order)

    def unpacked(carried: Values) -> Curves:
        return {n: stacks.unpack(stack, point[n]) for n, stack in zip(leaves, carried, strict=True)}

    def step(k: ir.Value, carried: Values) -> Values:
        def picked(given: Curves) -> Values:
            packed = {n: stacks.pack(point[n], given.get(n, ())) for n in leaves}
            return [stacks.read(stack, point[n], k) for n, stack in packed.items()]

        diff_op = Taylor(functions.callee(op), point, unpacked(carried) | moving, leaves, order)
        rest = picked(diff_op.emit(b)[1])
        found = solve(rest if right is None else steps.combine(b, "subf", picked(right), rest))
        parts = zip(carried, leaves, found, strict=True)
        return [stacks.write(stack, point[n], k, derivative) for stack, n, derivative in parts]

    zeros = [stacks.pack(point[n]) for n in leaves]
    return unpacked(control.loop(b, (1, order + 1, 1), zeros, step))


def of_solution(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> tuple[Values, Curves]:
    """For a fixed point or an undo. Each order takes one linear solve, as a tangent does."""
    x, is_undo = walk.results(b.clone(op, {})), op.name == "diff.undo"
    moving = {k: curves[k] for k in steps.parameters(op, curves)}
    if not (leaves := steps.active_leaves(op, curves if is_undo else moving, wanted)):
        return x, {}
    point = [*x, *steps.inputs_of(op)[len(x) :]]

    def solve(right: Values) -> Values:
        if is_undo:
            return undo.linear_solve(b, op, x, leaves, right, "tangent")
        return fixed_point.linear_solve(b, op, point, leaves, right, "tangent")

    return x, _order_by_order(
        b, op, point, leaves, moving, curves if is_undo else None, order, solve
    )


def of_implicit(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> tuple[Values, Curves]:
    """For a root or a linear solve. Each order in turn takes one call of the user's solver."""
    rule, results = COMPOSITES[op.name], walk.results(b.clone(op, {}))
    assert isinstance(rule, implicit.Implicit)
    leaves = rule.leaves(op)
    x = results[: len(leaves)]
    moving = {k: curves[k] for k in rule.parameters(op) if k in curves}
    right = {k: curves[k] for k in rule.right_side(op) if k in curves}
    if not moving and not right:
        return results, {}
    point, system = [*x, *steps.inputs_of(op)[len(x) :]], rule.system(b, op, x)

    def solve(right: Values) -> Values:
        return system._replace(right=right).emit(b)[: len(x)]

    return results, _order_by_order(b, op, point, leaves, moving, right, order, solve)


def of_reversible(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> tuple[Values, Curves]:
    """One more reversible loop, whose state also holds the derivatives."""
    loop, operands = reversible.parse(op), walk.operands(op)
    size, moving = len(loop.state), {k: curves[k] for k in steps.parameters(op, curves)}
    if not (leaves := steps.active_leaves(op, [*(k for k in curves if k < size), *moving], wanted)):
        return loop.emit(b), {}

    def dense(k: int) -> Values:
        return padded(b, curves.get(k, ()), operands[k], order)

    seeds = {k: dense(k) for k in leaves}
    degrees = {k: len(curve) for k, curve in (seeds | moving).items()}

    def widened(function: ir.Operation) -> ir.Operation:
        def body(b: Builder, x: Values, dx: Values, p: Values, dp: Values) -> Values:
            diff_op = Taylor(function, [*x, *p], grouped([*dx, *dp], degrees), leaves, order)
            state, moved = diff_op.emit(b)
            return [*state, *flat(moved)]

        return steps.define(
            op, "taylor", [loop.state, flat(seeds), loop.params, flat(moving)], body
        )

    def back(b: Builder, y: Values, p: Values) -> Values:
        return undo.emit(b, loop.step, loop.inverse, y, p)

    places = {k: range(size + n * order, size + (n + 1) * order) for n, k in enumerate(leaves)}
    expected = dict(loop.expected)
    for number, k in enumerate(loop.expected, len(operands) - len(loop.expected)):
        if k in places:
            expected.update(zip(places[k], dense(number), strict=True))
    results = loop._replace(
        step=widened(loop.step),
        inverse=widened(steps.define(op, "undo", [loop.state, loop.params], back)),
        state=[*loop.state, *flat(seeds)],
        params=[*loop.params, *flat(moving)],
        expected=expected,
        sums=[*loop.sums, *(n for k in loop.sums for n in places.get(k, ()))],
    ).emit(b)
    return results[:size], grouped(results[size:], dict.fromkeys(leaves, order))
