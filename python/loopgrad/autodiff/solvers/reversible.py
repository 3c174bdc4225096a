"""`diff.reversible`, whose tangent loop and backward loop are both reversible again.

An inverse is only ever differentiated by the state. How it depends on the parameters follows from
the step, through `diff.undo`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff import accumulators
from loopgrad.autodiff.accumulators import accumulate, converted
from loopgrad.autodiff.composites import Composite, Derivatives
from loopgrad.autodiff.solvers import drift, steps, undo
from loopgrad.autodiff.solvers.formulas import Term, value_of
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.ir import control, functions, generic, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops
from loopgrad.ir.types import element_of, integer_attr, integers_attr, segments
from loopgrad.staging import tolerances


class Loop(NamedTuple):
    """The op, as data."""

    step: ir.Operation
    inverse: ir.Operation
    state: Values
    params: Values
    count: ir.Value
    tol: ir.Value
    expected: dict[int, ir.Value]
    sums: list[int]
    primal: int

    def emit(self, b: Builder) -> Values:
        inputs, expected = [*self.state, *self.params], list(self.expected.values())
        attributes = segments(inputs, [self.count], [self.tol], expected) | {
            "callee": functions.symbol(self.step),
            "inverse": functions.symbol(self.inverse),
            "checked": integers_attr(list(self.expected)),
            "sums": integers_attr(self.sums),
            "primal": integer_attr(self.primal),
        }
        operands = [*inputs, self.count, self.tol, *expected]
        return walk.results(b.op("diff.reversible", operands, walk.types(self.state), attributes))

    def checks(self, state: Values) -> dict[int, ir.Value]:
        return {k: value for k, value in enumerate(state) if k not in self.sums}


def parse(op: ir.Operation) -> Loop:
    inputs, size = steps.inputs_of(op), len(op.results)
    count, tol, *ends = walk.operands(op)[len(inputs) :]
    checked, sums = (
        walk.integers(op, n) if n in op.attributes else [] for n in ("checked", "sums")
    )
    step, inverse = functions.callee(op), functions.callee(op, "inverse")
    expected = dict(zip(checked, ends, strict=True))
    primal = op.attributes["primal"].value if "primal" in op.attributes else size
    return Loop(step, inverse, inputs[:size], inputs[size:], count, tol, expected, sums, primal)


def _check_last_step(b: Builder, loop: Loop, end: Values) -> None:
    """Check the last step alone. A wrong inverse can still converge to the right start."""

    def there_and_back() -> None:
        before = functions.inline(b, loop.inverse, [*end, *loop.params])
        loop._replace(state=before, count=b.index.value(1), expected=loop.checks(end)).emit(b)

    control.branch(b, b.index.compare("gt", loop.count, 0), there_and_back)


def _check_conditioning(b: Builder, loop: Loop, end: Values, leaves: list[int]) -> None:
    """Check that some leaves still return to their start if their end has a rounding error.

    Reversing a backward loop takes cotangents through the inverse, and they cancel later. That
    loses as many digits as drift would, even where the states are rebuilt exactly.
    """
    end = list(end)
    for k in leaves:
        end[k] = steps.same_type(b, value_of(b, tolerances.nudged(Term(b, end[k]))), end[k])
    expected = {k: loop.state[k] for k in leaves}
    loop._replace(step=loop.inverse, inverse=loop.step, state=end, expected=expected).emit(b)


class _Reversible(Composite):
    names = ("diff.reversible",)

    def flows(self, op: ir.Operation) -> Iterable[tuple[ir.Value, ir.Value]]:
        """No result depends on the expected values, but checking a tangent needs their tangents."""
        loop = parse(op)
        sources = [*loop.state, *loop.params, *loop.expected.values()]
        return ((x, y) for x in sources for y in walk.results(op))

    def forward(
        self, b: Builder, op: ir.Operation, tangents: Derivatives, wanted: Sequence[int]
    ) -> tuple[Sequence[ir.Value], Derivatives]:
        loop, operands = parse(op), walk.operands(op)
        size, by = len(loop.state), steps.parameters(op, tangents)
        leaves = steps.active_leaves(op, [*(k for k in tangents if k < size), *by], wanted)
        if not leaves:
            return loop.emit(b), {}

        def ahead(b: Builder, x: Values, t: Values, p: Values, dp: Values) -> Values:
            moving = dict(zip([*leaves, *by], [*t, *dp], strict=True))
            after, moved = derivative_ops.jvp(b, loop.step, [*x, *p], moving, leaves)
            return [*after, *moved]

        def back(b: Builder, x: Values, t: Values, p: Values, dp: Values) -> Values:
            before = functions.inline(b, loop.inverse, [*x, *p])
            moving = dict(zip(by, dp, strict=True))
            t = undo.less_direct(b, loop.step, [*before, *p], leaves, t, moving)
            return [*before, *steps.product(b, loop.inverse, [*x, *p], leaves, t, "tangent")]

        seeds, dp = steps.filled(b, tangents, operands, leaves), [tangents[k] for k in by]
        groups = [loop.state, seeds, loop.params, dp]
        place = {k: size + number for number, k in enumerate(leaves)}
        first = len(operands) - len(loop.expected)
        ends = {place[k]: n for n, k in enumerate(loop.expected, first) if k in place}
        moved = dict(zip(ends, steps.filled(b, tangents, operands, ends.values()), strict=True))
        results = loop._replace(
            step=steps.define(op, "tangent", groups, ahead),
            inverse=steps.define(op, "tangent_inverse", groups, back),
            state=[*loop.state, *seeds],
            params=[*loop.params, *dp],
            expected=loop.expected | moved,
            sums=[*loop.sums, *(place[k] for k in loop.sums if k in place)],
        ).emit(b)
        return results[:size], dict(zip(leaves, results[size:], strict=True))

    def reverse(
        self, b: Builder, op: ir.Operation, cotangents: Derivatives, wanted: Sequence[int]
    ) -> Derivatives:
        loop, end = parse(op), walk.results(op)
        size, by = len(end), steps.parameters(op, wanted)
        leaves = steps.active_leaves(op, [*(k for k in wanted if k < size), *by], cotangents)
        if not leaves:
            return {}

        given = walk.operands(op)
        elements = {k: accumulators.for_whole_terms(given[k]) for k in by}
        widened = {k for k in by if elements[k] != element_of(given[k])}

        # A parameter's sum is its seed, so a step that reads one row adds to one row, in place.
        # A sum of a wider type cannot be a seed, so each step's term is added to it afterwards.
        def with_parameters(b: Builder, inputs: Values) -> Values:
            return [*functions.inline(b, loop.step, inputs), *inputs[size:]]

        wider = steps.define(op, "step", [steps.inputs_of(op)], with_parameters)

        def pull(b: Builder, point: Values, seeds: Values, wrt: list[int]) -> Values:
            cotangents = dict(zip([*leaves, *by], seeds, strict=True))
            sums = {k: cotangents.pop(k) for k in sorted(widened)}
            terms = zip(wrt, derivative_ops.vjp(b, wider, point, cotangents, wrt)[1], strict=True)
            return [accumulate(b, sums[k], term) if k in sums else term for k, term in terms]

        def back(b: Builder, x: Values, t: Values, totals: Values, p: Values) -> Values:
            before = undo.emit(b, loop.step, loop.inverse, x, p)
            return [*before, *pull(b, [*before, *p], [*t, *totals], [*leaves, *by])]

        def ahead(b: Builder, x: Values, t: Values, totals: Values, p: Values) -> Values:
            after = functions.inline(b, loop.step, [*x, *p])
            t = steps.product(b, loop.inverse, [*after, *p], leaves, t, "adjoint")
            less = pull(b, [*x, *p], [*steps.combine(b, "negf", t), *totals], by) if by else []
            return [*after, *t, *less]

        if not loop.expected:
            _check_last_step(b, loop, end)
        seeds = steps.filled(b, cotangents, end, leaves)
        totals = [generic.full_like(b, given[k], 0, elements[k]) for k in by]
        groups, state = [end, seeds, totals, loop.params], [*end, *seeds, *totals]
        backward = loop._replace(
            step=steps.define(op, "adjoint", groups, back),
            inverse=steps.define(op, "adjoint_inverse", groups, ahead),
            state=state,
            expected=loop.checks(loop.state),
            sums=[*loop.sums, *range(size + len(leaves), len(state))],
        )
        results = backward.emit(b)
        known = {*loop.expected, *loop.sums}
        if loop.expected and (driven := [n for n, k in enumerate(leaves, size) if k not in known]):
            _check_conditioning(b, backward, results, driven)
        found = zip([*leaves, *by], results[size:], strict=True)
        return {k: converted(b, t, element_of(given[k])) for k, t in found if k in wanted}

    def lower(self, b: Builder, op: ir.Operation) -> Sequence[ir.Value]:
        loop = parse(op)
        steps.check_tol(b, loop.tol)
        b.check(b.index.compare("ge", loop.count, 0), ValueError, tolerances.BAD_COUNT)

        def step(state: Values) -> Values:
            return functions.inline(b, loop.step, [*state, *loop.params])

        return drift.checked_loop(
            b, step, loop.state, loop.count, loop.expected, loop.primal, loop.tol
        )
