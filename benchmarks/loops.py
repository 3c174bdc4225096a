"""Gradients of loop programs, beside jitted JAX."""

from __future__ import annotations

import statistics

import jax

import loopgrad as lg
import peer
import plots
import programs_jax
from programs import OTHER_KINDS, PROGRAMS
from thresholds import at_least
from timing import assert_close


def _gradient(name: str, rounds: int) -> float:
    function, make_arguments = (PROGRAMS | OTHER_KINDS)[name]
    args = make_arguments()
    ours, theirs = lg.grad(function), jax.grad(getattr(programs_jax, name))
    speedup = peer.row(f"`{name}`", ours, theirs, args, rounds, first_calls=False)
    assert_close(lg.jit(function)(*args), function(*args))
    return speedup


def run(rounds: int) -> bool:
    peer.start_table("Gradients", first_calls=False)
    speedups = {name: _gradient(name, rounds) for name in PROGRAMS | OTHER_KINDS}
    six = [speedups[name] for name in PROGRAMS]
    median, least = statistics.median(six), min(six)
    print(f"\nOf the first six, the median speed-up is {median:.2f}", end="")
    print(f" and the least {least:.2f}.", end="")
    print(f" Of all nine, the median is {statistics.median(speedups.values()):.2f}.\n")
    plots.bars("loops", list(speedups), {"": list(speedups.values())}, "Speed-up over JAX")
    met = [
        at_least("the median speed-up of the first six", median, 3),
        at_least("the median speed-up", statistics.median(speedups.values()), 7),
        at_least("the speed-up of soft DTW", speedups["soft_dtw"], 5),
        at_least("the least speed-up", min(speedups.values()), 1),
    ]
    return all(met)
