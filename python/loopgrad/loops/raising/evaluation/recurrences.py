"""Closed forms for the scalars that a loop carries: reductions, selections and last values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from loopgrad.dtypes import BOOL, I64
from loopgrad.ir import generic
from loopgrad.ir.index import HIGHEST
from loopgrad.loops.raising import zeros
from loopgrad.loops.raising.evaluation.domains import Domain
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import form
from loopgrad.loops.raising.symbolic.terms import Refusal, Term, conjuncts, under

DEPENDENT = "an iteration uses what an earlier one computed"
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_FEW, _FEW_TERMS = 4, 320


class Recurrence(NamedTuple):
    """A carried scalar, or the elements of a tensor that all iterations update."""

    before: Term
    """Its value at the start of an iteration."""
    after: Term
    init: Term


def _containing(term: Term, part: Term) -> Callable[[Term], bool]:
    """Tells whether each term under `term` contains `part`, which has holes."""
    found = {part}
    for each in under([term], lambda x: x is not part and x.holes >= part.holes):
        if not found.isdisjoint(each.args):
            found.add(each)
    return found.__contains__


def increment(a: Algebra, after: Term, before: Term) -> tuple[str, Term] | None:
    """A kind of reduction, and the term that it combines `before` with to give `after`."""
    contains = _containing(after, before)

    def split(term: Term, kind: str) -> Term | None:
        neutral = a.neutral(kind, term.type)

        def joined(inner: Term, rest: Term) -> Term | None:
            first = split(inner, kind)
            return first and (rest if first is neutral else a.combine(kind, first, rest))

        if term is before:
            return neutral
        inner = [x for x in term.args if contains(x)]
        rest = [x for x in term.args if not contains(x)]
        if term.op == "arith.select" and len(inner) == 2 and not contains(term.args[0]):
            chosen, otherwise = (split(x, kind) for x in inner)
            return chosen and otherwise and a.select(term.args[0], chosen, otherwise)
        if len(inner) != 1:
            return None
        if term.op == generic.combiner(kind, term.type):
            return joined(inner[0], rest[0])
        if kind == "add" and term.op == "arith.subf" and inner[0] is term.args[0]:
            return joined(inner[0], a.operation("arith.negf", rest, term.type))
        if kind == "add" and term.op == "linear" and form(term)[0][inner[0]] == 1:
            return joined(inner[0], a.minus(term, inner[0]))
        if kind == "and" and term.op == "and":
            return joined(inner[0], a.all(rest))
        if kind == "or" and term.op == "not" and inner[0].op == "and":
            parts = [a.negation(x) for x in inner[0].args]
            mine = [x for x, part in zip(parts, inner[0].args, strict=True) if contains(part)]
            others = [x for x in parts if x not in mine]
            return joined(mine[0], a.either(*others)) if len(mine) == 1 else None
        return None

    for kind in ("and", "or") if after.type == BOOL else ("add", "mul", "max", "min"):
        if (found := split(after, kind)) is not None:
            return kind, found
    return None


def _assignment(a: Algebra, after: Term, before: Term) -> tuple[Term, Term]:
    """A condition and a value, such that `after` is `value if condition else before`."""
    if after is before:
        return a.false, before
    if after.op == "arith.select" and any(map(_containing(after, before), after.args[1:])):
        test, *sides = after.args
        (first, chosen), (second, otherwise) = (_assignment(a, x, before) for x in sides)
        condition = a.select(test, first, second)
        if a.false in (first, second):
            return condition, otherwise if first is a.false else chosen
        return condition, a.select(test, chosen, otherwise)
    if after.op == "not" and a.negation(before) in conjuncts(after.args[0]):  # before or ...
        return a.negation(a.all(set(conjuncts(after.args[0])) - {a.negation(before)})), a.true
    return a.true, after


def _beats(a: Algebra, condition: Term, value: Term, best: Term) -> str | None:
    """The predicate by which a condition compares `value` to `best`, if it is such a test."""
    for predicate, mirrored in (("lt", "gt"), ("gt", "lt"), ("le", "ge"), ("ge", "le")):
        if condition in (a.test(predicate, value, best), a.test(mirrored, best, value)):
            return predicate
    return None


class Solver:
    """Solves the recurrences of one loop."""

    def __init__(self, a: Algebra, domain: Domain, holes: Set[Term], is_derived: bool) -> None:
        self._a, self._domain, self._holes, self._is_derived = a, domain, holes, is_derived
        self._winners: dict[Term, tuple[Term, Term]] = {}
        """For the condition of a selection: whether it ever holds, and where it last does."""
        self._selected: dict[tuple[Term, Term, Term], Term] = {}
        """For its condition, its value and its start: the result."""

    def _is_closed(self, *terms: Term) -> bool:
        return all(self._holes.isdisjoint(term.holes) for term in terms)

    def _reduce(self, kind: str, mask: Term, term: Term) -> Term:
        return self._a.reduce(kind, [self._domain.dim], self._a.both(self._domain.mask, mask), term)

    def solve(self, recurrences: Sequence[Recurrence]) -> list[Term]:
        """The value of each after the loop."""
        solved = {each: self._reduction(each) or self._selection(each) for each in recurrences}
        return [solved[each] or self._last_value(each) for each in recurrences]

    def _reduction(self, each: Recurrence) -> Term | None:
        if each.after is each.before:
            return each.init
        found = increment(self._a, each.after, each.before)
        if found is None or not self._is_closed(found[1]):
            return None
        kind, term = found
        return self._a.combine(kind, each.init, self._reduce(kind, self._a.true, term))

    def _selection(self, each: Recurrence) -> Term | None:
        """`if value < best: best = value`. A tie goes to one iteration, and a NaN never wins.

        With `if not best <= value`, as in `min(value, best)`, a NaN wins and then loses to whatever
        comes next. So the search starts again there.
        """
        a, dim = self._a, self._domain.dim
        condition, value = _assignment(a, each.after, each.before)
        mask, test = self._parts(condition)
        if test is None or not self._is_closed(value) or value.type == BOOL:
            return None
        restarts = None
        if test.op == "not":
            stays, test = self._parts(test.args[0])
            restarts = a.both(mask, a.negation(a.both(stays, a.is_number(value))))
        if test is None or (predicate := _beats(a, test, value, each.before)) is None:
            return None
        mask = a.both(mask, a.is_number(value))
        if restarts:
            start = self._reduce("max", restarts, dim)
            mask = a.both(mask, a.make("arith.cmpi", [dim, start], BOOL, "sge"))
        order = _NEGATED[predicate] if restarts else predicate
        kind, is_strict = "min" if order[0] == "l" else "max", order[1] == "t"
        best = self._reduce(kind, mask, value)
        ties = a.both(mask, a.test("eq", value, best))
        place = self._reduce("min" if is_strict else "max", ties, dim)
        exists = self._exists(place)
        if self._is_derived and value.type.is_float:  # A reduction would share the derivative.
            best = a.select(exists, self._at(place, value), a.neutral(kind, value.type))
        if value.type.is_float and zeros.may_be_negative_zero(value):
            in_order = None if restarts else self._one_by_one(kind, predicate, mask, value)
            best = in_order or zeros.signed(a, best, value, dim, ties, is_first=is_strict)
        if restarts:
            if value.type.is_float:
                best = a.select(exists, best, a.const(math.nan, value.type))
            place, is_new = a.select(exists, place, start), self._exists(start)
            loses = a.both(a.negation(is_new), a.test(predicate, best, each.init))
            wins = a.both(a.either(exists, is_new), a.negation(loses))
        else:
            wins = a.both(a.test(predicate, best, each.init), a.true if is_strict else exists)
        self._winners[condition] = wins, place
        self._selected[condition, value, each.init] = a.select(wins, best, each.init)
        return self._selected[condition, value, each.init]

    def _one_by_one(self, kind: str, predicate: str, mask: Term, value: Term) -> Term | None:
        """The best of a few simple values, as of a pooling window, found as the loop finds it."""
        a, dim = self._a, self._domain.dim
        count, mask = dim.extent.number, a.both(self._domain.mask, mask)
        parts = [x for x in under([mask, value]) if dim in x.dims]
        if count is None or count > _FEW or dim is a.outermost or any(x.bound for x in parts):
            return None
        if count * len(parts) > _FEW_TERMS:
            return None
        best = a.neutral(kind, value.type)
        for k in range(count):
            holds, each = (a.substitute(x, {dim: a.const(k)}) for x in (mask, value))
            holds = a.all(x for x in conjuncts(holds) if x is not a.is_number(each))
            best = a.select(a.both(holds, a.test(predicate, each, best)), each, best)
        return best

    def _parts(self, condition: Term) -> tuple[Term, Term | None]:
        """What a conjunction says apart from the carried values, and its one part about them."""
        tests = [x for x in conjuncts(condition) if not self._is_closed(x)]
        rest = self._a.all(x for x in conjuncts(condition) if x not in tests)
        return rest, tests[0] if len(tests) == 1 else None

    def _exists(self, place: Term) -> Term:
        """Whether the first or last point at which something holds is one."""
        a = self._a
        return a.make("arith.cmpi", [place, a.const(HIGHEST)], BOOL, "ult")

    def _at(self, place: Term, term: Term) -> Term:
        """A term at one point of the loop."""
        a, dim = self._a, self._domain.dim
        if dim not in term.dims or (not term.is_data and not term.type.is_float):
            inside = a.extreme(
                "min", a.extreme("max", place, a.const(0)), a.shifted(dim.extent, -1)
            )
            return a.substitute(term, {dim: inside})
        is_there = a.make("arith.cmpi", [dim, place], BOOL, "eq")
        return a.reduce("or" if term.type == BOOL else "add", [dim], is_there, term)

    def _last_value(self, each: Recurrence) -> Term:
        a, domain = self._a, self._domain
        condition, value = _assignment(a, each.after, each.before)
        if not self._is_closed(value):
            raise Refusal(DEPENDENT)
        if (condition, value, each.init) in self._selected:
            return self._selected[condition, value, each.init]
        if condition in self._winners:
            wins, place = self._winners[condition]
            return a.select(wins, self._at(place, value), each.init)
        if not self._is_closed(condition):
            raise Refusal(DEPENDENT)
        if domain.dim in condition.dims:
            place = self._reduce("max", condition, domain.dim)
            return a.select(self._exists(place), self._at(place, value), each.init)
        runs = a.nonneg(a.shifted(domain.trips, -1))
        last = a.substitute(value, {domain.dim: domain.last(a)})
        return a.select(a.both(runs, condition), last, each.init)


def as_update(a: Algebra, value: Term, old: Term) -> tuple[str, Term] | None:
    """As `increment`, for an element of a carried tensor, if that keeps the order of the ops."""
    if not old.holes:
        return None
    if value.type == I64 and form(old)[0].items() <= form(value)[0].items():
        return "add", a.minus(value, old)
    return increment(a, value, old) if old in value.args and value.op != "arith.select" else None
