"""`diff.root` and `diff.linear_solve`, whose derivatives come from the equations that they solve.

Where `F(x, p) = 0`, a tangent solves `Fₓẋ = -Fₚṗ`. Where `A(p) x = b`, it solves `A ẋ = ḃ - Ȧ x`.
Each is a `diff.linear_solve`, and so are its own derivatives.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.autodiff import linearity
from loopgrad.autodiff.careful.nesting import is_careful
from loopgrad.autodiff.careful.strong_zeros import strengthened, weakened
from loopgrad.autodiff.composites import Composite, Derivatives
from loopgrad.autodiff.forward import zero_like
from loopgrad.autodiff.solvers import steps, symmetric
from loopgrad.autodiff.solvers.formulas import Term, terms, value_of
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.dtypes import F64
from loopgrad.errors import ConvergenceError
from loopgrad.ir import control, functions, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops, linear_solves
from loopgrad.ir.diff.linear_solves import LinearSolve
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of
from loopgrad.staging import tolerances

_NOT_TRANSPOSED = (
    "reverse mode gave the transposed Jacobian to the tangent_solve of custom_root, which did not "
    "solve that system; have it use only the function that it is given, or have it call "
    "lg.custom_linear_solve with a transpose_solve"
)


def _transpose(near: ir.Operation, linear: ir.Operation, vector: Values) -> ir.Operation:
    """The transpose of a function that is linear in its first arguments, typed as `vector`."""
    leaves = list(range(len(vector)))

    def body(b: Builder, given: Values) -> Values:
        seeds, params = given[: len(leaves)], given[len(leaves) :]
        origin = [zero_like(b, seed) for seed in seeds]
        return steps.product(b, linear, [*origin, *params], leaves, seeds, "adjoint")

    return functions.define(near, "transposed", walk.types(walk.body(linear).arguments), body)


class Implicit(Composite):
    """An op whose first results `x` solve `callee(x, p) = right`. `p` is its last inputs."""

    @abc.abstractmethod
    def system(self, b: Builder, op: ir.Operation, x: Values) -> LinearSolve:
        """The solve with the callee's Jacobian at `x`. The caller gives it a right side."""

    @abc.abstractmethod
    def right_side(self, op: ir.Operation) -> range:
        """The numbers of the operands that are the equation's right side, if that is not zero."""

    @staticmethod
    def leaves(op: ir.Operation) -> list[int]:
        """The numbers of the results that are the solution."""
        return list(range(len(functions.result_types(functions.callee(op)))))

    def parameters(self, op: ir.Operation) -> list[int]:
        """The numbers of the operands that the equation depends on. Only solvers use the rest."""
        arguments = walk.arguments(walk.body(functions.callee(op)))
        return [k for k in range(len(self.leaves(op)), len(arguments)) if walk.uses(arguments[k])]

    def flows(self, op: ir.Operation) -> Iterable[tuple[ir.Value, ir.Value]]:
        sources = [op.operands[k] for k in (*self.right_side(op), *self.parameters(op))]
        return [(x, op.results[k]) for x in sources for k in self.leaves(op)]

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        results, leaves = walk.results(b.clone(op, {})), self.leaves(op)
        x = results[: len(leaves)]
        given = {k: tangents[k] for k in self.right_side(op) if k in tangents}
        moving = {k: tangents[k] for k in self.parameters(op) if k in tangents}
        if not given and not moving:
            return results, {}
        right = steps.filled(b, given, x, leaves)
        if moving:
            point = [*x, *steps.inputs_of(op)[len(x) :]]
            direct = derivative_ops.jvp(b, functions.callee(op), point, moving, leaves)[1]
            right = steps.combine(b, "subf", right, direct)
        found = self.system(b, op, x)._replace(right=right).emit(b)
        return results, dict(zip(leaves, found, strict=False))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        leaves = self.leaves(op)
        if cotangents.keys().isdisjoint(leaves):
            return {}
        x = walk.results(op)[: len(leaves)]
        system = self.system(b, op, x)
        if system.transposed is None:
            raise InvalidIR(
                op,
                "transpose_solve is required for reverse mode through custom_linear_solve",
                "pass `transpose_solve`, or `symmetric=True` if the matrix is symmetric",
            )
        right = steps.filled(b, cotangents, x, leaves)
        if is_careful(op):
            right = [t if k in cotangents else strengthened(b, t) for k, t in enumerate(right)]
        adjoint = system._replace(
            matvec=_transpose(op, system.matvec, x),
            solver=system.transposed,
            transposed=system.solver,
            right=right,
        ).emit(b)[: len(leaves)]
        # A solve mixes elements and flips signs, so the sign of a zero no longer tells its kind.
        found = {k: weakened(b, adjoint[k]) for k in self.right_side(op) if k in wanted}
        if by := [k for k in self.parameters(op) if k in wanted]:
            point = [*x, *steps.inputs_of(op)[len(x) :]]
            seeds = {k: weakened(b, t) for k, t in enumerate(steps.combine(b, "negf", adjoint))}
            pulled = derivative_ops.vjp(b, functions.callee(op), point, seeds, by)[1]
            found.update(zip(by, pulled, strict=True))
        return found


def _checked_adjoint(op: ir.Operation, x: Values, point: Values) -> ir.Operation:
    """A root's `transposed` solver, which raises if it has not solved the transposed system.

    It is the user's tangent solver on another function, and that solver may ignore its function.
    """
    residual, leaves = functions.callee(op), list(range(len(x)))

    def body(b: Builder, right: Values, point: Values) -> Values:
        found = functions.inline(b, functions.callee(op, "transposed"), [*right, *point])
        wanted, other = (
            terms(b, steps.product(b, residual, point, leaves, found, mode))
            for mode in ("adjoint", "tangent")
        )
        is_wrong = tolerances.misses_transpose(terms(b, right), wanted, other)
        b.check(value_of(b, ~is_wrong), ConvergenceError, _NOT_TRANSPOSED)
        return found

    return steps.define(op, "adjoint_solver", [x, point], body)


class _Root(Implicit):
    names = ("diff.root",)

    def right_side(self, op: ir.Operation) -> range:
        return range(0)

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        count = len(op.results)
        direction = {k - count: t for k, t in tangents.items() if k >= count}
        if not (symmetric.applies(op) and direction):
            return super().forward(b, op, tangents, wanted)
        moved, results = symmetric.along(b, op, direction)
        return results, dict(enumerate(moved))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        if not (symmetric.applies(op) and cotangents):
            return super().reverse(b, op, cotangents, wanted)
        pulled = enumerate(symmetric.along(b, op, cotangents)[0], len(op.results))
        return {k: t for k, t in pulled if k in wanted}

    def system(self, b: Builder, op: ir.Operation, x: Values) -> LinearSolve:
        residual, solver = functions.callee(op), functions.callee(op, "solver")
        leaves, point = self.leaves(op), [*x, *walk.operands(op)[len(x) :]]

        def product(b: Builder, vector: Values, point: Values) -> Values:
            return steps.product(b, residual, point, leaves, vector, "tangent")

        is_direct, transposed = marks.DIRECT in op.attributes, functions.callee(op, "transposed")
        if not is_direct or transposed == solver:
            linear = linearity.if_linear(op, solver, leaves)
            transposed = (
                _checked_adjoint(op, x, point) if linear is None else _transpose(op, linear, x)
            )
        matvec = steps.define(op, "jacobian", [x, point], product)
        size = None if is_direct else b.constant(1, F64)
        return LinearSolve(matvec, solver, transposed, [], point, size, is_direct)

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        return walk.operands(op)[: len(op.results)]


class _LinearSolve(Implicit):
    names = (linear_solves.NAME,)

    def right_side(self, op: ir.Operation) -> range:
        return range(len(self.leaves(op)))

    def system(self, b: Builder, op: ir.Operation, x: Values) -> LinearSolve:
        solve = linear_solves.parse(op)
        if solve.size is not None or solve.is_direct:
            return solve
        # An absolute tolerance was chosen for the first right side. But that may be nearly zero.
        size = np.maximum(tolerances.largest_size(terms(b, solve.right)), 1)
        return solve._replace(size=b.value("diff.stop_gradient", [value_of(b, size, F64)]))

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        solve = linear_solves.parse(op)
        if solve.size is None:
            return functions.inline(b, solve.solver, [*solve.right, *solve.params])
        right, count = terms(b, solve.right), len(solve.right)
        largest = tolerances.largest_size(right)

        def scaled(values: Sequence[ir.Value], ufunc: np.ufunc, factor: Any) -> Values:
            factors = [Term(b, value_of(b, factor, element_of(x))) for x in values]
            made = map(ufunc, terms(b, values), factors)
            return [steps.same_type(b, y.value, x) for x, y in zip(values, made, strict=True)]

        def run(size: ir.Value = solve.size) -> Values:
            factor = tolerances.scaling(largest, Term(b, size), [x.dtype for x in right])
            inputs = [*scaled(solve.right, np.multiply, factor), *solve.params]
            found = functions.inline(b, solve.solver, inputs)
            return [*scaled(found[:count], np.divide, factor), *found[count:]]

        def skip() -> Values:
            unread = [tensor.blank(b, y.type) for y in walk.results(op)[count:]]
            return [*solve.right, *unread]

        return control.branch(b, value_of(b, largest == 0), skip, run)
