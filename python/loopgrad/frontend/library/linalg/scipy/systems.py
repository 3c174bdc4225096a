"""Linear systems, triangular and orthogonal factors, and the exponential."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.linalg import (
    banded,
    determinants,
    exponential,
    loops,
    orthogonal,
    square_root,
    triangular,
)
from loopgrad.frontend.library.linalg.adapting import adapts, converted, precision_of, results
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    as_matrices,
    as_square,
    conjugate,
    diagonal_mask,
    for_each,
    for_each_system,
    hermitian,
    identity_like,
    real_type,
    require_equal,
    triangle,
)
from loopgrad.frontend.library.linalg.scipy.conventions import given, on_each, taken
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.frontend.tracer.values import asarray

_NOT_DEFINITE = "a leading minor of the array is not positive definite"
_SINGULAR = "A singular matrix detected"
_BAD_PIVOT = Limitation("a pivot is not a row's number")
_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _each_system(solve: Callable[[Any, Any], Any], a: Any, b: Any, check_finite: bool) -> Any:
    a, b = taken(check_finite, a, b)
    return given(for_each_system(solve, a, b), a)


def _transposing(trans: Any, solve: Callable[[Any, bool], Any], b: Any) -> Any:
    """`solve` takes a right side, and whether to use the adjoint."""
    one_of("trans", trans, *_TRANSPOSITIONS)
    how = _TRANSPOSITIONS[trans]
    return conjugate(solve(conjugate(b), True)) if how == "T" else solve(b, how == "C")


def _structured(assume_a: str | None, lower: bool, a: Any, b: Any) -> Any:
    """Solve with the part of `a` that SciPy reads for this structure."""
    if assume_a in ("pos", "positive definite"):
        return triangular.solve_definite(a if lower else adjoint(a), b, _SINGULAR)
    if assume_a in ("upper triangular", "lower triangular", "diagonal"):
        triangular.require_regular(np.diagonal(a), _SINGULAR)
        if assume_a == "diagonal":
            return b / np.diagonal(a)[:, None]
        return triangular.solve_triangular(a, b, assume_a == "lower triangular")
    if assume_a in ("sym", "symmetric"):
        a = triangle(a, lower) + triangle(a, lower, strict=True).T
    elif assume_a in ("her", "hermitian"):
        a = hermitian(a, lower)
    elif assume_a == "tridiagonal":
        a = np.tril(np.triu(a, -1), 1)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return triangular.solve(a, b, _SINGULAR)


@adapts(linalg.solve)
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a = as_square(np.atleast_2d(asarray(a)))
    if transposed:
        one_of("a.dtype.kind, with transposed=True,", a.dtype.kind, "f", "i", "u", "b")
        swapped = {"upper triangular": "lower triangular", "lower triangular": "upper triangular"}
        a, lower, assume_a = a.mT, not lower, swapped.get(assume_a or "", assume_a)
    solve = functools.partial(_structured, assume_a, lower)
    return _each_system(solve, a, np.atleast_1d(asarray(b)), check_finite)


@adapts(linalg.inv)
def _inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    a = as_square(a)
    return on_each(lambda x: _structured(assume_a, lower, x, identity_like(x)), a, check_finite)


@adapts(linalg.solve_triangular)
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    def solve(a: Any, b: Any) -> Any:
        if not unit_diagonal:
            triangular.require_regular(np.diagonal(a), "singular matrix")
        return _transposing(
            trans, lambda x, flip: triangular.solve_triangular(a, x, is_lower, is_unit, flip), b
        )

    is_lower, is_unit = bool(lower), bool(unit_diagonal)
    return _each_system(solve, as_square(a), b, check_finite)


def _factor(a: Any, lower: bool) -> Any:
    if lower:
        return triangular.cholesky(a, _NOT_DEFINITE)
    return triangular.cholesky(a.T, _NOT_DEFINITE).T


@adapts(linalg.cholesky)
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return on_each(lambda x: _factor(x, lower), as_square(np.atleast_2d(asarray(a))), check_finite)


@adapts(linalg.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    def factor(x: Any) -> Any:
        rows, columns = arange(x.shape[0])[:, None], arange(x.shape[0])
        return np.where(rows >= columns if lower else rows <= columns, _factor(x, lower), x)

    return on_each(factor, as_square(np.atleast_2d(asarray(a))), check_finite), lower


@adapts(linalg.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    solve = functools.partial(triangular.cholesky_solve, lower=bool(lower))
    return _each_system(solve, as_square(factor), b, check_finite)


@adapts(linalg.lu_factor)
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return on_each(triangular.lu, as_square(a), check_finite)


@adapts(linalg.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, swaps = as_square(lu_and_piv[0]), asarray(lu_and_piv[1])
    require_equal(factors.extents[-1], swaps.extents[-1], "there must be one pivot for each row")
    require((swaps >= 0) & (swaps < swaps.shape[-1]), ValueError, _BAD_PIVOT)
    taken(check_finite, b)
    factors, b = taken(False, factors, b)

    def solve(factors: Any, b: Any, swaps: Any) -> Any:
        return _transposing(trans, lambda x, f: triangular.lu_solve(factors, swaps[0], x, f), b)

    return given(for_each_system(solve, factors, b, swaps[..., None, :]), b)


@adapts(linalg.lu)
def _lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    def factor(x: Any) -> Any:
        factors, swaps = triangular.lu(x)
        places = np.argsort(run(loops.row_order, swaps)).astype(np.int32)
        lower, upper = triangular.unit_lower(factors), np.triu(factors)
        if permute_l:
            return lower[places], upper
        return places if p_indices else diagonal_mask(x)[places].astype(real_type(x)), lower, upper

    return on_each(factor, as_square(a), check_finite)


@adapts(linalg.solve_banded)
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (below, above), ab = map(operator.index, l_and_u), as_matrices(ab)
    if min(below, above) < 0:
        raise ValueError("the numbers of diagonals must not be negative")
    require_equal(ab.extents[-2], below + above + 1, "`ab` must have l + u + 1 rows")
    return _each_system(lambda a, x: banded.solve(a, below, above, x), ab, b, check_finite)


@adapts(linalg.det)
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return on_each(determinants.det, converted(np.float64, as_square(a))[0], check_finite)


@adapts(linalg.expm)
def _expm(A: Any) -> Any:
    a = asarray(A)
    a = as_square(a.reshape(1, 1) if a.extents in ([], [1]) else a)
    return results(for_each(exponential.expm, *taken(False, a)), precision_of(a))


@adapts(linalg.sqrtm)
def _sqrtm(A: Any) -> Any:
    return on_each(square_root.sqrtm, as_square(A), False)


@adapts(linalg.qr)
def _qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: int | None = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    one_of("mode", mode, "full", "economic", "r")
    one_of("pivoting", pivoting, False)
    a = as_matrices(a)
    q, r = on_each(lambda x: orthogonal.qr(x, mode != "economic", real_type(x)), a, check_finite)
    return (r,) if mode == "r" else (q, r)
