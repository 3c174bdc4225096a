"""Rough numbers that may be known only at run time, such as the work of a loop."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from loopgrad.dtypes import F64, INDEX
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index


def _times(x: float, y: float) -> float:
    return x * y if x and y else 0.0


@dataclass(frozen=True, eq=False)
class Amount:
    """A number that is expected to be between two bounds. It is a float, so it cannot wrap around.

    Its code is emitted only if `value` is called, and then once.
    """

    low: float
    high: float
    emit: Callable[[Builder], ir.Value] | None = None

    @classmethod
    def of(cls, number: float | Amount) -> Amount:
        return number if isinstance(number, Amount) else cls(number, number)

    @classmethod
    def at_run_time(cls, integer: ir.Value, low: float, high: float) -> Amount:
        return cls(low, high, functools.cache(lambda b: b.convert(integer, F64)))

    @property
    def is_static(self) -> bool:
        return self.low == self.high

    def value(self, b: Builder) -> ir.Value:
        return b.constant(self.low, F64) if self.is_static or not self.emit else self.emit(b)

    def index(self, b: Builder) -> Index:
        """Rounded down. The bounds must be finite, and this enforces them."""
        if int(self.low) == int(self.high):
            return int(self.low)
        held = b.arith("minnumf", b.arith("maxnumf", self.value(b), self.low), self.high)
        return b.index.assume(b.convert(held, INDEX), int(self.low), int(self.high))

    def _with(self, name: str, other: Amount, bound: Callable[[float, float], float]) -> Amount:
        corners = [bound(x, y) for x in (self.low, self.high) for y in (other.low, other.high)]
        corners = [x for x in corners if not math.isnan(x)] or [-math.inf, math.inf]
        emit = functools.cache(lambda b: b.arith(name, self.value(b), other.value(b)))
        return Amount(min(corners), max(corners), emit)

    def __add__(self, other: Amount | float) -> Amount:
        return self._with("addf", Amount.of(other), operator.add)

    def __sub__(self, other: Amount | float) -> Amount:
        return self._with("subf", Amount.of(other), operator.sub)

    def __mul__(self, other: Amount | float) -> Amount:
        other = Amount.of(other)
        return self if other.low == other.high == 1 else self._with("mulf", other, _times)

    def __truediv__(self, other: Amount | float) -> Amount:
        """A divisor below 1 counts as 1."""
        other = Amount.of(other).at_least(1)
        if other.is_static:
            return self * (1 / other.low)
        return self._with("divf", other, operator.truediv)

    def at_least(self, other: Amount | float) -> Amount:
        other = Amount.of(other)
        if self.low >= other.high or other.low >= self.high:
            return self if self.low >= other.high else other
        return self._with("maxnumf", other, max)

    def at_most(self, other: Amount | float) -> Amount:
        other = Amount.of(other)
        if self.high <= other.low or other.high <= self.low:
            return self if self.high <= other.low else other
        return self._with("minnumf", other, min)

    def root(self) -> Amount:
        """The square root of one that is not negative."""
        emit = functools.cache(lambda b: b.value("math.sqrt", [self.value(b)]))
        return Amount(math.sqrt(self.low), math.sqrt(self.high), emit)
