"""The gamma function, its logarithm, and the derivatives of that."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from mlir import ir

from loopgrad.dtypes import F32, F64
from loopgrad.ops.special import coefficients
from loopgrad.ops.terms import Term

ASYMPTOTIC = 10
"""From here on, the series in Bernoulli's numbers reach full precision."""
_TERMS = {F32: 3, F64: 9}
_EXACT_FACTORIALS = {F32: 12, F64: 23}


@functools.cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum(math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return Fraction(-earlier, n + 1) if n else Fraction(1)


def _even_numbers(x: Term) -> range:
    return range(2, 2 * _TERMS[x.element] + 1, 2)


def _is_pole(x: Term) -> ir.Value:
    """Whether it is a negative integer, or -inf."""
    return x.b.both(x.test("lt", 0), x.test("eq", x.call("floor")))


def sin_pi(x: Term) -> Term:
    """sin(pi x), which is exactly 0 at the integers."""
    whole = x.call("roundeven")
    found, half = ((x - whole) * math.pi).call("sin"), whole * 0.5
    return found.where(half.test("eq", half.call("floor")), -found)


def cos_pi(x: Term) -> Term:
    return sin_pi(0.5 - abs(x - (x * 0.5).call("roundeven") * 2))


def stirling_error(x: Term) -> Term:
    """log Γ(x) - ((x - 1/2) log x - x + log(2 pi) / 2), for x of at least `ASYMPTOTIC`."""
    inverse = 1 / x
    series = [float(_bernoulli(n) / (n * (n - 1))) for n in _even_numbers(x)]
    return inverse * (inverse * inverse).polynomial(series)


def _from_two(x: Term, limit: int) -> tuple[Term, Term]:
    """For x between 0 and `limit`: the logarithm of Γ within 1/2 of 2, and a product.

    Γ(x) is that Γ times the product, or divided by it if x is below 1.5.
    """
    whole = x.call("roundeven")
    t, product = x - whole, (x * (x + 1)).where(whole.test("eq", 0), x.where(x.test("lt", 1.5), 1))
    for k in range(2, limit):
        product = product * (t + k).where(whole.test("gt", k), 1)
    return t * t.polynomial(coefficients.LOG_GAMMA[x.element]), product


def log_gamma(x: Term) -> Term:
    """The logarithm of the absolute value."""
    size = abs(x)
    near, product = _from_two(size, ASYMPTOTIC)
    is_large = size.test("ge", ASYMPTOTIC)
    log = size.where(is_large, product).call("log")
    large = (size - 0.5) * (log - 1) + (stirling_error(size) + (math.log(2 * math.pi) - 1) / 2)
    found = large.where(is_large, near + log.unless(size.test("lt", 1.5), -log))
    reflected = -(abs(sin_pi(x)) * size * (1 / math.pi)).call("log") - found
    # The reflection's product underflows near 0, where Γ(-x) = -Γ(x) to full precision.
    found = reflected.where(x.test("lt", -float(x.element.finfo.eps)), found)
    return found.unless(size.test("eq", math.inf), x)


def log_gamma_past_one(x: Term) -> Term:
    """log Γ(1 + x), for x within 1/2 of 0."""
    return x * x.polynomial(coefficients.LOG_GAMMA[x.element]) - x.call("log1p")


def gamma(x: Term) -> Term:
    limit = _EXACT_FACTORIALS[x.element]
    size = abs(x).at_most(40 if x.element == F32 else 200)  # Beyond is overflow or underflow.
    near, product = _from_two(size, limit)
    is_large = size.test("ge", limit)
    rest = stirling_error(size).where(is_large, near).call("exp")
    small = (rest / product).where(size.test("lt", 1.5), rest * product)
    # Γ is in two factors, so that its reciprocal can be subnormal.
    root = size.call("powf", size * 0.5 - 0.25).where(is_large, 1)
    other = (root * (-size).call("exp") * rest * math.sqrt(2 * math.pi)).where(is_large, small)
    reflected = math.pi / (sin_pi(x) * size * other) / root
    found = reflected.where(
        x.test("lt", -float(x.element.finfo.eps)), (root * other).call("copysign", x)
    )
    return found.unless(_is_pole(x), math.nan)


def gamma_sign(x: Term) -> Term:
    negative = x.like(1).call("copysign", sin_pi(x))
    found = negative.where(x.test("lt", 0), x.like(1).call("copysign", x))
    return found.unless(x.b.either(_is_pole(x), x.test("nan", x)), math.nan)


def _cot_pi(x: Term) -> Term:
    return cos_pi(x) / sin_pi(x)


def digamma(x: Term) -> Term:
    is_negative = x.test("lt", 0)
    z = (1 - x).where(is_negative, x)
    whole = z.call("floor")
    fraction = z - whole
    # The recurrence's reciprocals are summed as one fraction, which needs one division.
    above, below = z.like(-1).where(whole.test("eq", 0)), z.where(whole.test("eq", 0), 1)
    for k in range(1, ASYMPTOTIC - 1):
        is_used, step = whole.test("gt", k), fraction + k
        above = (above * step + below).where(is_used, above)
        below = (below * step).where(is_used, below)
    high = round((coefficients.DIGAMMA_ROOT - 1) * 2**23) / 2**23
    gap = fraction - high - float(coefficients.DIGAMMA_ROOT - 1 - Fraction(high))
    small = gap * (fraction - 0.5).polynomial(coefficients.DIGAMMA[x.element]) + above / below
    inverse = 1 / z
    series = (inverse * inverse).polynomial([float(_bernoulli(n) / n) for n in _even_numbers(x)])
    large = z.call("log") - inverse * (inverse * series + 0.5)
    found = large.where(z.test("ge", ASYMPTOTIC), small)
    return (found - _cot_pi(x) * math.pi).where(is_negative, found).unless(_is_pole(x), math.nan)


def _cot_derivative(order: int) -> list[float]:
    """A derivative of -pi cot(pi x), as a polynomial in the cotangent."""
    found = [0.0, -math.pi]
    for _ in range(order):
        slope = [-math.pi * k * c for k, c in enumerate(found)][1:]
        found = [p + q for p, q in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    return found


def polygamma(order: int, x: Term) -> Term:
    """A derivative of digamma, by the Euler-Maclaurin formula for Hurwitz's zeta function."""
    if not order:
        return digamma(x)
    is_negative, power = x.test("lt", 0), order + 1
    z = (1 - x).where(is_negative, abs(x))
    # Each term takes its share of the factorial, which alone could overflow.
    share = math.exp(math.lgamma(power) / power)
    end = z + ASYMPTOTIC
    inverse = 1 / end
    series = [float(_bernoulli(n) * math.comb(order + n - 1, order) / n) for n in _even_numbers(x)]
    tail = inverse * (inverse * (inverse * inverse).polynomial(series) + 0.5) + 1 / order
    total = (inverse * share).to_the(order) * share * tail
    for k in reversed(range(ASYMPTOTIC)):
        total = total + (share / (z + k)).to_the(power)
    reflected = _cot_pi(x).polynomial(_cot_derivative(order)) - total
    found = reflected.where(is_negative, total if order % 2 else -total)
    return found.unless(_is_pole(x), math.inf if order % 2 else -math.inf)


def exp_remainder(x: Term) -> Term:
    """exp(x) - 1 - x."""
    series = [1 / math.factorial(n) for n in range(2, 9 if x.element == F32 else 16)]
    return (x * x * x.polynomial(series)).where(abs(x).test("lt", 0.5), x.call("expm1") - x)


def log_remainder(x: Term) -> Term:
    """log(1 + x) - x, from the series of 2 atanh(x / (2 + x)) near 0."""
    s = x / (x + 2)
    series = (s * s).polynomial([2 / n for n in range(3, 13 if x.element == F32 else 25, 2)])
    return (s * (s * s * series - x)).where(abs(s).test("lt", 0.2), x.call("log1p") - x)
