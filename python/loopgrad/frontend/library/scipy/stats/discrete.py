"""The discrete families, by their names in scipy.stats. Their formulas are given whole numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from loopgrad.frontend.library.scipy.stats.family import Family, from_zero
from loopgrad.frontend.library.special.rules import choose


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _is_count(n: Any) -> Any:
    return (n >= 0) & (n == np.floor(n))


def _log_choose(n: Any, k: Any) -> Any:
    return -np.log1p(n) - special.betaln(n - k + 1, k + 1)


def _log_multisets(n: Any, k: Any) -> Any:
    return special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)


def _log_all_fail(k: Any, p: Any) -> Any:
    return k * np.log1p(-p)


FAMILIES = {
    "poisson": Family(
        lambda k, mu: -special.gammaln(k + 1) - mu,
        powers=lambda k, mu: (mu, k),
        cdf=lambda k, mu: special.gammaincc(k + 1, mu),
        sf=lambda k, mu: special.gammainc(k + 1, mu),
        moments=lambda mu: (mu, mu),
        support=from_zero,
        is_valid=lambda mu: mu >= 0,
    ),
    "bernoulli": Family(
        lambda k, p: 0.0,
        powers=lambda k, p: (p, k, 1 - k),
        cdf=lambda k, p: 1 - p,
        sf=lambda k, p: p,
        moments=lambda p: (p, p * (1 - p)),
        support=lambda p: (0.0, 1.0),
        is_valid=_is_probability,
        valid_shapes=(0.5,),
    ),
    "binom": Family(
        lambda k, n, p: _log_choose(n, k),
        powers=lambda k, n, p: (p, k, n - k),
        cdf=lambda k, n, p: special.betaincc(k + 1, choose(n > k, n - k, 1), p),
        sf=lambda k, n, p: special.betainc(k + 1, choose(n > k, n - k, 1), p),
        moments=lambda n, p: (n * p, n * p * (1 - p)),
        support=lambda n, p: (0.0, n),
        is_valid=lambda n, p: _is_count(n) & _is_probability(p),
        valid_shapes=(1.0, 0.5),
    ),
    "nbinom": Family(
        lambda k, n, p: _log_multisets(n, k),
        powers=lambda k, n, p: (p, n, k),
        cdf=lambda k, n, p: special.betainc(n, k + 1, p),
        sf=lambda k, n, p: special.betaincc(n, k + 1, p),
        moments=lambda n, p: (n * (1 - p) / p, n * (1 - p) / (p * p)),
        support=from_zero,
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        valid_shapes=(1.0, 0.5),
    ),
    "geom": Family(
        lambda k, p: 0.0,
        powers=lambda k, p: (p, 1, k - 1),
        cdf=lambda k, p: -np.expm1(_log_all_fail(k, p)),
        sf=lambda k, p: np.exp(_log_all_fail(k, p)),
        logsf=_log_all_fail,
        moments=lambda p: (1 / p, (1 - p) / (p * p)),
        support=lambda p: (1.0, math.inf),
        is_valid=lambda p: (p > 0) & (p <= 1),
        valid_shapes=(0.5,),
    ),
    "betabinom": Family(
        lambda k, n, a, b: (
            _log_choose(n, k) + special.betaln(k + a, n - k + b) - special.betaln(a, b)
        ),
        support=lambda n, a, b: (0.0, n),
        is_valid=lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
        valid_shapes=(1.0, 1.0, 1.0),
    ),
}
