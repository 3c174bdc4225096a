"""`diff.fixed_point`. Where `x = F(x, p)`, a tangent is the fixed point `ẋ = Fₓẋ + Fₚṗ`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from mlir import ir

from loopgrad.autodiff.careful.detection import retry_unless
from loopgrad.autodiff.composites import Composite, Derivatives
from loopgrad.autodiff.expander import Expander
from loopgrad.autodiff.solvers import steps
from loopgrad.autodiff.solvers.formulas import Term, terms, value_of
from loopgrad.autodiff.solvers.hoisting import stage
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.dtypes import F64, INDEX
from loopgrad.errors import ConvergenceError
from loopgrad.ir import control, enums, functions, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops
from loopgrad.ir.types import element_of
from loopgrad.staging import tolerances
from loopgrad.support import trees


def linear_solve(
    b: Builder, op: ir.Operation, point: Values, leaves: list[int], constant: Values, mode: str
) -> Values:
    """The `v` that is `constant` plus the product of `v` with the step's Jacobian at a point."""
    step = functions.callee(op)

    def body(b: Builder, vector: Values, point: Values, constant: Values) -> Values:
        return steps.combine(
            b, "addf", steps.product(b, step, point, leaves, vector, mode), constant
        )

    function = steps.define(op, mode, [constant, point, constant], body)
    operands = [*constant, *point, *constant, *walk.operands(op)[-2:]]
    attributes = {
        "callee": functions.symbol(function),
        "solve": enums.attribute("diff.solve", mode),
    }
    return walk.results(b.op(op.name, operands, walk.types(constant), attributes))


def _last_two(
    b: Builder, apply: Callable[[Values], Values], state: Values, count: ir.Value
) -> list[Values]:
    """The states before and after the last of `count` steps, which is at least 1."""

    def body(_: ir.Value, carried: Values) -> Values:
        return [*carried[len(state) :], *apply(carried[len(state) :])]

    unread = [tensor.blank(b, value.type) for value in state]
    return steps.split(control.loop(b, (0, count, 1), [*unread, *state], body), state, state)


def _judge_creep(
    b: Builder,
    apply: Callable[[Values], Values],
    verdict: tolerances.Verdict,
    last_two: Sequence[Values],
    limits: tuple[Term, Term],
) -> tolerances.Verdict:
    """If a linear solve changes only slowly, iterate on its last change to see if it may stop."""
    old, new = last_two
    count = np.ceil(verdict.progress.steps / 3)

    def probe() -> Values:
        def later(start: Values) -> Values:
            trips = b.convert(value_of(b, count), INDEX)
            return control.loop(b, (0, trips, 1), start, lambda _, vector: apply(vector))

        changes = terms(b, steps.combine(b, "subf", new, old))
        start = [
            steps.same_type(b, value_of(b, tolerances.magnified(change)), x)
            for change, x in zip(changes, new, strict=True)
        ]
        midway, end = _last_two(b, later, start, b.index.value(2))
        state, first, second = (terms(b, vector) for vector in (new, midway, end))
        return [value_of(b, tolerances.is_harmless_creep(state, first, second, count, *limits))]

    is_due = value_of(b, verdict.only_creeps)
    (stops,) = terms(b, control.branch(b, is_due, probe, lambda: [is_due]))
    may_creep = np.where(verdict.only_creeps, 0.0, verdict.progress.may_creep)
    return verdict._replace(
        progress=verdict.progress._replace(may_creep=may_creep),
        has_converged=verdict.has_converged | stops,
    )


class _FixedPoint(Composite):
    names = ("diff.fixed_point",)

    def flows(self, op: ir.Operation) -> Iterable[tuple[ir.Value, ir.Value]]:
        return ((x, y) for x in steps.inputs_of(op)[len(op.results) :] for y in walk.results(op))

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        solution = walk.results(b.clone(op, {}))
        moving = {k: tangents[k] for k in steps.parameters(op, tangents)}
        if not (leaves := steps.active_leaves(op, moving, wanted)):
            return solution, {}
        point = [*solution, *steps.inputs_of(op)[len(solution) :]]
        _, direct = derivative_ops.jvp(b, functions.callee(op), point, moving, leaves)
        found = linear_solve(b, op, point, leaves, direct, "tangent")
        return solution, dict(zip(leaves, found, strict=True))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        solution, by = walk.results(op), steps.parameters(op, wanted)
        if not (leaves := steps.active_leaves(op, by, cotangents)):
            return {}
        point = [*solution, *steps.inputs_of(op)[len(solution) :]]
        direct = steps.filled(b, cotangents, solution, leaves)
        seeds = dict(
            zip(leaves, linear_solve(b, op, point, leaves, direct, "adjoint"), strict=True)
        )
        _, found = derivative_ops.vjp(b, functions.callee(op), point, seeds, by)
        return dict(zip(by, found, strict=True))

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        guess, (tol, limit) = walk.operands(op)[: len(op.results)], walk.operands(op)[-2:]
        solve = enums.get(op, "solve")
        steps.check_tol(b, tol)
        b.check(b.index.compare("ge", limit, 1), ValueError, tolerances.BAD_MAX_STEPS)
        step, most = functions.callee(op), Term(b, b.convert(limit, F64))
        Expander(functions.module_of(op)).expand(step)
        apply = stage(b, step, steps.inputs_of(op)[len(guess) :])
        memory = tolerances.Progress(), tolerances.first_histories(terms(b, guess))
        inits = [*guess, *(value_of(b, leaf) for leaf in trees.leaves(memory))]
        test, body = b.block(walk.types(inits)), b.block(walk.types(inits))
        with b.at(test):
            old, carried = walk.arguments(test)[: len(guess)], walk.arguments(test)[len(guess) :]
            source = iter(terms(b, carried))
            progress, histories = trees.map_leaves(lambda _: next(source), memory)
            stride = b.convert(value_of(b, tolerances.stride(progress, most)), INDEX)
            old, new = _last_two(b, apply, old, stride)
            verdict = tolerances.check_convergence(
                progress,
                histories,
                terms(b, old),
                terms(b, new),
                Term(b, tol),
                most,
                is_derivative=solve != "forward",
            )
            if solve != "forward":
                verdict = _judge_creep(b, apply, verdict, (old, new), (Term(b, tol), most))
            may_go_on = verdict.has_converged | tolerances.may_go_on(verdict.progress, most)
            retry_unless(b, op, value_of(b, verdict.is_finite))
            b.check(value_of(b, verdict.is_finite), ConvergenceError, tolerances.not_finite(solve))
            b.check(value_of(b, may_go_on), ConvergenceError, tolerances.out_of_steps(solve))
            kept = zip(trees.leaves(verdict[:2]), carried, strict=True)
            passed = [steps.same_type(b, value_of(b, x, element_of(y)), y) for x, y in kept]
            b.op("scf.condition", [value_of(b, ~verdict.has_converged), *new, *passed])
        control.close(b, body, walk.arguments(body))
        return walk.results(control.while_op(b, inits, test, body))[: len(guess)]
