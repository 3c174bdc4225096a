"""Covariances and quantiles."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.arguments import (
    axes_of,
    inexact,
    one_of,
)
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.extras.common import (
    extends,
    same_length,
    shape_of,
)
from loopgrad.frontend.library.numpy.ordering import at_ranks
from loopgrad.frontend.library.numpy.ufuncs import operand
from loopgrad.frontend.tracer.conversions import constant_of, result_type
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Traced,
    asarray,
    new_array,
)
from loopgrad.ops import layout
from loopgrad.staging import StopGradient


def _weights(given: Any, count: Any, name: str) -> Any:
    weights = asarray(given).astype(np.float64)
    if weights.ndim != 1:
        raise ValueError(f"`{name}` must have one axis")
    same_length(f"`{name}` must have one element for each sample", weights.shape[0], count)
    require(~(weights < 0), ValueError, f"`{name}` must not be negative")
    return weights


@extends(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [asarray(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise ValueError("the samples must have at most two axes")
    dtype = np.result_type(*given, np.float64) if dtype is None else dtype
    # NumPy leaves a `y` of one row as it is.
    rows = [
        np.atleast_2d(each if rowvar or (k and each.shape[:1] == (1,)) else each.T).astype(dtype)
        for k, each in enumerate(given)
    ]
    x = np.concatenate(rows)
    count, ddof = x.shape[1], int(not bias) if ddof is None else ddof
    require(ddof == np.floor(ddof), ValueError, "`ddof` must be an integer")
    weights, reliability = None, 1.0
    if fweights is not None:
        weights = _weights(fweights, count, "fweights")
        require(weights == np.round(weights), TypeError, "`fweights` must be integers")
    if aweights is not None:
        reliability = _weights(aweights, count, "aweights")
        weights = reliability if weights is None else weights * reliability
    gaps = (x - np.average(x, 1, weights)[:, None]).astype(dtype)
    if weights is None:
        freedom, weighted = count - ddof, gaps
    else:
        total = weights.sum()
        freedom, weighted = total - ddof * np.sum(weights * reliability) / total, gaps * weights
    products = gaps @ weighted.T.conj()
    with np.errstate(all="ignore"):
        found = (products * np.divide(1, np.maximum(freedom, 0))).astype(products.dtype)
    return found.squeeze()


@extends(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    found = c / deviations[:, None] / deviations
    # Only rounding puts an element beyond 1, so the clipping has no part in the derivative.
    clipped = np.clip(found.real, -1, 1)
    if found.dtype.kind == "c":
        clipped = clipped + 1j * np.clip(found.imag, -1, 1)
    return found - current().call(StopGradient(), (found - clipped,), {})


_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""The alpha and beta of Hyndman and Fan's continuous methods."""
_ROUNDINGS: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
}
"""The methods that give an element."""


def _position(method: str, n: Any, q: Any) -> Any:
    """Where a quantile lies among `n` sorted elements."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return n * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "midpoint":
        return (_ROUNDINGS["lower"](n, q) + _ROUNDINGS["higher"](n, q)) / 2
    return _ROUNDINGS[method](n, q) if method in _ROUNDINGS else (n - 1) * q


def quantile(
    whole: int,
    skips_nans: bool,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    """`q` runs from 0 to `whole`. NumPy may overwrite the input if it is allowed to, or not."""
    one_of("method", method, "linear", "midpoint", *_PLOTTING_POSITIONS, *_ROUNDINGS)
    a, q = asarray(a), operand(q)
    dtype = a.dtype if method in _ROUNDINGS else result_type(inexact(a), q)
    known = constant_of(q) if isinstance(q, Traced) else q  # NumPy then finds the positions.
    q = (asarray(q) if known is None else np.asarray(known)) / whole
    require((q >= 0) & (q <= 1), ValueError, f"`q` must be from 0 to {whole}")
    axes = axes_of(axis, a.ndim)
    merged = new_array(layout.merge_axes(current().b, a.read(), axes), a.element)
    lines: Any = np.moveaxis(asarray(merged), 0, -1)
    count = np.sum(lines == lines, -1, keepdims=True) if skips_nans else lines.shape[-1]
    last, position = np.maximum(count - 1, 0), _position(method, count, np.ravel(q))
    rank = np.clip(np.floor(position), 0, last)
    low = asarray(rank.astype(np.int64))
    low = low[(None,) * (lines.ndim - low.ndim)] if low.ndim < lines.ndim else low
    ranks = [low] if method in _ROUNDINGS else [low, np.minimum(low + 1, last)]
    both, width = at_ranks(lines, np.concatenate(ranks, -1)).astype(dtype), low.shape[-1]
    found, *higher = (both[..., k * width : (k + 1) * width] for k in range(len(ranks)))
    for above in higher:
        t = np.where(position < 0, 0, position - rank).astype(dtype)
        found = np.where(t < 0.5, found + (above - found) * t, above - (above - found) * (1 - t))
    if is_float(a.dtype) and not skips_nans:
        found = np.where(np.isnan(lines).any(-1, keepdims=True), math.nan, found)
    kept = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    return np.moveaxis(found, -1, 0).reshape((*shape_of(q), *kept))[()]


extends(np.quantile)(functools.partial(quantile, 1, False))
extends(np.percentile)(functools.partial(quantile, 100, False))
