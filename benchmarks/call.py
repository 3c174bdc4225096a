"""The cost of calling a compiled function."""

from __future__ import annotations

import statistics
import timeit

import numpy as np

import loopgrad as lg
from thresholds import below
from timing import assert_close


def run(rounds: int) -> bool:
    compiled = lg.jit(lambda x, y: np.sin(x) * y)
    assert_close(compiled(0.5, 2.0), np.sin(0.5) * 2.0)
    times = timeit.repeat(lambda: compiled(0.5, 2.0), number=20_000, repeat=rounds)
    microseconds = statistics.median(times) / 20_000 * 1e6
    print(f"A call of a compiled scalar function takes {microseconds:.2f} us.\n")
    return below("a call's time in us", microseconds, 5)
