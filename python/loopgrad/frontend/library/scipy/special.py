"""The functions of scipy.special. Those that are one formula are in `ops.scalar`, by name."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from scipy import special

from loopgrad.dtypes import BF16, F32
from loopgrad.errors import CompileError
from loopgrad.frontend.library import native
from loopgrad.frontend.library.arguments import inexact, one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.layers import public
from loopgrad.frontend.library.layers.normalization import finite_or_zero, peak
from loopgrad.frontend.library.numpy import ufuncs
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.special import functions, incomplete, inverses
from loopgrad.frontend.library.special.rules import Function, choose, floats, stopped
from loopgrad.frontend.tracer.values import asarray


@provides(special.logsumexp)
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = inexact(a)
    if b is not None:
        a, b = np.broadcast_arrays(a, b * np.ones((), a.dtype))
        a = a.astype(b.dtype)
    largest = peak(a, axis)
    if b is None:
        shift = finite_or_zero(largest)
        terms = np.exp(a - shift)
    else:
        # An element with a zero weight adds nothing, even if its exponential is not finite.
        shift = finite_or_zero(peak(np.where(b == 0, -np.inf, a), axis))
        limit = math.log((F32 if a.element == BF16 else a.element).finfo.max) - 1
        terms = b * np.exp(np.where((b == 0) & ~(a - shift < limit), limit, a - shift))
    total = np.sum(terms, axis, keepdims=True)
    # Where all elements are -inf, the total is 0. Adding 1 there makes the derivative 0, not 0 / 0.
    is_empty = largest == -np.inf
    size = np.abs(total) if return_sign else total
    found = np.log(size + is_empty) + np.where(is_empty, largest, shift)
    results = [x if keepdims else np.sum(x, axis) for x in (found, np.sign(total))]
    return (results[0], results[1]) if return_sign else results[0]


provides(special.softmax)(lambda x, axis=None: public.softmax(x, axis))
provides(special.log_softmax)(lambda x, axis=None: public.log_softmax(x, axis))


# Ufuncs.


def _relative_entropy(x: Any, y: Any) -> Any:
    is_inside = (x > 0) & (y > 0)
    u, v = choose(is_inside, x, 1), choose(is_inside, y, 1)
    is_near = (u > 0.5 * v) & (u < 2 * v)
    log = choose(is_near, np.log1p(choose(is_near, u - v, 0) / v), np.log(u) - np.log(v))
    found = choose(is_inside, u * log, choose((x == 0) & (y >= 0), 0 * u, math.inf))
    return choose(np.isnan(x) | np.isnan(y), math.nan, found)


def _exprel(x: Any) -> Any:
    is_near = abs(x) < 0.5
    small, series = choose(is_near, x, 0), 1
    for k in range(22, 1, -1):
        series = 1 + small * series * (1 / k)
    far = choose(is_near | (x == math.inf), 1, x)
    return choose(is_near, series, choose(x == math.inf, x, np.expm1(far) / far))


def _huber(delta: Any, r: Any) -> Any:
    found = choose(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return choose(delta < 0, math.inf, found)


def _binomial(n: Any, k: Any) -> Any:
    """For whole numbers it is rounded to one, which does not affect its derivatives."""
    k = choose(k > n - k, k, n - k)
    # Beyond n it has zeros, where only the reflected formula has a derivative.
    is_beyond = k > n + 0.5
    size = functions.beta(choose(is_beyond, n + 1, n - k + 1), choose(is_beyond, k - n, k + 1))
    found = choose(is_beyond, size * functions.sin_pi(n - k + 1) / math.pi, 1 / ((n + 1) * size))
    is_whole = (n == np.floor(n)) & (k == np.floor(k)) & np.isfinite(found)
    found = found + stopped(choose(is_whole, np.rint(found) - found, 0))
    return choose(functions.is_pole(n + 1), math.nan, found)


_OF_FLOATS: dict[str, Function] = {
    **{
        name: getattr(functions, name)
        for name in "beta betaln digamma erfcinv erfcx erfinv gamma gammaln gammasgn i0 i0e i1 i1e "
        "j0 j1 log_ndtr ndtri rgamma xlog1py".split()
    },
    "binom": _binomial,
    "entr": lambda x: choose(x < 0, -math.inf, -special.xlogy(x, abs(x))),
    "exp10": lambda x: 10**x,
    "exprel": _exprel,
    "huber": _huber,
    "kl_div": lambda x, y: _relative_entropy(x, y) + choose((x >= 0) & (y > 0), y - x, 0),
    "loggamma": lambda x: choose(x < 0, math.nan, functions.gammaln(x)),
    "rel_entr": _relative_entropy,
}
"""These take traced values of one type."""


def _ufunc(ufunc: np.ufunc, function: Function, *inputs: Any, dtype: Any = None) -> Any:
    operands = [*map(ufuncs.operand, inputs)]
    return function(*operands, dtype=ufuncs.loop_types(ufunc, operands, dtype)[-1])


def _converting(function: Function, *operands: Any, dtype: Any) -> Any:
    return function(*floats(*operands, dtype=dtype))


for _name, _function in {
    **{name: functools.partial(_converting, each) for name, each in _OF_FLOATS.items()},
    **{
        name: getattr(incomplete, name)
        for name in "betainc betaincc gammainc gammaincc stdtr".split()
    },
    **{
        name: getattr(inverses, name)
        for name in "betainccinv betaincinv gammainccinv gammaincinv stdtrit".split()
    },
}.items():
    _original = getattr(special, _name)
    provides(_original)(functools.partial(_ufunc, _original, _function))


# Functions of those.


@provides(special.polygamma)
def _polygamma(n: Any, x: Any) -> Any:
    error = CompileError(
        "the order of polygamma must be known when compiling", "call it once for each order"
    )
    orders, (x,) = np.asarray(native.known(n, error)), floats(x, dtype=np.float64)
    if orders.dtype.kind not in "iu" or (orders < 0).any():
        raise CompileError("the order of polygamma must be a natural number", "pass an integer")
    found = np.zeros(orders.shape) * asarray(np.zeros_like(x))
    for order in np.unique(orders):
        found = np.where(orders == order, functions.polygamma(int(order), x), found)
    return asarray(found)


@provides(special.multigammaln)
def _multigammaln(a: Any, d: Any) -> Any:
    d, (a,) = operator.index(d), floats(a, dtype=np.float64)
    require(~(a <= 0.5 * (d - 1)), ValueError, "multigammaln needs a > (d - 1) / 2")
    terms = functions.gammaln(np.expand_dims(a, -1) - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + terms.sum(-1)


@provides(special.factorial)
def _factorial(n: Any, exact: bool = False) -> Any:
    one_of("exact", exact, False)
    (n,) = floats(n, dtype=np.float64)
    return choose(n < 0, 0, functions.gamma(choose(n < 0, 1, n + 1)))


@provides(special.comb)
def _comb(N: Any, k: Any, *, exact: bool = False) -> Any:
    one_of("exact", exact, False)
    n, k = floats(N, k, dtype=ufuncs.loop_types(special.binom, [asarray(N), asarray(k)])[-1])
    is_inside = (k <= n) & (k >= 0)
    return choose(is_inside, _binomial(choose(is_inside, n, 0), choose(is_inside, k, 0)), 0)


@provides(special.softplus)
def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)
