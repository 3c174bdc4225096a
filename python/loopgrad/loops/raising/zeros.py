"""The sign of a best value that is zero.

`if x > best: best = x` keeps the first of 0.0 and -0.0, and a maximum gives either. So a further
reduction finds the sign of the winning zero. It is left out where nothing can tell the sign, and
runs only if some best value is zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from loopgrad.dtypes import BOOL, I64
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.terms import Term, conjuncts, in_order, under

_SIGNED = "signed"
_NEVER_NEGATIVE_ZERO = ("math.absf", "math.exp", "arith.sitofp", "arith.uitofp")
# The ops to which an operand's sign of zero makes no difference beyond that of their own rounding.
_BLIND = ("arith.addf", "arith.subf", "arith.cmpf", "math.absf", "math.exp", "math.cos")
_POLES = ("arith.divf", "math.copysign", "math.atan2", "math.powf")


def may_be_negative_zero(term: Term) -> bool:
    safe: set[Term] = set()
    for each in under([term], lambda x: x.type.is_float):
        op, known = each.op, [x in safe for x in each.args]
        if op == "const":
            is_safe = each.data != 0 or math.copysign(1, each.data) > 0
        elif op in ("arith.addf", "arith.subf", "math.sqrt", "arith.extf"):
            is_safe = any(known) if op == "arith.addf" else known[0]
        elif op == "arith.select":
            is_safe = all(known[1:])
        else:
            is_square = op == "arith.mulf" and each.args[0] is each.args[1]
            is_sum = op == "reduce" and each.data == "add"
            is_safe = is_square or is_sum or op in _NEVER_NEGATIVE_ZERO
        if is_safe:
            safe.add(each)
    return term not in safe


def signed(a: Algebra, best: Term, value: Term, dim: Term, ties: Term, *, is_first: bool) -> Term:
    """`best`, with the sign of the first or the last `value` along `dim` that ties with it."""
    zero, one = (a.const(n, value.type) for n in (0, 1))
    is_negative = a.test("lt", a.operation("math.copysign", [one, value], value.type), zero)
    bit = a.make("arith.extui", [is_negative], I64)
    key = a.linear((-2 if is_first else 2, dim), (1, bit))
    winner = a.reduce("max", [dim], a.both(ties, a.test("eq", best, zero)), key)
    odd = a.make("arith.andi", [winner, a.const(1)], I64)
    return a.make(_SIGNED, [best, a.make("arith.cmpi", [odd, a.const(0)], BOOL, "ne")], best.type)


def resolver(a: Algebra, roots: Sequence[Term]) -> Callable[[Term], Term]:
    """A rewrite that spells out what `signed` gave, or drops it if no root shows the sign."""
    # A pole shows the sign, whatever becomes of its result.
    every = under(roots, lambda x: x.op != _SIGNED)
    poles = [x for term in every if term.op in _POLES for x in term.args]
    shown = set(under([*roots, *poles], _passes_signs))
    done: dict[Term, Term] = {}

    def resolved(term: Term) -> Term:
        if term in done:
            return done[term]
        if term.op != _SIGNED:
            args = tuple(map(resolved, term.args))
            found = term if args == term.args else a.rebuilt(term, args)
        elif term in shown:  # Unlike a copy of the sign, these have the derivative 1.
            (best, is_negative), zero = map(resolved, term.args), a.const(0, term.type)
            negative = a.make(
                "arith.negf", [a.make("arith.subf", [zero, best], best.type)], best.type
            )
            found = a.select(is_negative, negative, a.make("arith.addf", [best, zero], best.type))
        else:
            found = resolved(term.args[0])
        return done.setdefault(term, found)

    return resolved


def _passes_signs(term: Term) -> bool:
    if term.op == "arith.cmpf":
        return term.args[0].op == "math.copysign"
    return term.op not in _BLIND and not (term.op == "reduce" and term.data == "add")


def with_shortcut(a: Algebra, total: Term) -> Term | None:
    """A search for the winning zero, with a second form for when no best value is zero."""
    if total.op != "reduce" or total.type != I64 or len(total.args) > 2:
        return None
    for part in conjuncts(total.args[0]):
        is_zero = part.op == "arith.cmpf" and part.data == "oeq" and part.args[1].number == 0
        if is_zero and part.is_data and part.dims.isdisjoint(total.bound):
            nowhere = a.reduce("and", in_order(part.dims), a.true, a.negation(part))
            args = [*total.args, nowhere, a.neutral(total.data, I64)]
            return a.make("reduce", args, I64, total.data, total.bound)
    return None


def is_skipped(term: Term) -> bool:
    """Whether it is such a search, which seldom runs."""
    return term.op == "reduce" and len(term.args) > 2 and term.args[3].op == "const"
