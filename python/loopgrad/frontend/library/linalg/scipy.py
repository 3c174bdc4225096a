"""The functions of `scipy.linalg`. As SciPy does, these compute in their arguments' precision.

An `overwrite_` option only permits a change to an argument, so none is made.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.linalg import (
    banded,
    determinants,
    eigen,
    exponential,
    lapack,
    loops,
    orthogonal,
    singular,
    triangular,
)
from loopgrad.frontend.library.linalg.adapting import adapts, converted, precision_of, results
from loopgrad.frontend.library.linalg.implicit import order, stopped
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    as_matrices,
    as_square,
    at_least,
    column_products,
    conjugate,
    diagonal_mask,
    filled,
    for_each,
    for_each_system,
    hermitian,
    identity_like,
    real,
    real_type,
    require_equal,
    require_finite,
    triangle,
)
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.complex_values import parts_of
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.merged_values import Optional
from loopgrad.frontend.tracer.trace import Limitation
from loopgrad.frontend.tracer.values import asarray
from loopgrad.support import trees

_NOT_DEFINITE = "a leading minor of the array is not positive definite"
_SINGULAR = "A singular matrix detected"
_BAD_PIVOT = Limitation("a pivot is not a row's number")
_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _taken(check_finite: bool, *arrays: Any) -> list[Any]:
    found = converted(precision_of(*arrays), *arrays)
    for x in found if check_finite else ():
        require_finite(x, ValueError, "array must not contain infs or NaNs")
    return found


def _given(found: Any, like: Any) -> Any:
    """The results, whose layout in SciPy is often Fortran's."""
    made = results(found, real_type(like))
    for x in trees.leaves(made):
        for part in parts_of(x):
            if part.ndim > 1:
                part.storage.row_major = False
    return made


def _each(function: Callable[[Any], Any], a: Any, check_finite: bool) -> Any:
    (a,) = _taken(check_finite, a)
    return _given(for_each(function, a), a)


def _each_system(solve: Callable[[Any, Any], Any], a: Any, b: Any, check_finite: bool) -> Any:
    a, b = _taken(check_finite, a, b)
    return _given(for_each_system(solve, a, b), a)


def _transposing(trans: Any, solve: Callable[[Any, bool], Any], b: Any) -> Any:
    """`solve` takes a right side, and whether to use the adjoint."""
    one_of("trans", trans, *_TRANSPOSITIONS)
    how = _TRANSPOSITIONS[trans]
    return conjugate(solve(conjugate(b), True)) if how == "T" else solve(b, how == "C")


# Linear systems.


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
    return _each(lambda x: _structured(assume_a, lower, x, identity_like(x)), a, check_finite)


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
    return _each(lambda x: _factor(x, lower), as_square(np.atleast_2d(asarray(a))), check_finite)


@adapts(linalg.cho_factor)
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    def factor(x: Any) -> Any:
        rows, columns = arange(x.shape[0])[:, None], arange(x.shape[0])
        return np.where(rows >= columns if lower else rows <= columns, _factor(x, lower), x)

    return _each(factor, as_square(np.atleast_2d(asarray(a))), check_finite), lower


@adapts(linalg.cho_solve)
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    solve = functools.partial(triangular.cholesky_solve, lower=bool(lower))
    return _each_system(solve, as_square(factor), b, check_finite)


@adapts(linalg.lu_factor)
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _each(triangular.lu, as_square(a), check_finite)


@adapts(linalg.lu_solve)
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, swaps = as_square(lu_and_piv[0]), asarray(lu_and_piv[1])
    require_equal(factors.extents[-1], swaps.extents[-1], "there must be one pivot for each row")
    require((swaps >= 0) & (swaps < swaps.shape[-1]), ValueError, _BAD_PIVOT)
    _taken(check_finite, b)
    factors, b = _taken(False, factors, b)

    def solve(factors: Any, b: Any, swaps: Any) -> Any:
        return _transposing(trans, lambda x, f: triangular.lu_solve(factors, swaps[0], x, f), b)

    return _given(for_each_system(solve, factors, b, swaps[..., None, :]), b)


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

    return _each(factor, as_square(a), check_finite)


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
    return _each(determinants.det, converted(np.float64, as_square(a))[0], check_finite)


@adapts(linalg.expm)
def _expm(A: Any) -> Any:
    a = asarray(A)
    a = as_square(a.reshape(1, 1) if a.extents in ([], [1]) else a)
    return results(for_each(exponential.expm, *_taken(False, a)), precision_of(a))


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
    q, r = _each(lambda x: orthogonal.qr(x, mode != "economic", real_type(x)), a, check_finite)
    return (r,) if mode == "r" else (q, r)


# Eigenvalues.


def _chosen_pairs(a: Any, vectors: bool, lower: bool, driver: str, wanted: Any) -> tuple[Any, Any]:
    method = lapack.eigh if driver == "evd" else lapack.eigh_robust
    if wanted is None:
        return eigen.eigh(a, vectors, lower, real_type(a), method)
    w, v = lapack.eigh_robust(stopped(a), vectors, lower, wanted)
    if not order():
        return w, v
    # A vector's derivative needs all the others. The routine for a few may choose other signs.
    part, (w, every) = slice(wanted[0], wanted[1] + 1), eigen.eigh(a, vectors, lower, real_type(a))
    if vectors:
        signs = np.where(real(column_products(v, stopped(every)[:, part])) < 0, -1, 1)
        v = every[:, part] * signs.astype(w.dtype)
    return w[part], v


@adapts(linalg.eigh)
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    one_of("type", type, 1)
    one_of("subset_by_value", subset_by_value, None)
    matrices = _taken(check_finite, *(as_square(x) for x in (a, b) if x is not None))
    wanted, vectors = subset_by_index and tuple(subset_by_index), not eigvals_only
    divides = ("evd" if b is None else "gvd",) * (wanted is None)
    one_of("driver", driver, None, *divides, *("evr",) * (b is None))
    if wanted is not None:
        is_valid = (wanted[0] >= 0) & (wanted[0] <= wanted[1]) & (wanted[1] < matrices[0].shape[-1])
        if is_valid is False:
            raise ValueError("Requested eigenvalue indices are not valid")
        require(is_valid, ValueError, "Requested eigenvalue indices are not valid")

    def standard(x: Any) -> Any:
        return _chosen_pairs(x, vectors, lower, driver or "evr", wanted)[: 1 + vectors]

    def generalized(x: Any, mass: Any) -> Any:
        require_equal(x.extents[0], mass.extents[0], "both matrices must have the same shape")
        problem = "a leading minor of B is not positive definite"
        factor = triangular.cholesky(mass if lower else adjoint(mass), problem)
        half = triangular.solve_triangular(factor, hermitian(x, lower), True)
        reduced = triangular.solve_triangular(factor, adjoint(half), True)
        w, v = _chosen_pairs(reduced, vectors, lower, "evd", wanted)
        return (w, triangular.solve_triangular(factor, v, True, flip=True)) if vectors else (w,)

    found = _given(for_each(standard if b is None else generalized, *matrices), matrices[0])
    return found if vectors else found[0]


@adapts(linalg.eigvalsh)
def _eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return FUNCTIONS[linalg.eigh](asarray(a), b, eigvals_only=True, **options)


@adapts(linalg.eig, keeps_real=False)
def _eig(
    a: Any,
    b: Any = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    if b is not None:
        raise CompileError(
            "scipy.linalg.eig does not take a second matrix in compiled code",
            "use `scipy.linalg.eigh(a, b)` if both are symmetric, or `eig(solve(b, a))`",
        )
    one_of("left", left, False)

    def pairs(x: Any) -> Any:
        w, v = eigen.eig(x, right, real_type(x), may_be_real=right)
        return (w + 0j, v) if right else w  # Only the vectors can have a real type.

    found = _each(pairs, a := as_square(a), True)
    return (found[0], *eigen.real_if_possible(a, *found)) if right else found


@adapts(linalg.eigvals, keeps_real=False)
def _eigvals(a: Any, b: Any = None, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _eig(a, b, right=False)


# Singular values.


@adapts(linalg.svd)
def _svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    one_of("lapack_driver", lapack_driver, "gesdd")
    a = as_matrices(a)
    if compute_uv:
        return _each(lambda x: singular.svd(x, full_matrices, real_type(x)), a, check_finite)
    return _each(lambda x: singular.values(x, real_type(x)), a, check_finite)


@adapts(linalg.svdvals)
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _svd(a, compute_uv=False, check_finite=check_finite)


@adapts(linalg.pinv)
def _pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a, precision = as_matrices(a), precision_of(a)
    atol = 0.0 if atol is None else atol
    rtol = at_least(*a.shape[-2:]) * float(np.finfo(precision).eps) if rtol is None else rtol
    require((atol >= 0) & (rtol >= 0), ValueError, "atol and rtol values must be positive.")
    found, rank = _each(
        lambda x: singular.apply_pseudoinverse(x, None, rtol, atol, precision)[:2], a, check_finite
    )
    return (found, rank.astype(np.int64)) if return_rank else found


@adapts(linalg.pinvh)
def _pinvh(
    a: Any,
    atol: Any = None,
    rtol: Any = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    whole = _each(lambda x: hermitian(x, lower), as_square(a), check_finite)
    return _pinv(whole, atol=atol, rtol=rtol, return_rank=return_rank, check_finite=False)


@adapts(linalg.lstsq)
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    one_of("lapack_driver", lapack_driver, None, "gelsd", "gelss")
    a, b = _taken(check_finite, a, b)
    cutoff = float(np.finfo(a.dtype).eps) if cond is None else cond
    x, sums, rank, s = _given(singular.least_squares(a, b, cutoff, real_type(a)), a)
    if b.ndim == 1 and sums.extents != [0]:
        sums = Optional(to_ir(sums.shape[0] > 0), sums.sum(), None)  # A number, or no numbers.
    return x, sums, FUNCTIONS[int](rank), s


@adapts(linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(_taken(check_finite, a)[0], ord, axis, keepdims)


# Special matrices.


def _vector(x: Any) -> Any:
    x = np.atleast_1d(asarray(x))
    one_of("the number of axes", x.ndim, 1)
    return x


@adapts(linalg.toeplitz)
def _toeplitz(c: Any, r: Any = None) -> Any:
    column = _vector(c)
    row = conjugate(column) if r is None else _vector(r)
    places = arange(column.shape[0])[::-1, None] + arange(row.shape[0])
    return np.concatenate([column[::-1], row[1:]])[places]


@adapts(linalg.circulant)
def _circulant(c: Any) -> Any:
    places = arange((column := _vector(c)).shape[0])
    return column[places[:, None] - places]


@adapts(linalg.block_diag)
def _block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(asarray(x)) for x in arrs]
    for x in blocks:
        one_of("the number of axes", x.ndim, 2)
    shape = tuple(sum(x.shape[axis] for x in blocks) for axis in (0, 1))
    found, row, column = filled(shape, 0, np.result_type(*(x.dtype for x in blocks))), 0, 0
    for x in blocks:
        found[row : row + x.shape[0], column : column + x.shape[1]] = x
        row, column = row + x.shape[0], column + x.shape[1]
    return found
