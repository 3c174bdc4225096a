"""Triangular factors, and solving linear systems with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.linalg import implicit, kernels, lapack, loops
from loopgrad.frontend.library.linalg.implicit import stopped
from loopgrad.frontend.library.linalg.matrices import (
    adjoint,
    diagonal_mask,
    halved_triangle,
    hermitian,
    identity_like,
    triangle,
)

Solve = Callable[[Any, bool], Any]
"""Solves with a matrix or with its adjoint, and has no derivative."""


def solve_with(product: Callable[[Any], Any], solve: Solve, b: Any) -> Any:
    return implicit.linear_solve(product, b, lambda x: solve(x, False), lambda x: solve(x, True))


def require_regular(diagonal: Any, problem: str = "Singular matrix") -> None:
    require(diagonal != 0, np.linalg.LinAlgError, problem)


def solve_triangular(a: Any, b: Any, lower: bool, unit: bool = False, flip: bool = False) -> Any:
    """Solve with one triangle of `a`, or with its adjoint if `flip`. No pivot is checked."""
    # Out here, the triangle can leave a loop, whose cotangents for it then become one product.
    substitute, part = kernels.choose("solve_triangular", a), triangle(a, lower, unit)

    def product(x: Any) -> Any:
        found = (adjoint(part) if flip else part) @ x
        return found + x if unit else found

    return solve_with(product, lambda x, back: substitute(a, x, lower, unit, back != flip), b)


def divide_by_upper(b: Any, upper: Any) -> Any:
    """`b @ inv(upper)`"""
    return adjoint(solve_triangular(upper, adjoint(b), False, flip=True))


# Cholesky's factor.


def _congruence(factor: Any, a: Any, flip: bool) -> Any:
    if kernels.uses_lapack(a):
        return lapack.congruence(factor, a, flip)
    half = run(loops.solve_triangular, factor, hermitian(a, True), True, False, flip)
    return run(loops.solve_triangular, factor, adjoint(half), True, False, flip)


def _multiply(factor: Any, b: Any, flip: bool) -> Any:
    if kernels.uses_lapack(factor):
        return lapack.multiply_lower(factor, b, flip)
    return (adjoint(factor) if flip else factor) @ b


def cholesky(a: Any, problem: str = "Matrix is not positive definite") -> Any:
    """The lower factor, which depends only on the lower triangle."""
    found, is_definite = kernels.choose("cholesky", a)(stopped(a))
    require(is_definite, np.linalg.LinAlgError, problem)

    def solve(right: Any, factor: Any) -> Any:
        return _multiply(factor, halved_triangle(_congruence(factor, right, False), True), False)

    def solve_adjoint(right: Any, factor: Any) -> Any:
        inner = _multiply(factor, np.tril(right), True)
        return halved_triangle(_congruence(factor, inner, True), True)

    return implicit.root(found, lambda x: x @ adjoint(x) - a, solve, solve_adjoint)


def cholesky_solve(factor: Any, b: Any, lower: bool) -> Any:
    half = solve_triangular(factor, b, lower, flip=not lower)
    return solve_triangular(factor, half, lower, flip=lower)


def solve_definite(a: Any, b: Any, problem: str) -> Any:
    """Solve with the Hermitian matrix of the lower triangle, which must be positive definite."""
    factor = cholesky(stopped(a), problem)
    return solve_with(
        lambda x: hermitian(a, True) @ x, lambda x, _: cholesky_solve(factor, x, True), b
    )


# Gaussian elimination.


def fixed_lu(a: Any) -> tuple[Any, Any]:
    """The factors and the swaps of `lapack.lu`, with no derivative."""
    factors, swaps = kernels.choose("lu", a)(stopped(a))
    return factors, swaps


def solve_factored(a: Any, factors: Any, swaps: Any, b: Any) -> Any:
    """Solve with `a`, given its `fixed_lu`."""
    substitute = kernels.choose("lu_solve", a)
    return solve_with(lambda x: a @ x, lambda x, back: substitute(factors, swaps, x, back), b)


def solve(a: Any, b: Any, problem: str | None = "Singular matrix") -> Any:
    """Without a `problem`, a singular matrix gives infinities or NaN."""
    factors, swaps = fixed_lu(a)
    if problem:
        require_regular(np.diagonal(factors), problem)
    return solve_factored(a, factors, swaps, b)


def inverse(a: Any, problem: str | None = "Singular matrix") -> Any:
    return solve(a, identity_like(a), problem)


def unit_lower(factors: Any) -> Any:
    return np.where(diagonal_mask(factors), 1, np.tril(factors))


def as_factors_of(ordered: Callable[[], Any], factors: Any) -> Any:
    """Give packed factors their derivatives. Their product is the matrix that `ordered` gives."""

    def solve(right: Any, x: Any) -> Any:
        change = divide_by_upper(solve_triangular(x, right, True, unit=True), x)
        return unit_lower(x) @ np.tril(change, -1) + np.triu(change) @ np.triu(x)

    problem = "the LU factors of a singular matrix have no derivative"
    return implicit.root(
        factors, lambda x: unit_lower(x) @ np.triu(x) - ordered(), solve, undefined=problem
    )


def lu(a: Any) -> tuple[Any, Any]:
    factors, swaps = fixed_lu(a)
    if not implicit.order():
        return factors, swaps
    rows = run(loops.row_order, swaps)
    return as_factors_of(lambda: a[rows], factors), swaps


def lu_solve(factors: Any, swaps: Any, b: Any, flip: bool) -> Any:
    """Solve with the matrix that has these factors, or with its adjoint."""
    rows = run(loops.row_order, swaps)
    if not flip:
        return solve_triangular(factors, solve_triangular(factors, b[rows], True, True), False)
    half = solve_triangular(factors, b, False, flip=True)
    found = np.zeros_like(b)
    found[rows] = solve_triangular(factors, half, True, True, flip=True)
    return found
