"""Ranks, correlation and simple regression from scipy.stats, for vectors."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from loopgrad.frontend.library.arguments import inexact, one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.extras.common import extends, flat, same_length
from loopgrad.frontend.tracer.trace import Limitation


class Correlation(NamedTuple):
    statistic: Any
    pvalue: Any


class Regression(NamedTuple):
    slope: Any
    intercept: Any
    rvalue: Any
    pvalue: Any
    stderr: Any


@extends(stats.rankdata)
def _rankdata(a: Any, method: str = "average") -> Any:
    one_of("method", method, "average")
    ordered = np.sort(a := flat(a))
    ranks = (np.searchsorted(ordered, a) + np.searchsorted(ordered, a, "right") + 1) / 2
    return np.where(np.isnan(a).any(), math.nan, ranks)


def _centered(x: Any, y: Any) -> tuple[Any, Any]:
    x, y = inexact(x), inexact(y)
    one_of("the number of axes", (x.ndim, y.ndim), (1, 1))
    same_length("`x` and `y` must have the same length", x.shape[0], y.shape[0])
    require(x.shape[0] > 2, ValueError, Limitation("this needs three points in compiled code"))
    return x - x.mean(), y - y.mean()


def _correlation(x: Any, y: Any) -> Correlation:
    u, v = _centered(x, y)
    r = np.clip((u / np.linalg.norm(u)) @ (v / np.linalg.norm(v)), -1, 1)
    r = np.where((u == u[0]).all() | (v == v[0]).all(), math.nan, r)[()]
    shape = u.shape[0] / 2 - 1  # Without correlation, `(1 + r) / 2` has this beta distribution.
    return Correlation(r, 2 * special.betainc(shape, shape, (1 - abs(r)) / 2))


extends(stats.pearsonr)(_correlation)


@extends(stats.linregress)
def _linregress(x: Any, y: Any) -> Regression:
    (u, v), (r, pvalue) = _centered(x, y), _correlation(x, y)
    require((u != u[0]).any(), ValueError, "there is no regression if all x values are identical")
    slope = u @ v / (u @ u)
    stderr = np.sqrt((1 - r * r) * (v @ v) / (u @ u) / (u.shape[0] - 2))
    return Regression(slope, inexact(y).mean() - slope * inexact(x).mean(), r, pvalue, stderr)
