"""Sorting samples into bins."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.arguments import (
    is_sequence,
    one_of,
)
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.creation import arange, linspace, zeros
from loopgrad.frontend.library.numpy.extras.common import (
    extends,
    flat,
    same_length,
    shape_of,
)
from loopgrad.frontend.tracer.conversions import result_type
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Traced,
    asarray,
)
from loopgrad.staging import StopGradient


@extends(np.digitize, c_order=True)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = asarray(bins)
    rises, falls = np.all(bins[1:] >= bins[:-1]), np.all(bins[1:] <= bins[:-1])
    require(rises | falls, ValueError, "bins must be monotonically increasing or decreasing")
    places = np.searchsorted(np.where(rises, bins, bins[::-1]), x, "left" if right else "right")
    return np.where(rises, places, bins.shape[0] - places)[()]


def _limits(a: Any, given: Any) -> tuple[Any, Any]:
    if given is not None:
        low, high = given
        require(np.logical_not(low > high), ValueError, "the range must not end before it starts")
    elif isinstance(a.size, int):
        low, high = (a.min(), a.max()) if a.size else (0, 1)
    else:
        ends = np.concatenate([a, arange(2 * (a.size == 0), dtype=a.dtype)])
        low, high = ends.min(), ends.max()
    require(np.isfinite(low) & np.isfinite(high), ValueError, "the range must be finite")
    margin = 0.5 * FUNCTIONS[bool](low == high)
    return low - margin, high + margin


def _width(rule: str, a: Any) -> Any:
    """That of a bin, by one of NumPy's rules. The order of the operations decides ties."""
    size, span = a.size, a.max() - a.min()
    match rule:
        case "sqrt":
            return span / np.sqrt(size)
        case "sturges":
            return span / (np.log2(size) + 1.0)
        case "rice":
            return span / (2.0 * size ** (1.0 / 3))
        case "scott":
            return (24.0 * np.pi**0.5 / size) ** (1.0 / 3.0) * np.std(a)
        case "fd":
            upper, lower = np.percentile(a, [75, 25])
            return 2.0 * (upper - lower) * size ** (-1.0 / 3.0)
    narrow, wide = _width("fd", a), _width("sturges", a)
    if np.lib.NumpyVersion(np.__version__) >= "2.3.0":
        narrow = np.maximum(narrow, _width("sqrt", a) / 2)
    return np.where(narrow == 0, wide, np.minimum(narrow, wide))[()]


def _estimated_count(a: Any, rule: str, given: Any) -> Any:
    one_of("bins", rule, "auto", "fd", "rice", "scott", "sqrt", "sturges")
    is_whole = not is_float(a.dtype)
    a = current().call(StopGradient(), (a.astype(np.float64) if is_whole else a,), {})
    low, high = _limits(a, given)
    if given is not None:
        a = a[(a >= low) & (a <= high)]
    if not (isinstance(a.size, int) and a.size):  # No samples get one bin, as one sample does.
        a = np.concatenate([a, zeros(FUNCTIONS[int](a.size == 0), a.dtype)])
    width = _width(rule, a)
    counts = np.ceil((high - low) / (np.maximum(width, 1) if is_whole else width))
    return FUNCTIONS[int](np.where(width == 0, 1, counts)[()])


def _edges(a: Any, bins: Any, given: Any, *, follows_samples: bool) -> Any:
    """The edges for a vector. With `follows_samples`, its type has a say in theirs."""
    if isinstance(bins, str):
        if not follows_samples:
            raise TypeError("`bins` must be a number, or the edges")
        bins = _estimated_count(a, bins, given)
    if is_sequence(bins):
        edges = asarray(bins)
        if edges.ndim != 1:
            raise ValueError("`bins` must be a number, or have one axis")
        require(~(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically")
        return edges
    require(bins > 0, ValueError, "`bins` must be positive")
    edges = linspace(*_limits(a, given), bins + 1)
    if not follows_samples:
        return edges
    dtype = result_type(a, *(() if given is None else given))
    edges = edges.astype(dtype if is_float(dtype) else np.float64)
    require(edges[:-1] < edges[1:], ValueError, "there are too many bins for the range")
    return edges


def _bin_of(a: Any, edges: Any, is_uniform: bool) -> tuple[Any, Any]:
    """For each sample, a valid bin, and whether it lies there. The last bin has both its edges."""
    count, is_inside = edges.shape[0] - 1, (a >= edges[0]) & (a <= edges[-1])
    if is_uniform:  # Rounding can put this guess one bin off.
        guess = np.where(is_inside, (a - edges[0]) / (edges[-1] - edges[0]) * count, 0)
        guess = np.minimum(guess.astype(np.int64), count - 1)
        places = guess - (a < edges[guess]) + (a >= edges[guess + 1])
    else:
        places = np.searchsorted(edges, a, "right") - 1
    return np.clip(places, 0, count - 1), is_inside


def _totals(shape: Any, places: Any, is_inside: Any, weights: Any, dtype: Any) -> Any:
    totals = zeros(shape, dtype)
    np.add.at(totals, places, is_inside if weights is None else np.where(is_inside, weights, 0))
    return totals


def _samples(a: Any) -> Any:
    a = flat(a)
    return a.astype(np.uint8) if a.dtype == bool else a


@extends(np.histogram_bin_edges)
def _bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    return _edges(_samples(a), bins, range, follows_samples=True)


@extends(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if weights is not None:
        if isinstance(bins, str):
            raise TypeError("the number of bins cannot be estimated for weighted data")
        for pair in zip(shape_of(a), shape_of(weights), strict=True):
            same_length("`weights` must have the shape of `a`", *pair)
        weights = flat(weights)
    a = _samples(a)
    edges = _edges(a, bins, range, follows_samples=True)
    found = _bin_of(a, edges, not is_sequence(bins))
    dtype = np.int64 if weights is None else weights.dtype
    totals = _totals(edges.shape[0] - 1, *found, weights, dtype)
    return totals / np.diff(edges).astype(np.float64) / totals.sum() if density else totals, edges


@extends(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_table = isinstance(sample, Traced) and sample.ndim == 2
    columns = list(sample.T if is_table else np.atleast_2d(asarray(sample)))
    counts = list(bins) if is_sequence(bins) else [bins] * len(columns)
    each = list(
        zip(columns, counts, [None] * len(columns) if range is None else range, strict=True)
    )
    edges = [_edges(*given, follows_samples=False) for given in each]
    places, masks = zip(*map(_bin_of, columns, edges, [False] * len(edges)), strict=True)
    if weights is not None:
        same_length(
            "`weights` must have one element for each sample", *shape_of(weights), *columns[0].shape
        )
    shape = [x.shape[0] - 1 for x in edges]
    totals = _totals(shape, places, functools.reduce(operator.and_, masks), weights, np.float64)
    if density:
        totals = totals / totals.sum() / math.prod(np.ix_(*map(np.diff, edges)))
    return totals, edges


@extends(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_shared = is_sequence(bins) and len(bins) > 2
    totals, edges = _histogramdd(
        [x, y], [bins, bins] if is_shared else bins, range, density, weights
    )
    return totals, *edges
