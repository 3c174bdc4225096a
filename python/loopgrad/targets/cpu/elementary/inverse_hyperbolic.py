"""asinh, acosh and atanh."""

from __future__ import annotations

import math

from loopgrad.targets.cpu.elementary.coefficients import ARTANH, LN2
from loopgrad.targets.cpu.elementary.exponential import Exponent
from loopgrad.targets.cpu.elementary.logarithm import decompose, natural, split_for_exponents
from loopgrad.targets.cpu.elementary.terms import (
    Operand,
    Term,
    evaluate,
    product_and_error,
    sum_and_error,
)


def _log_of_sum(x: Term, p: Term, q: Operand, *, is_root_larger: bool) -> Term:
    """log(x + sqrt(p^2 + q)), with the rounding errors of the root and of the sum put back."""
    root = p.times_plus(p, q).apply("math.sqrt")
    square, error = product_and_error(root, root)
    missing = p.times_plus(p, (x.like(q) - square) - error)
    total, lost = sum_and_error(root, x) if is_root_larger else sum_and_error(x, root)
    twice = root + root
    small = twice.times_plus(lost, missing) / twice.times_plus(total, x.format.smallest_normal)
    is_huge = x > 2.0 ** (x.format.precision // 2 + 2)  # The sum is 2 x, which may overflow.
    k, f = decompose(total.unless(is_huge, x))
    return x.unless(x < math.inf, natural(k.unless(is_huge, k + 1), f, small.unless(is_huge, 0)))


def asinh(x: Term) -> Term:
    size = abs(x)
    found = _log_of_sum(size, size, 1, is_root_larger=True)
    return found.with_sign_of(x).unless(size < 2.0 ** -(x.format.precision // 2 + 1), x)


def acosh(x: Term) -> Term:
    excess = x - 1
    return _log_of_sum(x, excess, excess + excess, is_root_larger=False).unless(x < 1, math.nan)


def atanh(x: Term) -> Term:
    """From 1/2 on it is k ln(2) / 2 + atanh s, where (1 + x) / (1 - x) = 2^k (1 + s) / (1 - s)."""
    size, form = abs(x), x.format
    is_large, rest = size > 0.5, 1 - size
    # The difference of two floats' bits is close to the binary logarithm of their ratio.
    gap = (size + 1).reinterpreted() - rest.reinterpreted() + (1 << (form.fraction_bits - 1))
    zero = x.like(Exponent.zero(x)).reinterpreted()
    k = Exponent((zero + (gap >> form.fraction_bits)).reinterpreted())
    scaled = rest * k.power()
    s = size.unless(is_large, ((1 - scaled) + size) / ((scaled + 1) + size))
    whole, square = x.like(0).unless(is_large, k.value()), s * s
    high, low = split_for_exponents(x, LN2 / 2)
    first, *others = ARTANH[x.element]
    series = square.times_plus(evaluate(square, others), first)
    found = whole.times_plus(high, s + (s * square).times_plus(series, whole * low))
    limit = x.like(math.nan).unless(size.compare("eq", 1), math.inf)
    return limit.unless(size < 1, found).with_sign_of(x)
