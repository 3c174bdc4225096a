"""The distances of scipy.spatial.distance."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.layers.values import each
from loopgrad.frontend.library.numpy.reductions import root
from loopgrad.frontend.library.registry import call_checked, provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray
from loopgrad.ops import elementwise

# Each metric takes points along the last axis, and broadcasts the others. With `each`, the
# differences are inside one op, so a derivative does not store one for every pair and coordinate.


def _total(terms: Any, w: Any) -> Any:
    if w is None:
        return terms.sum(-1)
    require((w := asarray(w)) >= 0, ValueError, "no weight may be negative")
    return (terms * w).sum(-1)


def _sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _total(each(lambda x, y: (x - y) ** 2, u, v), w)


def _euclidean(u: Any, v: Any, w: Any = None) -> Any:
    return root(_sqeuclidean(u, v, w))


def _cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _total(each(lambda x, y: abs(x - y), u, v), w)


def _chebyshev(u: Any, v: Any) -> Any:
    return abs(u - v).max(-1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if (p := float(p)) <= 0:
        raise ValueError("`p` must be positive")
    if p == math.inf:
        one_of("w", w, None)
        return _chebyshev(u, v)
    if p in (1, 2):
        return (_cityblock if p == 1 else _euclidean)(u, v, w)
    return root(_total(each(lambda x, y: abs(x - y) ** p, u, v), w), p)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    similarity = _total(u * v, w) / (np.sqrt(_total(u * u, w)) * np.sqrt(_total(v * v, w)))
    # Rounding can take it beyond 1. `np.clip` would halve the derivative at exactly 1.
    return 1 - np.where(abs(similarity) > 1, np.sign(similarity), similarity)[()]


def _correlation(u: Any, v: Any) -> Any:
    return _cosine(*(x - x.mean(-1, keepdims=True) for x in (u, v)))


def _seuclidean(u: Any, v: Any, V: Any) -> Any:
    return _euclidean(u, v, 1 / asarray(V))


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    return root(_total((u @ asarray(VI) - v @ asarray(VI)) * (u - v), None))


def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    return _total(abs(u - v) / np.where(size == 0, 1, size), w)


def _braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    return _cityblock(u, v, w) / _cityblock(u, -v, w)


def _hamming(u: Any, v: Any) -> Any:
    return (u != v).mean(-1)


_METRICS: dict[str, Callable[..., Any]] = {
    metric.__name__[1:]: metric
    for metric in (
        *(_euclidean, _sqeuclidean, _cityblock, _chebyshev, _minkowski, _cosine, _correlation),
        *(_seuclidean, _mahalanobis, _canberra, _braycurtis, _hamming),
    )
}
_GIVES_FLOAT = type(distance.euclidean([0.0], [1.0])) is float  # Until SciPy 1.18.


def _points(first: Any, second: Any, rank: int, dtype: Any = np.float64) -> list[Any]:
    pair = [asarray(x) for x in (first, second)]
    if any(x.ndim != rank for x in pair):
        raise ValueError(f"both arrays must have {'one axis' if rank == 1 else 'two axes'}")
    problem = "the points must have the same number of coordinates"
    elementwise.agree(current().b, [x.extents[-1] for x in pair], problem)
    return [x.astype(dtype or np.result_type(*(y.dtype for y in pair), 1.0)) for x in pair]


def _of_vectors(metric: Callable[..., Any], u: Any, v: Any, *args: Any, **options: Any) -> Any:
    found = call_checked(metric.__name__[1:], metric, *_points(u, v, 1, None), *args, **options)
    return FUNCTIONS[float](found) if metric is _euclidean and _GIVES_FLOAT else found


for _name, _metric in _METRICS.items():
    provides(getattr(distance, _name))(functools.partial(_of_vectors, _metric))


def _all_pairs(metric: Any, left: Any, right: Any, options: dict[str, Any]) -> Any:
    """This and the next two routines are traced."""
    found = np.zeros((len(left), len(right)))
    for i in range(len(left)):
        for j in range(len(right)):
            found[i, j] = metric(left[i], right[j], **options)
    return found


def _condensed(square: Any) -> Any:
    n, start = len(square), 0
    found = np.zeros(n * (n - 1) // 2, square.dtype)
    for i in range(n):
        for j in range(i + 1, n):
            found[start + j - i - 1] = square[i, j]
        start += n - i - 1
    return found


def _expanded(condensed: Any, n: Any) -> Any:
    found, start = np.zeros((n, n), condensed.dtype), 0
    for i in range(n):
        for j in range(i + 1, n):
            found[i, j] = found[j, i] = condensed[start + j - i - 1]
        start += n - i - 1
    return found


@provides(distance.cdist, out=True, c_order=True)
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    if not isinstance(metric, str):
        return run(_all_pairs, metric, asarray(XA), asarray(XB), options)
    one_of("metric", metric, *_METRICS)
    left, right = _points(XA, XB, 2)
    return call_checked(f"the metric {metric}", _METRICS[metric], left[:, None], right, **options)


@provides(distance.pdist, out=True, c_order=True)
def _pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    return run(_condensed, _cdist(X, X, metric, **options))


@provides(distance.squareform, c_order=True)
def _squareform(X: Any, *, checks: bool = True) -> Any:
    X = asarray(X)
    if X.ndim == 1:
        count = X.shape[0]
        n = FUNCTIONS[int](FUNCTIONS[math.sqrt](2 * count)) + 1
        require(
            n * (n - 1) == 2 * count, ValueError, "this is not the length of a condensed matrix"
        )
        return run(_expanded, X, n)
    if X.ndim != 2:
        raise ValueError("`squareform` takes a vector or a matrix")
    elementwise.agree(current().b, X.extents, "a matrix of distances must be square")
    if checks:
        require(X == X.T, ValueError, "a matrix of distances must be symmetric")
        require(X.diagonal() == 0, ValueError, "a matrix of distances must have a zero diagonal")
    return run(_condensed, X)


@provides(spatial.distance_matrix, c_order=True)
def _distance_matrix(x: Any, y: Any, p: Any = 2) -> Any:
    return _cdist(x, y, "minkowski", p=p)
