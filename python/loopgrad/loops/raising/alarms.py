"""One test that stands for all the checks of a nest.

If it fails, the loops run as they were written, for their checks alone. So the error is the first
that they would meet, and a false alarm costs only time.

A check on a term of a large sum is not tested by itself, which would compute the terms twice. The
sum is tested for being finite. Most failures show there anyway, and the others are made to.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from loopgrad.loops.raising.symbolic import signs
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.terms import Term, conjuncts, in_order, under

# The ops whose result is not finite if an operand is not. A quotient is one for its dividend.
_KEEP_INFINITY = frozenset(
    [f"arith.{x}" for x in ("addf", "subf", "mulf", "negf", "extf", "truncf")]
    + [f"math.{x}" for x in ("absf", "sqrt", "log", "sin", "cos")]
)
_KEEP_NAN = _KEEP_INFINITY | {"arith.divf", "math.exp", "math.tanh", "math.erf"}


class Check(NamedTuple):
    """The nest raises an error unless `condition` holds wherever `mask` does."""

    dims: tuple[Term, ...]
    """Those of the loops around it."""
    mask: Term
    condition: Term


def _surfacing(term: Term, *, nan: bool) -> set[Term]:
    """The terms whose NaN, or whose infinity too, keeps another from being finite."""
    found, pending = {term}, [term]
    while pending:
        each = pending.pop()
        passes = each.op in (_KEEP_NAN if nan else _KEEP_INFINITY)
        args = each.args if passes else each.args[:1] if each.op == "arith.divf" else ()
        pending += (new := set(args) - found)
        found |= new
    return found


def _shows_failure(a: Algebra, total: Term, check: Check) -> bool:
    """Whether a sum is not finite if a check fails."""
    mask, term = total.args
    if not set(conjuncts(mask)) <= set(conjuncts(check.mask)):
        return False

    def operand(op: Term) -> Term:
        """An op's last operand, where the check's mask holds."""
        value = op.args[-1]
        if value.op == "arith.select" and {*conjuncts(value.args[0])} <= {*conjuncts(check.mask)}:
            return value.args[1]
        return value

    def is_infinite(x: Term) -> Term:
        return a.test("eq", a.operation("math.absf", [x], x.type), a.const(math.inf, x.type))

    failure = set(conjuncts(a.negation(check.condition)))
    for x in in_order(_surfacing(term, nan=True)):
        if x.op == "math.sqrt" and a.test("lt", operand(x), a.const(0, x.type)) in failure:
            return True
    for x in in_order(_surfacing(term, nan=False)):
        zero = a.const(0, x.type)
        if x.op == "math.log" and a.test("le", operand(x), zero) in failure:
            return True
        if x.op == "arith.divf":
            divides = a.operation("arith.cmpf", [operand(x), zero], check.mask.type, "une")
            if a.negation(divides) in failure or a.test("eq", operand(x), zero) in failure:
                return True
        if x.op.startswith("math.") and is_infinite(x) in failure:
            return True
    return False


def _everywhere(a: Algebra, mask: Term, condition: Term) -> Term:
    return a.reduce("and", in_order(mask.dims | condition.dims), mask, condition)


def products_are_normal(a: Algebra, roots: Sequence[Term]) -> Term:
    """Whether no product of floats has overflowed, underflowed or vanished.

    If one has, the order of its factors may matter, so the loops as written give the results.
    """
    tests = []
    for total in under(roots):
        if total.op == "reduce" and total.data == "mul" and total.type.is_float:
            size, limits = a.operation("math.absf", [total], total.type), total.type.finfo
            least, most = (a.const(float(x), total.type) for x in (limits.tiny, limits.max))
            is_normal = a.both(a.test("ge", size, least), a.test("le", size, most))
            tests.append(_everywhere(a, a.true, is_normal))
    return a.all(tests)


def _carrier(sums: Sequence[Term], check: Check) -> Term | None:
    """A sum that has a term for each point of a check, and that shares work with it."""
    dims, parts = check.mask.dims | check.condition.dims, under([check.mask, check.condition])
    work = {x for x in parts if x.type.is_float and x.op != "read" and x.dims == dims}
    for total in sums:
        if dims <= total.dims.union(total.bound) and dims.intersection(total.bound):
            if total not in parts and not work.isdisjoint(under([total])):
                return total
    return None


def _outermost(sums: Sequence[Term], total: Term, check: Check) -> Term:
    """The last sum that is not finite if one of its parts is not, where a check's mask holds.

    A test of the parts would keep the nested sums from being joined, narrowed and peeled as one.
    """
    for outer in sums:
        mask, term = outer.args
        is_around = outer.dims.union(outer.bound) == total.dims
        if is_around and set(conjuncts(mask)) <= set(conjuncts(check.mask)):
            if total in _surfacing(term, nan=False):
                total = outer
    return total


def alarm(
    a: Algebra, checks: Sequence[Check], roots: Sequence[Term]
) -> tuple[Term, Callable[[Term], Term]]:
    """A condition that holds only if all checks do, and a rewrite to apply to it and the roots."""
    sums = [x for x in under(roots) if x.op == "reduce" and x.data == "add" and x.type.is_float]
    tests: list[Term] = []
    poisons: dict[Term, Term] = {}
    decided = signs.decider(a)
    for check in dict.fromkeys(x._replace(condition=decided(x.condition)) for x in checks):
        if check.condition is a.true:
            continue
        total = _carrier(sums, check) if check.dims and check.condition.dims else None
        if total is None:
            tests.append(_everywhere(a, check.mask, check.condition))
            continue
        if not _shows_failure(a, total, check):
            a.needs_points |= not total.dims.union(total.bound).issuperset(check.dims)
            passes = a.either(a.negation(check.mask), check.condition)
            poisons[total] = a.both(poisons.get(total, a.true), passes)
        total = _outermost(sums, total, check)
        size = a.operation("math.absf", [total], total.type)
        outer = a.all(x for x in conjuncts(check.mask) if x.dims <= total.dims)
        tests.append(_everywhere(a, outer, a.test("lt", size, a.const(math.inf, total.type))))

    done: dict[Term, Term] = {}

    def poisoned(term: Term) -> Term:
        if term not in done:
            args = tuple(map(poisoned, term.args))
            done[term] = term if args == term.args else a.rebuilt(term, args)
            if term in poisons:
                # Added, and not selected, the NaN costs a derivative nothing.
                zero, nan = a.const(0, term.type), a.const(math.nan, term.type)
                parts = (
                    a.select(args[0], args[1], zero),
                    a.select(poisoned(poisons[term]), zero, nan),
                )
                done[term] = a.reduce("add", term.bound, a.true, a.combine("add", *parts))
        return done[term]

    return a.all(tests), poisoned if poisons else lambda term: term
