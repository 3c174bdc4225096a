"""The factorizations and solvers of `numpy.linalg`. As NumPy does, these compute in float64."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from loopgrad.frontend.library.arguments import axes_of, one_of
from loopgrad.frontend.library.linalg import determinants, eigen, orthogonal, singular, triangular
from loopgrad.frontend.library.linalg.adapting import adapts, converted, precision_of, results
from loopgrad.frontend.library.linalg.implicit import stopped
from loopgrad.frontend.library.linalg.lapack import svd as fixed_svd
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    as_matrices,
    as_square,
    at_least,
    for_each,
    for_each_system,
    hermitian,
    identity_like,
    require_finite,
)
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.values import asarray

_ONE = [[1.0]]
_EIG_MAY_BE_REAL = np.isrealobj(np.linalg.eigvals(_ONE))  # Until NumPy 2.5.
_Slogdet, _Eigh, _Eig, _Svd, _Qr = (
    cast("Callable[..., Any]", type(function(_ONE)))
    for function in (np.linalg.slogdet, np.linalg.eigh, np.linalg.eig, np.linalg.svd, np.linalg.qr)
)
_UNSET: Any = object()


def _each(function: Callable[[Any], Any], a: Any) -> Any:
    return results(for_each(function, *converted(np.float64, a)), precision_of(a))


def _read(a: Any, is_hermitian: bool) -> Any:
    return hermitian(a, True) if is_hermitian else a


def _matrices(a: Any, is_hermitian: bool) -> Any:
    return as_square(a) if is_hermitian else as_matrices(a)


# Linear systems.


@adapts(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    found = for_each_system(triangular.solve, *converted(np.float64, as_square(a), b))
    return results(found, precision_of(a, b))


@adapts(np.linalg.inv)
def _inv(a: Any) -> Any:
    return _each(triangular.inverse, as_square(a))


@adapts(np.linalg.tensorsolve)
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = asarray(a), asarray(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return _solve(a.reshape(b.size, math.prod(shape)), b.flatten()).reshape(shape)


@adapts(np.linalg.tensorinv)
def _tensorinv(a: Any, ind: int = 2) -> Any:
    a = asarray(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return _inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


@provides(np.linalg.matrix_power, takes_complex=True)
def _matrix_power(a: Any, n: Any) -> Any:
    a, n = as_square(a), operator.index(n)
    if n < 0:
        return _matrix_power(_inv(a), -n)
    if n == 0:
        return np.broadcast_to(identity_like(a), a.shape).copy()
    result = a
    for digit in f"{n:b}"[1:]:
        result = result @ result @ a if digit == "1" else result @ result
    return result


@adapts(np.linalg.det)
def _det(a: Any) -> Any:
    return _each(determinants.det, as_square(a))


@adapts(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    return _Slogdet(*_each(determinants.slogdet, as_square(a)))


@adapts(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    if upper:
        return _each(lambda x: triangular.cholesky(x.T).T, as_square(a))
    return _each(triangular.cholesky, as_square(a))


@adapts(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    one_of("mode", mode, "reduced", "complete", "r")
    a, precision = as_matrices(a), precision_of(a)
    q, r = _each(lambda x: orthogonal.qr(x, mode == "complete", precision), a)
    return r if mode == "r" else _Qr(q, r)


# Eigenvalues.


def _hermitian_pairs(a: Any, vectors: bool, side: str) -> Any:
    if side.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    lower, precision = side.upper() == "L", precision_of(a)
    return _each(lambda x: eigen.eigh(x, vectors, lower, precision)[: 1 + vectors], as_square(a))


@adapts(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return _Eigh(*_hermitian_pairs(a, True, UPLO))


@adapts(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _hermitian_pairs(a, False, UPLO)[0]


def eigenpairs(a: Any, vectors: bool, may_be_real: bool = _EIG_MAY_BE_REAL) -> Any:
    a, precision = as_square(a), precision_of(a)
    require_finite(a, np.linalg.LinAlgError, "Array must not contain infs or NaNs")
    found = _each(lambda x: eigen.eig(x, vectors, precision, may_be_real)[: 1 + vectors], a)
    return eigen.real_if_possible(a, found[0], *found) if may_be_real else found


@adapts(np.linalg.eig, keeps_real=False)
def _eig(a: Any) -> Any:
    return _Eig(*eigenpairs(a, True))


@adapts(np.linalg.eigvals, keeps_real=False)
def _eigvals(a: Any) -> Any:
    return eigenpairs(a, False)[0]


# Singular values.


def _hermitian_svd(a: Any, precision: Any) -> Any:
    w, v = eigen.eigh(a, True, True, precision)
    places = np.argsort(abs(w))[::-1]
    w, v = w[places], v[:, places]
    return v, abs(w), adjoint(v * np.copysign(1, w))


@adapts(np.linalg.svd)
def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a, precision = _matrices(a, hermitian), precision_of(a)
    if not compute_uv:
        return _each(lambda x: singular.values(_read(x, hermitian), precision), a)
    if hermitian:
        return _Svd(*_each(lambda x: _hermitian_svd(x, precision), a))
    return _Svd(*_each(lambda x: singular.svd(x, full_matrices, precision), a))


@adapts(np.linalg.svdvals)
def _svdvals(x: Any) -> Any:
    return _svd(x, compute_uv=False)


@adapts(np.linalg.pinv)
def _pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    a, precision = _matrices(a, hermitian), precision_of(a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rcond is None:
        standard = at_least(*a.shape[-2:]) * float(np.finfo(precision).eps)
        rcond = 1e-15 if rtol is _UNSET else standard if rtol is None else rtol

    def one(x: Any, cutoff: Any) -> Any:
        return singular.apply_pseudoinverse(_read(x, hermitian), None, cutoff[0, 0], 0, precision)[
            0
        ]

    cutoffs = asarray(rcond)[..., None, None]
    return results(for_each(one, *converted(np.float64, a), cutoffs), precision)


@adapts(np.linalg.lstsq)
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    precision = precision_of(a, b)
    a, b = converted(np.float64, a, b)
    if rcond is None:
        rcond = at_least(*as_matrices(a).shape[-2:]) * float(np.finfo(np.float64).eps)
    return results(singular.least_squares(a, b, rcond, precision), precision)


@adapts(np.linalg.matrix_rank)
def _matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = asarray(A)
    if a.ndim < 2:
        return FUNCTIONS[int](np.any(a != 0))
    s = _each(lambda x: fixed_svd(_read(x, hermitian), "N")[1], stopped(_matrices(a, hermitian)))
    if tol is None:
        rtol = at_least(*a.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
        tol = s.max(-1, initial=0) * rtol
    return np.sum(s > asarray(tol)[..., None], -1)


# Norms. Those that need no factorization are in `library.numpy`.


@adapts(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    x = as_matrices(x)
    one_of("p", p, None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)
    if 0 in x.extents[-2:]:
        raise np.linalg.LinAlgError("cond is not defined on empty arrays")
    if p in (None, 2, -2):
        s = _svdvals(x)
        found = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        inverse = _each(lambda a: triangular.inverse(a, None), as_square(x))
        found = _matrix_norm(x, ord=p) * _matrix_norm(inverse, ord=p)
    return np.where(np.isnan(found) & ~np.isnan(x).any((-2, -1)), np.inf, found)[()]


@provides(np.linalg.matrix_norm, takes_complex=True)
def _matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return np.linalg.norm(asarray(x), ord, (-2, -1), keepdims)


@provides(np.linalg.vector_norm, takes_complex=True)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = asarray(x)
    axes = axes_of(axis, x.ndim)
    kept = [n for k, n in enumerate(x.shape) if k not in axes]
    lines = np.moveaxis(x, axes, range(-len(axes), 0))
    found = np.linalg.norm(lines.reshape(*kept, math.prod(x.shape[k] for k in axes)), ord, -1)
    return np.expand_dims(found, axes) if keepdims else found


@provides(np.linalg.trace, takes_complex=True)
def _trace(x: Any, *, offset: Any = 0, dtype: Any = None) -> Any:
    return np.trace(asarray(x), offset, -2, -1, dtype)


@provides(np.linalg.diagonal, takes_complex=True)
def _diagonal(x: Any, *, offset: Any = 0) -> Any:
    return np.diagonal(asarray(x), offset, -2, -1)


@provides(np.linalg.outer, takes_complex=True)
def _outer(x1: Any, x2: Any) -> Any:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("Input arrays must be one-dimensional")
    return np.outer(asarray(x1), x2)


@provides(np.linalg.tensordot, takes_complex=True)
def _tensordot(x1: Any, x2: Any, *, axes: Any = 2) -> Any:
    return np.tensordot(asarray(x1), x2, axes)
