"""Small operations on matrices, and applying a function of matrices to stacks of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.creation import eye
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, from_index
from loopgrad.ops import elementwise
from loopgrad.staging.vmap import Mapped
from loopgrad.support import trees


def real_type(a: Any) -> np.dtype[Any]:
    return np.finfo(a.dtype).dtype


def real(a: Any) -> Any:
    return a.real if is_complex(a) else a


def conjugate(a: Any) -> Any:
    return np.conj(a) if is_complex(a) else a


def adjoint(a: Any) -> Any:
    return conjugate(a).T


def filled(shape: tuple[Any, ...], value: Any, dtype: Any) -> Any:
    return FUNCTIONS[np.full](shape, value, dtype)


def diagonal_mask(a: Any) -> Any:
    return eye(a.shape[-2], a.shape[-1], dtype=bool)


def identity_like(a: Any) -> Any:
    return FUNCTIONS[np.eye](a.shape[-1], dtype=a.dtype)


def triangle(a: Any, lower: bool, strict: bool = False) -> Any:
    return np.tril(a, -strict) if lower else np.triu(a, +strict)


def halved_triangle(a: Any, lower: bool) -> Any:
    """The triangle `t`, with a real diagonal, such that `t + adjoint(t)` is the Hermitian `a`."""
    return np.where(diagonal_mask(a), real(a) / 2, triangle(a, lower))


def hermitian(a: Any, lower: bool) -> Any:
    """The Hermitian matrix that one triangle of `a` stands for."""
    half = halved_triangle(a, lower)
    return half + adjoint(half)


def column_products(left: Any, right: Any) -> Any:
    """The inner product of each column with the same column of the other matrix."""
    return np.sum(conjugate(left) * right, 0)


def smaller_side(a: Any) -> Any:
    return from_index(current().b.index.min(*a.extents[-2:]))


def at_least(count: Any, least: Any) -> Any:
    return FUNCTIONS[max](count, least)


def either(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Trace an `if`. Only one arm is traced if the condition is known."""
    return branch(to_ir(condition), None, [then, otherwise])


def require_equal(first: Any, second: Any, problem: str) -> None:
    """Refuse two extents that differ, or check them at run time."""
    elementwise.agree(current().b, [first, second], problem)


def require_finite(a: Any, error: type[Exception], problem: str) -> None:
    require(np.isfinite(a), error, problem)


def as_matrices(a: Any) -> Any:
    a = asarray(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    return a


def as_square(a: Any) -> Any:
    a = as_matrices(a)
    require_equal(a.extents[-2], a.extents[-1], "the last two axes must form a square matrix")
    return a


def for_each(function: Callable[..., Any], *stacks: Any) -> Any:
    """Apply a function to the matrices on the last two axes. The other axes are broadcast."""
    b = current().b
    batch = elementwise.broadcast_extents(b, [x.extents[:-2] for x in stacks])
    if not batch:
        return function(*stacks)
    shape, count = tuple(map(from_index, batch)), from_index(b.index.product(batch))

    def flat(x: Any) -> Any:
        return np.broadcast_to(x, (*shape, *x.shape[-2:])).reshape(count, *x.shape[-2:])

    axes = tuple(0 if x.ndim > 2 else None for x in stacks)
    mapped = Mapped(staging.Native(function), axes, 0)
    found = current().call(mapped, [flat(x) if x.ndim > 2 else x for x in stacks], {})
    return trees.map_leaves(lambda x: x.reshape(*shape, *x.shape[1:]), found)


def for_each_system(solve: Callable[..., Any], a: Any, b: Any, *others: Any) -> Any:
    """As `for_each`, for a matrix and a right side, which may be one vector."""
    if b.ndim == 0:
        raise ValueError("the right side must have at least one axis")
    if b.ndim == 1:
        return for_each_system(solve, a, b[:, None], *others)[..., 0]
    problem = "the right side must have as many rows as the matrix"
    require_equal(a.extents[-1], b.extents[-2], problem)
    if a.ndim > 2 or b.ndim == 2 or others:
        return for_each(solve, a, b, *others)
    columns = np.moveaxis(b, -2, 0)  # One factorization serves the whole stack.
    count = from_index(current().b.index.product(columns.extents[1:]))
    return np.moveaxis(solve(a, columns.reshape(b.shape[-2], count)).reshape(columns.shape), 0, -2)
