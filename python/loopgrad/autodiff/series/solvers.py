"""Taylor mode through fixed points and reversible loops, which keep their bounds on memory."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.series.stacks import Stacks, padded
from loopgrad.autodiff.solvers import fixed_point, reversible, steps, undo
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.ir import control, functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.taylor import Curves, Taylor, flat, grouped


def of_solution(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> tuple[Values, Curves]:
    """For a fixed point or an undo. Each order in turn takes one linear solve, as a tangent does.

    Derivative `k` of `F(x, p)` is `Fₓx⁽ᵏ⁾`, plus what it would be if `x⁽ᵏ⁾` were zero.
    """
    x, stacks, is_undo = walk.results(b.clone(op, {})), Stacks(b, order), op.name == "diff.undo"
    moving = {k: curves[k] for k in steps.parameters(op, curves)}
    if not (lanes := steps.moving_lanes(op, curves if is_undo else moving, wanted)):
        return x, {}
    point = [*x, *steps.inputs_of(op)[len(x) :]]

    def unpacked(carried: Values) -> Curves:
        return {n: stacks.unpack(stack, x[n]) for n, stack in zip(lanes, carried, strict=True)}

    def solve(k: ir.Value, carried: Values) -> Values:
        def picked(given: Curves) -> Values:
            return [stacks.read(stacks.pack(x[n], given.get(n, ())), x[n], k) for n in lanes]

        request = Taylor(functions.callee(op), point, unpacked(carried) | moving, lanes, order)
        rest = picked(request.emit(b)[1])
        if is_undo:
            target = steps.combine(b, "subf", picked(curves), rest)
            found = undo.linear_solve(b, op, x, lanes, target, "tangent")
        else:
            found = fixed_point.linear_solve(b, op, point, lanes, rest, "tangent")
        parts = zip(carried, lanes, found, strict=True)
        return [stacks.write(stack, x[n], k, derivative) for stack, n, derivative in parts]

    return x, unpacked(
        control.loop(b, (1, order + 1, 1), [stacks.pack(x[n]) for n in lanes], solve)
    )


def of_reversible(
    b: Builder, op: ir.Operation, curves: Curves, wanted: Sequence[int], order: int
) -> tuple[Values, Curves]:
    """One more reversible loop, whose state also holds the derivatives."""
    loop, operands = reversible.parse(op), walk.operands(op)
    size, moving = len(loop.state), {k: curves[k] for k in steps.parameters(op, curves)}
    if not (lanes := steps.moving_lanes(op, [*(k for k in curves if k < size), *moving], wanted)):
        return loop.emit(b), {}

    def dense(k: int) -> Values:
        return padded(b, curves.get(k, ()), operands[k], order)

    seeds = {k: dense(k) for k in lanes}
    degrees = {k: len(curve) for k, curve in (seeds | moving).items()}

    def widened(function: ir.Operation) -> ir.Operation:
        def body(b: Builder, x: Values, dx: Values, p: Values, dp: Values) -> Values:
            request = Taylor(function, [*x, *p], grouped([*dx, *dp], degrees), lanes, order)
            state, moved = request.emit(b)
            return [*state, *flat(moved)]

        return steps.define(
            op, "series", [loop.state, flat(seeds), loop.params, flat(moving)], body
        )

    def back(b: Builder, y: Values, p: Values) -> Values:
        return undo.emit(b, loop.step, loop.inverse, y, p)

    places = {k: range(size + n * order, size + (n + 1) * order) for n, k in enumerate(lanes)}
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
    return results[:size], grouped(results[size:], dict.fromkeys(lanes, order))
