"""The inverses of the incomplete gamma and beta functions, and of Student's distribution.

The logarithm of a tail is concave in log x, or in logit x, so Newton's method suits it from any
start. Bisection takes over where a tail underflows. The derivatives are the implicit function's.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.building import run
from loopgrad.frontend.library.special import incomplete
from loopgrad.frontend.library.special.rules import Function, choose, from_partials, partial_of
from loopgrad.staging import Native


def _iterate(step: Function, s: Any, reach: float, tolerance: float) -> Any:
    """Traced, never run. `step(s)` gives how far s is above the root, by Newton's estimate."""
    low, high = s * 0 - reach, s * 0 + reach
    for _ in range(100):
        excess = step(s)
        low, high = np.where(excess < 0, s, low)[()], np.where(excess > 0, s, high)[()]
        following = s - excess
        is_usable = (following >= low) & (following <= high)
        last, s = s, np.where(is_usable, following, (low + high) / 2)[()]
        if not np.any(abs(s - last) > tolerance * (1 + abs(s))):
            break
    return s


def _solve(tail_and_slope: Function, target: Any, is_falling: Any, start: Any) -> Any:
    """The s at which a tail is `target`. The slope is that of the lower tail, by s."""
    limits = np.finfo(target.dtype)

    def step(s: Any) -> Any:
        tail, slope = tail_and_slope(s)
        gap = choose(is_falling, target.dtype.type(-1), 1) * (np.log(tail) - np.log(target))
        return choose((tail > 0) & (slope > 0), gap * (tail / slope), gap * math.inf)

    reach = 1 - math.log(limits.smallest_subnormal)
    return run(_iterate, Native(step), start + 0 * target, reach, 16 * float(limits.eps))


def _smaller_tail(is_upper: bool, p: Any) -> tuple[Any, Any]:
    """The probability of the smaller tail, or 1/2 at the edges, and whether that is the upper."""
    small = np.minimum(p, 1 - p)
    return choose(small > 0, small, 0.5), (p > 0.5) != is_upper


def _with_edges(found: Any, is_upper: bool, p: Any, end: float, is_valid: Any) -> Any:
    found = choose(p == float(is_upper), 0, choose(p == float(not is_upper), end, found))
    return choose(is_valid & (p >= 0) & (p <= 1), found, math.nan)


def _gamma(is_upper: bool, a: Any, p: Any) -> Any:
    is_valid, (target, is_above) = (a > 0) & (a < math.inf), _smaller_tail(is_upper, p)
    a = choose(is_valid, a, 1)

    def tail_and_slope(s: Any) -> Any:
        x = np.exp(s)
        return incomplete.gamma_tail(is_above, a, x), a * incomplete.poisson_term(a, x, x - a)

    found = np.exp(_solve(tail_and_slope, target, is_above, np.log(a)))
    return _with_edges(found, is_upper, p, math.inf, is_valid)


def _beta(is_upper: bool, a: Any, b: Any, p: Any) -> Any:
    is_valid = (a > 0) & (b > 0) & (a + b < math.inf)
    (target, is_above), a, b = (
        _smaller_tail(is_upper, p),
        choose(is_valid, a, 1),
        choose(is_valid, b, 1),
    )

    def point(s: Any) -> Any:
        return np.exp(-np.logaddexp(0, -s))

    def tail_and_slope(s: Any) -> Any:
        x, y = point(s), point(-s)
        slope = a * incomplete.beta_term(a, b, x, y, a * y - b * x)
        return incomplete.beta_tail(is_above, a, b, x, y), slope

    found = point(_solve(tail_and_slope, target, is_above, np.log(a / b)))
    return _with_edges(found, is_upper, p, 1.0, is_valid)


def _student(df: Any, p: Any) -> Any:
    target, is_above = _smaller_tail(False, p)
    is_valid, df = df > 0, choose(df > 0, df, 1)

    def tail_and_slope(s: Any) -> Any:
        t = np.sinh(s)
        return incomplete.stdtr(df, t), np.exp(incomplete.student_log_density(df, t)) * np.cosh(s)

    size = -np.sinh(_solve(tail_and_slope, target, False, 0 * df))
    size = choose((p == 0) | (p == 1), math.inf, choose(p == 0.5, 0, size))
    return choose(is_valid & (p >= 0) & (p <= 1), choose(is_above, size, 0 - size), math.nan)


def _inverse(value: Function, forward: Function, density: Function, count: int) -> Function:
    """`value` inverts `forward` in its last argument, after `count` parameters."""

    def by_parameter(k: int, x: Any, *args: Any) -> Any:
        return -partial_of(forward, k, *args[:-1], x) / density(*args[:-1], x)

    partials = [functools.partial(by_parameter, k) for k in range(count)]
    return from_partials(value, *partials, lambda x, *args: 1 / density(*args[:-1], x))


gammaincinv = _inverse(
    functools.partial(_gamma, False), incomplete.gammainc, incomplete.gamma_density, 1
)
gammainccinv = _inverse(
    functools.partial(_gamma, True),
    incomplete.gammaincc,
    lambda *xs: -incomplete.gamma_density(*xs),
    1,
)
betaincinv = _inverse(
    functools.partial(_beta, False), incomplete.betainc, incomplete.beta_density, 2
)
betainccinv = _inverse(
    functools.partial(_beta, True),
    incomplete.betaincc,
    lambda *xs: -incomplete.beta_density(*xs),
    2,
)
stdtrit = _inverse(
    _student, incomplete.stdtr, lambda df, t: np.exp(incomplete.student_log_density(df, t)), 1
)
