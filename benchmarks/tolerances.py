"""What it costs to make the derivative of a loop converge along with its value.

Each solver passes its residual through `watch`. With `lg.stop_gradient` there, the compiler sees no
tolerance, and differentiates just the steps taken. Every solver starts far from its solution, so
the two gradients agree.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg
from thresholds import at_most
from timing import compare

_Watch = Callable[[Any], Any]
_RNG = np.random.default_rng(0)


def kepler(eccentricities: Any, watch: _Watch) -> Any:
    total = 0.0
    for e in eccentricities:
        angle = 1.0
        while abs(watch(angle - e * np.sin(angle) - 1.0)) > 1e-12:
            angle -= (angle - e * np.sin(angle) - 1.0) / (1 - e * np.cos(angle))
        total += angle
    return total


def cube_roots(a: Any, watch: _Watch) -> Any:
    x = np.ones_like(a)
    while np.max(np.abs(watch(x * x * x - a))) > 1e-12:
        x = x - (x * x * x - a) / (3 * x * x)
    return x.sum()


def jacobi(source: Any, watch: _Watch) -> Any:
    u = np.zeros_like(source)
    for _ in range(10_000):
        new = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] + source[1:-1, 1:-1]) / 4.2
        change = np.max(np.abs(watch(new - u[1:-1, 1:-1])))
        u[1:-1, 1:-1] = new
        if change < 1e-10:
            break
    return np.sum(u * u)


def conjugate_gradients(shift: Any, watch: _Watch) -> Any:
    x, r = np.zeros_like(shift), np.sin(np.arange(len(shift)))
    p, old = r.copy(), r @ r
    while watch(old) > 1e-20:
        product = (2 + shift) * p - np.roll(p, 1) - np.roll(p, -1)
        step = old / (p @ product)
        x, r = x + step * p, r - step * product
        new = r @ r
        p, old = r + new / old * p, new
    return x @ x


def equilibrium(weights: Any, watch: _Watch) -> Any:
    z = np.zeros(len(weights))
    for _ in range(500):
        z, old = np.tanh(weights @ z + 0.5), z
        if np.linalg.norm(watch(z - old)) < 1e-10:
            break
    return z @ z


def implicit_heat(u: Any, watch: _Watch) -> Any:
    for _ in range(50):
        v = u.copy()
        while True:
            new = (u[1:-1] + 0.5 * (v[2:] + v[:-2])) / 2
            change = np.max(np.abs(watch(new - v[1:-1])))
            v[1:-1] = new
            if change < 1e-10:
                break
        u = v
    return u @ u


PROGRAMS = {
    "Newton, 10,000 scalars in turn": (kepler, _RNG.uniform(0.1, 0.8, 10_000)),
    "Newton on an array of 20,000": (cube_roots, _RNG.uniform(0.5, 8, 20_000)),
    "Jacobi, 64 by 64": (jacobi, _RNG.random((64, 64))),
    "Conjugate gradients, 2,000 unknowns": (conjugate_gradients, _RNG.uniform(0.05, 0.1, 2000)),
    "Equilibrium layer, 256 units": (equilibrium, _RNG.normal(size=(256, 256)) / 20),
    "Implicit heat, 50 steps of 1,000 cells": (implicit_heat, _RNG.random(1000)),
}


def _as_it_is(residual: Any) -> Any:
    return residual


def run(rounds: int) -> bool:
    print("| Program | Converged gradient, ms | Gradient of the steps, ms | Ratio |")
    print("|---|--:|--:|--:|")
    met = []
    for name, (solver, argument) in PROGRAMS.items():
        converged, stepwise = (
            functools.partial(lg.grad(solver), argument, watch)
            for watch in (_as_it_is, lg.stop_gradient)
        )
        expected = stepwise()
        np.testing.assert_allclose(converged(), expected, atol=1e-6 * np.abs(expected).max())
        found = compare(converged, stepwise, rounds)
        ratio = 1 / found.speedup
        print(f"| {name} | {found.ours * 1e3:.2f} | {found.theirs * 1e3:.2f} | {ratio:.2f} |")
        met.append(at_most(f"the cost of convergence in {name}", ratio, 1.5))
    return all(met)
