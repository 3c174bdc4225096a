"""Random pairs of convolutions, with an activation between them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad import nn

_TERMS = 2**26, 2**28  # The range of a layer's products.


def block(rng: np.random.Generator) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    channels, side = int(rng.choice([8, 16, 24, 48, 96, 160])), int(rng.choice([6, 12, 20, 40]))
    taps, dtype = int(rng.choice([3, 3, 3, 5])), rng.choice(["f4", "f4", "f8"])
    activation = (np.tanh, nn.relu, nn.sigmoid)[rng.integers(3)]
    margin = taps // 2 * int(rng.integers(2) or side < 20)
    batch = max(1, int(rng.integers(*_TERMS)) // (channels * side * taps) ** 2)

    def loss(w: Any, x: Any) -> Any:
        y = activation(nn.conv2d(x, w, padding=margin))
        return np.sum(nn.conv2d(y * y, w, padding=margin) ** 2)

    w = rng.normal(size=(channels, channels, taps, taps)) / (taps * channels**0.5)
    x = rng.normal(size=(batch, channels, side, side))
    return lg.grad(loss), (w.astype(dtype), x.astype(dtype))


GENERATORS = [block]
