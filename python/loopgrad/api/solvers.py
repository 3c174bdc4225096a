"""Loops and solvers whose derivatives need no tape or replay, with their uncompiled versions."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.api.core import check_callable
from loopgrad.errors import ConvergenceError
from loopgrad.staging import native, solvers, tolerances, tracing
from loopgrad.support import trees


def _copy(tree: Any) -> Any:
    return trees.map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


def _arrays(state: Any, problem: str = tolerances.BAD_STATE) -> list[Any]:
    leaves = [leaf for leaf in trees.leaves(state) if leaf is not None]
    if not leaves or not all(
        isinstance(x, np.ndarray | np.bool_ | numbers.Complex) for x in leaves
    ):
        raise TypeError(problem)
    return [np.asarray(leaf) for leaf in leaves]


def _real_arrays(state: Any, types: Any) -> list[Any]:
    """The leaves, with two parts for each whose counterpart in `types` is complex."""
    pairs = zip(_arrays(state), _arrays(types), strict=True)
    return [part for x, y in pairs for part in ((x.real, x.imag) if np.iscomplexobj(y) else [x])]


def _promote(old: Any, new: Any) -> Any:
    """A leaf of the next state, promoted to a type that also holds the previous state's."""
    if old is None:
        return None
    _arrays(new)
    found = np.array(new, np.result_type(old, new))
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return found
    return found[()] if hasattr(old, "dtype") or hasattr(new, "dtype") else found.item()


def _check_conforms(old: Any, new: Any, role: str) -> None:
    def check_shape(x: Any, y: Any) -> None:
        if np.shape(x) != np.shape(y):
            raise ValueError(tolerances.changes_shape(role, np.shape(x), np.shape(y)))

    if not tolerances.is_nested_alike(old, new):
        raise ValueError(tolerances.changes_nesting(role))
    trees.map_leaves(check_shape, old, new)


def _apply(step: Callable[..., Any], state: Any, params: tuple[Any, ...]) -> Any:
    found = step(_copy(state), *_copy(params))
    _check_conforms(state, found, "the step")
    return trees.map_leaves(_promote, state, found)


def _check_tol(tol: float | None) -> None:
    if tol is not None and not tol >= 0:
        raise ValueError(tolerances.BAD_TOL)


def _solve(
    step: Callable[..., Any], x: Any, params: tuple[Any, ...], tol: float | None, max_steps: int
) -> Any:
    _arrays(x)
    progress, histories = tolerances.Progress(), None
    while tolerances.may_go_on(progress, max_steps):
        for _ in range(int(tolerances.stride(progress, max_steps))):
            last, x = x, _apply(step, x, params)
        old, new = _real_arrays(last, x), _real_arrays(x, x)
        dtypes = [leaf.dtype for leaf in new]
        if histories is None or [y.dtype for y in _arrays(last)] != [y.dtype for y in _arrays(x)]:
            old = [leaf.astype(dtype) for leaf, dtype in zip(old, dtypes, strict=True)]
            histories = tolerances.first_histories(old)
        within = np.float64(tolerances.default_solve_tol(dtypes) if tol is None else tol)
        with np.errstate(all="ignore"):
            verdict = tolerances.check_convergence(progress, histories, old, new, within, max_steps)
        if not verdict.is_finite:
            raise ConvergenceError(tolerances.not_finite("forward"))
        if verdict.has_converged:
            return x
        progress, histories = verdict.progress, verdict.histories
    raise ConvergenceError(tolerances.out_of_steps("forward"))


@native
def fixed_point(
    step: Callable[..., Any],
    x0: Any,
    *params: Any,
    tol: float | None = None,
    max_steps: int = 10_000,
) -> Any:
    """The `x` with `x == step(x, *params)`, found by iterating from `x0`. It works uncompiled too.

    It is differentiated implicitly, by `params` and by what `step` captures, in memory that does
    not depend on the number of steps. `tol` bounds the estimated relative error of the solution and
    of each derivative: by default 1e-12, or 1e-6 with float32 in the state. A solve that needs more
    than `max_steps` steps, or meets a NaN or an infinity, raises `ConvergenceError`.
    """
    check_callable(step)
    if tracing.call is not None:
        return tracing.call(solvers.FixedPoint(step), (x0, params, tol, max_steps), {})
    _check_tol(tol)
    if operator.index(max_steps) < 1:
        raise ValueError(tolerances.BAD_MAX_STEPS)
    return _solve(step, x0, params, tol, max_steps)


@native
def reversible(
    step: Callable[..., Any],
    inverse: Callable[..., Any],
    state: Any,
    n: int,
    *params: Any,
    tol: float | None = None,
) -> Any:
    """The state after `n` times `state = step(state, *params)`. It works uncompiled too.

    Reverse mode stores no states: `inverse(state, *params)` gives each from the next. It raises
    `DriftError` unless that leads back to the start within the relative error `tol`: by default
    1e-6, or 1e-3 with float32 in the state.
    """
    check_callable(step)
    check_callable(inverse)
    if tracing.call is not None:
        return tracing.call(solvers.Reversible(step, inverse), (state, params, tol, n), {})
    _check_tol(tol)
    if operator.index(n) < 0:
        raise ValueError(tolerances.BAD_COUNT)
    _arrays(state)
    for _ in range(n):
        state = _apply(step, state, params)
    return _copy(state)


def _call_solver(
    solve: Callable[..., Any], function: Callable[..., Any], given: Any, name: str, has_aux: bool
) -> Any:
    """Run the user's solver uncompiled, with the checks that compiled code makes."""
    _arrays(given, tolerances.bad_vector(name))
    found = solve(function, _copy(given))
    if has_aux and not (isinstance(found, tuple | list) and len(found) == 2):
        raise TypeError(tolerances.needs_pair("solve"))
    _check_conforms(given, found[0] if has_aux else found, "solve")
    return _copy(tuple(found) if has_aux else found)


@native
def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[..., Any],
    tangent_solve: Callable[..., Any],
    has_aux: bool = False,
) -> Any:
    """`solve(f, initial_guess)`, which must be an `x` with `f(x) == 0`. It works uncompiled too.

    It is differentiated implicitly, by what `f` captures, and `solve` is never differentiated.
    `tangent_solve(g, y)` gives the `v` with `g(v) == y`, where `g` multiplies by the Jacobian of
    `f` at `x`; for a scalar it is `y / g(1.0)`. With `has_aux`, `solve` and this function return
    `(x, aux)`, and `aux` has no derivative.
    """
    for each in f, solve, tangent_solve:
        check_callable(each)
    if tracing.call is not None:
        program = solvers.Root(f, solve, tangent_solve, bool(has_aux))
        return tracing.call(program, (initial_guess,), {})
    return _call_solver(solve, f, initial_guess, "initial_guess", has_aux)


@native
def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[..., Any],
    transpose_solve: Callable[..., Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, which must be the `x` with `matvec(x) == b`. It works uncompiled too.

    `matvec` must be linear. Each derivative, by `b` and by what `matvec` captures, is another call
    of a solver, and no solver is differentiated. Reverse mode needs `transpose_solve(vecmat, y)`,
    which gets the transpose of `matvec`; with `symmetric`, `solve` is the default. With `has_aux`,
    both solvers and this function return `(x, aux)`, and `aux` has no derivative.
    """
    for each in matvec, solve, solve if transpose_solve is None else transpose_solve:
        check_callable(each)
    if tracing.call is not None:
        flags = bool(symmetric), bool(has_aux)
        return tracing.call(solvers.LinearSolve(matvec, solve, transpose_solve, *flags), (b,), {})
    return _call_solver(solve, matvec, b, "b", has_aux)
