"""exp and its relatives.

Each writes its argument as k ln(2) + r, with k whole and |r| <= ln(2) / 2. The result is then 2^k
times a polynomial in r.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from loopgrad.dtypes import F32, F64
from loopgrad.targets.cpu.elementary.coefficients import EXP, LN2
from loopgrad.targets.cpu.elementary.terms import (
    Term,
    evaluate,
    product_and_error,
    split,
    sum_and_error,
    with_shortcut,
)


class Exponent(NamedTuple):
    """A whole number k, held as the sum that rounded it. Its low bits are k plus twice the bias."""

    rounded: Term

    @staticmethod
    def nearest(x: Term, factor: float) -> Exponent:
        return Exponent(x.times_plus(factor, Exponent.zero(x)))

    @staticmethod
    def zero(x: Term) -> float:
        return x.format.rounder + 2 * x.format.bias

    def value(self) -> Term:
        return self.rounded - self.zero(self.rounded)

    def _power(self, biased: Term) -> Term:
        return (biased << self.rounded.format.fraction_bits).reinterpreted()

    def power(self, offset: int = 0) -> Term:
        """2^(k + offset), which must be a normal number."""
        return self._power(self.rounded.reinterpreted() + (offset - self.rounded.format.bias))

    def factors(self, offset: int = 0) -> tuple[Term, Term]:
        """Two normal numbers whose product is 2^(k + offset), which may itself be out of range."""
        both = self.rounded.reinterpreted() + offset
        half = both >> 1
        return self._power(half), self._power(both - half)


class Exponential(NamedTuple):
    """The number 2^k (head + tail)."""

    k: Exponent
    head: Term
    tail: Term

    def _times(self, power: Term) -> Term:
        return self.tail.times_plus(power, self.head * power)

    def ordinary(self) -> Term:
        """The value, if it is far from overflow and underflow."""
        return self._times(self.k.power())

    def general(self, offset: int = 0) -> Term:
        """The value times 2^offset."""
        first, second = self.k.factors(offset)
        return self._times(first) * second


def subtract_multiple(x: Term, k: Term, step: Fraction) -> tuple[Term, float]:
    """x - k * step, as an exact first part and the factor of k in the rest."""
    form = x.format
    spare = 0 if x.has_fma else form.width - form.precision  # As many bits as k has.
    high, low = split(step, form.precision - spare, form.precision)
    return k.times_plus(-high, x), -low


def _from_reduced(k: Exponent, r: Term, small: Term) -> Exponential:
    """2^k exp(r + small), to a few bits more than the type has. The square of `small` is ignored.

    Every rounded term is much smaller than 1, so the sums can be in the fastest order.
    """
    coefficients = EXP[r.element]
    head, lost = sum_and_error(1, r)
    square = r * r
    scaled = square.times_plus(small, square)
    low = scaled.times_plus(evaluate(r, coefficients[:4]), head.times_plus(small, lost))
    tail = (square * square * scaled).times_plus(evaluate(r, coefficients[4:]), low)
    return Exponential(k, head, tail)


def _reduce(x: Term) -> tuple[Exponent, Term, float]:
    k = Exponent.nearest(x, float(1 / LN2))
    return k, *subtract_multiple(x, k.value(), LN2)


def precise_exponential(x: Term, error: Term | None = None) -> Exponential:
    """exp(x + error), for an x that `in_range` leaves as it is and an error of an ulp or so."""
    k, r, rest = _reduce(x)
    small = k.value() * rest if error is None else k.value().times_plus(rest, error)
    if x.element == F32 and not x.has_fma:  # The square of `small` would matter.
        r, small = sum_and_error(r, small)
    return _from_reduced(k, r, small)


def exponential(x: Term) -> Exponential:
    """exp(x) in the quickest way. For f64 that is the precise one, whose chain is shorter."""
    if x.element == F64:
        return precise_exponential(x)
    k, r, rest = _reduce(x)
    r = k.value().times_plus(rest, r)
    return Exponential(k, x.like(1), (r * r).times_plus(evaluate(r, EXP[r.element]), r))


def in_range(x: Term, unit: float = math.log(2)) -> Term:
    """Clamp x to a little past where 2^(x / unit) overflows or rounds to zero."""
    limit = (x.format.bias + x.format.precision + 2) * unit
    return x.at_most(limit).at_least(-limit)


def _is_ordinary(x: Term, unit: float = math.log(2)) -> Term:
    # Without FMA the tail is scaled by itself, and must not lose bits that matter by underflow.
    return abs(x) < (x.format.bias - 2 * x.format.precision) * unit


def exp(x: Term) -> Term:
    return with_shortcut(
        "exp",
        x,
        _is_ordinary,
        lambda x: exponential(x).ordinary(),
        lambda x: exponential(in_range(x)).general(),
    )


def _power_of_two(x: Term) -> Exponential:
    k = Exponent.nearest(x, 1)
    fraction = x - k.value()
    high, low = split(LN2, x.format.precision, x.format.precision)
    r, lost = product_and_error(fraction, high)
    return _from_reduced(k, r, fraction.times_plus(low, lost))


def exp2(x: Term) -> Term:
    return with_shortcut(
        "exp2",
        x,
        lambda x: _is_ordinary(x, 1),
        lambda x: _power_of_two(x).ordinary(),
        lambda x: _power_of_two(in_range(x, 1)).general(),
    )


def expm1(x: Term) -> Term:
    form = x.format
    lowest, highest = -(form.precision + 2) * math.log(2), (form.bias + 1.25) * math.log(2)
    k, head, tail = precise_exponential(x.at_most(highest).at_least(lowest))
    power = k.power(-1)  # Half of everything, since 2^k may overflow when the result does not.
    half = tail.times_plus(power, head.times_plus(power, -0.5))
    return (half + half).unless(abs(x) < 2.0**-form.precision, x)
