"""Long loops of light steps, whose gradients wait for their tapes."""

from __future__ import annotations

from typing import Any

import numpy as np

import loopgrad as lg
from whole import Program


def predators(rates: Any, prey: Any, hunters: Any, steps: int) -> Any:
    """An ensemble of Lotka-Volterra systems."""
    total = 0.0
    for _ in range(steps):
        met = prey * hunters
        prey, hunters = (
            prey + 1e-3 * (rates[0] * prey - met),
            hunters + 1e-3 * (met - rates[1] * hunters),
        )
        total += np.sum(prey)
    return total


def gated(x: Any) -> Any:
    for _ in range(3000):
        x = x + 1e-3 * np.tanh(x) * np.exp(-x * x) / (1 + np.exp(x))
    return np.sum(x)


_LINE = np.linspace(0.1, 1, 1000)

PROGRAMS: dict[str, Program] = {
    "ensemble of 1,000 ODEs": lambda: (lg.grad(predators), (np.ones(2), _LINE, _LINE + 1, 6000)),
    "gated growth": lambda: (lg.grad(gated), (np.linspace(0.1, 1, 4096, dtype=np.float32),)),
}
