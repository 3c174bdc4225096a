"""Choosing between `lapack` and `loops`, where both can do a task."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.linalg import fortran, lapack, loops
from loopgrad.frontend.library.linalg.matrices import hermitian
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.trace import current

_MOST_ELIMINATED, _MOST_ROTATED = 8, 4
"""The most rows for which loops beat a call: in an elimination, and for eigenvalues."""


def has_at_most(rows: int, a: Any) -> bool:
    """Whether the matrix is known to have at most that many rows."""
    return current().b.index.range(a.extents[0])[1] <= rows


def uses_lapack(a: Any) -> bool:
    """An artifact does without, so that it needs no SciPy."""
    stays_inline = has_at_most(_MOST_ELIMINATED, a) or current().is_exported
    return not stays_inline and fortran.is_installed()


def choose(name: str, a: Any) -> Callable[..., Any]:
    """The function of that name in `lapack` or in `loops`, whichever suits the matrix."""
    found: Callable[..., Any] = getattr(lapack, name)
    return found if uses_lapack(a) else functools.partial(run, getattr(loops, name))


def unsigned_eigh(a: Any, vectors: bool, lower: bool) -> tuple[Any, Any]:
    """As `lapack.eigh`, where the vectors' signs do not matter."""
    if is_complex(a) or not has_at_most(_MOST_ROTATED, a):
        return lapack.eigh(a, vectors, lower)
    w, v, has_ended = run(loops.jacobi, hermitian(a, lower))
    require(has_ended, np.linalg.LinAlgError, "Eigenvalues did not converge")
    return np.where(np.isfinite(w).all(), w, np.nan), v
