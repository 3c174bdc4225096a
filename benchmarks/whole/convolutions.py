"""A convolutional network like VGG, on 32 images of 32 x 32."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad import nn
from whole import Program

WIDTHS, CLASSES, BATCH = (3, 32, 32, 64, 64, 128, 128), 10, 32


def loss(params: Any, x: Any, labels: Any) -> Any:
    *layers, head = params
    for k, (weight, bias) in enumerate(layers):
        x = nn.relu(nn.conv2d(x, weight, bias, padding=1))
        if k % 2:
            x = nn.max_pool2d(x, 2)
    return -np.mean(np.sum(nn.log_softmax(x.reshape(len(x), -1) @ head) * labels, axis=-1))


def network() -> tuple[Callable[..., Any], tuple[Any, ...]]:
    rng = np.random.default_rng(0)

    def normal(*shape: int, scale: float) -> Any:
        return (scale * rng.normal(size=shape)).astype(np.float32)

    layers = [
        (normal(out, given, 3, 3, scale=(4.5 * given) ** -0.5), normal(out, scale=0.1))
        for given, out in itertools.pairwise(WIDTHS)
    ]
    params = *layers, normal(16 * WIDTHS[-1], CLASSES, scale=0.02)
    labels = np.eye(CLASSES, dtype=np.float32)[rng.integers(CLASSES, size=BATCH)]
    return lg.grad(loss), (params, normal(BATCH, 3, 32, 32, scale=1), labels)


PROGRAMS: dict[str, Program] = {"convolutional network": network}
