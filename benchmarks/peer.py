"""One row of a table that compares a compiled function with the same function in JAX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import loopgrad as lg
from timing import assert_close, compare, once


def start_table(title: str, first_calls: bool = True) -> None:
    # Neither side's first call should pay for loading its compiler.
    lg.jit(lambda x: x + 1)(1.0)
    jax.jit(lambda x: x + 1)(1.0)
    print(f"{title} beside JAX {jax.__version__}\n")
    more = " First call, s | JAX's first call, s |" * first_calls
    print(f"| Program | loopgrad, ms | JAX, ms | Speed-up |{more}")
    print("|---|" + "--:|" * (3 + 2 * first_calls))


def row(
    name: str,
    ours: Callable[..., Any],
    theirs: Callable[..., Any],
    args: Any,
    rounds: int,
    first_calls: bool = True,
) -> float:
    """Check that the two agree, print their times, and give the speed-up."""
    given, peer = jax.block_until_ready(jax.device_put(args)), jax.jit(theirs)
    calls = lambda: ours(*args), lambda: jax.block_until_ready(peer(*given))
    first = [once(call) for call in calls]
    for found, expected in zip(*(jax.tree.leaves(call()) for call in calls), strict=True):
        assert_close(found, np.asarray(expected))
    result = compare(*calls, rounds)
    times = f"{result.ours * 1e3:.2f} | {result.theirs * 1e3:.2f} | {result.speedup:.2f}"
    print(f"| {name} | {times} |" + f" {first[0]:.2f} | {first[1]:.2f} |" * first_calls)
    return result.speedup
