"""pow, as exp(y log |x|). The exponential magnifies errors, so the logarithm has extra bits."""

from __future__ import annotations

import math
from fractions import Fraction

from loopgrad.dtypes import F32, F64
from loopgrad.targets.cpu.elementary.coefficients import ATANH, LN2
from loopgrad.targets.cpu.elementary.exponential import exponential, in_range, precise_exponential
from loopgrad.targets.cpu.elementary.logarithm import (
    decompose,
    decompose_any,
    split_for_exponents,
    with_limits,
)
from loopgrad.targets.cpu.elementary.terms import (
    Term,
    evaluate,
    product_and_error,
    split,
    sum_and_error,
)


def _extended_log(x: Term) -> tuple[Term, Term]:
    """log(x) as a sum of two terms, from log(1 + f) = 2 atanh(s / 2) with s = 2 f / (2 + f)."""
    k, f = decompose_any(x)
    divisor, divisor_low = sum_and_error(1, f * 0.5)
    inverse = 1 / divisor
    s = f * inverse
    product, error = product_and_error(s, divisor)
    s_low = (f - product - s.times_plus(divisor_low, error)) * inverse

    square, square_low = product_and_error(s, s)
    cube, cube_low = product_and_error(square, s)
    twelfth, twelfth_low = split(Fraction(1, 12), 53, 53)
    cubic, cubic_low = product_and_error(cube, twelfth)
    cubic_low = cube.times_plus(twelfth_low, cubic_low)
    cubic_low = square_low.times_plus(s, cube_low).times_plus(twelfth, cubic_low)
    slope = square.times_plus(square.times_plus(1 / 16, 1 / 4), 1)
    first, *others = ATANH[F64]
    rest = square.times_plus(evaluate(square, others), first)
    rest = (cube * square).times_plus(rest, s_low.times_plus(slope, cubic_low))

    high, low = split_for_exponents(x, LN2)
    total, lost = sum_and_error(k * high, s)
    total, more = sum_and_error(total, cubic)
    return sum_and_error(total, k.times_plus(low, lost + more) + rest)


def _magnitude_f64(size: Term, y: Term) -> Term:
    high, low = _extended_log(size)
    exponent, error = product_and_error(with_limits(size, high), y)
    clamped = in_range(exponent)
    error = y.times_plus(low, error).unless(clamped.compare("ne", exponent), 0)
    return precise_exponential(clamped, error).general()


def _magnitude_f32(size: Term, y: Term) -> Term:
    wide = size.to(F64)
    k, f = decompose(wide)
    s = f / f.times_plus(0.5, 1)
    square = s * s
    series = square.times_plus(evaluate(square, ATANH[F32]), 1 / 12)
    log = k.times_plus(float(LN2), (s * square).times_plus(series, s))
    exponent = with_limits(wide, log) * y.to(F64)
    return exponential(exponent.at_most(128).at_least(-128)).ordinary().to(F32)


def power(x: Term, y: Term) -> Term:
    """With the special cases of C's pow."""
    size = abs(x)
    found = (_magnitude_f32 if x.element == F32 else _magnitude_f64)(size, y)
    found = found.unless(size.compare("eq", 1) | y.compare("eq", 0), 1)
    whole, half = y.apply("math.trunc"), y * 0.5
    is_odd = whole.compare("eq", y) & half.apply("math.trunc").compare("ne", half)
    is_undefined = (x < 0) & (x > -math.inf) & whole.compare("ne", y)
    return found.unless(is_odd, found.with_sign_of(x)).unless(is_undefined, math.nan)
