"""Eigenvalues and singular values, and what is built on them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.linalg import (
    eigen,
    lapack,
    singular,
    triangular,
)
from loopgrad.frontend.library.linalg.adapting import adapts, precision_of
from loopgrad.frontend.library.linalg.implicit import order, stopped
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    as_matrices,
    as_square,
    at_least,
    column_products,
    for_each,
    hermitian,
    real,
    real_type,
    require_equal,
)
from loopgrad.frontend.library.linalg.scipy.conventions import given, on_each, taken
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.merged_values import Optional
from loopgrad.frontend.tracer.values import asarray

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
    matrices = taken(check_finite, *(as_square(x) for x in (a, b) if x is not None))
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

    found = given(for_each(standard if b is None else generalized, *matrices), matrices[0])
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

    found = on_each(pairs, a := as_square(a), True)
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
        return on_each(lambda x: singular.svd(x, full_matrices, real_type(x)), a, check_finite)
    return on_each(lambda x: singular.values(x, real_type(x)), a, check_finite)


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
    found, rank = on_each(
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
    whole = on_each(lambda x: hermitian(x, lower), as_square(a), check_finite)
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
    a, b = taken(check_finite, a, b)
    cutoff = float(np.finfo(a.dtype).eps) if cond is None else cond
    x, sums, rank, s = given(singular.least_squares(a, b, cutoff, real_type(a)), a)
    if b.ndim == 1 and sums.extents != [0]:
        sums = Optional(to_ir(sums.shape[0] > 0), sums.sum(), None)  # A number, or no numbers.
    return x, sums, FUNCTIONS[int](rank), s


@adapts(linalg.norm)
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.norm(taken(check_finite, a)[0], ord, axis, keepdims)
