"""The gamma family, the normal distribution's functions and Bessel's, as in scipy.special."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.special.rules import (
    choose,
    each,
    floats,
    from_derivatives,
    from_partials,
    stopped,
)
from loopgrad.ops.special import bessel, normal
from loopgrad.ops.special import gamma as gammas
from loopgrad.ops.terms import Term

# The gamma family.

gammaln = from_derivatives(lambda n, x: gammas.polygamma(n - 1, x) if n else gammas.log_gamma(x))
digamma = from_derivatives(gammas.polygamma)
gamma = from_partials(functools.partial(each, gammas.gamma), lambda y, x: y * digamma(x))


def polygamma(order: int, x: Any) -> Any:
    return from_derivatives(gammas.polygamma, order)(x)


def gammasgn(x: Any) -> Any:
    return each(gammas.gamma_sign, stopped(x))


@from_derivatives
def sin_pi(order: int, x: Term) -> Term:
    wave = gammas.cos_pi(x) if order % 2 else gammas.sin_pi(x)
    return wave * float(math.pi**order * (-1) ** (order // 2))


def rgamma(x: Any) -> Any:
    """1 / gamma(x), which is smooth at gamma's poles."""
    is_reflected = x < 0.5
    mirror = choose(is_reflected, 1 - x, x)
    # 1 - x is rounded, so away from 0 the recurrence gives gamma there.
    is_far = x < -1
    size = gamma(choose(is_far, -x, mirror))
    sine = sin_pi(choose(is_reflected, x, 0.5)) * choose(is_far, -x, 1) / math.pi
    reflected = choose(is_pole(x) & np.isinf(size), 0, sine * size)
    return choose(is_reflected, reflected, 1 / size)


def is_pole(x: Any) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _beta_arguments(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """The smaller and the larger. Where two poles cancel, those of an equal beta, and its sign."""
    is_ordered = a < b
    p, q = choose(is_ordered, a, b), choose(is_ordered, b, a)
    cancel = is_pole(p) & (q == np.floor(q)) & (q > 0) & (p + q <= 0)
    return choose(cancel, 1 - p - q, p), q, cancel & (q % 2 == 1)


def _log_beta(p: Any, q: Any) -> Any:
    total = p + q
    is_large = (q >= gammas.ASYMPTOTIC) & (total >= gammas.ASYMPTOTIC)
    # There, log(gamma(q) / gamma(total)) comes from Stirling's series, so that nothing cancels.
    u, v = choose(is_large, q, gammas.ASYMPTOTIC), choose(is_large, p, 0)
    errors = each(gammas.stirling_error, u) - each(gammas.stirling_error, u + v)
    large = errors + v - v * np.log(u + v) - (u - 0.5) * np.log1p(v / u)
    small = gammaln(choose(is_large, 1, q)) - gammaln(choose(is_large, 1, total))
    ratio = choose(q == math.inf, -p * q, choose(is_large, large, small))
    return choose(is_pole(p) | is_pole(q), math.inf, gammaln(p) + ratio)


def betaln(a: Any, b: Any) -> Any:
    return _log_beta(*_beta_arguments(*floats(a, b))[:2])


def beta(a: Any, b: Any) -> Any:
    p, q, is_negated = _beta_arguments(*floats(a, b))
    is_negative = (gammasgn(p) < 0) ^ (gammasgn(q) < 0) ^ (gammasgn(p + q) < 0) ^ is_negated
    is_infinite = is_pole(p) | is_pole(q)
    # At a pole of gamma(p + q) the result is 0, and the logarithm has no derivative.
    is_low = (p + q < 0.5) & (p + q > -20) & ~is_infinite
    u, v = choose(is_low, p, 1), choose(is_low, q, 1)
    size = np.exp(_log_beta(choose(is_low, 1, p), choose(is_low, 1, q)))
    found = choose(is_negative & ~is_infinite, -size, size)
    return choose(is_low, gamma(u) * rgamma(u + v) * gamma(v), found)


exp_remainder = from_partials(
    functools.partial(each, gammas.exp_remainder), lambda _, x: np.expm1(x)
)
log_remainder = from_partials(
    functools.partial(each, gammas.log_remainder), lambda _, x: -x / (1 + x)
)


def xlog1py(x: Any, y: Any) -> Any:
    return x * np.log1p(choose((x == 0) & ((y <= -1) | np.isinf(y)), 0, y))


# The normal distribution.

_ROOT_HALF, _ROOT_TWO_PI = math.sqrt(0.5), math.sqrt(2 * math.pi)

erfcx = from_derivatives(normal.erfcx)
erfinv = from_partials(
    functools.partial(each, normal.erfinv), lambda y, _: math.sqrt(math.pi) / 2 * np.exp(y * y)
)
erfcinv = from_partials(
    functools.partial(each, normal.erfcinv), lambda y, _: -math.sqrt(math.pi) / 2 * np.exp(y * y)
)


def ndtri(p: Any) -> Any:
    return 0 - erfcinv(2 * p) * math.sqrt(2)


def _hazard(_: Any, x: Any) -> Any:
    """The normal density over its integral up to x."""
    is_lower = x < 0
    u = choose(is_lower, 0, x)
    upper = np.exp(-0.5 * u * u) / each(lambda t: (t * -_ROOT_HALF).call("erfc"), u)
    lower = 1 / erfcx(choose(is_lower, x, 0) * -_ROOT_HALF)
    return choose(is_lower, lower, upper) * (2 / _ROOT_TWO_PI)


log_ndtr = from_partials(functools.partial(each, normal.log_ndtr), _hazard)

# Bessel's functions.

i0 = from_derivatives(functools.partial(bessel.bessel_i, 0, False))
i1 = from_derivatives(functools.partial(bessel.bessel_i, 1, False))
i0e = from_derivatives(functools.partial(bessel.bessel_i, 0, True))
i1e = from_derivatives(functools.partial(bessel.bessel_i, 1, True))
j0 = from_derivatives(bessel.bessel_j0)
j1 = from_derivatives(lambda order, x: -bessel.bessel_j0(order + 1, x))
