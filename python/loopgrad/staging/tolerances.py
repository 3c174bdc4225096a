"""The convergence test of `fixed_point`, and the other tolerances of the solvers.

These are formulas without branches. They run on NumPy's values, and on the terms of
`autodiff.solvers.formulas` to build IR, so compiled and uncompiled code decide alike.

A leaf is one array or number of the state, and its size is its largest magnitude. A step's change
is the largest relative change of an element. An anchor is an earlier state, kept to tell rounding
noise, which stays near it, from slow progress. A derivative creeps when it keeps moving by a tiny,
constant amount.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.dtypes import finfo, is_float
from loopgrad.support import trees

BAD_STATE = "the state must be numbers and arrays, alone or in tuples, lists and dicts"
BAD_TOL = "tol must not be negative or NaN"
BAD_MAX_STEPS = "max_steps must be at least 1"
BAD_COUNT = "the number of steps must not be negative"

_ZERO, _ONE = np.float64(0), np.float64(1)
_MOST_CREEP = 1e-5
"""The fastest creep that is ignored. A faster one could be a slow part of the solution."""
_HORIZON = 1e6
"""A slow part of the error can hide behind a fast one. It is allowed for if it shrinks by a factor
of e within this many steps, or within `max_steps`."""


def not_finite(solve: str) -> str:
    return f"the {solve} solve of fixed_point did not converge: it reached a NaN or an infinity"


def out_of_steps(solve: str) -> str:
    return (
        f"the {solve} solve of fixed_point did not converge within max_steps; raise max_steps or "
        "tol, or damp the step so that it contracts near the solution"
    )


def bad_vector(name: str) -> str:
    return f"{name} must be numbers and arrays, alone or in tuples, lists and dicts"


def needs_pair(role: str) -> str:
    return f"with has_aux, {role} must return a pair of the solution and the auxiliary data"


def changes_nesting(role: str) -> str:
    return f"{role} must return a value that is nested as the one that it takes"


def changes_shape(role: str, old: object, new: object) -> str:
    return f"{role} turns a value with shape {old} into one with shape {new}"


def is_nested_alike(old: Any, new: Any) -> bool:
    if not (trees.is_container(old) and trees.is_container(new)):
        return not any(map(trees.is_container, (old, new))) and (old is None) == (new is None)
    keys = trees.keys(old)
    return set(keys) == set(trees.keys(new)) and all(is_nested_alike(old[k], new[k]) for k in keys)


def epsilon(dtypes: Iterable[np.dtype[Any]]) -> float:
    """The epsilon of the coarsest float type, whose rounding errors can reach the whole state."""
    return max(float(finfo(each).eps) for each in (*dtypes, _ONE.dtype) if is_float(each))


def default_solve_tol(dtypes: Iterable[np.dtype[Any]]) -> float:
    return 1e-12 if epsilon(dtypes) < 1e-12 else 1e-6


def default_drift_tol(dtypes: Iterable[np.dtype[Any]]) -> float:
    return 1e-6 if epsilon(dtypes) < 1e-12 else 1e-3


def size(x: Any) -> Any:
    return np.max(np.abs(x), initial=0)


def nudged(x: Any) -> Any:
    """`x`, perturbed by one rounding error."""
    return x * (1 + epsilon([x.dtype]))


def differs(x: Any, y: Any) -> Any:
    """1 if any element differs, else 0."""
    return size(np.where(x == y, _ZERO, _ONE))


def greatest(numbers: Iterable[Any]) -> Any:
    return functools.reduce(np.maximum, numbers, _ZERO)


def largest_size(leaves: Iterable[Any]) -> Any:
    return greatest(map(size, leaves))


def scaling(largest: Any, wanted: Any, dtypes: Iterable[np.dtype[Any]]) -> Any:
    """The power of two that scales `largest` closest to `wanted`, within all the types' range."""
    limit = min(finfo(each).maxexp for each in dtypes) - 2
    exponent = np.floor(np.log2(wanted) - np.log2(largest) + 0.5)
    return np.exp2(np.minimum(np.maximum(exponent, -limit), limit))


def misses_transpose(right: Sequence[Any], transposed: Sequence[Any], plain: Sequence[Any]) -> Any:
    """Whether `v` fails to solve `Jᵀv = right`, given the products `Jᵀv` and `Jv`.

    The solver's tolerance is not known. So `v` fails if it is far off, or if it solves the system
    that is not transposed much better.
    """
    wanted, other = (
        largest_size(y - x for x, y in zip(right, products, strict=True))
        for products in (transposed, plain)
    )
    whole, eps = largest_size(right), epsilon(x.dtype for x in right)
    return (wanted > 0.1 * whole) | (wanted > np.maximum(10 * other, eps**0.5 * whole))


def tiny(x: Any) -> float:
    return float(finfo(x.dtype).tiny)


def _fraction(gap: Any, scale: Any) -> Any:
    """`gap / scale`, but at most 1, and 0 if both are 0."""
    return gap / np.maximum(np.maximum(scale, tiny(gap)), gap)


class Progress(NamedTuple):
    """The scalar state of the convergence test: the history of the solve's changes."""

    steps: Any = _ZERO
    change_at_halving: Any = 2 * _ONE
    """The change at its last halving. The first step sets it."""
    since_halving: Any = _ZERO
    """The number of steps since that halving."""
    halvings: Any = _ZERO
    period: Any = _ZERO
    """The steps that the last halving took, or the average if that is more. 0 before the first."""
    calm: Any = _ZERO
    """The number of consecutive steps whose estimated error was within the tolerance."""
    least: Any = 2 * _ONE
    idle: Any = _ZERO
    """The number of steps since the anchors were set. None of them set a new `least` change."""
    spread: Any = _ZERO
    """How far those steps have moved from the anchors, relative to a leaf's size."""
    shrunk: Any = _ZERO
    """The last step in which a leaf's size halved."""
    creeping: Any = _ZERO
    """The number of consecutive steps in which a derivative has only crept."""
    may_creep: Any = _ONE
    """0 once a creep has proved to be a slow part of the solution."""


class LeafHistory(NamedTuple):
    """The state of the convergence test for one floating-point leaf."""

    peaks: Any
    """The largest magnitude that each element has had."""
    top: Any
    """The largest of the peaks."""
    low: Any
    """The leaf's size when that last halved, or reached a new top."""
    anchor: Any
    steady_change: Any
    """The last change of each element that has moved steadily since the anchor was set, or 0."""


class Verdict(NamedTuple):
    progress: Progress
    histories: list[LeafHistory]
    is_finite: Any
    has_converged: Any
    only_creeps: Any
    """Whether a derivative has converged but for a creep, which `is_harmless_creep` must judge."""


def first_histories(state: Sequence[Any]) -> list[LeafHistory]:
    floats = [x for x in state if is_float(x.dtype)]
    return [LeafHistory(np.zeros_like(x), _ZERO, _ZERO, x, np.zeros_like(x)) for x in floats]


def stride(past: Progress, max_steps: Any) -> Any:
    """The number of steps until the next test. A test can cost more than a step, so this grows."""
    usual, left = 1 + np.floor(past.steps / 32), max_steps - past.steps
    return np.where((0 < left) & (left < usual), left, usual)


def may_go_on(now: Progress, max_steps: Any) -> Any:
    """A solve that seems to be within `tol` may pass `max_steps`, to rule out a hidden slow part.

    It must keep halving its change, so that takes a bounded number of steps.
    """
    is_halving = now.since_halving <= 2 * now.period + 16 + now.steps / 4
    return (now.steps < max_steps) | ((now.calm > 0) & is_halving)


def _update_progress(past: Progress, change: Any, taken: Any) -> Progress:
    moved, since_halving = change > 0, past.since_halving + taken
    halved = moved & (2 * change <= past.change_at_halving)
    period = np.maximum(since_halving, past.steps / np.maximum(past.halvings, 1))
    return past._replace(
        steps=past.steps + taken,
        change_at_halving=np.where(halved, change, past.change_at_halving),
        since_halving=np.where(halved, _ZERO, since_halving),
        halvings=np.where(halved, past.halvings + 1, past.halvings),
        period=np.where(halved & (past.halvings > 0), period, past.period),
        least=np.where(moved & (change < past.least), change, past.least),
    )


def _run_length(count: Any, taken: Any) -> Any:
    """The number of steps for which a condition is known to have held, given that it holds now."""
    return np.where(count > 0, count + taken, _ONE)


def _update_leaf(
    history: LeafHistory, x: Any, y: Any, extent: Any, level: Any, resets_anchor: Any
) -> LeafHistory:
    is_marked = (extent >= history.top) | (2 * level < history.low)
    is_steady = 2 * np.abs(y - x - history.steady_change) <= np.abs(history.steady_change)
    return LeafHistory(
        peaks=np.maximum(history.peaks, np.abs(y)),
        top=np.maximum(history.top, extent),
        low=np.where(is_marked, level, history.low),
        anchor=np.where(resets_anchor, x, history.anchor),
        steady_change=np.where(resets_anchor | is_steady, y - x, np.zeros_like(y)),
    )


def _safe_change(tol: Any, max_steps: Any) -> Any:
    """A change so small that even the slowest part of the error adds up to at most `tol`."""
    return tol / np.maximum(max_steps, _HORIZON)


class _StepSummary(NamedTuple):
    """What the last step of a solve did."""

    histories: list[LeafHistory]
    change: Any
    """The largest change of an element, relative to its own scale."""
    leaf_change: Any
    """The largest change of a leaf, in the units of `spread`."""
    spread: Any
    """As in `Progress`."""
    is_finite: Any
    has_shrunk: Any
    is_vanishing: Any
    is_drifting: Any
    """Whether an element has moved steadily since the anchors were set."""


def _least_change(eps: float) -> float:
    """The smallest relative change that an element at its full scale can make."""
    return eps / 4


def _measure(
    past: Progress,
    histories: Sequence[LeafHistory],
    old: Sequence[Any],
    new: Sequence[Any],
    tol: Any,
) -> _StepSummary:
    pairs, eps = list(zip(old, new, strict=True)), epsilon(y.dtype for y in new)
    floats = [(x, y, size(y)) for x, y in pairs if is_float(y.dtype)]
    whole = greatest([_ONE, *(extent for _, _, extent in floats)])
    change = greatest(differs(x, y) for x, y in pairs if not is_float(y.dtype))
    resets_anchor, near, later = past.idle == 0, np.maximum(tol, eps), []
    leaf_change, spread = _ZERO, np.maximum(change, np.where(resets_anchor, _ZERO, past.spread))
    has_shrunk = is_vanishing = is_drifting = np.False_
    for (x, y, extent), before in zip(floats, histories, strict=True):
        level = np.maximum(extent, size(x))
        later.append(history := _update_leaf(before, x, y, extent, level, resets_anchor))
        has_shrunk = has_shrunk | (2 * level < before.low)
        # An element that has always been small has a scale of its own.
        scales = np.minimum(history.peaks, extent)
        own, steady_change = (
            size(_fraction(np.abs(moved), scales)) for moved in (y - x, history.steady_change)
        )
        # A leaf that tends to 0, as a velocity does, has no relative error. The solve continues
        # while it shrinks, and its rounding errors are relative to its earlier size.
        is_negligible = level <= near * np.minimum(history.top, 1)
        is_vanishing = is_vanishing | (is_negligible & (own > near))
        change = np.maximum(change, np.where(is_negligible, _ZERO, own))
        is_drifting = is_drifting | (~is_negligible & (steady_change > _least_change(eps)))
        scale = np.minimum(history.top, whole)
        spread = np.maximum(spread, _fraction(size(y - history.anchor), scale))
        leaf_change = np.maximum(leaf_change, _fraction(size(y - x), scale))
    flags = np.isfinite(whole), has_shrunk, is_vanishing, is_drifting
    return _StepSummary(later, change, leaf_change, spread, *flags)


def _creeps(now: Progress, change: Any, old: Sequence[Any], new: Sequence[Any], tol: Any) -> Any:
    """Whether a derivative moves slightly, and at a steady rate.

    Where solutions are not isolated, as Sinkhorn's are free in scale, the error of the primal solve
    makes the derivative creep along them. A slow start has `change * steps` near 1 instead.
    """
    eps = epsilon(y.dtype for y in new)
    creep = greatest(_fraction(size(y - x), size(y)) for x, y in zip(old, new, strict=True))
    is_steady = (2 * now.since_halving >= now.steps) & (4 * change * now.steps <= 1)
    is_slight = creep <= np.minimum(np.maximum(tol, 64 * eps), _MOST_CREEP)
    return is_steady & is_slight & (now.may_creep > 0)


def check_convergence(
    past: Progress,
    histories: Sequence[LeafHistory],
    old: Sequence[Any],
    new: Sequence[Any],
    tol: Any,
    max_steps: Any,
    *,
    is_derivative: bool = False,
) -> Verdict:
    """Test for convergence after a `stride`, whose last step led from the leaves `old` to `new`."""
    step, eps = _measure(past, histories, old, new, tol), epsilon(y.dtype for y in new)
    change, spread = step.change, step.spread
    taken = stride(past, max_steps)
    now = _update_progress(past, change, taken)
    # A change that halves every n steps adds up to less than 1.5 n times itself. An oscillating
    # change can be small by chance, so the bound must hold for n steps.
    ahead = np.where(now.period > 0, 1.5 * np.maximum(now.period, now.since_halving), max_steps)
    is_calm, wait = change * ahead <= tol, np.maximum(now.period - 1, 0)
    creeps = _creeps(now, change, old, new, tol) if is_derivative else np.False_
    creeping = np.where(creeps, _run_length(past.creeping, taken), _ZERO)
    calm = np.where(is_calm, _run_length(past.calm, taken), _ZERO)
    idle = np.where(now.least < past.least, _ZERO, _run_length(past.idle, taken))
    # That estimate sees only the part of the error that moves most. So the solve continues until a
    # hidden slow part could not matter, or only the step's rounding noise is left.
    is_safe = change <= _safe_change(tol, max_steps)
    is_noise = (idle >= 4) & (4 * spread <= idle * step.leaf_change) & (calm > wait)
    is_close = ((calm > wait) & is_safe) | (change <= _least_change(eps))
    # An iteration that still makes progress moves by at least one rounding error a step, or has an
    # element that moves steadily. The anchors are kept until that element stops.
    is_still = is_noise | ((idle >= 4) & (spread <= np.minimum(idle * eps, eps**0.5)))
    is_stuck = is_still & ~step.is_drifting
    idle = np.where((idle < 4 + now.steps / 8) | (is_still & step.is_drifting), idle, _ZERO)
    shrunk = np.where(step.has_shrunk, now.steps, past.shrunk)
    is_final = (now.steps > 1.25 * shrunk + 3) | (now.steps >= max_steps)
    has_converged = (is_close & ~step.is_vanishing) | ((is_close | is_stuck) & is_final)
    only_creeps = (creeping > now.steps / 2) & (is_final | ~step.is_vanishing) & ~has_converged
    return Verdict(
        progress=now._replace(
            calm=calm, creeping=creeping, idle=idle, spread=spread, shrunk=shrunk
        ),
        histories=step.histories,
        is_finite=step.is_finite,
        has_converged=has_converged,
        only_creeps=only_creeps,
    )


def magnified(change: Any) -> Any:
    """Scale a change up until the constant term of a linear solve's step is negligible."""
    return change * epsilon([change.dtype]) ** -2


def is_harmless_creep(
    state: Sequence[Any],
    midway: Sequence[Any],
    end: Sequence[Any],
    steps: Any,
    tol: Any,
    max_steps: Any,
) -> Any:
    """Whether the last change of a linear solve only moves between equally good solutions.

    `midway` and `end` are the `magnified` change after `steps` steps, and after twice as many. A
    harmless change stays as it is, and rounding noise dies out. A slow part does neither.
    """
    eps, verdict = epsilon(x.dtype for x in state), np.True_
    slack = 16 * steps * np.maximum(_safe_change(tol, max_steps), eps)
    for x, first, second in zip(state, midway, end, strict=True):
        stays = size(second - first) <= slack * size(first)
        verdict = verdict & (stays | (size(second) <= magnified(eps * size(x))))
    return verdict
