"""`diff.undo`. Where `F(x, p) = y`, a tangent solves `Fₓẋ = ẏ - Fₚṗ`, which undoes a linear map."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.composites import Composite, Derivatives
from loopgrad.autodiff.solvers import steps
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops


def emit(b: Builder, step: ir.Operation, inverse: ir.Operation, y: Values, p: Values) -> Values:
    attributes = {"callee": functions.symbol(step), "inverse": functions.symbol(inverse)}
    return walk.results(b.op("diff.undo", [*y, *p], walk.types(y), attributes))


def less_direct(
    b: Builder, step: ir.Operation, point: Values, leaves: list[int], t: Values, moving: Derivatives
) -> Values:
    """The tangent of a step's result, without what the `moving` parameters add to it."""
    if not moving:
        return t
    return steps.combine(b, "subf", t, derivative_ops.jvp(b, step, point, moving, leaves)[1])


def linear_solve(
    b: Builder, op: ir.Operation, x: Values, leaves: list[int], target: Values, mode: str
) -> Values:
    """The vector whose product with the step's Jacobian at `x` is `target`."""
    y, p = walk.operands(op)[: len(x)], walk.operands(op)[len(x) :]
    step, inverse = functions.callee(op), functions.callee(op, "inverse")

    def ahead(b: Builder, vector: Values, x: Values, _: Values, p: Values) -> Values:
        return steps.product(b, step, [*x, *p], leaves, vector, mode)

    def back(b: Builder, vector: Values, _: Values, y: Values, p: Values) -> Values:
        return steps.product(b, inverse, [*y, *p], leaves, vector, mode)

    there, home = (steps.define(op, mode, [target, x, y, p], body) for body in (ahead, back))
    return emit(b, there, home, target, [*x, *y, *p])


class _Undo(Composite):
    names = ("diff.undo",)

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        x, inputs = walk.results(b.clone(op, {})), walk.operands(op)
        if not (leaves := steps.active_leaves(op, tangents, wanted)):
            return x, {}
        moving = {k: tangents[k] for k in steps.parameters(op, tangents)}
        point, target = [*x, *inputs[len(x) :]], steps.filled(b, tangents, inputs, leaves)
        target = less_direct(b, functions.callee(op), point, leaves, target, moving)
        return x, dict(zip(leaves, linear_solve(b, op, x, leaves, target, "tangent"), strict=True))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        x, by = walk.results(op), steps.parameters(op, wanted)
        if not (leaves := steps.active_leaves(op, wanted, cotangents)):
            return {}
        pulled = linear_solve(b, op, x, leaves, steps.filled(b, cotangents, x, leaves), "adjoint")
        found = dict(zip(leaves, pulled, strict=True))
        if by:
            point = [*x, *walk.operands(op)[len(x) :]]
            seeds = dict(zip(leaves, steps.combine(b, "negf", pulled), strict=True))
            found.update(
                zip(
                    by,
                    derivative_ops.vjp(b, functions.callee(op), point, seeds, by)[1],
                    strict=True,
                )
            )
        return {k: t for k, t in found.items() if k in wanted}

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        return functions.inline(b, functions.callee(op, "inverse"), walk.operands(op))
