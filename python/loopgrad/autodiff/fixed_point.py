"""`diff.fixed_point`. Where `x = F(x, p)`, a tangent solves `ẋ = Fₓẋ + Fₚṗ`: another fixed point."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from mlir import ir

from loopgrad import _tolerances, _tree
from loopgrad._tolerances import ConvergenceError
from loopgrad.autodiff import steps
from loopgrad.autodiff.composites import Composite, Derivatives
from loopgrad.autodiff.expander import Expander
from loopgrad.autodiff.formulas import Term, terms, value_of
from loopgrad.autodiff.steps import Values
from loopgrad.ir import control, functions, requests, tensor, walk
from loopgrad.ir.builder import Builder


def _linear_solve(
    b: Builder, op: ir.Operation, point: Values, lanes: list[int], constant: Values, mode: str
) -> Values:
    """The `v` that is `constant` plus the product of `v` with the step's Jacobian at a point."""
    step = functions.callee(op)

    def body(b: Builder, vector: Values, point: Values, constant: Values) -> Values:
        return steps.combine(
            b, "addf", steps.product(b, step, point, lanes, vector, mode), constant
        )

    function = steps.define(op, mode, [constant, point, constant], body)
    operands = [*constant, *point, *constant, *walk.operands(op)[-2:]]
    attributes = {"callee": functions.symbol(function), "solve": ir.StringAttr.get(mode)}
    return walk.results(b.op(op.name, operands, walk.types(constant), attributes))


def _prepare(b: Builder, op: ir.Operation) -> Callable[[Values], Values]:
    """Emit all of the step that does not depend on the state. Gives what emits the rest.

    The step runs at least once, so checks, gathers and inner solves can run early too. In a linear
    solve that is all the nonlinear work.
    """
    step, count = functions.callee(op), len(op.results)
    Expander(functions.module_of(op)).expand(step)
    given, (*code, end) = walk.arguments(walk.body(step)), walk.ops(walk.body(step))
    early = dict(zip(given[count:], steps.inputs_of(op)[count:], strict=True))
    varying, rest = set(given[:count]), []
    for inner in code:
        if not varying.isdisjoint(walk.reads(inner)):
            varying.update(walk.results(inner))
            rest.append(inner)
            continue
        made = walk.results(b.clone(inner, early))
        # A blank is as cheap to make again as to copy.
        if inner.name == "tensor.empty" or (made and tensor.filler(b, made[0]) is not None):
            rest.append(inner)

    def apply(state: Values) -> Values:
        mapping = early | dict(zip(given, state, strict=False))
        for inner in rest:
            b.clone(inner, mapping)
        return [mapping[value] for value in walk.operands(end)]

    return apply


class _FixedPoint(Composite):
    names = ("diff.fixed_point",)

    def flows(self, op: ir.Operation) -> Iterable[tuple[ir.Value, ir.Value]]:
        return ((x, y) for x in steps.inputs_of(op)[len(op.results) :] for y in walk.results(op))

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        solution = walk.results(b.clone(op, {}))
        moving = {k: tangents[k] for k in steps.parameters(op, tangents)}
        if not (lanes := steps.moving_lanes(op, moving, wanted)):
            return solution, {}
        point = [*solution, *steps.inputs_of(op)[len(solution) :]]
        _, direct = requests.jvp(b, functions.callee(op), point, moving, lanes)
        found = _linear_solve(b, op, point, lanes, direct, "tangent")
        return solution, dict(zip(lanes, found, strict=True))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        solution, by = walk.results(op), steps.parameters(op, wanted)
        if not (lanes := steps.moving_lanes(op, by, cotangents)):
            return {}
        point = [*solution, *steps.inputs_of(op)[len(solution) :]]
        direct = steps.filled(b, cotangents, solution, lanes)
        seeds = dict(zip(lanes, _linear_solve(b, op, point, lanes, direct, "adjoint"), strict=True))
        _, found = requests.vjp(b, functions.callee(op), point, seeds, by)
        return dict(zip(by, found, strict=True))

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        guess, (tol, limit) = walk.operands(op)[: len(op.results)], walk.operands(op)[-2:]
        solve = op.attributes["solve"].value
        steps.check_tol(b, tol)
        b.check(b.index.compare("ge", limit, 1), ValueError, _tolerances.BAD_MAX_STEPS)
        apply, most = _prepare(b, op), Term(b, b.convert(limit, "f64"))
        memory = _tolerances.Progress(), _tolerances.first_trails(terms(b, guess))
        inits = [*guess, *(value_of(b, leaf) for leaf in _tree.leaves(memory))]
        test, body = b.block(walk.types(inits)), b.block(walk.types(inits))
        with b.at(test):
            old, carried = walk.arguments(test)[: len(guess)], walk.arguments(test)[len(guess) :]
            new, source = apply(old), iter(terms(b, carried))
            progress, trails = _tree.map_leaves(lambda _: next(source), memory)
            verdict = _tolerances.judge(
                progress, trails, terms(b, old), terms(b, new), Term(b, tol), most
            )
            may_go_on = verdict.has_converged | (verdict.progress.steps < most)
            b.check(value_of(b, verdict.is_finite), ConvergenceError, _tolerances.not_finite(solve))
            b.check(value_of(b, may_go_on), ConvergenceError, _tolerances.out_of_steps(solve))
            kept = zip(_tree.leaves(verdict[:2]), carried, strict=True)
            passed = [steps.same_type(b, value_of(b, leaf), model) for leaf, model in kept]
            b.op("scf.condition", [value_of(b, ~verdict.has_converged), *new, *passed])
        control.close(b, body, walk.arguments(body))
        return walk.results(control.while_op(b, inits, test, body))[: len(guess)]
