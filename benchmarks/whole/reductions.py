"""Programs with intermediates over all pairs of tokens or of particles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg

_Made = tuple[Callable[..., Any], tuple[Any, ...]]


def causal_attention(q: Any, k: Any, v: Any) -> Any:
    n, width = q.shape[-2:]
    scores = q @ k.swapaxes(-1, -2) / width**0.5
    scores = np.where(np.tril(np.ones((n, n), bool)), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def heads(count: int, tokens: int) -> tuple[Any, ...]:
    return tuple(np.random.default_rng(0).standard_normal((3, 1, count, tokens, 64), np.float32))


def _attention() -> _Made:
    def loss(q: Any, k: Any, v: Any) -> Any:
        return np.mean(causal_attention(q, k, v) ** 2)

    return lg.value_and_grad(loss, (0, 1, 2)), heads(4, 2048)


def _forces() -> _Made:
    def loss(x: Any, mass: Any) -> Any:
        gaps = x - x[:, None]
        pull = mass * (np.sum(gaps**2, -1) + 0.01) ** -1.5
        return np.mean(np.sum(gaps * pull[..., None], 1) ** 2)

    rng = np.random.default_rng(0)
    return lg.value_and_grad(loss, (0, 1)), (rng.standard_normal((2048, 3)), rng.random(2048))


PROGRAMS = {"Attention over 2,048 tokens": _attention, "Forces of all pairs": _forces}
