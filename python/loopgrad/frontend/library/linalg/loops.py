"""Factorizations and substitutions as loops, for small matrices and where LAPACK is not used.

Like `library.routines`, these are traced and never run. Where `lapack` has a function of the same
name, the two agree.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _conjugate(x: Any) -> Any:
    return np.conj(x) if x.dtype.kind == "c" else x


def _real(x: Any) -> Any:
    return x.real if x.dtype.kind == "c" else x


def _size(x: Any) -> Any:
    """The measure by which LAPACK chooses a pivot."""
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def _swap_rows(m: Any, first: Any, second: Any) -> None:
    for j in range(m.shape[1]):
        m[first, j], m[second, j] = m[second, j], m[first, j]


def _eliminate(m: Any, k: Any) -> None:
    """Subtract multiples of row `k` from those below, and keep the multipliers in column `k`."""
    for i in range(k + 1, len(m)):
        factor = m[i, k] / m[k, k]
        m[i, k] = factor
        for j in range(k + 1, m.shape[1]):
            m[i, j] -= factor * m[k, j]


def cholesky(a: Any) -> tuple[Any, Any]:
    lower, failed = np.zeros_like(a), False
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * _conjugate(lower[j, k])
            if j < i:
                lower[i, j] = rest / _real(lower[j, j])
            else:
                failed |= _real(rest) <= 0
                lower[i, j] = np.sqrt(_real(rest))
    return lower, not failed


def lu(a: Any) -> tuple[Any, Any]:
    n, m = len(a), a.copy()
    swaps = np.zeros(n, np.int32)
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if _size(m[i, k]) > _size(m[pivot, k]):
                pivot = i
        swaps[k] = pivot
        _swap_rows(m, k, pivot)
        if m[k, k] != 0:
            _eliminate(m, k)
    return m, swaps


def row_order(swaps: Any) -> Any:
    """The rows of a matrix, in the order in which its swaps leave them."""
    rows = np.arange(len(swaps))
    for k in range(len(swaps)):
        rows[k], rows[swaps[k]] = rows[swaps[k]], rows[k]
    return rows


def solve_triangular(a: Any, b: Any, lower: bool, unit: bool, adjoint: bool) -> Any:
    n, x, is_forward = len(a), b.copy(), lower != adjoint
    m = _conjugate(a).T if adjoint else a
    for step in range(n):
        i = step if is_forward else n - 1 - step
        for k in range(i) if is_forward else range(i + 1, n):
            x[i] -= m[i, k] * x[k]
        if not unit:
            x[i] /= m[i, i]
    return x


def lu_solve(factors: Any, swaps: Any, b: Any, adjoint: bool) -> Any:
    n, x = len(b), b.copy()
    if not adjoint:
        for k in range(n):
            _swap_rows(x, k, swaps[k])
    x = solve_triangular(factors, x, not adjoint, not adjoint, adjoint)
    x = solve_triangular(factors, x, adjoint, adjoint, adjoint)
    if adjoint:
        for k in range(n - 1, -1, -1):
            _swap_rows(x, k, swaps[k])
    return x


# Banded matrices. Element (i, j) is in row `below + above + i - j` of column j.


def banded_lu(bands: Any, below: int, above: int) -> tuple[Any, Any]:
    m, n, middle = bands.copy(), bands.shape[1], below + above
    swaps = np.zeros(n, np.int32)
    for k in range(n):
        offset = 0
        for i in range(1, below + 1):
            if k + i < n and _size(m[middle + i, k]) > _size(m[middle + offset, k]):
                offset = i
        swaps[k] = k + offset
        if offset:
            for j in range(min(middle + 1, n - k)):
                here, there = middle - j, middle - j + offset
                m[here, k + j], m[there, k + j] = m[there, k + j], m[here, k + j]
        for i in range(1, below + 1):
            factor = m[middle + i, k] / m[middle, k]
            m[middle + i, k] = factor
            for j in range(1, middle + 1):
                if k + j < n:
                    m[middle + i - j, k + j] -= factor * m[middle - j, k + j]
    return m, swaps


def banded_solve(factors: Any, swaps: Any, below: int, above: int, b: Any, adjoint: bool) -> Any:
    x, n, middle = b.copy(), len(b), below + above
    inverses = 1 / _conjugate(factors[middle]) if adjoint else 1 / factors[middle]
    for c in range(x.shape[1]):
        if adjoint:
            for k in range(n):
                rest = x[k, c]
                for j in range(middle, 0, -1):
                    if j <= k:
                        rest -= _conjugate(factors[middle - j, k]) * x[k - j, c]
                x[k, c] = rest * inverses[k]
            for k in range(n - 1, -1, -1):
                rest = x[k, c]
                for i in range(1, below + 1):
                    if k + i < n:
                        rest -= _conjugate(factors[middle + i, k]) * x[k + i, c]
                x[k, c] = x[swaps[k], c]
                x[swaps[k], c] = rest
        else:
            for k in range(n):
                first = x[swaps[k], c]
                x[swaps[k], c] = x[k, c]
                x[k, c] = first
                for i in range(1, below + 1):
                    if k + i < n:
                        x[k + i, c] -= factors[middle + i, k] * first
            for k in range(n - 1, -1, -1):
                rest = x[k, c]
                for j in range(middle, 0, -1):
                    if k + j < n:
                        rest -= factors[middle - j, k + j] * x[k + j, c]
                x[k, c] = rest * inverses[k]
    return x


# Determinants.


def _largest(m: Any, k: Any) -> tuple[Any, Any]:
    """The place of the largest element from row and column `k` on."""
    row, column = k, k
    for i in range(k, len(m)):
        for j in range(k, len(m)):
            if abs(m[i, j]) > abs(m[row, column]) or m[i, j] != m[i, j]:
                row, column = i, j
    return row, column


def _bring_largest(m: Any, k: Any) -> Any:
    """Swap that element into `m[k, k]`. Returns whether that keeps the sign of the determinant."""
    row, column = _largest(m, k)
    _swap_rows(m, k, row)
    _swap_rows(m.T, k, column)
    return (row == k) == (column == k)


def pivots(a: Any) -> Any:
    """Numbers whose product is the determinant.

    Complete pivoting leaves a zero pivot for last, so the gradient is right at a singular matrix.
    """
    n, m = len(a), a.copy()
    found = np.zeros(n, a.dtype)
    for k in range(n):
        keeps_sign = _bring_largest(m, k)
        found[k] = m[k, k] if keeps_sign else -m[k, k]
        if m[k, k] != 0:
            _eliminate(m, k)
    return found


def _by_minors(m: Any) -> Any:
    """The determinant by Laplace's expansion, which does not divide.

    `minors` is indexed by a bit mask of k columns, and holds their minor with the first k rows.
    """
    minors = np.ones(1 << len(m), m.dtype)
    for columns in range(1, len(minors)):
        row = -1
        for j in range(len(m)):
            row += (columns >> j) & 1
        total = m.dtype.type(0)
        for j in range(len(m)):
            if (columns >> j) & 1:
                total = m[row, j] * minors[columns ^ (1 << j)] - total
        minors[columns] = total
    return minors[-1]


_MOST_EXPANDED = 12
"""The most rows that are expanded by minors. Each doubles the work."""


def smooth_determinant(order: int, constant: Callable[[Any], Any], a: Any) -> Any:
    """The determinant, with derivatives up to `order` that are right at any rank.

    Dividing by a pivot `p` with `r` rows left puts cancelling terms of size `p ** (r - k)` into the
    derivative of order `k`. So the last `order` rows are reduced with factors whose derivatives
    `constant` stops, which does not change the determinant, and are then expanded by minors.
    """
    n, m = len(a), a.copy()
    split, product = max(n - min(order, _MOST_EXPANDED), 0), a.dtype.type(1)
    for k in range(n):
        if not _bring_largest(m, k):
            product = -product
        if k < split:
            if order > _MOST_EXPANDED and n - k <= order and abs(m[k, k]) <= 1e-13 * abs(m[0, 0]):
                raise np.linalg.LinAlgError(
                    "det has no derivatives above order 12 where the rank is more than 12 short"
                )
            product *= m[k, k]
            if m[k, k] != 0:
                _eliminate(m, k)
        elif m[k, k] != 0:
            for i in range(k + 1, n):
                factor = constant(m[i, k] / m[k, k])
                for j in range(split, n):
                    m[i, j] -= factor * m[k, j]
                m[i, k] -= constant(m[i, k])  # Only rounding error is left there.
    return product * _by_minors(m[split:, split:])


def complete_lu(a: Any) -> tuple[Any, Any, Any, Any]:
    """The factors of `a[rows][:, columns]`, those two orders, and the sign that they bring."""
    n, m, sign = len(a), a.copy(), 1
    rows, columns = np.arange(n), np.arange(n)
    for k in range(n):
        row, column = _largest(m, k)
        _swap_rows(m, k, row)
        _swap_rows(m.T, k, column)
        rows[k], rows[row] = rows[row], rows[k]
        columns[k], columns[column] = columns[column], columns[k]
        if (row == k) != (column == k):
            sign = -sign
        if m[k, k] != 0:
            _eliminate(m, k)
    return m, rows, columns, sign
