"""Loops whose derivatives need neither a tape nor a replay, and how they run uncompiled."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import _tolerances, _tree
from loopgrad._api.core import check_callable
from loopgrad._programs import native, solvers, tracing
from loopgrad.errors import ConvergenceError


def _copy(tree: Any) -> Any:
    return _tree.map_leaves(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


def _arrays(state: Any) -> list[Any]:
    leaves = [leaf for leaf in _tree.leaves(state) if leaf is not None]
    if not leaves or not all(isinstance(x, np.ndarray | np.bool_ | numbers.Real) for x in leaves):
        raise TypeError(_tolerances.BAD_STATE)
    return [np.asarray(leaf) for leaf in leaves]


def _follow(old: Any, new: Any) -> Any:
    """A leaf of the next state, in a type that also holds the last one."""
    if np.shape(old) != np.shape(new):
        raise ValueError(_tolerances.changes_shape("the step", np.shape(old), np.shape(new)))
    if old is None:
        return None
    _arrays(new)
    found = np.array(new, np.result_type(old, new))
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        return found
    return found[()] if hasattr(old, "dtype") or hasattr(new, "dtype") else found.item()


def _apply(step: Callable[..., Any], state: Any, params: tuple[Any, ...]) -> Any:
    found = step(_copy(state), *_copy(params))
    if not _tolerances.is_nested_alike(state, found):
        raise ValueError(_tolerances.changes_nesting("the step"))
    return _tree.map_leaves(_follow, state, found)


def _check_tol(tol: float | None) -> None:
    if tol is not None and not tol >= 0:
        raise ValueError(_tolerances.BAD_TOL)


def _solve(
    step: Callable[..., Any], x: Any, params: tuple[Any, ...], tol: float | None, max_steps: int
) -> Any:
    _arrays(x)
    progress, trails = _tolerances.Progress(), None
    while progress.steps < max_steps:
        for _ in range(int(_tolerances.stride(progress, max_steps))):
            last, x = x, _apply(step, x, params)
        old, new = _arrays(last), _arrays(x)
        dtypes = [leaf.dtype for leaf in new]
        if trails is None or dtypes != [leaf.dtype for leaf in old]:
            old = [leaf.astype(dtype) for leaf, dtype in zip(old, dtypes, strict=True)]
            trails = _tolerances.first_trails(old)
        within = np.float64(_tolerances.default_solve_tol(dtypes) if tol is None else tol)
        with np.errstate(all="ignore"):
            verdict = _tolerances.judge(progress, trails, old, new, within, max_steps)
        if not verdict.is_finite:
            raise ConvergenceError(_tolerances.not_finite("forward"))
        if verdict.has_converged:
            return x
        progress, trails = verdict.progress, verdict.trails
    raise ConvergenceError(_tolerances.out_of_steps("forward"))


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
        raise ValueError(_tolerances.BAD_MAX_STEPS)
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
        raise ValueError(_tolerances.BAD_COUNT)
    _arrays(state)
    for _ in range(n):
        state = _apply(step, state, params)
    return _copy(state)
