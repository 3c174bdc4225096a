"""The peak memory of the gradients of `fixed_point` and `reversible`, at few and many iterations.

Each figure comes from a fresh process, which compiles first. Linux only.
"""

from __future__ import annotations

import math

import numpy as np

import loopgrad as lg
from thresholds import at_most
from timing import assert_close, footprint, in_fresh_process

COUNTS = 100, 100_000
SIZE = 1_000
TOL = 1e-10
SLACK_MIB = 1


def equilibrium(b: np.ndarray, iterations: int) -> float:
    """Each step contracts so little that each of the two solves takes about `iterations`."""
    rate = TOL ** (1 / iterations)

    def step(x: np.ndarray) -> np.ndarray:
        return rate * x + (1 - rate) * np.sin(b)

    x = lg.fixed_point(step, np.zeros_like(b), tol=TOL, max_steps=2 * iterations)
    return np.sum(x * x)


def equilibrium_gradient(b: np.ndarray, _: int) -> np.ndarray:
    return np.sin(2 * b)


def _leapfrog(state: tuple[np.ndarray, ...], k: np.ndarray, dt: float) -> tuple[np.ndarray, ...]:
    q, v = state
    q = q + dt / 2 * v
    v = v - dt * k * q
    return q + dt / 2 * v, v


def oscillators(k: np.ndarray, iterations: int) -> float:
    dt, start = 1 / iterations, (np.ones_like(k), np.zeros_like(k))
    q, _ = lg.reversible(
        lambda s: _leapfrog(s, k, dt), lambda s: _leapfrog(s, k, -dt), start, iterations
    )
    return np.sum(q)


def oscillators_gradient(k: np.ndarray, iterations: int) -> np.ndarray:
    """The closed form: each leapfrog step advances the phase by `2 asin(h)`."""
    h = np.sqrt(k) / (2 * iterations)
    return -np.sin(2 * iterations * np.arcsin(h)) * iterations * h / (k * np.sqrt(1 - h * h))


PROGRAMS = {
    "fixed_point": (equilibrium, equilibrium_gradient),
    "reversible": (oscillators, oscillators_gradient),
}


def _measure(name: str, iterations: int) -> tuple[float, float]:
    """The growth of the peak in MiB, and the time in seconds."""
    function, expected = PROGRAMS[name]
    gradient, x = lg.grad(function), np.linspace(0.5, 1.5, SIZE)
    gradient(x, 10)
    found, growth, seconds = footprint(lambda: gradient(x, iterations))
    assert_close(found, expected(x, iterations))
    return growth, seconds


def run(_rounds: int) -> bool:
    print(f"Gradients in constant memory, over {SIZE:,} float64 values\n")
    print("| Solver | Iterations | Growth of peak RSS, MiB | Time, ms |")
    print("|---|--:|--:|--:|")
    excess = -math.inf
    for name in PROGRAMS:
        rows = [in_fresh_process(_measure, name, count) for count in COUNTS]
        for count, (growth, seconds) in zip(COUNTS, rows, strict=True):
            print(f"| `{name}` | {count:,} | {growth:.2f} | {seconds * 1e3:.2f} |")
        excess = max(excess, rows[-1][0] - rows[0][0])
    print(f"\nMore iterations take at most {excess:.2f} MiB more.\n")
    return at_most("the further MiB for more iterations", excess, SLACK_MIB)
