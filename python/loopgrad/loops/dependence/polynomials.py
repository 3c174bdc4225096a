"""Polynomials in numbered integer variables, and the conditions that compare them with zero."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

Monomial = tuple[int, ...]
"""The variables that are multiplied, in order. The constant term has none."""


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        total: dict[Monomial, int] = {}
        for monomial, factor in terms:
            total[monomial] = total.get(monomial, 0) + factor
        self.terms: Mapping[Monomial, int] = {key: n for key, n in total.items() if n}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        parts = ("*".join([str(n), *(f"v{x}" for x in key)]) for key, n in self.terms.items())
        return " + ".join(parts) or "0"

    def __add__(self, other: Polynomial | int) -> Polynomial:
        more = [((), other)] if isinstance(other, int) else other.terms.items()
        return Polynomial([*self.terms.items(), *more])

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial((key, n * other) for key, n in self.terms.items())
        return Polynomial(
            (tuple(sorted(left + right)), m * n)
            for left, m in self.terms.items()
            for right, n in other.terms.items()
        )

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def number(self) -> int | None:
        """Its value, if it has no variables."""
        return None if any(self.terms) else self.offset

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    @property
    def variables(self) -> list[int]:
        return list(dict.fromkeys(x for key in self.terms for x in key))

    def rename(self, new: Callable[[int], int]) -> Polynomial:
        return Polynomial((tuple(sorted(map(new, key))), n) for key, n in self.terms.items())

    def divide(self, x: int) -> tuple[Polynomial, Polynomial]:
        """The quotient by a variable, and the terms that lack it."""
        terms = self.terms.items()
        return (
            Polynomial((k[: k.index(x)] + k[k.index(x) + 1 :], n) for k, n in terms if x in k),
            Polynomial((k, n) for k, n in terms if x not in k),
        )

    def substitute(self, x: int, replacement: Polynomial) -> Polynomial:
        if not any(x in key for key in self.terms):
            return self
        quotient, rest = self.divide(x)
        return quotient.substitute(x, replacement) * replacement + rest


def constant(number: int) -> Polynomial:
    return Polynomial([((), number)])


def variable(x: int) -> Polynomial:
    return Polynomial([((x,), 1)])


class Constraint(NamedTuple):
    """That a polynomial is at least zero, or that it is zero."""

    form: Polynomial
    is_equality: bool = False


Case = tuple[Constraint, ...]
"""Constraints that all hold."""
Fact = tuple[Case, ...]
"""Cases of which at least one holds."""

TRUE: Fact = ((),)
FALSE: Fact = ()
_MOST_CASES = 8


def at_least(x: Polynomial, y: Polynomial | int) -> Fact:
    return ((Constraint(x - y),),)


def below(x: Polynomial, y: Polynomial | int) -> Fact:
    return ((Constraint(-x + y - 1),),)


def equal(x: Polynomial, y: Polynomial | int) -> Fact:
    return ((Constraint(x - y, True),),)


def within(x: Polynomial, low: Polynomial | int, end: Polynomial | int) -> Fact:
    return all_of(at_least(x, low), below(x, end))


def all_of(*facts: Fact) -> Fact:
    """The conjunction, or something weaker if that has too many cases."""
    total = TRUE
    for fact in facts:
        if len(total) * len(fact) <= _MOST_CASES:
            total = tuple(left + right for left in total for right in fact)
    return total


def any_of(*facts: Fact) -> Fact:
    cases = tuple(case for fact in facts for case in fact)
    return TRUE if () in cases else cases


def renamed(fact: Fact, new: Callable[[int], int]) -> Fact:
    return tuple(tuple(Constraint(x.rename(new), kind) for x, kind in case) for case in fact)
