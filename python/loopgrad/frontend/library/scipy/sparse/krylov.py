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
    return x, method(matvec, precondition, x, b, limit, steps)


def cg(matvec: Any, precondition: Any, x: Any, b: Any, limit: Any, steps: Any) -> Any:
    r = b - matvec(x)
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
    matvec: Any, precondition: Any, x: Any, b: Any, limit: Any, steps: Any, *, blur: Any = None
) -> Any:
    """`blur` is the size of a dense vector that is added to the shadow residual, relative to it."""
    r = b - matvec(x)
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


def _arnoldi(matvec: Any, precondition: Any, basis: Any, column: Any, k: int) -> bool:
    """Add the vector `k + 1`, and its coordinates. Returns whether it was in the span already."""
    image = precondition(matvec(basis[k].copy()))
    before = np.linalg.norm(image)
    for j in range(k + 1):
        column[j] = np.vdot(basis[j], image)
        image = image - column[j] * basis[j]
    rest = np.linalg.norm(image)
    if rest <= np.finfo(basis.dtype).eps * before:
        return True
    column[k + 1], basis[k + 1] = rest, image / rest
    return False


def _cycle(matvec: Any, precondition: Any, x: Any, r: Any, goal: Any, size: Any) -> Any:
    """GMRES up to a restart. Returns the preconditioned residual, and whether no vector was left.

    `turn` is the product of the Givens rotations, which make the Hessenberg matrix triangular.
    """
    basis, upper = np.zeros((size + 1, len(x)), x.dtype), np.zeros((size + 1, size), x.dtype)
    turn, first = np.eye(size + 1, dtype=x.dtype), precondition(r)
    start = np.linalg.norm(first)
    basis[0], count, left, is_spent = first / start, 0, start, False
    while count < size and not is_spent and (count == 0 or left > goal):
        column = np.zeros(size + 1, x.dtype)
        is_spent = _arnoldi(matvec, precondition, basis, column, count)
        column = turn @ column
        length = np.hypot(abs(column[count]), abs(column[count + 1]))
        if length == 0:
            return 0 * start, True
        a, b = column[count] / length, column[count + 1] / length
        row, below = turn[count].copy(), turn[count + 1].copy()
        turn[count], turn[count + 1] = np.conj(a) * row + np.conj(b) * below, a * below - b * row
        column[count], column[count + 1] = length, 0
        upper[:, count] = column
        count += 1
        left = start * abs(turn[count, 0])
    weights = start * turn[:, 0]
    for k in range(count - 1, -1, -1):
        weight = weights[k] / upper[k, k]
        weights = weights - weight * upper[:, k]
        x += weight * basis[k]
    return left, is_spent


def gmres(
    matvec: Any, precondition: Any, x: Any, b: Any, limit: Any, steps: Any, *, restart: Any
) -> Any:
    """A cycle ends on the preconditioned residual, so its goal adapts to the true one."""
    r = b - matvec(x)
    if np.linalg.norm(r) < limit:
        return 0
    caution, left, error = 1.0, np.linalg.norm(precondition(b)), np.linalg.norm(b)
    for _ in range(steps):
        goal = left * min(caution, float(limit / error))
        left, is_spent = _cycle(matvec, precondition, x, r, goal, min(restart, len(x)))
        r = b - matvec(x)
        error = np.linalg.norm(r)
        if error <= limit:
            return 0
        if is_spent:
            break
        eps = float(np.finfo(x.dtype).eps)
        caution = max(eps, caution / 4) if left <= goal else min(1.0, 1.5 * caution)
    return steps
