"""An embedded Runge-Kutta pair with SciPy's control of the step. This is traced, never run."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np


class Tableau(NamedTuple):
    """Its last stage is the step's result, and gives the first slope of the next step."""

    nodes: Any
    weights: Any
    errors: Any
    polynomials: Any
    """For each stage, the coefficients of its share in the interpolant."""
    order: int


class Tolerance(NamedTuple):
    relative: Any
    absolute: Any

    def size(self, change: Any, magnitudes: Any) -> Any:
        scaled = change / (self.absolute + magnitudes * self.relative)
        return np.linalg.norm(scaled) / math.sqrt(len(change))


def first_step(f: Any, t: Any, y: Any, slope: Any, span: Any, order: int, tol: Tolerance) -> Any:
    """Hairer, Nørsett and Wanner's estimate, from one Euler step. `span` has the direction."""
    state, speed = tol.size(y, abs(y)), tol.size(slope, abs(y))
    trial = min(0.01 * state / speed if min(state, speed) >= 1e-5 else 1e-6, abs(span))
    h = math.copysign(trial, span)
    rate = max(speed, tol.size(f(t + h, y + h * slope) - slope, abs(y)) / trial)
    guess = (0.01 / rate) ** (1 / (order + 1)) if rate > 1e-15 else max(1e-6, trial * 1e-3)
    return min(100 * trial, guess, abs(span))


def _stages(f: Any, table: Tableau, t: Any, y: Any, slope: Any, h: Any) -> tuple[Any, Any]:
    slopes, point = np.zeros((len(table.nodes), len(y)), y.dtype), y
    slopes[0] = slope
    for k in range(1, len(table.nodes)):
        point = y + h * (table.weights[k] @ slopes)
        slopes[k] = f(t + table.nodes[k] * h, point)
    return point, slopes


def solve(
    f: Any,
    table: Tableau,
    span: tuple[Any, Any],
    y: Any,
    wanted: Any,
    length: Any,
    longest: Any,
    tol: Tolerance,
) -> tuple[Any, Any, int]:
    """The times, the states, and the calls of `f`. `length` is that of the first step, or None."""
    t, end = span
    slope, calls, direction = f(t, y), 1, -1.0 if end < t else 1.0
    if length is None:
        length, calls = first_step(f, t, y, slope, end - t, table.order, tol), 2
    times, states, done, is_retry = [t], [y], 0, False
    samples = np.zeros((0 if wanted is None else len(wanted), len(y)), y.dtype)
    while direction * (end - t) > 0:
        shortest = 10 * abs(np.nextafter(t, direction * math.inf) - t)
        if not is_retry:
            length = longest if length > longest else max(length, shortest)
        if not length >= shortest:
            raise RuntimeError("solve_ivp needs a step that is smaller than the spacing of floats")
        later = end if direction * (t + direction * length - end) > 0 else t + direction * length
        h = later - t
        point, slopes = _stages(f, table, t, y, slope, h)
        error = tol.size(h * (table.errors @ slopes), np.maximum(abs(y), abs(point)))
        growth = 10.0 if error == 0 else 0.9 * error ** (-1 / (table.order + 1))
        calls += len(table.nodes) - 1
        if not error < 1:
            length, is_retry = abs(h) * max(0.2, growth), True
            continue
        length, is_retry = abs(h) * min(1.0 if is_retry else 10.0, growth), False
        if wanted is None:
            times.append(later)
            states.append(point)
        else:
            while done < len(wanted) and direction * (wanted[done] - later) <= 0:
                powers = np.cumprod(np.full(table.polynomials.shape[1], (wanted[done] - t) / h))
                samples[done] = y + h * (table.polynomials @ powers @ slopes)
                done += 1
        t, y, slope = later, point, slopes[-1].copy()
    if wanted is None:
        return np.array(times), np.array(states).T, calls
    return wanted.copy(), samples.T, calls
