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
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    column_products,
    hermitian,
    real,
    real_type,
)
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.complex_values import flagged, is_complex
from loopgrad.frontend.tracer.trace import current

_REPEATED = gaps.repeated("eigenvalues are repeated")
_DEFECTIVE = f"a defective eigenvalue has no derivative, and {_REPEATED}"

Method = Callable[[Any, bool, bool], tuple[Any, Any]]


def _pairs(
    a: Any,
    w: Any,
    v: Any,
    gauge: gaps.Gauge,
    least: Any,
    coordinates: Callable[..., Any],
    problem: str,
) -> tuple[Any, Any]:
    """Give derivatives to eigenpairs. `coordinates(v, x)` is `inv(v) @ x`."""

    def residual(x: Any) -> Any:
        values, vectors = x
        return gauge.residual(vectors), a @ vectors - vectors * values

    def solve(right: Any, x: Any) -> Any:
        (values, vectors), (scales, moved) = x, right
        found = coordinates(vectors, moved)
        change = vectors @ (found * gaps.inverse_gaps(values, least))
        return -np.diagonal(found), change + vectors * gauge.along(scales, vectors, change)

    x = w.astype(v.dtype), v
    w, v = implicit.root(x, residual, solve, undefined=problem)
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
        least = gaps.smallest(w, precision)
        moving = _pairs(whole, w, v, gauge, least, lambda v, x: adjoint(v) @ x, _REPEATED)
    return real(moving[0]) if order > 1 else gaps.sorted_values(whole, w, v, v), moving[1]


def _values(a: Any, w: Any, left: Any, right: Any, inverse: Any, precision: Any) -> Any:
    """Give first derivatives to the eigenvalues of any matrix. `inverse` is that of `right`."""
    tolerance = gaps.tolerance(precision)

    def is_sound(rows: Any) -> Any:
        """A long row belongs to an eigenvalue that is defective, or nearly."""
        return np.sum(abs(rows) ** 2, 1) * tolerance < 1

    # The left vectors of close eigenvalues do not match the right ones. The inverse's rows do, but
    # one defective eigenvalue spoils them all.
    is_close = abs(w[:, None] - w) <= tolerance**0.5 * np.max(abs(w), initial=0)
    is_alone, own = is_close.sum(1) == 1, adjoint(left) / column_products(left, right)[:, None]
    exists = np.where(is_alone, is_sound(own), is_sound(inverse).all())
    rows = np.where(exists[:, None], np.where(is_alone[:, None], own, inverse), 0)
    spoiled = np.where(exists, 1, np.nan).astype(real_type(w))
    return implicit.root(
        w,
        lambda x: x - np.sum(rows.T * (a @ right), 0),
        lambda change, x: gaps.shared_by_ties(x, change * spoiled),
        undefined=_DEFECTIVE,
    )


def real_if_possible(a: Any, w: Any, *results: Any) -> list[Any]:
    """Mark results of `eig` as real in the calls in which `a` and all its eigenvalues `w` are."""
    if is_complex(a) or not is_complex(w):
        return [flagged(x, None) for x in results]
    flag = (w.imag == 0).all().read()
    return [flagged(x, flag) for x in results]


def eig(a: Any, vectors: bool, precision: Any, may_be_real: bool) -> tuple[Any, Any]:
    """Eigenvalues and right eigenvectors.

    With `may_be_real`, those of a real matrix are taken to be real until a call shows otherwise.
    """
    order, trace = implicit.order(), current()
    w, u, v = lapack.eig(stopped(a), order == 1, vectors or order > 0)
    if may_be_real and trace.assumes_real_eigenvalues and not is_complex(a):
        trace.exceptions[ComplexEigenvalues.__name__] = ComplexEigenvalues
        require(w.imag == 0, ComplexEigenvalues, "a real matrix has complex eigenvalues")
        w, u, v = w.real, u.real, v.real
    if not order:
        return w, v
    inverse, moving = triangular.inverse(v, None), (w, v)
    if vectors or order > 1:
        sizes = np.where(v.imag == 0, abs(v.real), 0)
        gauge = gaps.Gauge(v, arange(a.shape[0])[:, None] == np.argmax(sizes, 0))
        conditions = np.linalg.norm(inverse, axis=1)
        least = gaps.smallest(w, precision) * conditions[:, None] * conditions
        moving = _pairs(a, w, v, gauge, least, lambda _, x: inverse @ x, _DEFECTIVE)
    return moving[0] if order > 1 else _values(a, w, u, v, inverse, precision), moving[1]
