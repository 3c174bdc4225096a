"""Powell's hybrid method, in the Python that loopgrad compiles. This is traced, never run.

It keeps MINPACK's rules for the trust region and for a new Jacobian, so it finds SciPy's root.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import norm

_EPS = float(np.finfo(float).eps)


def differences(f: Any, noise: float, x: Any, y: Any) -> Any:
    """The Jacobian by forward differences. `noise` is the relative error of `f`."""
    found, share = np.zeros((len(x), len(x))), np.sqrt(max(noise, _EPS))
    for k in range(len(x)):
        moved, step = x.copy(), share * abs(x[k]) if x[k] != 0 else share
        moved[k] += step
        found[:, k] = (f(moved) - y) / step
    return found


def _dogleg(jacobian: Any, y: Any, scales: Any, radius: Any) -> Any:
    """The negative of a step within the radius, between steepest descent and Newton's step."""
    q, r = np.linalg.qr(jacobian)
    largest = abs(r).max(0)
    r += np.diag(np.where(np.diagonal(r) == 0, _EPS * np.where(largest == 0, 1, largest), 0))
    newton = np.linalg.solve(r, y @ q)
    reach = radius / norm(scales * newton)
    if reach >= 1:
        return newton
    slope = y @ jacobian / scales
    steepness = norm(slope)
    if steepness == 0:
        return reach * newton
    downhill = slope / steepness / scales
    cauchy = steepness / norm(jacobian @ downhill) ** 2 / radius
    if cauchy >= 1:
        return radius * downhill
    overlap, room = (y @ y) * reach * cauchy / (steepness * radius), 1 - cauchy**2
    root = np.sqrt((overlap - reach) ** 2 + (1 - reach**2) * room)
    share = reach * room / (overlap - reach * cauchy**2 + root)
    return (1 - share) * cauchy * radius * downhill + share * newton


def solve(f: Any, x: Any, slopes: Any, price: int, xtol: Any, most_calls: Any, factor: Any) -> Any:
    """Returns the last point, and whether it is a root. A Jacobian counts as `price` calls."""
    y, jacobian, scales = f(x), np.zeros((len(x), len(x))), np.ones(len(x))
    radius: Any = np.float64(0)
    calls, successes, failures, slow_steps, slow_jacobians = 1, 0, 0, 0, 0
    has_moved = False
    while True:
        is_fresh = calls == 1 or failures == 2
        if is_fresh:
            jacobian, calls = slopes(x, y), calls + price
            lengths = norm(jacobian, axis=0)
            if not has_moved:
                scales = np.where(lengths == 0, 1, lengths)
                radius = factor * norm(scales * x) if x.any() else np.float64(factor)
            scales = np.maximum(scales, lengths)
        step = -_dogleg(jacobian, y, scales, radius)
        length, expected = norm(scales * step), y + jacobian @ step
        radius = radius if has_moved else min(radius, length)
        found, calls = f(x + step), calls + 1
        gain = 1 - (norm(found) / norm(y)) ** 2 if norm(found) < norm(y) else np.float64(-1)
        ratio = (
            gain / (1 - (norm(expected) / norm(y)) ** 2) if norm(expected) < norm(y) else 0 * gain
        )
        if ratio < 0.1:
            successes, failures, radius = 0, failures + 1, radius / 2
        else:
            successes, failures = successes + 1, 0
            if abs(ratio - 1) <= 0.1:
                radius = 2 * length
            elif ratio >= 0.5 or successes > 1:
                radius = max(radius, 2 * length)
        if ratio >= 1e-4:
            x, y, has_moved = x + step, found, True
        slow_steps = 0 if gain >= 1e-3 else slow_steps + 1
        slow_jacobians = 0 if gain >= 0.1 else slow_jacobians + is_fresh
        size = norm(scales * x)
        if radius <= xtol * size or not y.any():
            return x, True
        is_stuck = slow_jacobians == 5 or slow_steps == 10
        if calls >= most_calls or is_stuck or max(0.01 * radius, 0.1 * length) <= _EPS * size:
            return x, False
        jacobian = jacobian + np.outer(found - expected, scales**2 * step / length**2)
