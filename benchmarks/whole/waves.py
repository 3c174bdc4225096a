"""Gradients of wave equations whose grids are larger than the last cache."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopgrad as lg
from whole import Program

STEPS = 32


def membrane(start: Any, speed: Any) -> Any:
    before, u = start, start
    for _ in range(STEPS):
        middle, after = u[1:-1, 1:-1], np.zeros_like(u)
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * middle
        after[1:-1, 1:-1] = 2 * middle - before[1:-1, 1:-1] + speed[1:-1, 1:-1] * around
        before, u = u, after
    return np.sum(u * u)


def room(start: Any, speed: Any) -> Any:
    before, u = start, start
    for _ in range(STEPS):
        middle, after = u[1:-1, 1:-1, 1:-1], np.zeros_like(u)
        around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
        around = around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * middle
        change = speed[1:-1, 1:-1, 1:-1] * around
        after[1:-1, 1:-1, 1:-1] = 2 * middle - before[1:-1, 1:-1, 1:-1] + change
        before, u = u, after
    return np.sum(u * u)


def _gradient(function: Any, shape: tuple[int, ...], by: int) -> Program:
    def program() -> tuple[Any, tuple[Any, ...]]:
        start = np.random.default_rng(0).random(shape, np.float32)
        return lg.grad(function, argnums=by), (start, 0.1 + 0.1 * start)

    return program


PROGRAMS: dict[str, Program] = {
    "2-D wave, by the start": _gradient(membrane, (3000, 3000), 0),
    "2-D wave, by the speed": _gradient(membrane, (3000, 3000), 1),
    "3-D wave, by the start": _gradient(room, (210, 210, 210), 0),
    "3-D wave, by the speed": _gradient(room, (210, 210, 210), 1),
}
