"""Determinants, whose derivatives are right at any rank, and their logarithms."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.frontend.library.building import run
from loopgrad.frontend.library.linalg import implicit, kernels, loops, triangular
from loopgrad.frontend.library.linalg.implicit import stopped
from loopgrad.frontend.library.linalg.matrices import at_least, diagonal_mask, either, identity_like
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.complex_values import is_complex

_MOST_DIFFERENTIATED = 8
"""The most rows for which the elimination itself is differentiated."""


def _sign_and_logarithm(factors: Any, swaps: Any) -> tuple[Any, Any]:
    pivots = np.diagonal(factors)
    pivots = np.where(swaps == arange(swaps.shape[0]), pivots, -pivots)
    return np.sign(pivots).prod(), np.log(abs(pivots)).sum()


def _fixed_inverse(a: Any, factors: Any, swaps: Any) -> Any:
    return triangular.solve_factored(stopped(a), factors, swaps, identity_like(a))


def slogdet(a: Any) -> tuple[Any, Any]:
    if implicit.order() != 1 or is_complex(a):
        return _sign_and_logarithm(*triangular.lu(a))
    factors, swaps = triangular.fixed_lu(a)
    sign, size = _sign_and_logarithm(factors, swaps)
    slopes = _fixed_inverse(a, factors, swaps).T
    return sign, implicit.with_derivatives(size, lambda: np.sum(slopes * a))


def _by_elimination(a: Any, order: int) -> Any:
    if order < 2:
        return run(loops.pivots, a).prod()
    return run(loops.smooth_determinant, order, staging.StopGradient(), a)


def _by_blocks(a: Any, order: int) -> Any:
    """The determinant of a leading block, times that of its Schur complement of `order` rows.

    After complete pivoting, that block is singular only if all derivatives up to `order` are zero.
    """
    factors, rows, columns, sign = run(loops.complete_lu, stopped(a))
    k, ordered = at_least(a.shape[0] - order, 0), a[rows][:, columns]
    block, own = ordered[:k, :k], factors[:k, :k]

    def regular() -> Any:
        kept = arange(k, dtype=np.int32)
        solved = triangular.solve_factored(block, own, kept, ordered[:k, k:])
        rest = _by_elimination(ordered[k:, k:] - ordered[k:, :k] @ solved, order)
        return sign * np.diagonal(triangular.as_factors_of(lambda: block, own)).prod() * rest

    return either(np.all(np.diagonal(own) != 0), regular, lambda: a.dtype.type(0))


def det(a: Any) -> Any:
    order = implicit.order()
    if kernels.has_at_most(max(_MOST_DIFFERENTIATED, order), a):
        return _by_elimination(a, order)
    factors, swaps = triangular.fixed_lu(a)
    # Zero pivots are set aside, so that `check_finite` meets no infinity that the program lacks.
    is_zero = diagonal_mask(a) & (factors == 0)
    factors = np.where(is_zero, 1, factors)
    sign, size = _sign_and_logarithm(factors, swaps)
    value = np.where(np.any(np.diagonal(is_zero)), 0, sign * np.exp(size))[()]
    if order != 1:
        return _by_blocks(a, order) if order else value
    # The product is accurate even where the matrix is singular but for rounding.
    cofactors = value * _fixed_inverse(a, factors, swaps).T
    is_usable = (abs(value) >= np.finfo(a.dtype).tiny) & np.all(np.isfinite(cofactors))
    return either(
        is_usable,
        lambda: implicit.with_derivatives(value, lambda: np.sum(cofactors * a)),
        lambda: _by_blocks(a, 1),
    )
