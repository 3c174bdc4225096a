"""Interval arithmetic, as scalar code that runs with the program.

Each bound is computed by the op itself, in its own type. Rounding is monotonic, so the bounds hold
for the rounded results. No interval holds a NaN: whatever rules one out joins `conditions`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, Number
from loopgrad.ir.types import element_of

_RISING = {
    *(f"math.{name}" for name in "exp exp2 expm1 tanh erf floor ceil".split()),
    *(f"math.{name}" for name in "sqrt log log1p log2 log10".split()),
    *(f"arith.{name}" for name in "extf truncf sitofp".split()),
    *(f"arith.{name}" for name in "maximumf minimumf maxnumf minnumf".split()),
}
"""The ops that do not fall if an operand rises. Where one gives a NaN, it does so for a bound."""
_ORDERS = {2: "gt", 3: "ge", 4: "lt", 5: "le"}
_EQUAL, _UNEQUAL, _UNORDERED = 1, 13, 14


class Unbounded(Exception):
    """An op has no rule."""


class Interval(NamedTuple):
    """For a boolean, `low` says that it is surely true, and `high` that it may be."""

    low: ir.Value
    high: ir.Value


class Intervals:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._conditions: list[ir.Value] = []

    def holds(self) -> ir.Value:
        """Whether all bounds are valid, and all requirements are met."""
        return self._all(self._conditions)

    def require(self, condition: ir.Value) -> None:
        self._conditions.append(condition)

    def require_number(self, x: Interval, number: Number) -> None:
        for bound in x:
            if (known := self._b.known(bound)) is None or known != number:
                self.require(self._b.compare("eq", bound, number))

    def between(self, low: ir.Value, high: ir.Value) -> Interval:
        known = self._b.known(low), self._b.known(high)
        if element_of(low).is_float and any(x is None or math.isnan(x) for x in known):
            self.require(self._b.compare("le", low, high))
        return Interval(low, high)

    def either(self) -> Interval:
        """Any boolean."""
        return Interval(self._b.constant(False, BOOL), self._b.constant(True, BOOL))

    def _all(self, tests: Iterable[ir.Value]) -> ir.Value:
        return functools.reduce(self._b.both, tests, self._b.constant(True, BOOL))

    def _hull(self, values: list[ir.Value]) -> Interval:
        extreme = (functools.partial(self._b.arith, name) for name in ("minimumf", "maximumf"))
        return self.between(*(functools.reduce(each, values) for each in extreme))

    def _is_finite(self, x: Interval) -> ir.Value:
        b = self._b
        return b.both(b.compare("gt", x.low, -math.inf), b.compare("lt", x.high, math.inf))

    def _excludes_zero(self, x: Interval) -> ir.Value:
        return self._b.either(self._b.compare("gt", x.low, 0), self._b.compare("lt", x.high, 0))

    def add(self, x: Interval, y: Interval) -> Interval:
        b = self._b
        for one, other in ((x.low, y.high), (x.high, y.low)):  # Opposite infinities meet here.
            total = b.arith("addf", one, other)
            self.require(b.compare("eq", total, total))
        return self.between(b.arith("addf", x.low, y.low), b.arith("addf", x.high, y.high))

    def _negate(self, x: Interval) -> Interval:
        return Interval(*(self._b.value("arith.negf", [bound]) for bound in reversed(x)))

    def _corners(self, name: str, x: Interval, y: Interval) -> Interval:
        pairs = dict.fromkeys(itertools.product(x, y))
        return self._hull([self._b.arith(name, *pair) for pair in pairs])

    def sum(self, term: Interval, count: ir.Value) -> Interval:
        """Of `count` terms, in any order. Twice as many make up for any rounding."""
        b = self._b
        factor = b.arith("mulf", b.convert(count, element_of(term.low)), 2)
        ends = b.arith("minimumf", term.low, 0), b.arith("maximumf", term.high, 0)
        found = Interval(*(b.arith("mulf", end, factor) for end in ends))
        self.require(self._is_finite(found))
        return found

    def apply(self, op: ir.Operation, operand: Callable[[int], Interval]) -> Interval:
        """The interval of a scalar op. It asks only for the operands that matter."""
        b, name = self._b, op.name
        if name == "arith.select":
            return self._select(operand)
        if name == "arith.cmpf":
            return self._compare(op.attributes["predicate"].value, operand(0), operand(1))
        is_logical = all(element_of(x) == BOOL for x in walk.operands(op))
        if element_of(op.result) == BOOL:
            return self._logical(name, operand) if is_logical else self.either()
        if not element_of(op.result).is_float:
            raise Unbounded
        xs = [operand(k) for k in range(len(op.operands))]
        if name in ("arith.addf", "arith.subf"):
            return self.add(xs[0], xs[1] if name == "arith.addf" else self._negate(xs[1]))
        if name == "arith.negf":
            return self._negate(xs[0])
        if name == "arith.mulf":
            for one, other in (xs, reversed(xs)):
                self.require(b.either(self._is_finite(one), self._excludes_zero(other)))
            return self._corners("mulf", *xs)
        if name == "arith.divf":
            self.require(self._excludes_zero(xs[1]))
            return self._corners("divf", *xs)
        if name == "math.absf":
            largest = b.arith("maximumf", xs[0].high, self._negate(xs[0]).high)
            return Interval(b.like(0, largest), largest)
        if name in _RISING or (name == "arith.uitofp" and is_logical):
            return self.between(
                *(b.value(name, ends, op.result.type) for ends in zip(*xs, strict=True))
            )
        raise Unbounded

    def _logical(self, name: str, operand: Callable[[int], Interval]) -> Interval:
        b, x, y = self._b, operand(0), operand(1)
        if name in ("arith.andi", "arith.ori"):
            return Interval(*map(b.both if name == "arith.andi" else b.either, x, y))
        if name == "arith.xori" and b.known(y.low):
            return Interval(b.negate(x.high), b.negate(x.low))
        return self.either()

    def _select(self, operand: Callable[[int], Interval]) -> Interval:
        b, (is_sure, is_possible) = self._b, operand(0)
        if b.known(is_sure):
            return operand(1)
        if b.known(is_possible) == 0:
            return operand(2)
        x, y = operand(1), operand(2)
        if element_of(x.low) == BOOL:
            hull = b.both(x.low, y.low), b.either(x.high, y.high)
        elif element_of(x.low).is_float:
            hull = b.arith("minimumf", x.low, y.low), b.arith("maximumf", x.high, y.high)
        else:
            raise Unbounded
        ends = zip(x, y, hull, strict=True)
        return Interval(*(b.select(is_sure, p, b.select(is_possible, r, q)) for p, q, r in ends))

    def _compare(self, predicate: int, x: Interval, y: Interval) -> Interval:
        b = self._b
        if predicate == _UNORDERED:
            return Interval(b.constant(False, BOOL), b.constant(False, BOOL))
        if (order := _ORDERS.get(predicate)) is not None:
            tests = b.compare(order, x.high, y.low), b.compare(order, x.low, y.high)
            return Interval(*(tests if order[0] == "l" else reversed(tests)))
        if predicate not in (_EQUAL, _UNEQUAL):
            return self.either()
        is_sure = b.both(b.compare("le", x.high, y.low), b.compare("le", y.high, x.low))
        may_be = b.both(b.compare("le", x.low, y.high), b.compare("le", y.low, x.high))
        if predicate == _EQUAL:
            return Interval(is_sure, may_be)
        return Interval(b.negate(may_be), b.negate(is_sure))
