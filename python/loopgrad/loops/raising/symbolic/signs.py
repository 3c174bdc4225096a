"""Comparisons of floats with zero that the form of a term decides."""

from __future__ import annotations

from collections.abc import Callable

from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.terms import Term

# What is known of a float, unless it is NaN. Each says more than the one before it.
_ANY, _NOT_NEGATIVE, _POSITIVE = range(3)
# For a comparison with zero: what must be known, and the outcome, which is that for NaN too.
_DECIDED = {
    "olt": (_NOT_NEGATIVE, False),
    "ole": (_POSITIVE, False),
    "oeq": (_POSITIVE, False),
    "uge": (_NOT_NEGATIVE, True),
    "ugt": (_POSITIVE, True),
    "une": (_POSITIVE, True),
}


def _sign(term: Term, of: Callable[[Term], int]) -> int:
    op, args = term.op, term.args
    if op == "const":  # Some hardware takes a subnormal number for zero.
        is_normal = term.data >= float(term.type.finfo.tiny)
        return _POSITIVE if is_normal else _NOT_NEGATIVE if term.data >= 0 else _ANY
    if op in ("math.absf", "math.sqrt", "math.exp"):
        return max(_NOT_NEGATIVE, of(args[0]))
    if op == "arith.extf":
        return of(args[0])
    if op == "arith.select":
        return min(map(of, args[1:]))
    if op == "arith.maximumf":
        return max(map(of, args))
    if op == "arith.addf":
        return min(map(of, args)) and max(map(of, args))
    # These may be zero whatever their operands are: they underflow, or a sum has no terms.
    if op == "arith.mulf":
        return _NOT_NEGATIVE if args[0] is args[1] or all(map(of, args)) else _ANY
    if op == "arith.divf" and of(args[1]) == _POSITIVE:  # `1 / -0.0` is negative.
        return min(_NOT_NEGATIVE, of(args[0]))
    if op == "arith.truncf" or (op == "reduce" and term.data == "add"):
        return min(_NOT_NEGATIVE, of(args[-1]))
    return _ANY


def decider(a: Algebra) -> Callable[[Term], Term]:
    """A function that replaces the decided comparisons in a condition with constants."""
    signs: dict[Term, int] = {}

    def sign(term: Term) -> int:
        if term not in signs:
            signs[term] = _sign(term, sign)
        return signs[term]

    def rule(term: Term) -> Term | None:
        if term.op != "arith.cmpf" or term.data not in _DECIDED or term.args[1].number != 0:
            return None
        needed, outcome = _DECIDED[term.data]
        return a.const(outcome, term.type) if sign(term.args[0]) >= needed else None

    return a.rewriter(rule, lambda x: x.op in ("and", "not", "arith.cmpf"))
