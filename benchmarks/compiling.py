"""First calls beside JAX, each in a new process: with an empty cache, and with a filled one."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import plots
from programs import PROGRAMS
from thresholds import at_most
from workloads import NETWORKS

_MOST_ROUNDS = 3
_SCRIPT = Path(__file__).with_name("first_call.py")


def command(*arguments: object) -> list[str]:
    return [sys.executable, str(_SCRIPT), *map(str, arguments)]


def _round(name: str) -> list[list[float]]:
    """The start-up time and first-call time of loopgrad cold, of JAX, and of loopgrad cached."""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"LOOPGRAD_CACHE_DIR": cache}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        sides = "loopgrad", "jax", "loopgrad"
        printed = (subprocess.check_output(command(x, name), env=variables) for x in sides)
        return [list(map(float, each.split())) for each in printed]


def run(rounds: int) -> bool:
    print("| Program | Cold, s | Cached, s | JAX, s | Cold over JAX | Cached over JAX ", end="")
    print("| Cold, with the start | Cached, with the start |\n|---|" + "--:|" * 7)
    ratios, starts = {}, []
    _round("pendulum")
    for name in (*NETWORKS, *PROGRAMS):
        times = np.array([_round(name) for _ in range(min(rounds, _MOST_ROUNDS))])
        calls, wholes = times[..., 1], times.sum(axis=-1)
        over = [each[:, side] / each[:, 1] for each in (calls, wholes) for side in (0, 2)]
        ratios[name] = np.median(over, axis=1)
        starts += list(times[..., 0])
        row = (*np.median(calls, axis=0)[[0, 2, 1]], *ratios[name])
        print(f"| `{name}` |", *(f"{x:.2f} |" for x in row), flush=True)
    medians = [statistics.median(column) for column in zip(*ratios.values(), strict=True)]
    print("| Median | | | |", *(f"{x:.2f} |" for x in medians))
    cold, theirs, cached = np.median(starts, axis=0)
    print(
        f"\nThe start takes {cold:.2f} s cold, {cached:.2f} s cached, and {theirs:.2f} s in JAX.\n"
    )
    series = {"cold": [x[0] for x in ratios.values()], "cached": [x[1] for x in ratios.values()]}
    plots.bars("first-calls", list(ratios), series, "First call, over JAX's")
    met = [
        at_most("the median cold first call over JAX's", medians[0], 1),
        at_most("the median cached first call over JAX's", medians[1], 0.25),
    ]
    return all(met)
