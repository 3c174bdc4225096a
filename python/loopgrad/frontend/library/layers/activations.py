"""Functions of one element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers.values import special


def sigmoid(x: Any) -> Any:
    return special("expit", x)


def relu(x: Any) -> Any:
    return np.where(x <= 0, x.dtype.type(0), x)


def leaky_relu(x: Any, slope: Any) -> Any:
    return np.where(x > 0, x, x * slope)


def softplus(x: Any) -> Any:
    return np.logaddexp(x, 0)


def gelu(x: Any, approximate: str) -> Any:
    if approximate == "none":
        return x * special("ndtr", x)  # Unlike `1 + erf`, this keeps its digits where x < 0.
    if approximate != "tanh":
        raise ValueError("`approximate` must be 'none' or 'tanh'")
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
