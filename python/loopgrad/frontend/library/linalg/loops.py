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


def _tridiagonal_lu(bands: Any) -> tuple[Any, Any]:
    """As `banded_lu`. The row that is being reduced stays in scalars, which is twice as fast."""
    m, n = bands.copy(), bands.shape[1]
    swaps = np.arange(n, dtype=np.int32)
    if n > 1:
        first, second = bands[2, 0], bands[1, 1]
        for k in range(n - 1):
            under, middle, last = bands[3, k], bands[2, k + 1], bands[1, min(k + 2, n - 1)]
            if _size(under) > _size(first):
                factor, swaps[k] = first / under, k + 1
                m[2, k], m[1, k + 1] = under, middle
                if k + 2 < n:
                    m[0, k + 2] = last
                first, second = second - factor * middle, -factor * last
            else:
                factor = under / first
                m[2, k], m[1, k + 1] = first, second
                first, second = middle - factor * second, last
            m[3, k] = factor
        m[2, n - 1] = first
    return m, swaps


def _tridiagonal_solve(m: Any, swaps: Any, x: Any, adjoint: bool) -> None:
    """As `banded_solve`, in place for one vector."""
    n, inverses = len(x), 1 / m[2]
    near = far = x.dtype.type(0)
    if adjoint:
        for k in range(n):
            scale = inverses[k]
            near, far = (x[k] - m[0, k] * far) * scale - m[1, k] * scale * near, near
            x[k] = near
        for k in range(n - 2, -1, -1):
            rest = x[k] - m[3, k] * near
            if swaps[k] == k:
                x[k + 1], near = near, rest
            else:
                x[k + 1] = rest
        x[:1] = near
    elif n:
        rest = x[0]
        for k in range(n - 1):
            first, second = (rest, x[k + 1]) if swaps[k] == k else (x[k + 1], rest)
            x[k], rest = first, second - m[3, k] * first
        x[n - 1] = near = rest * inverses[n - 1]
        for k in range(n - 2, -1, -1):
            scale, corner = inverses[k], m[0, min(k + 2, n - 1)]
            near, far = (x[k] - corner * far) * scale - m[1, k + 1] * scale * near, near
            x[k] = near


def banded_lu(bands: Any, below: int, above: int) -> tuple[Any, Any]:
    if below == above == 1:
        return _tridiagonal_lu(bands)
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
    factors = _conjugate(factors) if adjoint else factors
    inverses = 1 / factors[middle]
    for c in range(x.shape[1]):
        if below == above == 1:
            _tridiagonal_solve(factors, swaps, x[:, c], adjoint)
        elif adjoint:
            for k in range(n):
                rest = x[k, c]
                for j in range(middle, 0, -1):
                    if j <= k:
                        rest -= factors[middle - j, k] * x[k - j, c]
                x[k, c] = rest * inverses[k]
            for k in range(n - 1, -1, -1):
                rest = x[k, c]
                for i in range(1, below + 1):
                    if k + i < n:
                        rest -= factors[middle + i, k] * x[k + i, c]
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


# Orthogonal factors.


def _reflect(m: Any, first: Any, packed: Any, k: Any, scale: Any) -> None:
    """Apply `1 - scale v vᴴ` to the columns from `first`. `v` is 1, then `packed[k + 1 :, k]`."""
    for j in range(first, m.shape[1]):
        total = m[k, j]
        for i in range(k + 1, len(m)):
            total += _conjugate(packed[i, k]) * m[i, j]
        total *= scale
        m[k, j] -= total
        for i in range(k + 1, len(m)):
            m[i, j] -= total * packed[i, k]


def qr(a: Any, columns: Any) -> tuple[Any, Any]:
    """By Householder's reflections, with LAPACK's signs."""
    m, count = a.copy(), min(a.shape)
    scales = np.zeros(count, a.dtype)
    for k in range(count):
        top = m[k, k]
        largest = abs(top.imag)
        for i in range(k + 1, len(m)):
            largest = np.maximum(largest, _size(m[i, k]))
        if largest != 0:
            largest = np.maximum(largest, _size(top))
            squares = largest * 0
            for i in range(k, len(m)):
                squares += abs(m[i, k] / largest) ** 2
            pivot = -np.copysign(largest * np.sqrt(squares), _real(top))
            scales[k], m[k, k] = (pivot - top) / pivot, pivot
            for i in range(k + 1, len(m)):
                m[i, k] /= top - pivot
            _reflect(m, k + 1, m, k, _conjugate(scales[k]))
    q = np.eye(len(m), columns, dtype=a.dtype)
    for k in range(count - 1, -1, -1):
        _reflect(q, k, m, k, scales[k])
    return q, np.triu(m)


# Eigenvalues.

_MOST_SWEEPS = 40


def jacobi(a: Any) -> tuple[Any, Any, Any]:
    """The ascending eigenvalues of a real symmetric matrix, their vectors, and whether it ended."""
    n, m = len(a), a.copy()
    v, rounding = np.eye(n, dtype=a.dtype), np.finfo(a.dtype).eps / 2
    sweeps, has_rotated = 0, True
    while has_rotated and sweeps < _MOST_SWEEPS:
        sweeps, has_rotated = sweeps + 1, False
        for p in range(n):
            for q in range(p + 1, n):
                off, first, second = m[p, q], m[p, p], m[q, q]
                if not abs(off) <= rounding * min(abs(first), abs(second)):
                    has_rotated, ratio = True, (second - first) / (2 * off)
                    tangent = np.copysign(1 / (abs(ratio) + np.sqrt(ratio * ratio + 1)), ratio)
                    cosine = 1 / np.sqrt(tangent * tangent + 1)
                    sine = tangent * cosine
                    for k in range(n):
                        x, y = m[p, k], m[q, k]
                        m[p, k] = m[k, p] = cosine * x - sine * y
                        m[q, k] = m[k, q] = sine * x + cosine * y
                        x, y = v[k, p], v[k, q]
                        v[k, p], v[k, q] = cosine * x - sine * y, sine * x + cosine * y
                    m[p, p], m[q, q] = first - tangent * off, second + tangent * off
                    m[p, q] = m[q, p] = 0
    w = np.diagonal(m).copy()
    for p in range(n):
        for q in range(p + 1, n):
            if w[q] < w[p]:
                w[p], w[q] = w[q], w[p]
                _swap_rows(v.T, p, q)
    return w, v, not has_rotated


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
