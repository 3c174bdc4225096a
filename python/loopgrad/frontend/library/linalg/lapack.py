"""The routines of LAPACK and BLAS, as functions of traced matrices. None has a derivative.

A stored matrix reads as its transpose in Fortran. Where the same routine can work on that, it does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.linalg.fortran import INFO, Updated, Workspace, Written, call
from loopgrad.frontend.library.linalg.matrices import (
    at_least,
    filled,
    real_type,
    smaller_side,
)
from loopgrad.frontend.tracer.complex_values import from_parts, is_complex
from loopgrad.frontend.tracer.trace import Limitation


def _stride(rows: Any) -> Any:
    return at_least(rows, 1)


def _side(lower: bool) -> str:
    return "L" if lower else "U"


def _if_complex(a: Any, *arguments: Any) -> tuple[Any, ...]:
    return arguments if is_complex(a) else ()


def _succeeded(info: Any, problem: str) -> None:
    require(info == 0, np.linalg.LinAlgError, problem)


# Triangular factors.


def cholesky(a: Any) -> tuple[Any, Any]:
    """The factor of the lower triangle, and whether that is positive definite."""
    n = a.shape[0]
    factor, info = call("potrf", a.dtype, "U", n, Updated(np.tril(a).T), _stride(n), INFO)
    return factor.T, info == 0


def lu(a: Any) -> tuple[Any, Any]:
    """Both factors in one matrix, and the row that each row was swapped with."""
    n = a.shape[0]
    swaps = Written((n,), np.int32)
    factors, swaps, _ = call("getrf", a.dtype, n, n, Updated(a), _stride(n), swaps, INFO)
    return factors, swaps - 1


def lu_solve(factors: Any, swaps: Any, b: Any, adjoint: bool) -> Any:
    (n, count), stride = b.shape, _stride(b.shape[0])
    arguments = n, count, factors, stride, swaps + 1, Updated(b), stride, INFO
    return call("getrs", b.dtype, "C" if adjoint else "N", *arguments)[0]


def _by_triangle(name: str, a: Any, b: Any, lower: bool, unit: bool, how: str) -> Any:
    (n, count), one = b.shape, filled((1,), 1, b.dtype)
    options = "R", _side(not lower), how, "U" if unit else "N"
    arguments = count, n, one, a.T, _stride(n), Updated(b.T), _stride(count)
    return call(name, b.dtype, *options, *arguments)[0].T


def solve_triangular(a: Any, b: Any, lower: bool, unit: bool, adjoint: bool) -> Any:
    if b.extents[1] != 1 or is_complex(a):
        return _by_triangle("trsm", a, b, lower, unit, "C" if adjoint else "N")
    n, options = a.shape[0], (_side(not lower), "N" if adjoint else "T", "U" if unit else "N")
    return call("trsv", b.dtype, *options, n, a.T, _stride(n), Updated(b.T), 1)[0].T


def multiply_lower(factor: Any, b: Any, adjoint: bool) -> Any:
    return _by_triangle("trmm", factor, b, True, False, "C" if adjoint else "N")


def congruence(factor: Any, a: Any, adjoint: bool) -> Any:
    """The lower triangle of `L⁻¹ A L⁻ᴴ`, or of `L⁻ᴴ A L⁻¹`, from that of the Hermitian `A`."""
    # Reversing the rows and the columns turns the adjoint of `L` into a lower triangle.
    n, turn = a.shape[0], (slice(None, None, -1),) * 2 if adjoint else ...
    stride, name = _stride(n), "hegst" if is_complex(a) else "sygst"
    stored = factor[turn].T  # The complex routine changes it, and then restores it.
    arguments = n, Updated(a[turn].T), stride, Updated(stored) if is_complex(a) else stored, stride
    return call(name, a.dtype, 1, _side(adjoint), *arguments, INFO)[0].T[turn]


def banded_lu(bands: Any, below: int, above: int) -> tuple[Any, Any]:
    """`bands` starts with `below` spare rows."""
    rows, n = bands.shape
    arguments = n, n, below, above, Updated(bands), rows, Written((n,), np.int32), INFO
    factors, swaps, _ = call("gbtrf", bands.dtype, *arguments)
    return factors, swaps - 1


def banded_solve(factors: Any, swaps: Any, below: int, above: int, b: Any, adjoint: bool) -> Any:
    (n, count), given = b.shape, (factors, factors.shape[0], swaps + 1)
    arguments = n, below, above, count, *given, Updated(b), _stride(n), INFO
    return call("gbtrs", b.dtype, "C" if adjoint else "N", *arguments)[0]


# Orthogonal factors.


def qr(a: Any, columns: Any) -> tuple[Any, Any]:
    """Some columns of `Q`, and `R` with as many rows as `a`."""
    (m, n), k, work = a.shape, smaller_side(a), (Workspace(a.dtype), INFO)
    stride = _stride(m)
    packed, scales, _ = call(
        "geqrf", a.dtype, m, n, Updated(a), stride, Written((k,), a.dtype), *work
    )
    start = filled((columns, m), 0, a.dtype).T
    start[:, :k] = packed[:, :k]
    name = "ungqr" if is_complex(a) else "orgqr"
    return call(name, a.dtype, m, columns, k, Updated(start), stride, scales, *work)[0], np.triu(
        packed
    )


def _eigh_workspaces(a: Any) -> tuple[Any, ...]:
    return Workspace(a.dtype), *_if_complex(a, Workspace(real_type(a))), Workspace(np.int32), INFO


def eigh(a: Any, vectors: bool, lower: bool) -> tuple[Any, Any]:
    """By divide and conquer, which is NumPy's method."""
    n, name = a.shape[0], "heevd" if is_complex(a) else "syevd"
    options = "V" if vectors else "N", _side(lower)
    arguments = n, Updated(a), _stride(n), Written((n,), real_type(a)), *_eigh_workspaces(a)
    v, w, info = call(name, a.dtype, *options, *arguments)
    _succeeded(info, "Eigenvalues did not converge")
    return w, v


def eigh_robust(
    a: Any, vectors: bool, lower: bool, wanted: tuple[Any, Any] | None = None
) -> tuple[Any, Any]:
    """By SciPy's method. `wanted` has the numbers of the first eigenvalue and of the last."""
    n, name, zero = a.shape[0], "heevr" if is_complex(a) else "syevr", filled((1,), 0, real_type(a))
    first, last = (0, n - 1) if wanted is None else wanted
    count, stride = last - first + 1, _stride(n)
    options = "V" if vectors else "N", "A" if wanted is None else "I", _side(lower)
    given = n, Updated(a), stride, zero, zero, first + 1, last + 1, zero
    outputs = (
        *(Written((1,), np.int32), Written((n,), real_type(a))),
        *(Written((n, count if vectors else 1), a.dtype), stride, Written((2 * stride,), np.int32)),
    )
    _, _, w, v, _, info = call(name, a.dtype, *options, *given, *outputs, *_eigh_workspaces(a))
    _succeeded(info, "Eigenvalues did not converge")
    return w[:count], v


def _paired(v: Any, imaginary: Any) -> Any:
    """Complex vectors, where two neighbouring columns hold the parts of each conjugate pair."""
    before, after = np.roll(v, 1, 1), np.roll(v, -1, 1)
    second = np.where(imaginary > 0, after, np.where(imaginary < 0, -v, 0))
    return from_parts(np.where(imaginary < 0, before, v), second)


def eig(a: Any, left: bool, right: bool) -> tuple[Any, Any, Any]:
    """Complex eigenvalues, and left and right eigenvectors if they are wanted. `a` is finite."""
    n, stride = a.shape[0], _stride(a.shape[0])
    values = [Written((n,), a.dtype)] * (1 if is_complex(a) else 2)
    given = "V" if left else "N", "V" if right else "N", n, Updated(a), stride, *values
    sides = [x for k in (left, right) for x in (Written((n, n if k else 1), a.dtype), stride)]
    work = Workspace(a.dtype), *_if_complex(a, Written((2 * stride,), real_type(a))), INFO
    _, *found, info = call("geev", a.dtype, *given, *sides, *work)
    _succeeded(info, "Eigenvalues did not converge")
    if is_complex(a):
        return found[0], found[1], found[2]
    real, imaginary, u, v = found
    return from_parts(real, imaginary), _paired(u, imaginary), _paired(v, imaginary)


def _require_numbers(a: Any, problem: str) -> None:
    """An infinity can make LAPACK's SVD loop forever."""
    largest = np.max(abs(a), initial=0)
    require(largest == largest, np.linalg.LinAlgError, problem)
    require(
        largest < np.inf, np.linalg.LinAlgError, Limitation(f"{problem}: an element is infinite")
    )


def svd(a: Any, job: str) -> tuple[Any, Any, Any]:
    """`U`, the values and `Vᴴ`. `job` is "N" for no vectors, "S" for thin ones, or "A" for all."""
    (m, n), k, problem = a.shape, smaller_side(a), "SVD did not converge"
    _require_numbers(a, problem)
    left, right = {"N": ((1, 1), (1, 1)), "S": ((m, k), (k, n)), "A": ((m, m), (n, n))}[job]
    outputs = [Written((k,), real_type(a))]
    for shape in (left, right):
        outputs += [Written(shape, a.dtype), _stride(shape[0])]
    reals = 7 * k if job == "N" else k * at_least(5 * k + 7, 2 * at_least(m, n) + 2 * k + 1)
    work = Workspace(a.dtype), *_if_complex(a, Written((reals + 1,), real_type(a)))
    given, integers = (job, m, n, Updated(a), _stride(m)), Written((8 * k + 1,), np.int32)
    _, s, u, vh, *_, info = call("gesdd", a.dtype, *given, *outputs, *work, integers, INFO)
    _succeeded(info, problem)
    return u, s, vh


def least_squares(a: Any, b: Any, cutoff: Any) -> tuple[Any, Any, Any]:
    """The solution of least norm, the rank and the singular values. `cutoff` is relative."""
    (m, n), count = a.shape, b.shape[1]
    problem = "SVD did not converge in Linear Least Squares"
    _require_numbers(a, problem)
    rows = _stride(at_least(m, n))
    padded = filled((at_least(count, 1), rows), 0, a.dtype).T
    padded[:m, :count] = b
    given = m, n, padded.shape[1], Updated(a), _stride(m), Updated(padded), rows
    values, limit = Written((smaller_side(a),), real_type(a)), filled((1,), cutoff, real_type(a))
    work = *_if_complex(a, Workspace(real_type(a), False)), Workspace(np.int32, False), INFO
    _, x, s, rank, info = call(
        "gelsd", a.dtype, *given, values, limit, Written((1,), np.int32), Workspace(a.dtype), *work
    )
    _succeeded(info, problem)
    return x[:n, :count], rank[0], s
