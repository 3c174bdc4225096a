"""The regularized incomplete gamma and beta functions.

A tail of either is the density at its end times the integral of `exp(-decay(s))` over s > 0, where
s is the distance from that end in log x, or in logit x. `decay` is convex, so one Gauss-Legendre
rule serves for all parameters. The work is thus the same for each element, and the derivatives by
the parameters are integrals too. A series or a continued fraction would need ever more terms as the
parameters grow.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.special.functions import (
    betaln,
    exp_remainder,
    gammaln,
    log_remainder,
    xlog1py,
)
from loopgrad.frontend.library.special.rules import (
    Function,
    choose,
    each,
    from_partials,
    stopped,
)
from loopgrad.ops.special import gamma as gammas
from loopgrad.ops.terms import Term

_SHIFT = 16
"""A lower tail of a small parameter is too long for the rule. A recurrence adds this much to it."""
_NODES = {4: 16, 8: 36}
"""For each size of float, in bytes."""


@functools.cache
def _rule(count: int) -> tuple[Any, Any]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def _integral(decay: Function, slope: Any, curvature: Any, *parameters: Any) -> Any:
    """Of `exp(-slope * s - decay(s, *parameters))`. `curvature` is that of `decay` at 0."""
    dtype = slope.dtype
    depth = 4 - math.log(np.finfo(dtype).eps)
    rate, *columns = (np.expand_dims(x, -1) for x in (slope, *parameters))
    # The interval ends where the integrand is negligible, which is near the end for a parabola.
    guess = depth / (0.5 * slope + np.hypot(0.5 * slope, np.sqrt(curvature) * math.sqrt(depth / 2)))
    ends = np.expand_dims(stopped(guess), -1) * (2 ** (np.arange(-6, 5) / 3)).astype(dtype)
    is_enough = stopped(rate) * ends + decay(ends, *map(stopped, columns)) >= depth
    end = np.min(np.where(is_enough, ends, ends[..., -1:]), -1)
    nodes, weights = (x.astype(dtype) for x in _rule(_NODES[dtype.itemsize]))
    s = np.expand_dims(end, -1) * nodes
    return end * np.sum(np.exp(-rate * s - decay(s, *columns)) * weights, -1)


def _recurrence(a: Term, first: Term, step: Term, rest: Term) -> Term:
    """1 + r[0] (1 + r[1] (... rest)), where r[k] = (first + k step) / (a + 1 + k)."""
    for k in reversed(range(_SHIFT)):
        rest = rest * (step * k + first) / (a + (k + 1)) + 1
    return rest


def poisson_term(a: Any, x: Any, excess: Any) -> Any:
    """x ** a * exp(-x) / gamma(a + 1), for a positive x. `excess` is x - a."""
    is_large = a >= gammas.ASYMPTOTIC
    u, v = choose(is_large, a, gammas.ASYMPTOTIC), choose(is_large, 1, a)
    is_far = excess < -0.5 * u
    near = u * log_remainder(choose(is_far, 0, excess) / u)
    deviance = choose(is_far, u * (np.log(x) - np.log(u)) - excess, near)
    large = np.exp(deviance - each(gammas.stirling_error, u)) / np.sqrt(2 * math.pi * u)
    return choose(is_large, large, np.exp(v * np.log(x) - x - gammaln(v + 1)))


def _with_edges(tail: Any, is_upper: Any, at_start: Any, at_end: Any, is_bad: Any) -> Any:
    is_whole = choose(at_start, is_upper, np.logical_not(is_upper))
    return choose(is_bad, math.nan, choose(at_start | at_end, is_whole, tail))


def _small_upper_gamma(a: Term, x: Term, log_gamma: Term) -> Term:
    """For a and x below 1, where the lower tail may be too near 1. `log_gamma` is that of 1 + a."""
    total = x.like(0)
    for k in range(20, 0, -1):
        total = (1 / (a + k) + total) * x * (-1 / k)
    log = a * x.call("log") - log_gamma
    return -log.call("expm1") - log.call("exp") * a * total


def gamma_tail(is_upper: Any, a: Any, x: Any) -> Any:
    """`is_upper` may differ between the elements."""
    at_start, at_end = (x == 0) | (a == math.inf), (x == math.inf) | (a == 0)
    is_bad = ~((a >= 0) & (x >= 0)) | (at_start & at_end & (a == x))
    a, x = (choose(at_start | at_end | is_bad, 1, each) for each in (a, x))
    is_above = (x > a) & (x > 1)
    side = choose(is_above, x.dtype.type(1), -1)
    slope = choose(is_above, x - a, a - x + _SHIFT)
    integral = _integral(lambda s, x, side: x * exp_remainder(side * s), slope, x, x, side)
    below = choose(is_above, 0, x)
    series = each(_recurrence, a, below, 0.0, (a + _SHIFT) * integral)
    tail = poisson_term(a, x, x - a) * choose(is_above, a * integral, series)
    found = choose(is_above == is_upper, tail, 1 - tail)
    if is_upper is not False:
        is_small = (a < 0.5) & ~is_above & is_upper
        u = choose(is_small, a, 0.25)
        log_gamma = each(gammas.log_gamma_past_one, u)
        found = choose(
            is_small, each(_small_upper_gamma, u, choose(is_small, x, 1), log_gamma), found
        )
    return _with_edges(found, is_upper, at_start, at_end, is_bad)


def _power(x: Any, n: Any) -> Any:
    """n log x, which is 0 where n is."""
    return n * np.log(choose((n == 0) & (x == 0), 1, x))


def gamma_density(a: Any, x: Any) -> Any:
    is_large = (a > 2) & (x > 0) & (x < math.inf)
    u, v = choose(is_large, a, 3), choose(is_large, x, 1)
    small = np.exp(_power(choose(x == math.inf, 1, x), a - 1) - x - gammaln(a))
    return choose(is_large, poisson_term(u - 1, v, v - u + 1), small)


gammainc = from_partials(
    functools.partial(gamma_tail, False), None, lambda _, a, x: gamma_density(a, x)
)
gammaincc = from_partials(
    functools.partial(gamma_tail, True), None, lambda _, a, x: -gamma_density(a, x)
)


def beta_term(a: Any, b: Any, x: Any, y: Any, lead: Any) -> Any:
    """x ** a * y ** b / (a * beta(a, b)), where y = 1 - x and `lead` = a y - b x."""
    n = a + b
    # As one array, the three terms need their code only once.
    rows = (a, b, n), (n * x, n * y, n), (-lead, lead, 0 * n)
    terms = poisson_term(*(np.stack([np.broadcast_to(v, lead.shape) for v in row]) for row in rows))
    return terms[0] * terms[1] / terms[2] * (b / n)


def _beta_decay(s: Any, n: Any, p: Any, side: Any) -> Any:
    return n * (p * exp_remainder(side * s) + log_remainder(p * np.expm1(side * s)))


def _lower_beta(a: Any, b: Any, x: Any, y: Any, lead: Any) -> Any:
    """The tail below an x that is not much above the mean. The arguments are `beta_term`'s."""
    n, is_low = a + b + _SHIFT, x < 0.5
    side = choose(is_low, x.dtype.type(-1), 1)
    integral = _integral(_beta_decay, lead + _SHIFT * y, n * x * y, n, choose(is_low, x, y), side)
    series = each(_recurrence, a, (a + b) * x, x, (a + _SHIFT) * integral)
    return beta_term(a, b, x, y, lead) * series


def beta_tail(is_upper: Any, a: Any, b: Any, x: Any, y: Any = None) -> Any:
    """`y` is 1 - x, if that is known to more digits."""
    y = 1 - x if y is None else y
    to_start, to_end = (a == math.inf) | (b == 0), (a == 0) | (b == math.inf)
    at_start, at_end = (x == 0) | (to_start & (y > 0)), (y == 0) | to_end
    is_bad = ~((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1)) | (to_start & to_end & (a == b))
    a, b, x, y = (choose(at_start | at_end | is_bad, 0.5, each) for each in (a, b, x, y))
    lead = a * y - b * x
    is_above = lead < x - y
    pairs = (b, a), (a, b), (y, x), (x, y), (-lead, lead)
    tail = _lower_beta(*(choose(is_above, *pair) for pair in pairs))
    found = choose(is_above == is_upper, tail, 1 - tail)
    return _with_edges(found, is_upper, at_start, at_end, is_bad)


def beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(_power(x, a - 1) + xlog1py(b - 1, -x) - betaln(a, b))


betainc = from_partials(
    functools.partial(beta_tail, False), None, None, lambda _, *xs: beta_density(*xs)
)
betaincc = from_partials(
    functools.partial(beta_tail, True), None, None, lambda _, *xs: -beta_density(*xs)
)


def _finite_freedom(df: Any) -> Any:
    """Beyond this, Student's distribution is the normal one to full precision."""
    most = float(np.finfo(df.dtype).eps) ** -1.5
    return choose(df > most, most, df)


def student_log_density(df: Any, t: Any) -> Any:
    df = _finite_freedom(df)
    return -0.5 * (df + 1) * np.log1p(t * t / df) - (0.5 * np.log(df) + betaln(0.5 * df, 0.5))


def _student(df: Any, t: Any) -> Any:
    """Through the symmetric beta function, which is smooth at t = 0."""
    is_bad, is_above = ~(df > 0) | np.isnan(t), t > 0
    df = _finite_freedom(choose(is_bad, 1, df))
    size = choose(is_bad | np.isinf(t), 0, choose(is_above, t, -t))
    radius = np.hypot(size, np.sqrt(df))
    sine = size / radius
    x = df / radius / radius / (2 + 2 * sine)
    at_edge = np.isinf(t) | (x == 0)
    x, half = choose(at_edge, 0.25, x), 0.5 * df
    tail = choose(at_edge, 0, _lower_beta(half, half, x, 1 - x, half * sine))
    return choose(is_bad, math.nan, choose(is_above, 1 - tail, tail))


stdtr = from_partials(_student, None, lambda _, df, t: np.exp(student_log_density(df, t)))
