"""The multivariate normal, Dirichlet and multinomial distributions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import call_checked
from loopgrad.frontend.library.scipy.stats.frozen import Frozen, attribute
from loopgrad.frontend.library.special.rules import choose
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import asarray
from loopgrad.ops import elementwise


def _wide(a: Any) -> Any:
    return asarray(a).astype(np.float64, copy=False)


def _squeezed(a: Any) -> Any:
    return a.squeeze()[()]


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    one_of("allow_singular", allow_singular, False)
    x, cov = _wide(x), _wide(1 if cov is None else cov)
    mean = _wide(FUNCTIONS[np.zeros](cov.shape[0] if cov.ndim > 1 else 1) if mean is None else mean)
    if int(mean.size) == 1:
        mean, cov, x = mean.reshape(1), cov.reshape(1), x[:, None] if x.ndim == 1 else x
    if mean.ndim != 1 or cov.ndim > 2:
        raise ValueError("`mean` must be a vector, and `cov` have at most two axes")
    for size in cov.extents:
        elementwise.agree(current().b, [size, *mean.extents], "`cov` does not match `mean`")
    gaps, count = x - mean, mean.shape[0]
    require(np.isfinite(cov), ValueError, "`cov` must not contain infs or NaNs")
    if cov.ndim < 2:
        require(cov >= 0, ValueError, "`cov` must be positive semidefinite")
        require(cov > 0, np.linalg.LinAlgError, "`cov` must be positive definite")
        found = np.sum(gaps * gaps / cov + np.log(cov), -1)
    else:
        lower, options = np.linalg.cholesky(cov), {"lower": True, "check_finite": False}
        white = current().call(linalg.solve_triangular, (lower, gaps.reshape(-1, count).T), options)
        found = np.sum(white * white, 0).reshape(gaps.shape[:-1])
        found = found + 2 * np.sum(np.log(np.diagonal(lower)))
    return _squeezed(-0.5 * (found + count * math.log(2 * math.pi)))


def _dirichlet(x: Any, alpha: Any) -> Any:
    x, alpha = _wide(x), _wide(alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2):
        raise ValueError("`alpha` must be a vector, and `x` a vector or a matrix")
    if len(x) + 1 == len(alpha):
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    elementwise.agree(current().b, [x.extents[0], *alpha.extents], "`x` does not match `alpha`")
    powers = (alpha if x.ndim == 1 else alpha[:, None]) - 1
    require(~(alpha <= 0), ValueError, "each element of `alpha` must be positive")
    is_off = (x < 0) | (x > 1) | ((x == 0) & (powers < 0)) | (abs(x.sum(0) - 1) > 1e-9)
    require(~is_off, ValueError, "`x` must lie in the simplex, and inside it where `alpha` < 1")
    scale = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return _squeezed(scale + special.xlogy(powers, x).sum(0))


def _multinomial(x: Any, n: Any, p: Any) -> Any:
    x, n, eps = _wide(x), np.trunc(_wide(n)), np.finfo(np.result_type(asarray(p), np.float32)).eps
    p = _wide(p)
    elementwise.agree(current().b, [x.extents[-1], p.extents[-1]], "`x` does not match `p`")
    # SciPy's releases differ on a sum that is not 1.
    require(~(abs(1 - p.sum(-1)) > 10 * eps), ValueError, Limitation("`p` must sum to 1"))
    is_outside = np.any((x < 0) | (x != np.floor(x)), -1) | (x.sum(-1) != n)
    found = special.gammaln(n + 1) + np.sum(special.xlogy(x, p) - special.gammaln(abs(x) + 1), -1)
    is_bad = np.any((p < 0) | (p > 1), -1) | (n < 0)
    return asarray(choose(is_bad, math.nan, choose(is_outside, -math.inf, found)))


def _define(
    frozen: Any, dist: Any, name: str, formula: Callable[..., Any], read: Callable[[Any], Any]
) -> None:
    """`frozen` is an example, and `read` gives the parameters of such an object."""

    def method(shown: str, _: Any, /, *args: Any, **kwargs: Any) -> Any:
        found = call_checked(getattr(dist, shown), formula, *args, **kwargs)
        return np.exp(found) if shown == name else found

    def of_outside_object(shown: str, owner: Any, x: Any) -> Any:
        return method(shown, dist, x, *read(owner))

    for each in name, f"log{name}":
        FUNCTIONS[getattr(type(dist), each)] = functools.partial(method, each)
        FUNCTIONS[getattr(type(frozen), each)] = functools.partial(of_outside_object, each)
    FUNCTIONS[dist] = functools.partial(Frozen.of, dist)


def _attributes(*paths: str) -> Callable[[Any], Any]:
    return lambda owner: [functools.reduce(attribute, path.split("."), owner) for path in paths]


_define(
    stats.multivariate_normal(),
    stats.multivariate_normal,
    "pdf",
    _normal,
    _attributes("mean", "cov_object._covariance", "allow_singular"),
)
_define(stats.dirichlet([1, 1]), stats.dirichlet, "pdf", _dirichlet, _attributes("alpha"))
_define(stats.multinomial(1, [1]), stats.multinomial, "pmf", _multinomial, _attributes("n", "p"))
