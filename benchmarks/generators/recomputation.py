"""Random loops of element-wise steps, whose tapes are smaller or larger than the cache."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg

Program = tuple[Callable[..., Any], tuple[Any, ...]]

_TERMS: tuple[Callable[[Any, Any], Any], ...] = (
    lambda x, y: x * (1 - y),
    lambda x, y: x * y - y * y * x,
    lambda x, y: np.maximum(x, y) * x,
    lambda x, y: x / (1 + y * y),
    lambda x, y: np.tanh(x) * y,
    lambda x, y: np.exp(-x * x) * np.exp(-y),
    lambda x, y: np.log1p(x * x) * np.sin(y),
)


def _start(rng: np.random.Generator) -> tuple[Any, int]:
    """A state, and as many steps as make between 8 and 128 MiB of it."""
    x = rng.uniform(0.1, 1, int(2 ** rng.uniform(8, 17))).astype(rng.choice(["f4", "f8"]))
    return x, max(8, int(2 ** rng.uniform(23, 27)) // x.nbytes)


def coupled(rng: np.random.Generator) -> Program:
    (start, steps), (first, second) = _start(rng), (_TERMS[k] for k in rng.integers(7, size=2))
    rate = 0.5 / steps

    def loss(x: Any) -> Any:
        y = 1 - x
        for _ in range(steps):
            x, y = x + rate * first(x, y), y - rate * second(y, x)
        return np.sum(x * y)

    return lg.grad(loss), (start,)


def driven(rng: np.random.Generator) -> Program:
    """One state, which is coupled to its neighbours or to its mean."""
    (start, steps), term = _start(rng), _TERMS[rng.integers(len(_TERMS))]
    rate, is_local = 0.5 / steps, bool(rng.integers(2))

    def loss(field: Any, x: Any) -> Any:
        for _ in range(steps):
            x = x + rate * term(x, field)
            if is_local:
                x[1:-1] += 0.1 * (x[2:] - x[:-2]) * rate
            else:
                x = x - rate * np.mean(x)
        return np.sum(x * x)

    return lg.grad(loss), (start[::-1].copy(), start)


GENERATORS = [coupled, driven]
