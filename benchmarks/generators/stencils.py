"""Random time loops over grids that are smaller or larger than the caches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg

Program = tuple[Callable[..., Any], tuple[Any, ...]]

_REACTIONS: tuple[Callable[[Any, Any], Any], ...] = (
    lambda x, y: y,
    lambda x, y: x * (1 - x) * y,
    lambda x, y: x / (1 + y * y),
    lambda x, y: np.tanh(x) * y,
)


def _program(rng: np.random.Generator, function: Callable[..., Any], rank: int) -> Program:
    """Two grids of between 2 and 32 MiB each, and a number of steps."""
    dtype = np.dtype(rng.choice(["f4", "f8"]))
    size = max(2**19.2, 2 ** rng.uniform(21, 25) / dtype.itemsize)
    sides = 2 ** rng.uniform(-0.7, 0.7, rank)
    shape = np.round(sides * (size / np.prod(sides)) ** (1 / rank)).astype(int)
    x, y = rng.uniform(0.1, 1, (2, *shape)).astype(dtype)
    return lg.grad(function) if rng.integers(3) == 0 else function, (x, y, int(rng.integers(8, 25)))


def diffusion(rng: np.random.Generator) -> Program:
    """One field, whose interior is updated in place."""
    rank, reach = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 4]))
    reaction, inner = _REACTIONS[rng.integers(len(_REACTIONS))], (slice(reach, -reach),) * rank
    neighbours = [
        (*inner[:axis], part, *inner[axis + 1 :])
        for axis in range(rank)
        for part in (slice(2 * reach, None), slice(None, -2 * reach))
    ]

    def run(u: Any, rate: Any, steps: int) -> Any:
        u = u.copy()
        for _ in range(steps):
            spread = sum(u[each] for each in neighbours) - 2 * rank * u[inner]
            u[inner] += 0.1 * spread + 0.01 * reaction(u[inner], rate[inner])
        return np.sum(u * u)

    return _program(rng, run, rank)


def periodic(rng: np.random.Generator) -> Program:
    """Two fields that are carried round a torus, perhaps with a loss in each step."""
    rank, has_loss = int(rng.integers(1, 4)), bool(rng.integers(2))
    reaction, first, second = _REACTIONS[rng.integers(2)], *rng.integers(rank, size=2).tolist()

    def run(u: Any, v: Any, steps: int) -> Any:
        loss = 0.0
        for _ in range(steps):
            u = u + 0.2 * (np.roll(u, 1, first) - u) + 0.01 * reaction(u, v)
            v = v + 0.2 * (np.roll(v, -1, second) - v) - 0.01 * u
            if has_loss:
                loss += np.sum(u * u)
        return loss + np.sum(u * v)

    return _program(rng, run, rank)


def relaxation(rng: np.random.Generator) -> Program:
    """A loop that is scaled by its largest element, so that each step waits for the last."""

    def run(u: Any, source: Any, steps: int) -> Any:
        for _ in range(steps):
            u = u.copy()
            u[1:-1] = 0.5 * (u[2:] + u[:-2]) + source[1:-1]
            u = u / lg.stop_gradient(np.max(u))
        return np.sum(u * u)

    return _program(rng, run, int(rng.integers(1, 3)))


GENERATORS = [diffusion, periodic, relaxation]
