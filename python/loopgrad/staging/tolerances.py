"""When a fixed point is reached, and the other tolerances of the solvers.

These are formulas without branches. They run on NumPy's values, and on the terms of
`autodiff.solvers.formulas` to build IR, so compiled and uncompiled code decide alike.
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
"""Under a loose tolerance, a faster creep could be a slow part of the solution that matters."""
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
    """That of the coarsest float type, whose rounding errors can reach the whole state."""
    return max(float(finfo(each).eps) for each in (*dtypes, _ONE.dtype) if is_float(each))


def default_solve_tol(dtypes: Iterable[np.dtype[Any]]) -> float:
    return 1e-12 if epsilon(dtypes) < 1e-12 else 1e-6


def default_drift_tol(dtypes: Iterable[np.dtype[Any]]) -> float:
    return 1e-6 if epsilon(dtypes) < 1e-12 else 1e-3


def size(x: Any) -> Any:
    return np.max(np.abs(x), initial=0)


def nudged(x: Any) -> Any:
    """With one rounding error."""
    return x * (1 + epsilon([x.dtype]))


def differs(x: Any, y: Any) -> Any:
    """1 if any element differs, else 0."""
    return size(np.where(x == y, _ZERO, _ONE))


def greatest(numbers: Iterable[Any]) -> Any:
    return functools.reduce(np.maximum, numbers, _ZERO)


def largest_size(leaves: Iterable[Any]) -> Any:
    return greatest(map(size, leaves))


def scaling(largest: Any, wanted: Any, dtypes: Iterable[np.dtype[Any]]) -> Any:
    """The power of two that takes `largest` closest to `wanted`, and that all the types hold."""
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


def _share(gap: Any, scale: Any) -> Any:
    """`gap / scale`, but at most 1, and 0 if both are 0."""
    return gap / np.maximum(np.maximum(scale, tiny(gap)), gap)


class Progress(NamedTuple):
    """What a solve remembers of its relative changes."""

    steps: Any = _ZERO
    mark: Any = 2 * _ONE
    """The change when it last halved. The first step sets it."""
    age: Any = _ZERO
    """The steps since then."""
    halvings: Any = _ZERO
    period: Any = _ZERO
    """The steps that the last halving took, or the average if more; 0 until there has been one."""
    calm: Any = _ZERO
    """The steps in a row whose estimated error was within the tolerance."""
    least: Any = 2 * _ONE
    idle: Any = _ZERO
    """The steps since the anchors were set, none of which made the least change so far."""
    spread: Any = _ZERO
    """How far those steps have led from the anchors, relative to a leaf's size."""
    shrunk: Any = _ZERO
    """The last step in which a leaf's size halved."""
    creeping: Any = _ZERO
    """The steps in a row in which a derivative has only crept."""
    may_creep: Any = _ONE
    """0 once a creep has proved to be a slow part of the solution."""


class Trail(NamedTuple):
    """What a solve remembers of one floating-point leaf."""

    peaks: Any
    """The largest magnitude that each element has had."""
    top: Any
    """The largest of those."""
    low: Any
    """The leaf's size when that last halved, or reached a new top."""
    anchor: Any
    pace: Any
    """The last change of each element that has moved steadily since the anchor was set, or 0."""


class Verdict(NamedTuple):
    progress: Progress
    trails: list[Trail]
    is_finite: Any
    has_converged: Any
    only_creeps: Any
    """Whether a derivative has converged but for a creep, which `is_harmless_creep` must judge."""


def first_trails(state: Sequence[Any]) -> list[Trail]:
    floats = [x for x in state if is_float(x.dtype)]
    return [Trail(np.zeros_like(x), _ZERO, _ZERO, x, np.zeros_like(x)) for x in floats]


def stride(past: Progress, max_steps: Any) -> Any:
    """The steps until the next verdict. A verdict can cost more than a step, so they thin out."""
    return np.minimum(1 + np.floor(past.steps / 32), max_steps - past.steps)


def _record(past: Progress, change: Any, taken: Any) -> Progress:
    moved, age = change > 0, past.age + taken
    halved = moved & (2 * change <= past.mark)
    period = np.maximum(age, past.steps / np.maximum(past.halvings, 1))
    return past._replace(
        steps=past.steps + taken,
        mark=np.where(halved, change, past.mark),
        age=np.where(halved, _ZERO, age),
        halvings=np.where(halved, past.halvings + 1, past.halvings),
        period=np.where(halved & (past.halvings > 0), period, past.period),
        least=np.where(moved & (change < past.least), change, past.least),
    )


def _lasting(count: Any, taken: Any) -> Any:
    """How many steps something is known to have held, if it holds now."""
    return np.where(count > 0, count + taken, _ONE)


def _follow(trail: Trail, x: Any, y: Any, extent: Any, level: Any, fresh: Any) -> Trail:
    is_marked = (extent >= trail.top) | (2 * level < trail.low)
    is_steady = 2 * np.abs(y - x - trail.pace) <= np.abs(trail.pace)
    return Trail(
        peaks=np.maximum(trail.peaks, np.abs(y)),
        top=np.maximum(trail.top, extent),
        low=np.where(is_marked, level, trail.low),
        anchor=np.where(fresh, x, trail.anchor),
        pace=np.where(fresh | is_steady, y - x, np.zeros_like(y)),
    )


def _safe_change(tol: Any, max_steps: Any) -> Any:
    """The change in a step that adds up to at most `tol`, even for the slowest part allowed for."""
    return tol / np.maximum(max_steps, _HORIZON)


class _Motion(NamedTuple):
    """What the last step of a solve did."""

    trails: list[Trail]
    change: Any
    """The largest change of an element, relative to its own scale."""
    stir: Any
    """The largest change of a leaf, in the units of `spread`."""
    spread: Any
    """As in `Progress`."""
    is_finite: Any
    has_shrunk: Any
    is_vanishing: Any
    is_drifting: Any
    """Whether an element has moved steadily since the anchors were set."""


def _least_change(eps: float) -> float:
    """No element at its full scale can change by less than this and not stay the same."""
    return eps / 4


def _measure(
    past: Progress, trails: Sequence[Trail], old: Sequence[Any], new: Sequence[Any], tol: Any
) -> _Motion:
    pairs, eps = list(zip(old, new, strict=True)), epsilon(y.dtype for y in new)
    floats = [(x, y, size(y)) for x, y in pairs if is_float(y.dtype)]
    whole = greatest([_ONE, *(extent for _, _, extent in floats)])
    change = greatest(differs(x, y) for x, y in pairs if not is_float(y.dtype))
    fresh, near, later = past.idle == 0, np.maximum(tol, eps), []
    stir, spread = _ZERO, np.maximum(change, np.where(fresh, _ZERO, past.spread))
    has_shrunk = is_vanishing = is_drifting = np.False_
    for (x, y, extent), before in zip(floats, trails, strict=True):
        level = np.maximum(extent, size(x))
        later.append(trail := _follow(before, x, y, extent, level, fresh))
        has_shrunk = has_shrunk | (2 * level < before.low)
        # An element that has always been small has a scale of its own.
        scales = np.minimum(trail.peaks, extent)
        own, pace = (size(_share(np.abs(moved), scales)) for moved in (y - x, trail.pace))
        # A leaf that tends to 0, as a velocity does, has no relative error. It goes on while it
        # shrinks, and its rounding errors are those of what it has been.
        gone = level <= near * np.minimum(trail.top, 1)
        is_vanishing = is_vanishing | (gone & (own > near))
        change = np.maximum(change, np.where(gone, _ZERO, own))
        is_drifting = is_drifting | (~gone & (pace > _least_change(eps)))
        scale = np.minimum(trail.top, whole)
        spread = np.maximum(spread, _share(size(y - trail.anchor), scale))
        stir = np.maximum(stir, _share(size(y - x), scale))
    flags = np.isfinite(whole), has_shrunk, is_vanishing, is_drifting
    return _Motion(later, change, stir, spread, *flags)


def _creeps(now: Progress, change: Any, old: Sequence[Any], new: Sequence[Any], tol: Any) -> Any:
    """Whether a derivative moves slightly, and at a steady rate.

    Where solutions are not isolated, as Sinkhorn's are free in scale, the error of the solve before
    makes this one creep along them. A slow start has `change * steps` near 1 instead.
    """
    eps = epsilon(y.dtype for y in new)
    creep = greatest(_share(size(y - x), size(y)) for x, y in zip(old, new, strict=True))
    is_steady = (2 * now.age >= now.steps) & (4 * change * now.steps <= 1)
    is_slight = creep <= np.minimum(np.maximum(tol, 64 * eps), _MOST_CREEP)
    return is_steady & is_slight & (now.may_creep > 0)


def judge(
    past: Progress,
    trails: Sequence[Trail],
    old: Sequence[Any],
    new: Sequence[Any],
    tol: Any,
    max_steps: Any,
    *,
    is_derivative: bool = False,
) -> Verdict:
    """Take in a `stride` of a solve, whose last step led from the leaves `old` to `new`."""
    motion, eps = _measure(past, trails, old, new, tol), epsilon(y.dtype for y in new)
    change, spread = motion.change, motion.spread
    taken = stride(past, max_steps)
    now = _record(past, change, taken)
    # A change that halves every n steps adds up to less than 1.5 n times itself. An oscillation
    # has lulls, so that must hold for n steps.
    ahead = np.where(now.period > 0, 1.5 * np.maximum(now.period, now.age), max_steps)
    is_calm, wait = change * ahead <= tol, np.maximum(now.period - 1, 0)
    creeps = _creeps(now, change, old, new, tol) if is_derivative else np.False_
    creeping = np.where(creeps, _lasting(past.creeping, taken), _ZERO)
    calm = np.where(is_calm, _lasting(past.calm, taken), _ZERO)
    idle = np.where(now.least < past.least, _ZERO, _lasting(past.idle, taken))
    # That estimate sees only the part of the error that moves most. So the solve goes on until a
    # slow part behind it could not matter, or the step's own noise is all that is left, or the
    # steps run out while the change is still halving.
    is_safe = change <= _safe_change(tol, max_steps)
    is_noise = (idle >= 4) & (4 * spread <= idle * motion.stir) & (calm > wait)
    is_last = (now.steps >= max_steps) & (now.age <= 2 * now.period)
    is_close = ((calm > wait) & (is_safe | is_last)) | (change <= _least_change(eps))
    # An iteration that is still going somewhere moves by at least one rounding error a step, or has
    # an element that moves steadily. The anchors stay until that one stops.
    is_still = is_noise | ((idle >= 4) & (spread <= np.minimum(idle * eps, eps**0.5)))
    is_stuck = is_still & ~motion.is_drifting
    idle = np.where((idle < 4 + now.steps / 8) | (is_still & motion.is_drifting), idle, _ZERO)
    shrunk = np.where(motion.has_shrunk, now.steps, past.shrunk)
    is_final = (now.steps > 1.25 * shrunk + 3) | (now.steps >= max_steps)
    has_converged = (is_close & ~motion.is_vanishing) | ((is_close | is_stuck) & is_final)
    only_creeps = (creeping > now.steps / 2) & (is_final | ~motion.is_vanishing) & ~has_converged
    return Verdict(
        progress=now._replace(
            calm=calm, creeping=creeping, idle=idle, spread=spread, shrunk=shrunk
        ),
        trails=motion.trails,
        is_finite=motion.is_finite,
        has_converged=has_converged,
        only_creeps=only_creeps,
    )


def magnified(change: Any) -> Any:
    """A change so large that a linear solve's step treats it as if it had no constant term."""
    return change * epsilon([change.dtype]) ** -2


def is_harmless_creep(
    state: Sequence[Any],
    midway: Sequence[Any],
    end: Sequence[Any],
    steps: Any,
    tol: Any,
    max_steps: Any,
) -> Any:
    """Whether the last change of a linear solve runs along solutions that are all as good.

    `midway` and `end` are what `steps` steps, and as many again, make of the `magnified` change.
    Such a change stays as it is, and rounding noise dies out. A slow part does neither.
    """
    eps, verdict = epsilon(x.dtype for x in state), np.True_
    slack = 16 * steps * np.maximum(_safe_change(tol, max_steps), eps)
    for x, first, second in zip(state, midway, end, strict=True):
        stays = size(second - first) <= slack * size(first)
        verdict = verdict & (stays | (size(second) <= magnified(eps * size(x))))
    return verdict
