"""The continuous families, by their names in scipy.stats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from loopgrad.frontend.library.scipy.stats.family import Family, Formula, from_zero
from loopgrad.frontend.library.special import incomplete
from loopgrad.frontend.library.special.rules import choose, floats

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_ROOT_HALF = math.sqrt(0.5)


def _symmetric(log_density: Formula, cdf: Formula, **rest: Any) -> Family:
    """The upper tail's formulas mirror those of the lower one."""
    logcdf, ppf = rest.get("logcdf"), rest.get("ppf")
    return Family(
        log_density,
        cdf,
        sf=lambda x, *shapes: cdf(-x, *shapes),
        logsf=logcdf and (lambda x, *shapes: logcdf(-x, *shapes)),
        isf=ppf and (lambda q, *shapes: -ppf(q, *shapes)),
        **rest,
    )


def _with_hazard(log_density: Formula, hazard: Formula, inverse: Formula, **rest: Any) -> Family:
    """From the cumulative hazard, which is -logsf, and its inverse."""
    return Family(
        log_density,
        cdf=lambda *xs: -np.expm1(-hazard(*xs)),
        sf=lambda *xs: np.exp(-hazard(*xs)),
        logsf=lambda *xs: -hazard(*xs),
        ppf=lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
        isf=lambda q, *shapes: inverse(-np.log(q), *shapes),
        **{"support": from_zero, **rest},
    )


def _normal(x: Any) -> Any:
    return -0.5 * x * x - _LOG_ROOT_TWO_PI


def _folded(x: Any) -> Any:
    """|x|, with the derivative of one side at 0, for a formula that is smooth there."""
    return choose(x > 0, x, -x)


def _cauchy(x: Any) -> Any:
    is_far = abs(x) > 1e100  # The square would overflow.
    near, far = choose(is_far, 0, x), choose(is_far, abs(x), 1)
    return -math.log(math.pi) - choose(is_far, 2 * np.log(far), np.log1p(near * near))


def _cauchy_ppf(q: Any) -> Any:
    is_central, is_low = abs(q - 0.5) < 0.25, q < 0.5
    tail = 1 / np.tan(math.pi * choose(is_low, -q, 1 - q))
    return choose(is_central, np.tan(math.pi * (q - 0.5)), tail)


def _laplace_cdf(x: Any) -> Any:
    tail = 0.5 * np.exp(-_folded(x))
    return choose(x > 0, 1 - tail, tail)


def _beyond(least: float, shape: Any, formula: Formula, otherwise: Any = math.inf) -> Any:
    """A moment that exists only for a shape parameter above `least`."""
    return choose(shape > least, formula(choose(shape > least, shape, least + 1)), otherwise)


def _student_moments(df: Any) -> tuple[Any, Any]:
    undefined = choose(df > 1, math.inf, math.nan)
    return choose(df > 1, 0.0, math.inf), _beyond(2, df, lambda n: 1 / (1 - 2 / n), undefined)


def _weibull_moments(c: Any) -> tuple[Any, Any]:
    mean = special.gamma(1 + 1 / c)
    return mean, special.gamma(1 + 2 / c) - mean * mean


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Between a and b. An interval in the upper tail is mirrored, so that it keeps its digits."""
    is_upper = a > 0
    low, high = choose(is_upper, -b, a), choose(is_upper, -a, b)
    top = choose(high == math.inf, 0, special.log_ndtr(choose(high == math.inf, 0, high)))
    bottom = special.log_ndtr(choose(low == -math.inf, 0, low))
    return top + choose(
        low == -math.inf, 0, np.log(-np.expm1(choose(low == -math.inf, -1, bottom - top)))
    )


def _fisher(x: Any, m: Any, n: Any) -> Any:
    scaled = m / 2 * np.log(m / n)
    return scaled - (m + n) / 2 * np.log1p(m * x / n) - special.betaln(m / 2, n / 2)


FAMILIES = {
    "norm": _symmetric(
        _normal, special.ndtr, logcdf=special.log_ndtr, ppf=special.ndtri, moments=lambda: (0, 1)
    ),
    "t": _symmetric(
        lambda x, df: incomplete.student_log_density(*floats(df, x)),
        lambda x, df: special.stdtr(df, x),
        ppf=lambda q, df: special.stdtrit(df, q),
        moments=_student_moments,
    ),
    "cauchy": _symmetric(
        _cauchy,
        lambda x: np.arctan2(1, -x) / math.pi,
        ppf=_cauchy_ppf,
        moments=lambda: (math.nan, math.nan),
    ),
    "laplace": _symmetric(
        lambda x: -abs(x) - math.log(2),
        _laplace_cdf,
        ppf=lambda q: choose(q > 0.5, -np.log(2 - 2 * q), np.log(2 * q)),
        moments=lambda: (0, 2),
    ),
    "logistic": _symmetric(
        lambda x: -_folded(x) - 2 * np.log1p(np.exp(-_folded(x))),
        special.expit,
        logcdf=special.log_expit,
        ppf=special.logit,
        moments=lambda: (0, math.pi**2 / 3),
    ),
    "uniform": Family(
        lambda x: 0.0,
        cdf=lambda x: x,
        sf=lambda x: 1 - x,
        ppf=lambda q: q,
        isf=lambda q: 1 - q,
        moments=lambda: (0.5, 1 / 12),
        support=lambda: (0.0, 1.0),
    ),
    "beta": Family(
        lambda x, a, b: -special.betaln(a, b),
        powers=lambda x, a, b: (x, a - 1, b - 1),
        cdf=lambda x, a, b: special.betainc(a, b, x),
        sf=lambda x, a, b: special.betaincc(a, b, x),
        ppf=lambda q, a, b: special.betaincinv(a, b, q),
        isf=lambda q, a, b: special.betainccinv(a, b, q),
        moments=lambda a, b: (a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))),
        support=lambda a, b: (0.0, 1.0),
    ),
    "gamma": Family(
        lambda x, a: -x - special.gammaln(a),
        powers=lambda x, a: (x, a - 1),
        cdf=lambda x, a: special.gammainc(a, x),
        sf=lambda x, a: special.gammaincc(a, x),
        ppf=lambda q, a: special.gammaincinv(a, q),
        isf=lambda q, a: special.gammainccinv(a, q),
        moments=lambda a: (a, a),
        support=from_zero,
    ),
    "chi2": Family(
        lambda x, df: -x / 2 - (special.gammaln(df / 2) + math.log(2)),
        powers=lambda x, df: (x / 2, df / 2 - 1),
        cdf=lambda x, df: special.gammainc(df / 2, x / 2),
        sf=lambda x, df: special.gammaincc(df / 2, x / 2),
        ppf=lambda q, df: 2 * special.gammaincinv(df / 2, q),
        isf=lambda q, df: 2 * special.gammainccinv(df / 2, q),
        moments=lambda df: (df, 2 * df),
        support=from_zero,
    ),
    "invgamma": Family(
        lambda x, a: -(a + 1) * np.log(x) - 1 / x - special.gammaln(a),
        cdf=lambda x, a: special.gammaincc(a, 1 / x),
        sf=lambda x, a: special.gammainc(a, 1 / x),
        ppf=lambda q, a: 1 / special.gammainccinv(a, q),
        isf=lambda q, a: 1 / special.gammaincinv(a, q),
        moments=lambda a: (
            _beyond(1, a, lambda a: 1 / (a - 1)),
            _beyond(2, a, lambda a: 1 / ((a - 1) ** 2 * (a - 2))),
        ),
        support=from_zero,
        is_open=True,
    ),
    "f": Family(
        _fisher,
        powers=lambda x, m, n: (x, m / 2 - 1),
        cdf=lambda x, m, n: special.betainc(m / 2, n / 2, m * x / (m * x + n)),
        sf=lambda x, m, n: special.betainc(n / 2, m / 2, n / (m * x + n)),
        support=from_zero,
    ),
    "lognorm": Family(
        lambda x, s: _normal(np.log(x) / s) - np.log(x) - np.log(s),
        cdf=lambda x, s: special.ndtr(np.log(x) / s),
        sf=lambda x, s: special.ndtr(-np.log(x) / s),
        logcdf=lambda x, s: special.log_ndtr(np.log(x) / s),
        logsf=lambda x, s: special.log_ndtr(-np.log(x) / s),
        ppf=lambda q, s: np.exp(s * special.ndtri(q)),
        isf=lambda q, s: np.exp(-s * special.ndtri(q)),
        moments=lambda s: (np.exp(s * s / 2), np.exp(s * s) * np.expm1(s * s)),
        support=from_zero,
        is_open=True,
    ),
    "halfnorm": Family(
        lambda x: _normal(x) + math.log(2),
        cdf=lambda x: special.erf(x * _ROOT_HALF),
        sf=lambda x: special.erfc(x * _ROOT_HALF),
        ppf=lambda q: special.erfinv(q) / _ROOT_HALF,
        isf=lambda q: special.erfcinv(q) / _ROOT_HALF,
        moments=lambda: (math.sqrt(2 / math.pi), 1 - 2 / math.pi),
        support=from_zero,
    ),
    "halfcauchy": Family(
        lambda x: _cauchy(x) + math.log(2),
        cdf=lambda x: np.arctan(x) * (2 / math.pi),
        sf=lambda x: np.arctan2(1, x) * (2 / math.pi),
        ppf=lambda q: np.tan(q * (math.pi / 2)),
        isf=lambda q: 1 / np.tan(q * (math.pi / 2)),
        support=from_zero,
    ),
    "truncnorm": Family(
        lambda x, a, b: _normal(x) - _log_normal_mass(a, b),
        cdf=lambda x, a, b: np.exp(_log_normal_mass(a, x) - _log_normal_mass(a, b)),
        sf=lambda x, a, b: np.exp(_log_normal_mass(x, b) - _log_normal_mass(a, b)),
        logcdf=lambda x, a, b: _log_normal_mass(a, x) - _log_normal_mass(a, b),
        logsf=lambda x, a, b: _log_normal_mass(x, b) - _log_normal_mass(a, b),
        support=lambda a, b: (a, b),
        is_valid=lambda a, b: a < b,
        valid_shapes=(0.0, 1.0),
    ),
    "gumbel_r": Family(
        lambda x: -x - np.exp(-x),
        cdf=lambda x: np.exp(-np.exp(-x)),
        sf=lambda x: -np.expm1(-np.exp(-x)),
        logcdf=lambda x: -np.exp(-x),
        ppf=lambda q: -np.log(-np.log(q)),
        isf=lambda q: -np.log(-np.log1p(-q)),
        moments=lambda: (np.euler_gamma, math.pi**2 / 6),
    ),
    "expon": _with_hazard(lambda x: -x, lambda x: x, lambda h: h, moments=lambda: (1, 1)),
    "weibull_min": _with_hazard(
        lambda x, c: np.log(c) - x**c,
        lambda x, c: x**c,
        lambda h, c: h ** (1 / c),
        powers=lambda x, c: (x, c - 1),
        moments=_weibull_moments,
    ),
    "rayleigh": _with_hazard(
        lambda x: np.log(x) - 0.5 * x * x,
        lambda x: 0.5 * x * x,
        lambda h: np.sqrt(2 * h),
        moments=lambda: (math.sqrt(math.pi / 2), 2 - math.pi / 2),
        is_open=True,
    ),
    "pareto": _with_hazard(
        lambda x, b: np.log(b) - (b + 1) * np.log(x),
        lambda x, b: b * np.log(x),
        lambda h, b: np.exp(h / b),
        support=lambda b: (1.0, math.inf),
    ),
    "vonmises": Family(
        lambda x, kappa: -2 * kappa * np.sin(x / 2) ** 2 - np.log(2 * math.pi * special.i0e(kappa)),
        is_valid=lambda kappa: kappa >= 0,
    ),
}
