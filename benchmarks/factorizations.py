"""Factorizations beside NumPy, and a Gaussian process's gradient beside jitted JAX."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import loopgrad as lg
from gaussian_process import samples, surprise
from thresholds import at_least, at_most
from timing import Comparison, assert_close, compare, footprint, in_fresh_process, once

_POINTS = 1000
_LOGS = np.log([0.8, 0.9, 0.2])
_NAMES, _SIZES = ("cholesky", "solve", "qr", "eigh", "svd"), (4, 50, 400, 2000)
_LONG_SECONDS = 0.3
"""A call that takes longer is timed only once on each side."""


def _matrices_of_memory() -> float:
    data = samples(_POINTS)
    gradient = lg.grad(surprise, dynamic=False)
    gradient(_LOGS, *samples(_POINTS // 10))  # This loads the compiler and LAPACK.
    _, mib, _ = footprint(lambda: gradient(_LOGS, *data))
    return mib * 2**20 / (8 * _POINTS**2)


def _gradient_speedup(rounds: int) -> float:
    import jax
    import jax.numpy as jnp
    from jax.scipy.linalg import solve_triangular

    import peer

    def theirs(logs: Any, times: Any, readings: Any) -> Any:
        offsets = (times[:, None] - times) * jnp.exp(-logs[1])
        noise = jnp.exp(2 * logs[2]) * jnp.eye(len(times))
        factor = jnp.linalg.cholesky(
            jnp.exp(2 * logs[0] - offsets**2 / 2) + noise, symmetrize_input=False
        )
        whitened = solve_triangular(factor, readings, lower=True)
        return whitened @ whitened / 2 + jnp.sum(jnp.log(jnp.diag(factor)))

    jax.config.update("jax_enable_x64", True)
    peer.start_table("A gradient", first_calls=False)
    name, args = f"A Gaussian process of {_POINTS:,} points", (_LOGS, *samples(_POINTS))
    return peer.row(name, lg.grad(surprise), jax.grad(theirs), args, rounds, first_calls=False)


def _time_ratio(name: str, n: int, rounds: int) -> float:
    a = np.random.default_rng(0).normal(size=(n, n))
    args = (a, a[0] ** 2) if name == "solve" else (a + a.T + 4 * n**0.5 * np.eye(n),)
    function = getattr(np.linalg, name)
    ours, theirs = (
        functools.partial(each, *args) for each in (lg.jit(function, dynamic=False), function)
    )
    found, (expected, _, seconds) = ours(), footprint(theirs)
    found, expected = (x if isinstance(x, tuple) else (x,) for x in (found, expected))
    for one, other in zip(found, expected, strict=True):
        assert_close(abs(one), abs(other))
    if seconds > _LONG_SECONDS:
        own = once(ours)
        result = Comparison(own, seconds, seconds / own)
    else:
        result = compare(ours, theirs, rounds)
    times = f"{result.ours * 1e6:,.1f} | {result.theirs * 1e6:,.1f}"
    print(f"| `{name}` | {n:,} | {times} | {1 / result.speedup:.2f} |")
    return 1 / result.speedup


def run(rounds: int) -> bool:
    print("| Function | Rows | loopgrad, µs | NumPy, µs | Ratio of times |\n|---|--:|--:|--:|--:|")
    few = max(rounds // 4, 1)
    ratios = [_time_ratio(name, n, few) for name in _NAMES for n in _SIZES]
    print()
    speedup, matrices = _gradient_speedup(few), in_fresh_process(_matrices_of_memory)
    print(f"\nThat gradient's first call adds {matrices:.1f} matrices to the peak resident set.")
    met = [
        at_most("the largest ratio to NumPy's time", max(ratios), 1.2),
        at_least("the gradient's speed-up", speedup, 1),
        at_most("the gradient's memory, in matrices", matrices, 10),
    ]
    return all(met)
