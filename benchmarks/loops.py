"""Gradients of loop programs, beside jitted JAX."""

from __future__ import annotations

import statistics

import jax
import numpy as np

import loopgrad as lg
import programs_jax
from programs import PROGRAMS
from timing import assert_close, compare, once


def _gradient(name: str, rounds: int) -> float:

    function, make_arguments = PROGRAMS[name]
    args = make_arguments()
    given = jax.block_until_ready(jax.device_put(args))
    ours, peer = lg.grad(function), jax.jit(jax.grad(getattr(programs_jax, name)))
    calls = lambda: ours(*args), lambda: jax.block_until_ready(peer(*given))
    first = [once(call) for call in calls]
    assert_close(lg.jit(function)(*args), function(*args))
    for found, expected in zip(*(jax.tree.leaves(call()) for call in calls), strict=True):
        assert_close(found, np.asarray(expected))
    result = compare(*calls, rounds)
    times = f"{result.ours * 1e3:.2f} | {result.theirs * 1e3:.2f} | {result.speedup:.2f}"
    print(f"| {name} | {times} | {first[0]:.2f} | {first[1]:.2f} |")
    return result.speedup


def run(rounds: int) -> bool:

    # Neither side's first call should pay for loading its compiler.
    lg.jit(lambda x: x + 1)(1.0)
    jax.jit(lambda x: x + 1)(1.0)
    print(f"Gradients beside JAX {jax.__version__}\n")
    print("| Program | loopgrad, ms | JAX, ms | Speed-up | First call, s | JAX's first call, s |")
    print("|---|--:|--:|--:|--:|--:|")
    speedups = [_gradient(name, rounds) for name in PROGRAMS]
    median = statistics.median(speedups)
    print(f"\nMedian speed-up {median:.2f} (target 2), least {min(speedups):.2f} (target 1)\n")
    return median >= 2 and min(speedups) >= 1
