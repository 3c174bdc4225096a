"""erf and erfc."""

from __future__ import annotations

from loopgrad.dtypes import F32, F64
from loopgrad.targets.cpu.elementary.coefficients import ERF, ERF_TAIL, ERFC
from loopgrad.targets.cpu.elementary.exponential import (
    Exponential,
    exponential,
    precise_exponential,
)
from loopgrad.targets.cpu.elementary.terms import (
    Term,
    branch,
    evaluate,
    product_and_error,
    sum_and_error,
)

# From here on erf rounds to 1. The tail's polynomial is fitted up to this point.
_SATURATED = {F32: 4, F64: 6}
# Likewise for erfc, which rounds to 0.
_VANISHED = {F32: 10.1, F64: 27.3}


def _leading_last(x: Term, coefficients: tuple[float, ...]) -> Term:
    """A polynomial whose two largest terms are added last, by Horner's rule, to round less."""
    first, second, *rest = coefficients
    return x.times_plus(x.times_plus(evaluate(x, rest), second), first)


def _near_zero(size: Term) -> Term:
    return size.times_plus(_leading_last(size * size, ERF[size.element]), size)


def _tail(size: Term) -> Term:
    t = size.at_most(_SATURATED[size.element]) - 1
    return 1 - exponential(_leading_last(t, ERF_TAIL[size.element])).ordinary()


def erf(x: Term) -> Term:
    size = abs(x)
    if x.is_scalar:
        (found,) = branch(size < 1, lambda: [_near_zero(size)], lambda: [_tail(size)])
    else:
        found = _tail(size).unless(size < 1, _near_zero(size))
    return found.with_sign_of(x)


def erfc(x: Term) -> Term:
    size = abs(x).at_most(_VANISHED[x.element])
    k, head, tail = precise_exponential(*product_and_error(size, -size))
    excess = _leading_last((size - 1) / (size + 3), ERFC[x.element])
    # (head + tail) (1 + excess) / (1 + 2 size), as a rounded quotient and its correction.
    numerator, lost = sum_and_error(head, (head + tail).times_plus(excess, tail))
    denominator = size.times_plus(2, 1)
    inverse = 1 / denominator
    quotient = numerator * inverse
    product, error = product_and_error(quotient, size + size)
    difference, rest = sum_and_error(numerator, -product)
    remainder = (difference - quotient) + (rest - error + lost)
    found = Exponential(k, quotient, remainder * inverse).general()
    return found.unless(x < 0, 2 - found)
