"""The Bessel functions J₀, I₀ and I₁, and their derivatives of any order.

Each has an expansion at 0 and Hankel's at infinity. A derivative is taken of their coefficients,
exactly and while compiling, so it costs no more than the function.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from loopgrad.dtypes import F32
from loopgrad.ops.terms import Term


def _reach(x: Term, order: int) -> int:
    """Where Hankel's expansion, which diverges, starts to reach full precision."""
    return (9 if x.element == F32 else 20) + order


def _hankel(nu: int, count: int) -> list[Fraction]:
    """The c with I_nu(x) ~ exp(x) / sqrt(2 pi x) * sum(c[m] / x ** m)."""
    found = [Fraction(1)]
    for m in range(1, count):
        found.append(found[-1] * Fraction((2 * m - 1) ** 2 - 4 * nu**2, 8 * m))
    return found


def _differentiated(series: Sequence[Any], rate: Any, order: int) -> list[Any]:
    """For exp(rate x) / sqrt(x) * sum(series[m] / x ** m), the series of a derivative."""
    found = list(series)
    for _ in range(order):
        pairs = enumerate(zip(found, [0, *found], strict=False))
        found = [rate * own - Fraction(2 * m - 1, 2) * lower for m, (own, lower) in pairs]
    return found


def _truncated(series: Sequence[Any], x: Term) -> list[Any]:
    """Without the last terms, which are negligible where the variable is 1."""
    least = max(map(abs, series)) * float(x.element.finfo.eps) / 16
    return list(series[: max(m for m, c in enumerate(series) if abs(c) > least) + 1])


def _mirrored(found: Term, x: Term, is_odd: bool) -> Term:
    return found * x.like(1).call("copysign", x) if is_odd else found


def bessel_i(nu: int, is_scaled: bool, order: int, x: Term) -> Term:
    """A derivative of I_nu(x), or of exp(-|x|) I_nu(x). `nu` is 0 or 1."""
    reach, size = _reach(x, order), abs(x)
    series = [Fraction(0)] * (4 * reach + 20)
    for m in range(nu, len(series), 2):
        series[m] = Fraction(1, 2**m * math.factorial((m + nu) // 2) * math.factorial(m // 2))
    for _ in range(order):
        pairs = enumerate(itertools.pairwise(series), 1)
        series = [m * higher - is_scaled * own for m, (own, higher) in pairs]
    # The variable is scaled, exactly, so that the coefficients do not underflow.
    unit = 2 ** round(math.log2(reach))
    count = len(_truncated([c * reach**m for m, c in enumerate(series)], x))
    scaled, t = [float(c * unit**m) for m, c in enumerate(series[:count])], size * (1 / unit)
    is_odd = (nu + order) % 2 == 1
    if is_scaled and order:
        near = t.polynomial(scaled)
    else:
        near = t * (t * t).polynomial(scaled[1::2]) if is_odd else (t * t).polynomial(scaled[::2])
    far_series = _differentiated(_hankel(nu, 2 * reach), int(not is_scaled), order)
    terms = _truncated([float(c / reach**m) for m, c in enumerate(far_series)], x)
    far = (reach / size).polynomial(terms) / (size.call("sqrt") * math.sqrt(2 * math.pi))
    if is_scaled:
        near = near * (-size).call("exp")
    else:
        half = (size * 0.5).call("exp")
        far = (far * half * half).unless(size.test("eq", math.inf), math.nan)
    found = near.where(size.test("lt", reach), far)
    if is_scaled and order and is_odd:  # It jumps at 0, where the derivative of |x| counts as 0.
        found = found.unless(x.test("eq", 0))
    return _mirrored(found, x, is_odd)


def _miller(order: int, x: Term, reach: int) -> Term:
    """A derivative of J₀, by the downward recurrence on u[n] = n! Jn(x) / (x / 2) ** n.

    The scale follows from J₀ + 2 J₂ + 2 J₄ + ... = 1.
    """
    top = 2 * math.ceil((reach + (6 if x.element == F32 else 11.5) * reach ** (1 / 3)) / 2)
    z = x * x * 0.25
    later, u, scale, total = x.like(0), x.like(1), x.like(0), x.like(0)
    for n in range(top, -1, -1):
        growth = z * (1 / ((n + 1) * (n + 2)))
        if n % 2 == 0:
            scale = scale * growth + (u * 2 if n else u)
        if n <= order and (order - n) % 2 == 0:
            # The derivative is a binomial sum of the Jn of its own parity.
            weight = (-1) ** ((order + n) // 2) * math.comb(order, (order - n) // 2) / 2**order
            total = total * growth + u * (2 * weight if n else weight)
        if n:
            later, u = u, u - z * (1 / (n * (n + 1))) * later
    return total * x * 0.5 / scale if order % 2 else total / scale


def bessel_j0(order: int, x: Term) -> Term:
    """A derivative of J₀. The first is -J₁."""
    reach, size = _reach(x, order), abs(x)
    # J₀(x) is the real part of exp(i x) (1 - i) / sqrt(pi x) * sum(c[m] / (i x) ** m).
    hankel = [
        float(c / reach**m) * (1, -1j, -1, 1j)[m % 4] for m, c in enumerate(_hankel(0, 2 * reach))
    ]
    series = _truncated(_differentiated(hankel, 1j * reach, order), x)
    terms = [c / reach**order * (1 - 1j) / math.sqrt(math.pi) for c in series]
    t = reach / size
    far = t.polynomial([c.real for c in terms]) * size.call("cos")
    far = (far - t.polynomial([c.imag for c in terms]) * size.call("sin")) / size.call("sqrt")
    found = _miller(order, size, reach).where(size.test("lt", reach), far)
    return _mirrored(found, x, order % 2 == 1)
