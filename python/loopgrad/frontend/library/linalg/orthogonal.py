"""The QR factorization, and the columns that complete an orthonormal basis."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.linalg import implicit, kernels, triangular
from loopgrad.frontend.library.linalg.implicit import stopped
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    diagonal_mask,
    either,
    halved_triangle,
    identity_like,
    smaller_side,
)
from loopgrad.frontend.tracer.complex_values import is_complex

_ARBITRARY = (
    "the columns that only complete an orthonormal basis are arbitrary, so they have no "
    "derivative; use `full_matrices=False` for svd, or the reduced mode of qr"
)
_DEPENDENT = "the QR factors of linearly dependent columns have no derivative"


def completed(basis: Any, whole: Any) -> Any:
    """`whole`, whose first columns are `basis`, with the derivatives that there are."""
    if basis.extents[1] == whole.extents[1]:
        return basis
    rest = whole[:, basis.shape[1] :]

    def normal() -> Any:
        across = rest - basis @ (adjoint(basis) @ rest)
        return across / np.sqrt(np.sum(across * across))

    def refuse(right: Any, _: Any) -> Any:
        require(right == 0, np.linalg.LinAlgError, _ARBITRARY)
        return np.zeros_like(right)

    def arbitrary() -> Any:
        return implicit.root(
            rest,
            lambda x: x - np.sum(basis[:1, :1]),
            lambda right, _: right * np.nan,
            refuse,
            undefined=_ARBITRARY,
        )

    is_determined = not is_complex(rest) and rest.shape[1] == 1
    moving = either(is_determined, lambda: implicit.with_derivatives(rest, normal), arbitrary)
    found = np.zeros_like(whole)
    found[:, : basis.shape[1]], found[:, basis.shape[1] :] = basis, moving
    return found


def _factors(a: Any, q: Any, r: Any, precision: Any) -> tuple[Any, Any]:
    """Give derivatives to the factors of a matrix that is not wide."""

    def residual(x: Any) -> Any:
        return x[0] @ x[1] - a, adjoint(x[0]) @ x[0] - identity_like(r)

    def solve(right: Any, x: Any) -> Any:
        (moved, skew), (q, r) = right, x
        least = 64 * np.finfo(precision).eps * np.max(abs(r), 0, initial=0)
        checked = np.where(diagonal_mask(r) & (abs(r) <= least), np.nan, r)
        scaled = triangular.divide_by_upper(moved, checked)
        inner = adjoint(q) @ scaled
        upper = halved_triangle(inner + adjoint(inner) - skew, False)
        return scaled - q @ upper, upper @ r

    q, r = implicit.root((q, r), residual, solve, undefined=_DEPENDENT)
    return q, np.triu(r)


def qr(a: Any, complete: bool, precision: Any) -> tuple[Any, Any]:
    k = smaller_side(a)
    count = a.shape[0] if complete else k
    whole, r = kernels.choose("qr", a)(stopped(a), count)
    if not implicit.order():
        return whole, r[:count]
    q, square = _factors(a[:, :k], whole[:, :k], r[:k, :k], precision)
    r = np.zeros_like(r[:count])
    r[:k, :k], r[:k, k:] = square, adjoint(q) @ a[:, k:]
    return completed(q, whole), r
