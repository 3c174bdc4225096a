"""Differentiating the scalar code of a generic, and both modes' rule for a maximum."""

from __future__ import annotations

import math

from mlir import ir

from loopgrad.autodiff import rules
from loopgrad.dtypes import F32
from loopgrad.ir import affine, generic, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of
from loopgrad.ops import elementwise

Values = dict[ir.Value, ir.Value]


def add(b: Builder, total: ir.Value | None, term: ir.Value) -> ir.Value:
    return term if total is None or b.known(total) == 0 else b.arith("addf", total, term)


def partial(b: Builder, op: ir.Operation, number: int, t: ir.Value, primal: Values) -> ir.Value:
    """`t` times a scalar op's derivative by one operand. `primal` renames the op's values."""
    result, *operands = (primal.get(value, value) for value in (op.result, *walk.operands(op)))
    if element_of(t) == F32:  # It may be the sum of 16-bit cotangents.
        result, *operands = (
            b.convert(x, F32) if element_of(x).is_half else x for x in (result, *operands)
        )
    return rules.partial(b, op.name, number, t, result, operands)


def scalar_tangent(b: Builder, op: ir.Operation, tangents: Values, primal: Values) -> ir.Value:
    """The tangent of an active scalar op's result. `primal` renames the values that rules use."""
    total = None
    for number, operand in enumerate(walk.operands(op)):
        if operand in tangents and rules.RULES[op.name][number]:
            total = add(b, total, partial(b, op, number, tangents[operand], primal))
    element = element_of(op.result)
    return b.constant(0, element) if total is None else b.convert(total, element)


def _is_constant_expression(value: ir.Value) -> bool:
    """Whether it is computed from constants alone. CSE makes a body capture such values."""
    seen, pending = {value}, [value]
    while pending:
        op = walk.definer(pending.pop())
        if op is None or not traits.is_arithmetic(op.name):
            return False
        pending += (new := set(walk.operands(op)) - seen)
        seen |= new
    return True


class Point:
    """A generic, prepared for building its derivatives over the same iteration space."""

    def __init__(self, b: Builder, op: ir.Operation) -> None:
        captured = generic.captured_scalars(b, walk.body(op))
        assert all(map(_is_constant_expression, captured)), "only inputs get derivatives"
        self.b, self.op = b, op
        self.parsed = generic.parse(b, op)
        self.work = self.parsed.generic
        self.own = affine.identity(self.work.rank)
        """The access of anything shaped like the result."""
        self.inputs = [*self.work.inputs, (op.result, self.own)]
        """A derived generic's inputs start with these."""
        self.is_extremum = self.work.kind in ("max", "min")

    def evaluate(self, elements: list[ir.Value], at: generic.Position) -> Values:
        """The body's values at a point. The last is read from the result rather than computed."""
        parsed = self.parsed
        primal = dict(zip(parsed.arguments, elements, strict=False))
        generic.evaluate(self.b, parsed.code, primal, at)
        if self.work.kind is None and parsed.term not in parsed.arguments:
            primal[parsed.term] = self.result(elements)
        return primal

    def result(self, elements: list[ir.Value]) -> ir.Value:
        """The result's element at a point."""
        return elements[len(self.inputs) - 1]

    def if_extreme(self, t: ir.Value, elements: list[ir.Value], primal: Values) -> ir.Value:
        """`t` where this point's term is the maximum or minimum; NaN if that is NaN; else zero."""
        b, best = self.b, self.result(elements)
        rest = b.select(b.compare("nan", best, best), math.nan, b.like(0, t))
        term = primal.get(self.parsed.term, self.parsed.term)
        return b.select(b.compare("eq", term, best), t, rest)

    def over_ties(self, value: ir.Value) -> ir.Value:
        """A tensor of the result's shape, divided by the number of terms that tie."""
        b, work = self.b, self.work

        def tie(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            return self.if_extreme(b.like(1, elements[-1]), elements, self.evaluate(elements, at))

        count = generic.emit(
            b, generic.Generic(work.extents, self.inputs, tie, "add", work.reductions)
        )

        def share(t: ir.Value, ties: ir.Value) -> ir.Value:
            return b.arith("divf", t, b.convert(b.arith("maxnumf", ties, 1), element_of(t)))

        return elementwise.alike(b, share, value, count)


def is_product(parsed: generic.Parsed) -> bool:
    """Whether a generic is a sum of products of two inputs."""
    return (
        parsed.generic.kind == "add"
        and [op.name for op in parsed.code] == ["arith.mulf"]
        and len(parsed.arguments) == 2
        and set(walk.operands(parsed.code[0])) == set(parsed.arguments)
    )
