"""The root finders' loops, in the Python that loopgrad compiles. These are traced, never run.

They take SciPy's steps and stop when it does, so they find the same root whatever the tolerance.
Each returns the root, and then the counts of iterations and of calls and whether it converged.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[[Any], Any]


def _checked(f: Function, x: float) -> float:
    value = float(f(x))
    if math.isnan(value):
        raise ValueError("the function's value is NaN, so the solver cannot continue")
    return value


def _at_ends(f: Function, a: float, b: float) -> tuple[float, float]:
    fa, fb = 0.0, 0.0
    for k in range(2):  # A loop has the function's code only once.
        fa, fb = fb, _checked(f, b if k else a)
    if fa != 0 and fb != 0 and (fa < 0) == (fb < 0):
        raise ValueError("f(a) and f(b) must have different signs")
    return fa, fb


def bisect(f: Function, a: float, b: float, xtol: float, rtol: float, maxiter: int) -> Any:
    fa, fb = _at_ends(f, a, b)
    if fa == 0 or fb == 0:
        return (a if fa == 0 else b), (0, 2, True)
    width = b - a
    for k in range(1, maxiter + 1):
        width *= 0.5
        middle = a + width
        value = _checked(f, middle)
        if (value < 0) == (fa < 0):
            a = middle
        if value == 0 or abs(width) < xtol + rtol * abs(middle):
            return middle, (k, k + 2, True)
    return a, (maxiter, maxiter + 2, False)


def _interpolated(x: Any, fx: Any, last: Any, f_last: Any, far: Any, f_far: Any) -> Any:
    """The step from x to the zero of a secant, or of an inverse parabola through three points."""
    if last == far:
        return np.divide(-fx * (x - last), fx - f_last)
    near_slope, far_slope = np.divide(f_last - fx, last - x), np.divide(f_far - fx, far - x)
    bend = far_slope * near_slope * (f_far - f_last)
    return -fx * (f_far * far_slope - f_last * near_slope) / bend


def brent(f: Function, a: float, b: float, xtol: float, rtol: float, maxiter: int) -> Any:
    """`x` is the best point so far, `last` the one before it, and `far` has the other sign."""
    f_last, fx = _at_ends(f, a, b)
    if f_last == 0 or fx == 0:
        return (a if f_last == 0 else b), (0, 2, True)
    last, x, far, f_far, step, earlier_step = a, b, 0.0, 0.0, 0.0, 0.0
    for k in range(1, maxiter + 1):
        if f_last != 0 and fx != 0 and (f_last < 0) != (fx < 0):
            far, f_far, step, earlier_step = last, f_last, x - last, x - last
        if abs(f_far) < abs(fx):
            last, x, far, f_last, fx, f_far = x, far, x, fx, f_far, fx
        least, half = (xtol + rtol * abs(x)) / 2, (far - x) / 2
        if fx == 0 or abs(half) < least:
            return x, (k, k + 1, True)
        trial = math.inf
        if abs(earlier_step) > least and abs(fx) < abs(f_last):
            trial = float(_interpolated(x, fx, last, f_last, far, f_far))
        if 2 * abs(trial) < min(abs(earlier_step), 3 * abs(half) - least):
            earlier_step, step = step, trial
        else:
            earlier_step, step = half, half
        last, f_last = x, fx
        x += step if abs(step) > least else math.copysign(least, half)
        fx = _checked(f, x)
    return x, (maxiter, maxiter + 2, False)


def newton(f: Function, x: Any, slopes: Any, tol: Any, rtol: Any, maxiter: int) -> Any:
    """`slopes` has the first derivative, and for Halley's method the second."""
    cost = 1 + len(slopes)
    for k in range(maxiter):
        value = f(x)
        if value == 0:
            return x, (k, k * cost + 1, True)
        slope = slopes[0](x)
        if slope == 0:
            return x, (k + 1, k * cost + 2, False)
        step = value / slope
        if len(slopes) > 1:
            bend = step * slopes[1](x) / slope / 2
            step = step / (1 - bend) if abs(bend) < 1 else step
        last, x = x, x - step
        if np.isclose(x, last, rtol, tol):
            return x, (k + 1, (k + 1) * cost, True)
    return x, (maxiter, maxiter * cost, False)


def secant(f: Function, last: Any, x: Any, tol: Any, rtol: Any, maxiter: int) -> Any:
    if x is None:
        x = last * (1 + 1e-4)
        x += 1e-4 if x >= 0 else -1e-4
    elif x == last:
        raise ValueError("x1 and x0 must be different")
    f_last, fx = f(last), f(x)
    if abs(fx) < abs(f_last):
        last, x, f_last, fx = x, last, fx, f_last
    for k in range(1, maxiter + 1):
        if fx == f_last:
            return (x + last) / 2, (k, k + 1, False)
        if abs(fx) > abs(f_last):
            found = (last - f_last / fx * x) / (1 - f_last / fx)
        else:
            found = (x - fx / f_last * last) / (1 - fx / f_last)
        if np.isclose(found, x, rtol, tol):
            return found, (k, k + 1, True)
        last, f_last, x, fx = x, fx, found, f(found)
    return x, (maxiter, maxiter + 2, False)


# For an array of independent equations. These return the roots, which of them have not converged,
# and which have a slope.


def newton_each(f: Function, x: Any, slopes: Any, tol: Any, maxiter: int) -> Any:
    fails, moves = np.ones(x.shape, bool), np.ones(x.shape, bool)
    for _ in range(maxiter):
        value = f(x)
        if not value.any():
            fails = np.zeros(x.shape, bool)
            break
        slope = slopes[0](x)
        moves = slope != 0
        step = value / slope
        if len(slopes) > 1:
            step = step / (1 - 0.5 * step * slopes[1](x) / slope)
        x, fails = np.where(moves, x - step, x), np.where(moves, abs(step) >= tol, fails)
        if not (fails & moves).any():
            break
    return x, (fails, moves)


def secant_each(f: Function, x: Any, tol: Any, maxiter: int) -> Any:
    fails, moves, active = np.ones(x.shape, bool), np.ones(x.shape, bool), np.ones(x.shape, bool)
    gap = np.finfo(float).eps ** 0.33
    other = x * (1 + gap) + np.where(x >= 0, gap, -gap)
    fx, f_other = f(x), f(other)
    for _ in range(maxiter):
        moves = f_other != fx
        step = f_other * (other - x) / (f_other - fx)
        x = np.where(moves, other - step, np.where(active | ~moves.any(), (other + x) / 2, x))
        active, fails = active & moves, np.where(moves, abs(step) >= tol, fails)
        if not (fails & moves).any():
            break
        other, x, fx, f_other = x, other, f_other, f(x)
    return x, (fails, moves)
