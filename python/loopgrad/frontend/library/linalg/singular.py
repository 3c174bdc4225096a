"""The singular value decomposition, and the pseudoinverse."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.linalg import gaps, implicit, lapack, orthogonal
from loopgrad.frontend.library.linalg.implicit import stopped
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    column_products,
    diagonal_mask,
    either,
    real,
    require_equal,
)
from loopgrad.frontend.library.numpy.creation import arange

_Triple = tuple[Any, Any, Any]
"""`U`, the singular values and `V`."""


def _turned(x: _Triple, right: tuple[Any, Any], by: _Triple) -> _Triple:
    """Solve `A dv - s du = right[0]` and `Aᴴ du - s dv = right[1]`, column by column.

    `by` has the reciprocals of the values' differences, of their sums and of themselves, or zeros
    for the parts to leave out. Returns `du`, `dv`, and the right sides' parts along `u` and `v`.
    """
    (u, _, v), (differences, sums, inverses) = x, by
    p, q = adjoint(u) @ right[0], adjoint(v) @ right[1]
    both, apart = (p + q) * differences / 2, (p - q) * sums / 2

    def change(basis: Any, inside: Any, given: Any, covered: Any) -> Any:
        if basis.extents[0] == basis.extents[1]:
            return basis @ inside
        return basis @ (inside + covered * inverses) - given * inverses

    along = np.diagonal(p), np.diagonal(q)
    return change(u, both - apart, right[0], p), change(v, both + apart, right[1], q), along


def _tall_triples(a: Any, u: Any, s: Any, v: Any, precision: Any) -> _Triple:
    """Give derivatives to the thin factors of a matrix that is not wide."""
    gauge = gaps.Gauge(v, arange(v.shape[0])[:, None] == 0)

    def residual(x: _Triple) -> _Triple:
        u, s, v = x
        return a @ v - u * s, gauge.residual(v), adjoint(a) @ u - v * s

    def solve(right: _Triple, x: _Triple) -> _Triple:
        u, s, v = x[0], real(x[1]), x[2]
        least = gaps.smallest(s, precision)
        differences, inverses = gaps.inverse_gaps(s, least), gaps.reciprocal(s, least)
        sums = np.where(diagonal_mask(differences), 0, 1 / (s[:, None] + s))
        du, dv, (p, q) = _turned(x, (right[0], right[2]), (differences, sums, inverses))
        along = gauge.along(right[1], v, dv)
        return du + u * (along - (p - q) * inverses / 2), -(p + q) / 2, dv + v * along

    problem = gaps.repeated("singular values are zero, repeated")
    u, s, v = implicit.root((u, s.astype(u.dtype), v), residual, solve, undefined=problem)
    return u, real(s), v


def _triples(a: Any, u: Any, s: Any, v: Any, precision: Any) -> _Triple:
    found: _Triple = either(
        a.shape[0] >= a.shape[1],
        lambda: _tall_triples(a, u, s, v, precision),
        lambda: _tall_triples(adjoint(a), v, s, u, precision)[::-1],
    )
    return found


def _values(a: Any, u: Any, s: Any, v: Any, precision: Any) -> Any:
    if implicit.order() > 1:
        return _triples(a, u, s, v, precision)[1]
    # As for `abs`, the slope at zero is zero.
    return gaps.sorted_values(a, s[::-1], np.where(s == 0, 0, u)[:, ::-1], v[:, ::-1])[::-1]


def _thin(a: Any) -> _Triple:
    u, s, vh = lapack.svd(stopped(a), "S")
    return u, s, adjoint(vh)


def values(a: Any, precision: Any) -> Any:
    return _values(a, *_thin(a), precision) if implicit.order() else lapack.svd(a, "N")[1]


def svd(a: Any, full: bool, precision: Any) -> _Triple:
    """`U`, the values and `Vᴴ`. The program computes with `precision`."""
    left, s, vh = lapack.svd(stopped(a), "A" if full else "S")
    if not implicit.order():
        return left, s, vh
    right, k = adjoint(vh), s.shape[0]
    fixed = left[:, :k], s, right[:, :k]
    u, s, v = _triples(a, *fixed, precision)
    if full:
        u, v = orthogonal.completed(u, left), orthogonal.completed(v, right)
    return u, s if implicit.order() > 1 else _values(a, *fixed, precision), adjoint(v)


def _kept_bases(a: Any, u: Any, s: Any, v: Any, kept: Any) -> tuple[Any, Any]:
    """Bases of the kept singular subspaces, with zeros for the other columns.

    They move only out of those subspaces, so values may repeat on either side of the cutoff.
    """
    fixed = np.where(kept, u, 0), np.where(kept, v, 0)

    def residual(x: Any) -> Any:
        left, right = a @ x[1], adjoint(a) @ x[0]
        return left - x[0] @ (adjoint(fixed[0]) @ left), right - x[1] @ (adjoint(fixed[1]) @ right)

    def solve(right: Any, _: Any) -> Any:
        across, least = ~kept[:, None] & kept, gaps.tolerance(s.dtype) * s
        differences = np.where(across, gaps.reciprocal(s[:, None] - s, least), 0)
        sums = np.where(across, 1 / (s[:, None] + s), 0)
        return _turned((u, s, v), right, (differences, sums, np.where(kept, 1 / s, 0)))[:2]

    left, right = implicit.root(fixed, residual, solve)
    return left, right


def apply_pseudoinverse(a: Any, b: Any, relative: Any, absolute: Any, precision: Any) -> _Triple:
    """`pinv(a) @ b`, the rank and the singular values. A `b` of None stands for the identity."""
    u, s, v = _thin(a)
    kept = s > absolute + relative * np.max(s, initial=0)
    inverses = np.where(kept, 1 / s, 0)[:, None]
    left, right = _kept_bases(a, u, s, v, kept) if implicit.order() else (u, v)
    inner = implicit.linear_solve(
        lambda x: adjoint(left) @ (a @ (right @ x)),
        adjoint(left) if b is None else adjoint(left) @ b,
        lambda x: x * inverses,
        lambda x: x * inverses,
    )
    rank = kept.sum().astype(np.int32)
    return right @ inner, rank, _values(a, u, s, v, precision) if implicit.order() else s


def least_squares(a: Any, b: Any, cutoff: Any, precision: Any) -> tuple[Any, Any, Any, Any]:
    """What `np.linalg.lstsq` gives."""
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError("lstsq takes one matrix, and one vector or matrix")
    if b.ndim == 1:
        x, sums, rank, s = least_squares(a, b[:, None], cutoff, precision)
        return x[:, 0], sums, rank, s
    require_equal(a.extents[0], b.extents[0], "the right side must have as many rows as the matrix")
    (m, n), rounding = a.shape, np.finfo(a.dtype).eps / 2
    cutoff = np.where((cutoff <= 0) | (cutoff >= 1), rounding, cutoff)[()]  # As LAPACK reads it.
    if implicit.order():
        x, rank, s = apply_pseudoinverse(a, b, cutoff, 0, precision)
    else:
        x, rank, s = lapack.least_squares(a, b, cutoff)
    errors, is_tall = b - a @ x, m > n
    count = 0 if is_tall is False else b.shape[1] * (is_tall & (rank == n))
    return x, real(column_products(errors, errors))[:count], rank, s
