"""tanh, sinh and cosh."""

from __future__ import annotations

import math

from loopgrad.targets.cpu.elementary.coefficients import COTH, LN2, SINH
from loopgrad.targets.cpu.elementary.exponential import (
    Exponent,
    in_range,
    precise_exponential,
    subtract_multiple,
)
from loopgrad.targets.cpu.elementary.terms import Term, evaluate


def tanh(x: Term) -> Term:
    """One formula for every x, with one division and a very short polynomial.

    With |x| = k ln(2) / 2 + r, s = 2^k and d = r coth(r), the addition theorem gives

        tanh |x| = ((s - 1) d + (s + 1) r) / ((s + 1) d + (s - 1) r).

    The rough value min(k / 4, 1) is taken out of the quotient, exactly, to shrink its errors.
    """
    size = abs(x).at_most((x.format.precision + 3) * math.log(2) / 2)
    k = Exponent.nearest(size, float(2 / LN2))
    whole, s = k.value(), k.power()
    r, rest = subtract_multiple(size, whole, LN2 / 2)
    if not x.has_fma:  # With it, the rest is below the rounding error of x.
        r = whole.times_plus(rest, r)
    square = r * r
    d = square.times_plus(evaluate(square, COTH[x.element]), 1)

    below = k.rounded.times_plus(-0.25, 1 + Exponent.zero(x) / 4).at_least(0)  # 1 - rough
    above = 2 - below  # 1 + rough
    numerator = s.times_plus(below, -above).times_plus(d, s.times_plus(below, above) * r)
    denominator = (s + 1).times_plus(d, (s - 1) * r)
    return ((1 - below) + numerator / denominator).with_sign_of(x)


def _half_exp(size: Term) -> Term:
    return precise_exponential(in_range(size)).general(-1)


def cosh(x: Term) -> Term:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Term) -> Term:
    size = abs(x)
    half, square = _half_exp(size), size * size
    near_zero = (size * square).times_plus(evaluate(square, SINH[x.element]), size)
    return (half - 0.25 / half).unless(size < 1, near_zero).with_sign_of(x)
