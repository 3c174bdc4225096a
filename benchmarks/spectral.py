"""The gradient of a pseudo-spectral solver by its initial state, beside jitted JAX."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import loopgrad as lg
import peer
from thresholds import at_least

jax.config.update("jax_enable_x64", True)

_LENGTH, _DT, _STEPS = 32 * np.pi, 0.05, 200


def _stepper(xp: Any, n: int) -> Any:
    """A step of the Kuramoto-Sivashinsky equation, by Heun's method with an integrating factor."""
    k = 2 * np.pi * np.fft.rfftfreq(n, _LENGTH / n)
    growth, is_resolved = np.exp(_DT * (k**2 - k**4)), k < 2 / 3 * k.max()

    def advection(v: Any) -> Any:
        return -0.5j * k * is_resolved * xp.fft.rfft(xp.fft.irfft(v, n) ** 2)

    def step(v: Any) -> Any:
        first = advection(v)
        second = advection(growth * (v + _DT * first))
        return growth * v + 0.5 * _DT * (growth * first + second)

    return step


def misfit(u: Any, observed: Any) -> Any:
    step, v = _stepper(np, len(u)), np.fft.rfft(u)
    for _ in range(_STEPS):
        v = step(v)
    return np.sum((np.fft.irfft(v, len(u)) - observed) ** 2)


def misfit_jax(u: Any, observed: Any) -> Any:
    step = _stepper(jnp, len(u))
    v, _ = jax.lax.scan(lambda v, _: (step(v), None), jnp.fft.rfft(u), length=_STEPS)
    return jnp.sum((jnp.fft.irfft(v, len(u)) - observed) ** 2)


def _speedup(n: int, rounds: int) -> float:
    x = _LENGTH * np.arange(n) / n / 16
    args = np.cos(x) * (1 + np.sin(x)), np.sin(x)
    ours, theirs = lg.grad(misfit, dynamic=False), jax.grad(misfit_jax)
    return peer.row(f"N = {n:,}", ours, theirs, args, rounds, first_calls=False)


def run(rounds: int) -> bool:
    peer.start_table(f"Gradients through {_STEPS} steps", first_calls=False)
    speedups = {n: _speedup(n, rounds) for n in (128, 1024, 8192)}
    print()
    return at_least("the speed-up at N = 1,024", speedups[1024], 1.5)
