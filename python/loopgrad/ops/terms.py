"""IR scalars with Python's operators, so that scalar code reads as formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of


class Term:
    """A float, or the boolean that comparing floats gives."""

    def __init__(self, b: Builder, value: ir.Value) -> None:
        self.b, self.value = b, value

    @property
    def element(self) -> DType:
        return element_of(self.value)

    def _like(self, other: Term | float) -> ir.Value:
        return other.value if isinstance(other, Term) else self.b.like(other, self.value)

    def like(self, other: Term | float) -> Term:
        """`other`, which becomes a constant of this term's type if it is a Python number."""
        return Term(self.b, self._like(other))

    def _arith(self, name: str, left: Term | float, right: Term | float) -> Term:
        return Term(self.b, self.b.arith(name, self._like(left), self._like(right)))

    def __add__(self, other: Term | float) -> Term:
        return self._arith("addf", self, other)

    def __sub__(self, other: Term | float) -> Term:
        return self._arith("subf", self, other)

    def __rsub__(self, other: float) -> Term:
        return self._arith("subf", other, self)

    def __mul__(self, other: Term | float) -> Term:
        return self._arith("mulf", self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return self._arith("divf", self, other)

    def __rtruediv__(self, other: float) -> Term:
        return self._arith("divf", other, self)

    def __neg__(self) -> Term:
        return Term(self.b, self.b.value("arith.negf", [self.value]))

    def __abs__(self) -> Term:
        return self.call("absf")

    def call(self, name: str, *others: Term) -> Term:
        """An op of the math dialect."""
        return Term(self.b, self.b.value(f"math.{name}", [x.value for x in (self, *others)]))

    def apply(self, function: Callable[..., ir.Value], *others: Term) -> Term:
        """A function of `ops.scalar`."""
        return Term(self.b, function(self.b, *(x.value for x in (self, *others))))

    def at_most(self, limit: float) -> Term:
        """The minimum. NaN stays NaN."""
        return self.unless(self.test("gt", limit), limit)

    def at_least(self, limit: float) -> Term:
        return self.unless(self.test("lt", limit), limit)

    def to_the(self, exponent: int) -> Term:
        """A positive power, by repeated squaring."""
        found = self
        for digit in f"{exponent:b}"[1:]:
            found = found * found * self if digit == "1" else found * found
        return found

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """The coefficients start with the constant term.

        A long one is split into its even and odd terms, so that two chains of products overlap.
        """
        if len(coefficients) < 8:
            return self._horner(coefficients)
        square = self * self
        return square._horner(coefficients[::2]) + self * square._horner(coefficients[1::2])

    def _horner(self, coefficients: Sequence[float]) -> Term:
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * self + coefficient if coefficient else total * self
        return total

    # Conditions as IR values.

    def test(self, predicate: str, other: Term | float) -> ir.Value:
        return self.b.compare(predicate, self.value, self._like(other))

    def where(self, condition: ir.Value, otherwise: Term | float = 0) -> Term:
        return Term(self.b, self.b.select(condition, self.value, self._like(otherwise)))

    def unless(self, condition: ir.Value, instead: Term | float = 0) -> Term:
        return Term(self.b, self.b.select(condition, self._like(instead), self.value))

    # Conditions as terms.

    def equals(self, other: Term | float) -> Term:
        return Term(self.b, self.test("eq", other))

    def __lt__(self, other: Term | float) -> Term:
        return Term(self.b, self.test("lt", other))

    def __le__(self, other: Term | float) -> Term:
        return Term(self.b, self.test("le", other))

    def __gt__(self, other: Term | float) -> Term:
        return Term(self.b, self.test("gt", other))

    def __ge__(self, other: Term | float) -> Term:
        return Term(self.b, self.test("ge", other))

    def __and__(self, other: Term) -> Term:
        return Term(self.b, self.b.both(self.value, other.value))

    def __or__(self, other: Term) -> Term:
        return Term(self.b, self.b.either(self.value, other.value))

    def __invert__(self) -> Term:
        return Term(self.b, self.b.negate(self.value))

    def choose(self, chosen: Term | float, otherwise: Term | float) -> Term:
        """`chosen if self else otherwise`. One of the two may be a Python number."""
        sides = (x.value if isinstance(x, Term) else x for x in (chosen, otherwise))
        return Term(self.b, self.b.select(self.value, *sides))

    def __bool__(self) -> bool:
        raise TypeError("a term has no truth value until run time")
