"""log and its relatives.

Each writes its argument as 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). A polynomial in f
gives log(1 + f): a long one, but by Estrin's scheme it takes less time than a division would.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial

from loopgrad.targets.cpu.elementary.coefficients import LN2, LN10, LOG
from loopgrad.targets.cpu.elementary.terms import (
    Operand,
    Term,
    evaluate,
    split,
    sum_and_error,
    with_shortcut,
)

Combine = Callable[[Term, Term], Term]
"""Takes k and f, and gives a logarithm."""


def decompose(x: Term, scaled_by: Operand = 0) -> tuple[Term, Term]:
    """k and f for x / 2^scaled_by, where x is positive and normal."""
    form = x.format
    one = form.bias << form.fraction_bits
    lowest = one - round((2 - math.sqrt(2)) * 2**form.fraction_bits)  # The bits of sqrt(1/2).
    moved = x.reinterpreted() + (one - lowest)
    mantissa = (moved & ((1 << form.fraction_bits) - 1)) + lowest
    # As the low bits of a float, the exponent needs no conversion, which vectors of i64 may lack.
    carrier = 2.0**form.fraction_bits
    biased = (moved >> form.fraction_bits) | x.like(carrier).reinterpreted()
    return biased.reinterpreted() - (scaled_by + carrier + form.bias), mantissa.reinterpreted() - 1


def decompose_any(x: Term) -> tuple[Term, Term]:
    """k and f for a positive x, which may be subnormal."""
    is_tiny, shift = x < x.format.smallest_normal, x.format.precision
    return decompose(x.unless(is_tiny, x * 2.0**shift), x.like(0).unless(is_tiny, shift))


def _beyond_linear(f: Term, addend: Term) -> Term:
    """log(1 + f) - f + addend."""
    coefficients = LOG[f.element]
    square = f * f
    cube = square * f
    low = cube.times_plus(evaluate(f, coefficients[:4]), square.times_plus(-0.5, addend))
    return (cube * (square * square)).times_plus(evaluate(f, coefficients[4:]), low)


def split_for_exponents(x: Term, number: Fraction) -> list[float]:
    """Two parts of a number. The product of the first with any k is exact."""
    form = x.format
    return split(number, 2 * form.precision - form.width, form.precision)


def natural(k: Term, f: Term, addend: Term | None = None) -> Term:
    """log(2^k (1 + f)) + addend, where the addend is as small as a rounding error."""
    high, low = split_for_exponents(f, LN2)
    head, lost = sum_and_error(k * high, f)
    return head + _beyond_linear(f, k.times_plus(low, lost if addend is None else lost + addend))


def _to_base(log_of_base: Fraction, k: Term, f: Term) -> Term:
    precision = f.format.precision
    step_high, step_low = split_for_exponents(f, LN2 / log_of_base)
    scale_high, scale_low = split(1 / log_of_base, precision // 2, precision)
    f_high = f.upper_half()
    head, lost = sum_and_error(k * step_high, f_high * scale_high)
    small = f_high.times_plus(scale_low, k.times_plus(step_low, lost))
    return head + _beyond_linear(f, f - f_high).times_plus(float(1 / log_of_base), small)


def with_limits(x: Term, found: Term) -> Term:
    """`found` where x is positive and finite, and the logarithm of x elsewhere."""
    limit = x.unless(x < math.inf, 0).unless(x < 0, math.nan).unless(x.compare("eq", 0), -math.inf)
    return found.unless(limit.compare("ne", 0), limit)


def _logarithm(name: str, combine: Combine, x: Term) -> Term:
    return with_shortcut(
        name,
        x,
        lambda x: (x > x.format.smallest_normal) & (x < math.inf),
        lambda x: combine(*decompose(x)),
        lambda x: with_limits(x, combine(*decompose_any(x))),
    )


def log(x: Term) -> Term:
    return _logarithm("log", natural, x)


def log2(x: Term) -> Term:
    return _logarithm("log2", partial(_to_base, LN2), x)


def log10(x: Term) -> Term:
    return _logarithm("log10", partial(_to_base, LN10), x)


def log1p(x: Term) -> Term:
    total = x + 1
    lost = x - (total - 1)
    found = with_limits(total, natural(*decompose(total), lost / total))
    return found.unless(x.compare("eq", 0), x)
