"""The error function's inverse, and its scaled complement."""

from __future__ import annotations

import math

from loopgrad.dtypes import F32
from loopgrad.ops.special import coefficients
from loopgrad.ops.terms import Term

_RECURRENCE_TURNS = 2.0
"""Above this, the derivatives of erfcx would cancel if each came from the two before it."""


def inverse_erf(value: Term, complement: Term) -> Term:
    """The x with erf(x) = `value`. `complement` is 1 - |value|, which may have more digits."""
    w = -(complement * (2 - complement)).call("log")
    central = value * (w * (1 / 3) - 1).polynomial(coefficients.ERFINV[value.element])
    root = w.call("sqrt")
    v = 4 / root.call("sqrt")
    ratio = (w < 30).choose(
        (v - 2.125).polynomial(coefficients.ERFINV_TAIL[value.element]),
        (v - 1.25).polynomial(coefficients.ERFINV_FAR[value.element]),
    )
    tail = (root * ratio).unless(complement.test("eq", 0), math.inf)
    return central.where(w.test("lt", 6), tail.call("copysign", value))


def erfinv(x: Term) -> Term:
    return inverse_erf(x, 1 - abs(x))


def erfcinv(x: Term) -> Term:
    return inverse_erf(1 - x, x.where(x.test("lt", 1), 2 - x))


def _exp_of_square(x: Term) -> Term:
    """The square's rounding error would be magnified, so most of it is taken exactly."""
    x = x.at_most(30)
    high = (x * 128).call("floor") * (1 / 128)
    return (high * high).call("exp") * ((x - high) * (x + high)).call("exp")


def _erfcx(x: Term) -> Term:
    size = abs(x)
    t = 1 - 8 / (size + 4)
    found = (t.polynomial(coefficients.ERFCX[x.element]) + 1) * 0.5 / (size + 0.5)
    return (_exp_of_square(size) * 2 - found).where(x.test("lt", 0), found)


def erfcx(order: int, x: Term) -> Term:
    """A derivative of exp(x²) erfc(x). They obey y[n + 1] = 2 x y[n] + 2 n y[n - 1]."""
    value = _erfcx(x)
    if not order:
        return value
    twice = x * 2
    previous, upward = value, twice * value - 2 / math.sqrt(math.pi)
    for n in range(1, order):
        previous, upward = upward, twice * upward + previous * (2 * n)
    # Downwards, y[n] / y[n - 1] is a continued fraction. It starts from its fixed point.
    depth = math.ceil((math.sqrt(2 * order) + (3.5 if x.element == F32 else 8.5)) ** 2 / 2)
    ratio, downward = -2 * depth / (x + (x * x + 2 * depth).call("sqrt")), value
    for n in range(depth - 1, 0, -1):
        ratio = 2 * n / (ratio - twice)
        downward = downward * ratio if n <= order else downward
    return downward.where(x.test("gt", _RECURRENCE_TURNS), upward)


def log_ndtr(x: Term) -> Term:
    scaled = x * math.sqrt(0.5)
    lower = (_erfcx(abs(scaled)) * 0.5).call("log") - x * 0.5 * x
    return lower.where(x.test("lt", 0), (scaled.call("erfc") * -0.5).call("log1p"))
