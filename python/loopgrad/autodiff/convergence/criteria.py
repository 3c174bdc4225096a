"""When a derivative lags behind its value, and when it has caught up.

These are formulas without branches, on the terms of `autodiff.solvers.formulas`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

_LAG_PER_STEP, _MOST_LAG, _RECURRENT_LAG_PER_STEP = 8, 512, 64
"""The allowed lag, in tolerances. A converging tangent lags by a factor linear in the steps."""
_TIGHT = 256
"""A threshold is only a level unless the tangent has been this many times the residual."""
_NEGLIGIBLE = 1e-8
"""A tangent that has shrunk by this factor has converged, whatever the tolerance."""
_SURE = 1e5
"""At a residual this many times smaller than its tangent, it is no chance that the loop ended."""
_FAR = 128
"""A residual that grows to this many tolerances has passed through zero, not converged to it."""
_PATIENCE = 5000
"""The steps that a tangent may take to shrink by `_PROGRESS`, beyond a quarter of those so far."""
_PROGRESS = 0.7


class Rules(NamedTuple):
    """What is known of a test when compiling."""

    eps: float
    is_recurrent: bool
    is_solver: bool
    order: int
    unprobed: int
    """How many of the highest orders the probe does not cover."""


class Reading(NamedTuple):
    """What a test sees in one step, in the units of the residual."""

    holds: Any
    """Whether the user's comparison is met."""
    size: Any
    slope: Any
    """The size of the residual's probe tangent."""
    tol: Any
    steps: Any


class History(NamedTuple):
    """What one test remembers."""

    first_size: Any = 0.0
    first_slope: Any = 0.0
    is_catching_up: Any = False
    """Whether the loop goes on only for this test's derivative."""
    has_lagged: Any = False


class CatchUp(NamedTuple):
    """The progress of the steps that a loop takes for its derivative alone."""

    best: Any = math.inf
    """The slope when it last made progress."""
    best_step: Any = 0.0
    last: Any = math.inf
    last_fall: Any = 0.0
    """The last step in which the slope fell at all."""
    goal: Any = math.inf
    """The step to stop at, once the probe has converged."""
    deadline: Any = math.inf
    """The step to give up at."""
    is_event: Any = False
    """Whether the residual has left the tolerance, so that giving up is no error."""
    is_loose: Any = False
    """Whether catching up began at a residual so large that an event may have ended the loop."""
    is_moving: Any = False
    """Whether the last step changed the slope."""
    has_lost_slope: Any = False
    """Whether the slope is not finite although the residual is, as after a 0 * inf in a tangent."""
    tol: Any = 0.0


def _larger(old: Any, new: Any) -> Any:
    return np.where((new > old) & (new < math.inf), new, old)


def record(past: History, now: Reading) -> History:
    """Take in the scale of the residual and of its tangent, until catching up begins."""
    return past._replace(
        first_size=np.where(past.has_lagged, past.first_size, _larger(past.first_size, now.size)),
        first_slope=np.where(
            past.has_lagged, past.first_slope, _larger(past.first_slope, now.slope)
        ),
    )


def may_lag(rules: Rules, past: History, now: Reading) -> Any:
    """A quick test that most solves fail."""
    if rules.unprobed:
        return now.holds
    is_large = (now.slope > _LAG_PER_STEP * now.tol) & (now.slope > _NEGLIGIBLE * past.first_slope)
    return now.holds & is_large


def lags(rules: Rules, past: History, now: Reading) -> Any:
    """Whether the residual is within a tolerance that is tiny beside its tangent."""
    if rules.is_recurrent:
        lag = _RECURRENT_LAG_PER_STEP * (now.steps + 1)
    else:
        lag = np.minimum(_LAG_PER_STEP * (now.steps + 1), _MOST_LAG)
    floor = max(_NEGLIGIBLE, 16 * rules.eps) * past.first_slope
    is_tight = _TIGHT * np.maximum(now.size, now.tol / 8) < past.first_slope
    is_behind = is_tight & (now.slope > np.maximum(lag * now.tol, floor)) & (now.slope < math.inf)
    if rules.unprobed and not rules.is_recurrent:
        # Few steps cannot have reached a high order. Many mean a linear rate, where all orders lag.
        is_doubtful = (now.steps < rules.order) | (now.steps > 16)
        is_behind = is_behind | (is_doubtful & (is_tight | (now.tol < 1e-4)))
    return now.holds & (now.size <= 2 * now.tol) & is_behind


def follow(rules: Rules, past: History, catch_up: CatchUp, now: Reading) -> tuple[CatchUp, Any]:
    """Take in a step of catching up. Also gives whether the derivative has converged."""
    scale, noise = past.first_slope, math.sqrt(rules.eps)
    has_gained = now.slope < _PROGRESS * catch_up.best
    best_step = np.where(has_gained, now.steps, catch_up.best_step)
    has_fallen = catch_up.last - now.slope > max(1e-9, 8 * rules.eps) * now.slope
    last_fall = np.where(has_fallen, now.steps, catch_up.last_fall)

    is_small = now.slope <= np.maximum(now.tol, 4 * rules.eps * scale)
    is_stuck = ~has_fallen & (now.steps > 1.25 * best_step + 8)
    is_noise = is_stuck & (now.slope <= max(1e-6, noise) * scale)
    has_converged = is_small | is_noise
    if not (rules.is_recurrent or rules.is_solver):
        # Where only some inputs have a solution, as in Sinkhorn's iteration, the probe drifts for
        # ever. All that can converge has done so, if the values had to converge too.
        has_contracted = (past.first_size > 1e4 * now.tol) & (last_fall > 4)
        has_converged = has_converged | (has_contracted & (now.steps > 1.25 * last_fall + 4))
    is_loose = np.where(catch_up.last < math.inf, catch_up.is_loose, _SURE * now.size > scale)
    has_left = now.size > np.maximum(4 * now.tol, noise * scale)
    is_far = has_left & (is_loose | (now.size > _FAR * now.tol))
    # Each further step gains at least one order at a fast rate, and each eighth at a linear one.
    reached = now.steps + rules.unprobed * (1 + now.steps / 8)
    goal = np.where(has_converged & ~has_left, np.minimum(catch_up.goal, reached), catch_up.goal)

    is_bounded = now.slope + now.size <= 1e4 * scale + _FAR * now.tol
    has_diverged = ~is_bounded | (is_far & (now.slope > 64 * scale))
    deadline = np.where(goal < math.inf, goal + _PATIENCE, 1.25 * best_step + _PATIENCE)
    is_event = catch_up.is_event
    if rules.is_solver:  # Its residual may rise for a while, and then comes back.
        has_diverged = ~is_bounded
    else:
        is_event = np.where(has_diverged, is_loose, is_event | has_left)
        deadline = np.where(is_far, now.steps, deadline)
    later = CatchUp(
        best=np.where(has_gained, now.slope, catch_up.best),
        best_step=best_step,
        last=now.slope,
        last_fall=last_fall,
        goal=goal,
        deadline=np.where(has_diverged, now.steps, deadline),
        is_event=is_event,
        is_loose=is_loose,
        is_moving=now.slope != catch_up.last,
        has_lost_slope=(now.size < math.inf) & ~(now.slope < math.inf),
        tol=now.tol,
    )
    return later, (now.steps >= goal) & ~has_left & ~has_diverged


def has_run_out(catch_up: CatchUp, steps: Any) -> Any:
    """Whether catching up was going well when the loop's own limit ended it."""
    return catch_up.is_moving & ~catch_up.is_event & (steps < catch_up.deadline)


def has_settled(change: Any, size: Any, tol: Any) -> Any:
    """Whether the further steps have left a running total as it was, and so belong to its limit."""
    return change <= 1e-2 * size + 1e3 * tol
