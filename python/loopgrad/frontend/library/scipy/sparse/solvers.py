"""The solvers of scipy.sparse.linalg. Their derivatives are more solves with the same matrix."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from loopgrad.errors import CompileError, ConvergenceError
from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.linalg import implicit
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.scipy.sparse import (
    arithmetic,
    dense,
    drafts,
    entries,
    krylov,
    patterns,
    products,
)
from loopgrad.frontend.library.scipy.sparse.construction import as_sparse
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse
from loopgrad.frontend.syntax.frames import Partial
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import asarray, new_array
from loopgrad.ir.diff import foreign
from loopgrad.staging import Native, StopGradient, solvers

_SUPERLU = "loopgrad.runtime.foreign.superlu:solver"

_solves = functools.partial(provides, fold=False, c_order=True, takes_complex=True)


def _check_system(shape: tuple[Any, Any], b: Any) -> None:
    if patterns.is_symbolic(shape):
        entries.require_same_size(*shape, "the matrix must be square")
    elif shape[0] != shape[1]:
        raise ValueError(f"the matrix must be square, but has the shape {shape}")
    if b.ndim not in (1, 2):
        raise ValueError("the right side must be a vector or a matrix")
    problem = "the right side must have a row for each of the matrix"
    entries.require_same_size(shape[0], b.shape[0], problem)


def _floats(*dtypes: Any) -> Any:
    return np.result_type(*dtypes, np.float32)


# Direct solvers.


def _superlu(a: Sparse, b: Any, *, how: str, raises: bool) -> Any:
    sides = [b.real, b.imag] if b.dtype.kind == "c" else [b]
    values = [a.values.real, a.values.imag] if b.dtype.kind == "c" else [a.values]
    inputs = [*map(entries.table, a.places), np.stack(values, -1)]
    right: Any = np.stack(sides, -1)
    (found,) = foreign.call(
        current().b, _SUPERLU, [*map(to_ir, inputs)], [right.read()], config=[how, raises]
    )
    current().b.extents[found] = right.extents
    x: Any = new_array(found, right.element)
    return x[..., 0] + 1j * x[..., 1] if b.dtype.kind == "c" else x[..., 0].copy()


def _solve(a: Sparse, b: Any, *, raises: bool) -> Any:
    if isinstance(b, Sparse):
        raise CompileError(
            "a sparse right side is not supported in compiled code", "convert it with `.toarray()`"
        )
    b = asarray(dense.plain(b))
    _check_system(a.shape, b)
    dtype = _floats(a.dtype, b.dtype)
    a = a.with_stored(None).with_values(a.values.astype(dtype))
    forward, adjoint = (functools.partial(_superlu, a, how=how, raises=raises) for how in "NH")
    return implicit.linear_solve(lambda x: a @ x, b.astype(dtype), forward, adjoint)


def _as_factorized(matrix: Any) -> Sparse:
    a = as_sparse(matrix)
    return entries.sorted_in_place(a) if a.is_known and a.format in ("csr", "csc") else a


@_solves(linalg.spsolve)
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    # The ordering and the library change only the rounding.
    one_of("permc_spec", permc_spec, None, "COLAMD", "NATURAL", "MMD_ATA", "MMD_AT_PLUS_A")
    x = _solve(_as_factorized(A), b, raises=False)
    return x[:, 0].copy() if x.ndim == 2 and int(x.shape[1]) == 1 else x


@_solves(linalg.spsolve_triangular)
def _spsolve_triangular(A: Any, b: Any, lower: bool = True) -> Any:
    triangle = FUNCTIONS[sparse.tril if lower else sparse.triu](as_sparse(A))
    require(triangle.diagonal() != 0, np.linalg.LinAlgError, "the matrix is singular")
    return _solve(triangle, b, raises=True)


class _Factors(LibraryRecord):
    """What `splu` gives. The first solve factorizes the matrix, and the runtime keeps that."""

    FUNCTIONS: ClassVar[dict[Any, Callable[..., Any]]] = {}
    _shown = "the result of `splu`"

    @property
    def shape(self) -> Any:
        return self.parts["matrix"].shape

    @property
    def solve(self) -> Any:
        def solve(rhs: Any, trans: str = "N") -> Any:
            one_of("trans", trans, "N", "T", "H")
            a = self.parts["matrix"]
            a = a if trans == "N" else a.T if trans == "T" else a.conj().T
            return _solve(a, rhs, raises=True)

        return functools.partial(solve)  # The tracer calls a partial as it is.

    def __getattr__(self, name: str) -> Any:
        if name not in ("L", "U", "perm_c", "perm_r", "nnz"):
            raise AttributeError(f"the result of `splu` has no attribute '{name}'")
        raise CompileError(f"`.{name}` is not supported in compiled code", "use only `.solve`")


@_solves(linalg.splu)
def _splu(A: Any) -> _Factors:
    return _Factors({"matrix": _as_factorized(A).copy()})


_solves(linalg.factorized)(lambda A: _splu(A).solve)


# Iterative solvers.


class _Operator(LibraryRecord):
    """A `LinearOperator` that compiled code has made."""

    FUNCTIONS: ClassVar[dict[Any, Callable[..., Any]]] = {}
    _shown = "a LinearOperator"
    shape: tuple[Any, ...]
    dtype: Any
    function: Any

    @property
    def is_tree(self) -> bool:
        return False

    def __matmul__(self, x: Any) -> Any:
        if np.ndim(x := asarray(x)) != 1:
            raise CompileError(
                "a LinearOperator takes only vectors in compiled code", "apply it to each column"
            )
        return asarray(current().call(self.function, (x,), {})).reshape(self.shape[0])

    @property
    def matvec(self) -> Any:
        return functools.partial(self.__matmul__)

    dot = matvec


@_solves(linalg.LinearOperator)
def _linear_operator(shape: Any, matvec: Any, *, dtype: Any = None) -> _Operator:
    made = _Operator({})
    made.shape, made.dtype, made.function = tuple(map(patterns.extent, shape)), dtype, matvec
    return made


def _as_operator(a: Any) -> Any:
    if isinstance(a := drafts.finished(a), linalg.LinearOperator):
        raise CompileError(
            "a LinearOperator from outside cannot be used in compiled code", "make it inside"
        )
    if isinstance(a, Sparse):  # An infinity spoils a whole solve, whichever entries it meets.
        return a.with_stored(None)
    return a if isinstance(a, _Operator) else asarray(a)


def _iterate(
    method: Callable[..., Any],
    options: dict[str, Any],
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    maxiter: Any = None,
    M: Any = None,
) -> Any:
    a, b = _as_operator(A), asarray(b)
    products.prefer_known_pattern(a)
    _check_system(a.shape, b)
    b = b.reshape(a.shape[0]).astype(_floats(b.dtype, a.dtype or bool))
    b = b.astype(np.float64) if np.result_type(a.dtype or b.dtype).kind in "iub" else b
    preconditioner = None if M is None else _as_operator(M)
    precondition = Native(lambda r: r.copy() if preconditioner is None else preconditioner @ r)
    steps = 10 * a.shape[0] if maxiter is None else maxiter
    is_differentiated = bool(implicit.order())
    given = current().call(StopGradient(), (b,), {}) if is_differentiated else None

    def solve(start: Any, matvec: Any, right: Any) -> Any:
        x = np.zeros_like(right) if start is None else asarray(start).flatten().astype(right.dtype)
        chosen = Partial(method, (), options)
        if is_differentiated and method is krylov.bicgstab:
            # A derivative's right side is often a unit vector. Later residuals can be orthogonal
            # to that, which is a breakdown. The user's own solve still takes SciPy's steps.
            blur = np.where(np.any(right != given), 0.25, 0)[()]
            chosen = Partial(method, (), {"blur": blur})
        found, info = run(krylov.solve, chosen, matvec, precondition, right, x, rtol, atol, steps)
        if is_differentiated:
            problem = (
                f"{method.__name__} has not converged, and only a solution has a derivative here; "
                "raise `maxiter`, or write the loop yourself"
            )
            require(info == 0, ConvergenceError, Limitation(problem))
        return found, info

    forward, backward = functools.partial(solve, x0), functools.partial(solve, None)
    matvec = Native(lambda x: (a @ x).astype(x.dtype))
    program = solvers.LinearSolve(matvec, Native(forward), Native(backward), False, True)
    return current().call(program, (b,), {})


_solves(linalg.cg)(functools.partial(_iterate, krylov.cg, {}))
_solves(linalg.bicgstab)(functools.partial(_iterate, krylov.bicgstab, {}))
_solves(linalg.matrix_power)(arithmetic.matrix_power)


@_solves(linalg.gmres)
def _gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = 1e-5,
    atol: Any = 0.0,
    restart: Any = None,
    maxiter: Any = None,
    M: Any = None,
) -> Any:
    options = {"restart": 20 if restart is None else restart}
    return _iterate(krylov.gmres, options, A, b, x0, rtol=rtol, atol=atol, maxiter=maxiter, M=M)


@_solves(linalg.norm)
def _norm(x: Any, ord: Any = None) -> Any:
    one_of("ord", ord, None, "fro", 1, np.inf)
    if not isinstance(x, Sparse):
        raise TypeError("this takes a sparse matrix; use `np.linalg.norm` for a dense one")
    if ord in (None, "fro"):
        return np.linalg.norm(entries.summed(x).values)
    return dense.plain(abs(x).sum(0 if ord == 1 else 1)).max()
