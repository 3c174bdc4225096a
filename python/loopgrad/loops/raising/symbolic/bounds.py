"""Linear forms of integer terms, their bounds, and what the raised code assumes about them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from loopgrad.dtypes import I64
from loopgrad.ir.index import HIGHEST, LOWEST, Range, fits, product_range, wrapped
from loopgrad.loops.raising.symbolic.terms import Pool, Term, conjuncts, in_order, under

Form = tuple[dict[Term, int], int]
"""Some terms that are not sums, with their factors, and an offset."""

LARGE = 2**48
"""More than any array's extent, and than the iterations of any nest that ends."""
ANY = LOWEST, HIGHEST
_TYPICAL_EXTENT = 256


def form(term: Term) -> Form:
    if term.op == "linear":
        factors, offset = term.data
        return dict(zip(term.args, factors, strict=True)), offset
    return ({}, term.data) if term.op == "const" else ({term: 1}, 0)


def is_affine(term: Term) -> bool:
    """Whether it is a weighted sum of dimensions, plus an invariant."""
    return all(atom.op == "dim" or atom.is_invariant for atom in form(term)[0])


def points(dims: Iterable[Term]) -> int:
    """The size of a box, with a guess for each extent that is known only at run time."""
    extents = (d.extent.number for d in dims)
    return math.prod(_TYPICAL_EXTENT if n is None else n for n in extents)


class Bounds(Pool):
    def __init__(self) -> None:
        super().__init__()
        self.ranges: dict[Term, Range] = {}
        """The known ranges of leaves."""
        self.facts: list[Term] = []
        """The conditions under which the code that is being evaluated runs."""
        self.assumed: dict[Term, None] = {}
        """Invariant integers. The raised code may run only if none is negative."""
        self.extents: dict[Term, None] = {}
        """The run-time extents of the dimensions."""
        self.needs_points = False
        """Whether the raised code may run only if none of those is zero."""
        self._spans: dict[Term, Range] = {}
        self._unbounded: set[Term] = set()
        """The invariants whose span holds only if it is assumed."""

    # Linear forms. They are exact modulo 2**64, as the machine's arithmetic is.

    def linear(self, *weighted: tuple[int, Term], offset: int = 0) -> Term:
        factors: dict[Term, int] = {}
        for weight, term in weighted:
            parts, constant = form(term)
            offset += weight * constant
            for atom, factor in parts.items():
                factors[atom] = wrapped(factors.get(atom, 0) + weight * factor)
        atoms, offset = in_order(x for x in factors if factors[x]), wrapped(offset)
        if not atoms:
            return self.const(offset)
        if len(atoms) == 1 and factors[atoms[0]] == 1 and not offset:
            return atoms[0]
        return self.make("linear", atoms, I64, (tuple(factors[x] for x in atoms), offset))

    def plus(self, left: Term, right: Term, offset: int = 0) -> Term:
        return self.linear((1, left), (1, right), offset=offset)

    def minus(self, left: Term, right: Term, offset: int = 0) -> Term:
        return self.linear((1, left), (-1, right), offset=offset)

    def shifted(self, term: Term, offset: int) -> Term:
        return self.linear((1, term), offset=offset)

    # Bounds in numbers.

    def span(self, term: Term) -> Range:
        """The range of an integer. For a sum that may wrap around, it exceeds 64 bits."""
        if term not in self._spans:
            found = self.ranges.get(term) or self._span(term)
            if term.op != "linear" and (found == ANY or not fits(found)):
                found = ANY
                if term.is_invariant:
                    self._unbounded.add(term)
                    found = -LARGE, LARGE
            self._spans[term] = found
        return self._spans[term]

    def _span(self, term: Term) -> Range:
        op, args = term.op, term.args
        if term.type != I64:
            return term.type.lowest, term.type.highest
        if op in ("const", "linear"):
            parts, offset = form(term)
            spans = [product_range((n, n), self.span(x)) for x, n in parts.items()]
            return offset + sum(x for x, _ in spans), offset + sum(x for _, x in spans)
        if op == "dim":
            return 0, max(0, self.span(term.extent)[1] - 1)
        if op == "reduce":
            if term.data in ("max", "min") and fits(inner := self.span(args[1])):
                return (LOWEST, inner[1]) if term.data == "max" else (inner[0], HIGHEST)
            return self._sum_span(term) if term.data == "add" else ANY
        if op in ("read", "load", "table") or not all(
            x.type.is_integer or x.type.is_bool for x in args
        ):
            return ANY
        spans = [each if fits(each) else ANY for each in map(self.span, args)]
        lows, highs = [x for x, _ in spans], [x for _, x in spans]
        if op == "arith.select":
            return min(lows[1:]), max(highs[1:])
        if op in ("arith.maxsi", "arith.minsi"):
            pick = max if op == "arith.maxsi" else min
            return pick(lows), pick(highs)
        if op == "arith.muli":
            return product_range(*spans)
        if op == "mod":
            return 0, max(0, highs[1] - 1)
        if op == "wrap":
            return min(0, lows[0] + lows[1]), max(highs[0], highs[1] - 1)
        if op in ("arith.divui", "arith.divsi") and lows[0] >= 0 and lows[1] > 0:
            return lows[0] // highs[1], highs[0] // lows[1]
        if op == "arith.extui":
            return 0, 2 ** args[0].type.bits - 1
        return spans[0] if op == "arith.extsi" and not args[0].type.is_bool else ANY

    def _sum_span(self, term: Term) -> Range:
        """The range of a sum and of its partial sums."""
        count = math.prod(self.span(d.extent)[1] for d in term.bound)
        low, high = product_range((0, count), self.span(term.args[1]))
        most = LARGE * self._step(term)
        return max(low, -most), min(high, most)

    def _step(self, term: Term) -> int:
        """The most that one iteration of the innermost loop adds to a sum."""
        if term.op == "reduce" and term.data == "add":
            return self._step(term.args[1])
        if term.op == "arith.select":
            return max(map(self._step, term.args[1:]))
        if term.op == "linear":
            parts, offset = form(term)
            return abs(offset) + sum(abs(n) * self._step(x) for x, n in parts.items())
        return max(map(abs, self.span(term)))

    def is_exact(self, *terms: Term) -> bool:
        """Whether these integers are small enough to reason about. If so, that is then assumed."""
        if not all(-(2**61) < low and high < 2**61 for low, high in map(self.span, terms)):
            return False
        for each in under(terms, lambda x: x.type == I64 and x.op not in ("read", "load")):
            if each in self._unbounded:
                self.assumed[self.shifted(each, LARGE)] = None
                self.assumed[self.linear((-1, each), offset=LARGE)] = None
        return True

    # Bounds in invariants.

    def lowest(self, term: Term) -> Term:
        """An invariant that an integer is never below."""
        parts, offset = form(term)
        limits = ((n, self._limit(x, upper=n < 0)) for x, n in parts.items())
        return self.linear(*limits, offset=offset)

    def highest(self, term: Term) -> Term:
        return self.linear((-1, self.lowest(self.linear((-1, term)))))

    def _limit(self, atom: Term, *, upper: bool) -> Term:
        if atom.is_invariant:
            return atom
        if upper and atom.op == "dim":
            return self.shifted(atom.extent, -1)
        if upper and atom.op == "mod" and atom.args[1].is_invariant:
            return self.shifted(atom.args[1], -1)
        if atom.op == ("arith.minsi" if upper else "arith.maxsi"):
            if limit := next((x for x in atom.args if x.is_invariant), None):
                return limit
        return self.const(self.span(atom)[upper])

    # Proofs.

    @contextmanager
    def given(self, condition: Term) -> Iterator[None]:
        """Simplify as if a condition held. The terms are then right only where it does."""
        count = len(self.facts)
        self.facts += conjuncts(condition)
        try:
            yield
        finally:
            del self.facts[count:]

    def _slacks(self, term: Term) -> list[Term]:
        """The integer, less each sum of up to two others that the facts say are not negative."""
        atoms = form(term)[0].keys()
        known = [x.args[0] for x in self.facts if x.op == "nonneg"]
        near = [x for x in known if not atoms.isdisjoint(form(x)[0])]
        once = [self.minus(term, x) for x in near]
        twice = (
            self.minus(rest, x)
            for rest, x in itertools.product(once, known)
            if any(n * form(rest)[0].get(atom, 0) > 0 for atom, n in form(x)[0].items())
        )
        return [term, *once, *twice]

    def holds(self, term: Term) -> bool:
        """Whether an exact integer is certainly not negative."""
        low, high = self.span(term)
        if low >= 0 or high < 0:
            return low >= 0
        slacks = self._slacks(term)
        return any(self._is_certain(self.lowest(x)) for x in slacks if fits(self.span(x)))

    def _is_certain(self, invariant: Term) -> bool:
        low, high = self.span(invariant)
        if low >= 0 or high < 0:
            return low >= 0
        atoms = form(invariant)[0].keys()
        known = [*self.assumed, *(self.shifted(n, -1) for n in self.extents)]
        for each in known:
            if not atoms.isdisjoint(form(each)[0]):
                if self.span(self.minus(invariant, each))[0] >= 0:
                    self.needs_points = True
                    return True
        return False

    def least(self, term: Term) -> Term:
        """As `lowest`, but a fact may stand in for the dimensions' extents."""
        slacks = self._slacks(term)
        return self.lowest(next((x for x in slacks if x.is_invariant), term))

    def assume(self, term: Term) -> bool:
        """Make sure that an integer is not negative, if need be by a test ahead of the nest.

        Returns False if there is no such test that can pass.
        """
        if term.is_data or not self.is_exact(term):
            return False
        if self.holds(term):
            return True
        least = self.least(term)
        if not is_affine(term) or self.span(least)[1] < 0:
            return False
        self.assumed[least] = None
        return True

    def new_dim(self, extent: Term) -> Term:
        """A dimension of an invariant extent."""
        if extent.number is None and extent not in self.extents:
            self.is_exact(extent)
            self.needs_points |= self.span(extent)[0] < 0
            self.extents[extent] = None
        return self.dim(extent)

    def most_points(self, dims: Iterable[Term]) -> int:
        """As `points`, but no guess exceeds what the assumptions leave for an extent."""

        def guess(extent: Term) -> int:
            limits = (self.span(self.plus(extent, x))[1] for x in self.assumed)
            return min(_TYPICAL_EXTENT, self.span(extent)[1], *limits)

        return math.prod(d.extent.number or guess(d.extent) for d in dims)

    def precondition(self) -> list[Term]:
        """The integers that must not be negative for the raised code to be right."""
        found = list(self.assumed)
        if found or self.needs_points:
            found += [self.shifted(n, -1) for n in self.extents if self.span(n)[0] < 1]
        return list(dict.fromkeys(found))
