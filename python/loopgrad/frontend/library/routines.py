"""Algorithms that need loops, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def for_each(routine: Callable[..., Any], results: Any, *stacks: Any) -> Any:
    """Fill `results` by applying a routine along the first axis of its operands."""
    for k in range(len(results)):
        results[k] = routine(*[stack[k] for stack in stacks])
    return results


def fold(combine: Callable[[Any, Any], Any], total: Any, rows: Any) -> Any:
    for k in range(len(rows)):
        total = combine(total, rows[k])
    return total


def accumulate(combine: Callable[[Any, Any], Any], rows: Any) -> None:
    for k in range(1, len(rows)):
        rows[k] = combine(rows[k - 1], rows[k])


def horner(coefficients: Any, x: Any, total: Any) -> Any:
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


def euclid(x: Any, y: Any) -> Any:
    while np.any(y != 0):
        x, y = np.where(y != 0, y, x)[()], x % y
    return x


# Order. A NaN comes after every number.


def _precedes(x: Any, y: Any) -> Any:
    return (x < y) | ((y != y) & (x == x))


def merge_order(keys: Any) -> Any:
    """The positions that sort a vector, equal keys staying in order."""
    n = len(keys)
    order, merged = np.arange(n), np.zeros(n, np.int64)
    width = 1
    while width < n:
        for start in range(0, n, 2 * width):
            middle, end = min(start + width, n), min(start + 2 * width, n)
            i, j = start, middle
            for k in range(start, end):
                if i == middle or (j < end and _precedes(keys[order[j]], keys[order[i]])):
                    merged[k] = order[j]
                    j += 1
                else:
                    merged[k] = order[i]
                    i += 1
        order[:] = merged
        width *= 2
    return order


def bisect(keys: Any, wanted: Any, right: bool) -> Any:
    """Where each element of a vector belongs among sorted keys."""
    places = np.zeros(len(wanted), np.int64)
    for k in range(len(wanted)):
        low, high = 0, len(keys)
        while low < high:
            middle = (low + high) >> 1
            key = keys[middle]
            if (not _precedes(wanted[k], key)) if right else _precedes(key, wanted[k]):
                low = middle + 1
            else:
                high = middle
        places[k] = low
    return places


# Matrices.


def _swap_rows(m: Any, first: Any, second: Any) -> None:
    for j in range(m.shape[1]):
        m[first, j], m[second, j] = m[second, j], m[first, j]


def _eliminate(m: Any, k: Any) -> None:
    """Subtract multiples of row `k` from those below. Column `k` is left as it is."""
    for i in range(k + 1, len(m)):
        factor = m[i, k] / m[k, k]
        for j in range(k + 1, m.shape[1]):
            m[i, j] -= factor * m[k, j]


def solve(a: Any, b: Any) -> Any:
    """By Gaussian elimination with partial pivoting. `b` is a matrix."""
    # `x` is not joined to `m`, so the code is visibly linear in `b`. Custom rules need that.
    n, m, x = len(a), a.copy(), b.copy()
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(m[i, k]) > abs(m[pivot, k]):
                pivot = i
        if m[pivot, k] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        _swap_rows(m, k, pivot)
        _swap_rows(x, k, pivot)
        _eliminate(m, k)
        for i in range(k + 1, n):
            x[i] -= m[i, k] / m[k, k] * x[k]
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            x[i] -= m[i, k] * x[k]
        x[i] /= m[i, i]
    return x


def _bring_largest(m: Any, k: Any) -> Any:
    """Swap the largest element from row and column `k` on into `m[k, k]`.

    Returns whether that keeps the sign of the determinant.
    """
    row, column = k, k
    for i in range(k, len(m)):
        for j in range(k, len(m)):
            if abs(m[i, j]) > abs(m[row, column]) or m[i, j] != m[i, j]:
                row, column = i, j
    _swap_rows(m, k, row)
    _swap_rows(m.T, k, column)
    return (row == k) == (column == k)


def pivots(a: Any) -> Any:
    """Numbers whose product is the determinant.

    Complete pivoting leaves a zero pivot for last, so the gradient is right at a singular matrix.
    """
    n, m = len(a), a.copy()
    found = np.zeros(n)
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
    minors = np.ones(1 << len(m))
    for columns in range(1, len(minors)):
        row = -1
        for j in range(len(m)):
            row += (columns >> j) & 1
        total = 0.0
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
    split, product = max(n - min(order, _MOST_EXPANDED), 0), 1.0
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


def cholesky(a: Any) -> Any:
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = rest / lower[j, j]
            elif rest <= 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            else:
                lower[i, j] = np.sqrt(rest)
    return lower
