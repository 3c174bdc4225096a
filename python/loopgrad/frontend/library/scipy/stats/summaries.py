"""The descriptive statistics of scipy.stats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from loopgrad.frontend.library.arguments import inexact
from loopgrad.frontend.library.numpy.extras.common import along, extends
from loopgrad.frontend.library.special.rules import choose
from loopgrad.frontend.tracer.dispatch import FUNCTIONS


@extends(stats.zscore)
def _zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    a = inexact(a)
    mean, deviation = a.mean(axis, keepdims=True), a.std(axis, ddof=ddof, keepdims=True)
    is_constant = deviation <= abs(np.finfo(a.dtype).eps * mean)
    return np.where(is_constant, math.nan, (a - mean) / deviation)


@extends(stats.sem)
def _sem(a: Any, axis: Any = 0, ddof: Any = 1) -> Any:
    a, axis = along(inexact(a), axis)
    return a.std(axis, ddof=ddof) / FUNCTIONS[math.sqrt](a.shape[axis])


@extends(stats.gmean)
def _gmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return np.exp(np.average(np.log(inexact(a)), axis, weights))


def _standardized_moment(order: int, a: Any, axis: Any) -> tuple[Any, Any]:
    """It is NaN for a sample that is constant up to rounding. The sample's size comes second."""
    a, axis = along(inexact(a), axis)
    gaps = a - a.mean(axis, keepdims=True)
    variance = np.mean(gaps * gaps, axis)
    is_constant = variance <= (np.finfo(a.dtype).eps * a.mean(axis)) ** 2
    found = np.mean(gaps**order, axis) / variance ** (order / 2)
    return choose(is_constant, math.nan, found), FUNCTIONS[a.dtype.type](a.shape[axis])


@extends(stats.skew)
def _skew(a: Any, axis: Any = 0, bias: bool = True) -> Any:
    found, n = _standardized_moment(3, a, axis)
    return found if bias else choose(n > 2, found * np.sqrt(n * (n - 1)) / (n - 2), found)


@extends(stats.kurtosis)
def _kurtosis(a: Any, axis: Any = 0, fisher: bool = True, bias: bool = True) -> Any:
    found, n = _standardized_moment(4, a, axis)
    if not bias:
        excess = ((n + 1) * found - 3 * (n - 1)) * (n - 1) / ((n - 2) * (n - 3))
        found = choose(n > 3, excess + 3, found)
    return found - 3 if fisher else found


@extends(stats.entropy)
def _entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    given = np.broadcast_arrays(*(inexact(x) for x in (pk, qk) if x is not None))
    shares = [x / x.sum(axis, keepdims=True) for x in given]
    found = (special.entr if qk is None else special.rel_entr)(*shares).sum(axis)
    return found if base is None else found / FUNCTIONS[math.log](base)
