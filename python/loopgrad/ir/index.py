"""Arithmetic on `index` values that folds what it can prove.

Each result remembers its range and its linear form. Ranges remove bounds and overflow checks;
linear forms show that a slice such as `x[i : i + 3]` has a static length.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import walk

if TYPE_CHECKING:
    from loopgrad.ir.builder import Builder

Index: TypeAlias = "int | ir.Value"
Range = tuple[int, int]
_Linear = tuple[dict[ir.Value, int], int]

LOWEST, HIGHEST = -(2**63), 2**63 - 1
_MAX_TERMS = 8


def fits(span: Range) -> bool:
    return span[0] >= LOWEST and span[1] <= HIGHEST


def wrapped(number: int) -> int:
    """What 64-bit arithmetic makes of a number."""
    return (number - LOWEST) % 2**64 + LOWEST


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def product_range(left: Range, right: Range) -> Range:
    corners = [x * y for x in left for y in right]
    return min(corners), max(corners)


class IndexMath:
    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._ranges: dict[ir.Value, Range] = {}
        self._forms: dict[ir.Value, _Linear] = {}
        self._constants: dict[int, ir.Value] = {}
        self._ceilings: dict[ir.Value, _Linear] = {}
        """For some loop indices, the largest value of each. Inner loops come later."""

    def value(self, x: Index) -> ir.Value:
        if not isinstance(x, int):
            return x
        if x not in self._constants:
            self._constants[x] = self._b.constant(x, INDEX)
        return self._constants[x]

    def fold(self, x: Index) -> Index:
        """An int if `x` is a constant."""
        known = None if isinstance(x, int) else self._b.known(x)
        return x if known is None else int(known)

    def range(self, x: Index) -> Range:
        x = self.fold(x)
        return (x, x) if isinstance(x, int) else self._ranges.get(x, (LOWEST, HIGHEST))

    def assume(self, x: Index, low: int, high: int) -> Index:
        """Record a range that holds wherever `x` is used from now on."""
        if not isinstance(x, int):
            known = self.range(x)
            self._ranges[x] = max(low, known[0]), min(high, known[1])
        return x

    def assume_below(self, x: ir.Value, limit: Index) -> None:
        """Record that `0 <= x < limit` wherever `x` is used from now on."""
        op = None if isinstance(limit, int) else walk.definer(limit, "arith.maxsi")
        if op is not None and is_(self.fold(op.operands[1]), 0):
            limit = op.operands[0]  # The limit is positive, since `x` is below it.
        self._ceilings[x] = self._combine((1, limit), (-1, 1))

    def _highest(self, terms: dict[ir.Value, int], constant: int) -> int:
        """An upper bound of a linear form, in which each loop index is at its ceiling."""
        terms = dict(terms)
        for index, (parts, offset) in reversed(self._ceilings.items()):
            if (weight := terms.get(index, 0)) > 0:
                del terms[index]
                constant += weight * offset
                for atom, factor in parts.items():
                    terms[atom] = terms.get(atom, 0) + weight * factor
        return constant + sum(product_range((n, n), self.range(x))[1] for x, n in terms.items())

    def _form(self, x: Index) -> _Linear:
        x = self.fold(x)
        return ({}, x) if isinstance(x, int) else self._forms.get(x) or ({x: 1}, 0)

    def linear(self, x: Index) -> _Linear:
        """Some values with their factors, and a constant, whose sum it is."""
        return self._form(x)

    def _combine(self, *weighted: tuple[int, Index]) -> _Linear:
        terms: dict[ir.Value, int] = {}
        constant = 0
        for weight, x in weighted:
            parts, offset = self._form(x)
            constant += weight * offset
            for atom, factor in parts.items():
                terms[atom] = terms.get(atom, 0) + weight * factor
        return {atom: factor for atom, factor in terms.items() if factor}, constant

    def span(self, *weighted: tuple[int, Index]) -> Range:
        """The range of a weighted sum, in unbounded integers."""
        terms, constant = self._combine(*weighted)
        estimates = (
            [(constant, constant)]
            + [product_range((factor, factor), self.range(x)) for x, factor in terms.items()],
            [product_range((weight, weight), self.range(x)) for weight, x in weighted],
        )
        least = max(sum(low for low, _ in parts) for parts in estimates)
        most = min(sum(high for _, high in parts) for parts in estimates)
        if self._ceilings and not self._ceilings.keys().isdisjoint(terms):
            least = max(least, -self._highest({x: -n for x, n in terms.items()}, -constant))
            most = min(most, self._highest(terms, constant))
        return least, most

    def _linear(
        self, name: str, x: Index, y: Index, exact: bool, *weighted: tuple[int, Index]
    ) -> Index:
        terms, constant = self._combine(*weighted)
        if not terms:
            return wrapped(constant)
        if not constant and list(terms.values()) == [1]:
            return next(iter(terms))
        result = self._b.arith(name, self.value(x), self.value(y))
        span = self.span(*weighted)
        if exact or fits(span):
            self.assume(result, *span)
            if len(terms) <= _MAX_TERMS:
                self._forms[result] = terms, constant
        return result

    # With `exact`, the caller vouches that the result does not wrap around.

    def add(self, x: Index, y: Index, *, exact: bool = True) -> Index:
        x, y = self.fold(x), self.fold(y)
        if is_(x, 0) or is_(y, 0):
            return y if is_(x, 0) else x
        return self._linear("addi", x, y, exact, (1, x), (1, y))

    def sub(self, x: Index, y: Index, *, exact: bool = True) -> Index:
        return x if is_(self.fold(y), 0) else self._linear("subi", x, y, exact, (1, x), (-1, y))

    def mul(self, x: Index, y: Index, *, exact: bool = True) -> Index:
        x, y = self.fold(x), self.fold(y)
        if isinstance(x, int):
            x, y = y, x
        if isinstance(y, int):
            return x if y == 1 else self._linear("muli", x, y, exact, (y, x))
        span = product_range(self.range(x), self.range(y))
        result = self._b.arith("muli", x, y)
        return self.assume(result, *span) if exact or fits(span) else result

    def sum(self, terms: Iterable[Index]) -> Index:
        total: Index = 0
        for term in terms:
            total = self.add(total, term)
        return total

    def product(self, factors: Iterable[Index]) -> Index:
        total: Index = 1
        for factor in factors:
            total = self.mul(total, factor)
        return total

    def divide(self, x: Index, y: Index) -> Index:
        """The quotient of a non-negative `x` by a positive `y`, rounded down."""
        x, y = self.fold(x), self.fold(y)
        if isinstance(x, int) and isinstance(y, int):
            return x // y
        if is_(y, 1):
            return x
        most = self.range(x)[1] // max(1, self.range(y)[0])
        return self.assume(self._b.arith("divui", self.value(x), self.value(y)), 0, most)

    def remainder(self, x: Index, y: Index) -> Index:
        """The remainder of a non-negative `x` by a positive `y`."""
        x, y = self.fold(x), self.fold(y)
        if isinstance(x, int) and isinstance(y, int):
            return x % y
        result = self._b.arith("remui", self.value(x), self.value(y))
        return self.assume(result, 0, self.range(y)[1] - 1)

    def ceil_divide(self, x: Index, y: Index) -> Index:
        """The quotient of a non-negative `x` by a positive `y`, rounded up."""
        x, y = self.fold(x), self.fold(y)
        if isinstance(x, int) and isinstance(y, int):
            return ceil_div(x, y)
        if is_(y, 1):
            return x
        # The padded dividend may pass HIGHEST. It stays below 2**64, so unsigned division is right.
        padded = self.add(x, self.sub(y, 1), exact=False)
        most = ceil_div(self.range(x)[1], max(1, self.range(y)[0]))
        return self.assume(self._b.arith("divui", self.value(padded), self.value(y)), 0, most)

    def in_words(self, size: Index) -> Index:
        """A number of bytes, rounded up to one or more words of eight."""
        return self.mul(self.max(self.ceil_divide(size, 8), 1), 8)

    def min(self, x: Index, y: Index) -> Index:
        return self._extreme(x, y, largest=False)

    def max(self, x: Index, y: Index) -> Index:
        return self._extreme(x, y, largest=True)

    def _extreme(self, x: Index, y: Index, *, largest: bool) -> Index:
        low, high = self.span((1, x), (-1, y))
        if low >= 0 or high <= 0:
            return self.fold(x if (low >= 0) == largest else y)
        result = self._b.arith("maxsi" if largest else "minsi", self.value(x), self.value(y))
        return self.assume(result, *map(max if largest else min, self.range(x), self.range(y)))

    def select(self, condition: ir.Value, x: Index, y: Index) -> Index:
        result = self.fold(self._b.select(condition, self.value(x), self.value(y)))
        (x_low, x_high), (y_low, y_high) = self.range(x), self.range(y)
        return self.assume(result, min(x_low, y_low), max(x_high, y_high))

    def decide(self, predicate: str, x: Index, y: Index) -> bool | None:
        """The outcome of a comparison, if it is certain."""
        if isinstance(x, int) and isinstance(y, int):
            return bool(getattr(operator, predicate)(x, y))
        low, high = self.span((1, x), (-1, y))
        holds = getattr(operator, predicate)
        outcomes = {holds(gap, 0) for gap in (low, high, max(low, min(0, high)))}
        return outcomes.pop() if len(outcomes) == 1 else None

    def compare(self, predicate: str, x: Index, y: Index) -> ir.Value:
        outcome = self.decide(predicate, x, y)
        if outcome is not None:
            return self._b.constant(outcome, BOOL)
        return self._b.compare(predicate, self.value(x), self.value(y))

    def equal(self, xs: Iterable[Index], ys: Iterable[Index]) -> bool:
        """Whether the two lists are certainly the same."""
        xs, ys = list(xs), list(ys)
        return len(xs) == len(ys) and all(
            self.decide("eq", x, y) for x, y in zip(xs, ys, strict=True)
        )

    def trip_count(self, lower: Index, upper: Index, step: Index) -> Index:
        """How often a loop with a positive step runs. `upper - lower` must fit in 64 bits."""
        return self.ceil_divide(self.max(self.sub(upper, lower, exact=False), 0), step)


def is_(x: Index, number: int) -> bool:
    return isinstance(x, int) and x == number


def static(indices: Iterable[Index]) -> tuple[int | None, ...]:
    """The shape that has these extents."""
    return tuple(n if isinstance(n, int) else None for n in indices)


def dynamic(indices: Iterable[Index]) -> list[ir.Value]:
    return [n for n in indices if not isinstance(n, int)]


def mixed(shape: Iterable[int | None], values: Iterable[Index]) -> list[Index]:
    """The inverse of `static` and `dynamic`."""
    source = iter(values)
    return [next(source) if n is None else n for n in shape]
