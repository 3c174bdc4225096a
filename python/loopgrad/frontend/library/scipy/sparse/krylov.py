"""Krylov methods, in the Python that loopgrad compiles. These are traced, never run.

Each improves `x` in place until its residual `r` is below a limit. It returns SciPy's `info`: 0,
the number of steps if they did not suffice, or a negative number for a breakdown.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def solve(
    method: Any, matvec: Any, precondition: Any, b: Any, x: Any, rtol: Any, atol: Any, steps: Any
) -> Any:
    size = np.linalg.norm(b)
    if size == 0:
        return b.copy(), 0
    limit = max(float(atol), float(rtol) * float(size))
    return x, method(matvec, precondition, x, b - matvec(x), limit, steps)


def cg(matvec: Any, precondition: Any, x: Any, r: Any, limit: Any, steps: Any) -> Any:
    direction, last = np.zeros_like(x), x.dtype.type(1)
    for _ in range(steps):
        if np.linalg.norm(r) < limit:
            return 0
        z = precondition(r)
        rho = np.vdot(r, z)
        direction = z + rho / last * direction
        image = matvec(direction)
        alpha = rho / np.vdot(direction, image)
        x += alpha * direction
        r -= alpha * image
        last = rho
    return steps


def bicgstab(
    matvec: Any, precondition: Any, x: Any, r: Any, limit: Any, steps: Any, *, blur: Any = None
) -> Any:
    """`blur` is the size of a dense vector that is added to the shadow residual, relative to it."""
    shadow, direction, image = r.copy(), np.zeros_like(x), np.zeros_like(x)
    if blur is not None:
        irregular = np.arange(len(r)) * _GOLDEN_RATIO % 1 + 0.5
        shadow += blur * np.linalg.norm(r) / np.linalg.norm(irregular) * irregular
    last = alpha = omega = x.dtype.type(1)
    tiny = np.finfo(x.dtype).eps ** 2
    for _ in range(steps):
        if np.linalg.norm(r) < limit:
            return 0
        rho = np.vdot(shadow, r)
        if abs(rho) < tiny:
            return -10
        if abs(omega) < tiny:
            return -11
        direction = r + rho / last * (alpha / omega) * (direction - omega * image)
        first = precondition(direction)
        image = matvec(first)
        overlap = np.vdot(shadow, image)
        if overlap == 0:
            return -11
        alpha = rho / overlap
        x += alpha * first
        r -= alpha * image
        if np.linalg.norm(r) < limit:
            return 0
        second = precondition(r)
        other = matvec(second)
        omega = np.vdot(other, r) / np.vdot(other, other)
        x += omega * second
        r -= omega * other
        last = rho
    return steps
