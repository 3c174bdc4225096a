"""Eigenvalues and eigenvectors.

Each pair solves an equation of its own. So the derivatives of a simple pair, at any order, never
use those of the others, which may not exist.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.errors import ComplexEigenvalues
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.linalg import gaps, implicit, kernels, lapack, triangular
from loopgrad.frontend.library.linalg.implicit import stopped
from loopgrad.frontend.library.linalg.matrices import adjoint, hermitian, real
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.trace import current

_REPEATED = gaps.repeated("eigenvalues are repeated")

Method = Callable[[Any, bool, bool], tuple[Any, Any]]


def _pairs(
    a: Any, w: Any, v: Any, gauge: gaps.Gauge, precision: Any, coordinates: Callable[..., Any]
) -> tuple[Any, Any]:
    """Give derivatives to eigenpairs. `coordinates(v, x)` is `inv(v) @ x`."""

    def residual(x: Any) -> Any:
        values, vectors = x
        return gauge.residual(vectors), a @ vectors - vectors * values

    def solve(right: Any, x: Any) -> Any:
        (values, vectors), (scales, moved) = x, right
        found = coordinates(vectors, moved)
        change = vectors @ (found * gaps.inverse_gaps(values, gaps.smallest(values, precision)))
        return -np.diagonal(found), change + vectors * gauge.along(scales, vectors, change)

    x = w.astype(v.dtype), v
    w, v = implicit.root(x, residual, solve, undefined=_REPEATED)
    return w, v


def eigh(
    a: Any, vectors: bool, lower: bool, precision: Any, method: Method = lapack.eigh
) -> tuple[Any, Any]:
    """Of the Hermitian matrix of one triangle. The program computes with `precision`."""
    order = implicit.order()
    w, v = (method if vectors else kernels.unsigned_eigh)(stopped(a), vectors or order > 0, lower)
    if not order:
        return w, v
    whole, moving = hermitian(a, lower), (w, v)
    if vectors or order > 1:
        rows = arange(a.shape[0])[:, None]
        gauge = gaps.Gauge(v, rows == (0 if lower else a.shape[0] - 1))
        moving = _pairs(whole, w, v, gauge, precision, lambda v, x: adjoint(v) @ x)
    return real(moving[0]) if order > 1 else gaps.sorted_values(whole, w, v, v), moving[1]


def eig(a: Any, vectors: bool, precision: Any, may_be_real: bool) -> tuple[Any, Any]:
    """Eigenvalues and right eigenvectors.

    With `may_be_real`, those of a real matrix are taken to be real until a call shows otherwise.
    """
    order, trace = implicit.order(), current()
    w, v = lapack.eig(stopped(a), vectors or order > 0)
    if may_be_real and trace.assumes_real_eigenvalues and not is_complex(a):
        trace.exceptions[ComplexEigenvalues.__name__] = ComplexEigenvalues
        require(w.imag == 0, ComplexEigenvalues, "a real matrix has complex eigenvalues")
        w, v = w.real, real(v)
    if not order:
        return w, v
    # A long row belongs to an eigenvalue that is defective, or nearly. Its slope is infinite.
    inverse = triangular.inverse(v, None)
    is_defective = ~(np.sum(abs(inverse) ** 2, 1) * gaps.tolerance(precision) < 1)
    spoiled = np.where(is_defective, np.nan, 1).astype(real(v).dtype)
    moving = w, v
    if vectors or order > 1:
        sizes = np.where(v.imag == 0, abs(v.real), 0)
        gauge = gaps.Gauge(v, arange(a.shape[0])[:, None] == np.argmax(sizes, 0))
        moving = _pairs(a, w, v, gauge, precision, lambda _, x: inverse @ (x * spoiled))
    if order > 1:
        return moving
    values = implicit.root(
        w,
        lambda x: x - np.sum(inverse.T * (a @ v), 0),
        lambda right, x: gaps.shared_by_ties(x, right * spoiled),
        undefined="an eigenvalue that is defective, or nearly so, has no derivative",
    )
    return values, moving[1]
