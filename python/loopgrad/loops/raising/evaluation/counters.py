"""Counters such as `k += 1`, whose value follows from the loops' indices.

They are found before a body is evaluated, because the subscripts in it must be known by then.
"""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import control, walk
from loopgrad.ir.types import scalar_type
from loopgrad.loops.raising.evaluation.domains import Domain, of_loop
from loopgrad.loops.raising.evaluation.outside import is_index_arithmetic
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import form
from loopgrad.loops.raising.symbolic.terms import Term

_Lookup = Callable[[ir.Value], Term | None]


def is_summed(argument: ir.Value) -> bool:
    """Whether a loop carries a Python integer that it adds to, and so checks for overflow."""
    return argument.type == scalar_type(INDEX) and any(
        user.name in ("arith.addi", "arith.subi")
        or (user.name == "scf.for" and k > 2 and is_summed(walk.body(user).arguments[k - 2]))
        for user, k in walk.uses(argument)
    )


def total(a: Algebra, box: Domain, step: Term, count: Term) -> Term:
    """What the first `count` iterations add to a counter. Its step is linear in the dimension."""
    slope = form(step)[0].get(box.dim, 0)
    level = a.times(a.linear((1, step), (-slope, box.position)), count)
    if not slope:
        return level
    twice = a.times(count, a.extreme("max", a.shifted(count, -1), a.const(0)))
    return a.linear((1, level), (slope, a.operation("arith.divsi", [twice, a.const(2)], I64)))


def steps(a: Algebra, loop: ir.Operation, box: Domain, outer: _Lookup) -> dict[int, Term]:
    """For each counter that a loop carries, what one iteration adds to it."""
    index, *carried = walk.arguments(walk.body(loop))
    terms: dict[ir.Value, Term | None] = {index: box.variable}

    def known(value: ir.Value) -> Term | None:
        """An integer that is computed from indices alone."""
        if value not in terms:
            op, terms[value] = walk.definer(value), None
            if walk.constant(value) is not None or not walk.is_inside(value, loop):
                terms[value] = outer(value)
            elif op is not None and is_index_arithmetic(op):
                args = [x for x in map(known, walk.operands(op)) if x]
                if len(args) == len(op.operands):
                    terms[value] = a.operation(op.name, args, I64)
        return terms[value]

    def gain(value: ir.Value, start: ir.Value) -> Term | None:
        op = walk.definer(value)
        if value == start or op is None or op.block != walk.body(loop):
            return a.const(0) if value == start else None
        if op.name in ("arith.addi", "arith.subi"):
            left, right = walk.operands(op)
            if op.name == "arith.addi" and known(left):
                left, right = right, left
            more = known(right)
            first = more and gain(left, start)
            return first and more and a.operation(op.name, [first, more], I64)
        if op.name == "scf.for" and all(map(known, control.controls(op))):
            if first := gain(op.operands[3 + value.result_number], start):
                inner = of_loop(a, op, known)
                step = steps(a, op, inner, known).get(value.result_number)
                return step and a.plus(first, total(a, inner, step, inner.trips))
        return None

    found = {}
    with a.given(box.mask):
        for number, start in enumerate(carried):
            if start.type in (scalar_type(INDEX), scalar_type(I64)):
                step = gain(walk.terminator(walk.body(loop)).operands[number], start)
                if step and all(x is box.dim or box.dim not in x.dims for x in form(step)[0]):
                    found[number] = step
    return found
