"""Gradients of loop programs, beside jitted JAX."""

from __future__ import annotations

import statistics

import jax

import loopgrad as lg
import peer
import programs_jax
from programs import PROGRAMS
from timing import assert_close


def _gradient(name: str, rounds: int) -> float:
    function, make_arguments = PROGRAMS[name]
    args = make_arguments()
    speedup = peer.row(name, lg.grad(function), jax.grad(getattr(programs_jax, name)), args, rounds)
    assert_close(lg.jit(function)(*args), function(*args))
    return speedup


def run(rounds: int) -> bool:
    peer.start_table("Gradients")
    speedups = [_gradient(name, rounds) for name in PROGRAMS]
    median = statistics.median(speedups)
    print(f"\nMedian speed-up {median:.2f} (target 2), least {min(speedups):.2f} (target 1)\n")
    return median >= 2 and min(speedups) >= 1
