"""Random programs with large intermediates, on both sides of where tiling those pays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg

_Made = tuple[Callable[..., Any], tuple[Any, ...]]


def _extent(rng: np.random.Generator, low: int, high: int) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(high)))) // 32 * 32


def _made(rng: np.random.Generator, function: Callable[..., Any], *shapes: Any) -> _Made:
    """The function or the gradient of its squares, on arguments of a random type."""
    dtype = np.float32 if rng.random() < 0.6 else np.float64
    args = tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)
    if rng.random() < 0.5:
        return function, args
    return lg.grad(lambda *xs: np.sum(function(*xs) ** 2), tuple(range(len(args)))), args


def mixing(rng: np.random.Generator) -> _Made:
    """Weights from products of rows, with or without a band, mix other rows."""
    n, width = _extent(rng, 256, 2600), int(rng.choice([16, 32, 48, 96]))
    batch = max(1, int(rng.choice([2e6, 6e6, 16e6])) // n**2)
    is_banded, is_normalized = rng.random(2) < (0.4, 0.7)

    def mix(a: Any, b: Any, c: Any) -> Any:
        s = np.einsum("bid,bjd->bij", a, b) / width
        if is_banded:
            s = np.where(np.arange(n) <= np.arange(n)[:, None] + 3, s, -np.inf)
        return (lg.nn.softmax(s) if is_normalized else lg.nn.sigmoid(s)) @ c

    return _made(rng, mix, *[(batch, n, width)] * 3)


def kernel_sums(rng: np.random.Generator) -> _Made:
    n, m, width = _extent(rng, 700, 4000), _extent(rng, 500, 2500), int(rng.choice([1, 2, 4, 8]))
    kind = rng.integers(3)

    def sums(x: Any, y: Any, w: Any) -> Any:
        gaps = x[:, None] - y
        squares = np.sum(gaps * gaps, -1)
        if kind == 0:
            return np.sum(gaps * (w / (1 + squares))[..., None], 1)
        k = np.exp(-squares / width) if kind == 1 else np.sqrt(squares + 1)
        return k @ w / k.sum(1) + k.sum(0).mean()

    return _made(rng, sums, (n, width), (m, width), (m,))


def balancing(rng: np.random.Generator) -> _Made:
    """A loop reads one matrix of pairs along both of its axes."""
    n, steps, has_logs = _extent(rng, 700, 2200), int(rng.integers(2, 6)), rng.random() < 0.5

    def balance(x: Any, y: Any) -> Any:
        k, u = 1 / (1 + np.sum((x[:, None] - y) ** 2, -1)), np.ones(n, x.dtype)
        for _ in range(steps):
            if has_logs:
                u = np.log(np.mean(np.exp(k - np.log(np.mean(np.exp(k - u), 1))[:, None]), 0))
            else:
                u = 1 / ((1 / (k @ u)) @ k)
        return u

    return _made(rng, balance, (n, 2), (n, 2))


def wide_layers(rng: np.random.Generator) -> _Made:
    n, hidden, width = _extent(rng, 4000, 16000), _extent(rng, 128, 700), int(rng.choice([2, 16]))

    def layers(x: Any, a: Any, b: Any) -> Any:
        return np.tanh(x @ a) @ b

    return _made(rng, layers, (n, width), (width, hidden), (hidden, width))


GENERATORS = [mixing, kernel_sums, balancing, wide_layers]
