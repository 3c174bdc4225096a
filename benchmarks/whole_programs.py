"""Whole programs with their choices made, beside the same programs with none made."""

from __future__ import annotations

import importlib
import os
import pkgutil
import statistics
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

import loopgrad as lg
import whole
from loopgrad.choices.settings import UNTRANSFORMED
from loopgrad.support import trees
from thresholds import at_least
from timing import assert_close, compare


def programs() -> dict[str, whole.Program]:
    found: dict[str, whole.Program] = {}
    for module in pkgutil.iter_modules(whole.__path__):
        found |= importlib.import_module(f"whole.{module.name}").PROGRAMS
    return found


def untransformed(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """A compiled function keeps the code of its last call, so this one stays as it is."""
    baseline = lg.jit(function)
    with mock.patch.dict(os.environ, LOOPGRAD_CHOICES=UNTRANSFORMED):
        baseline(*args)
    return baseline


def _row(name: str, program: whole.Program, rounds: int) -> float:
    function, args = program()
    ours, baseline = lg.jit(function), untransformed(function, args)
    results = (trees.leaves(each(*args)) for each in (ours, baseline))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)
    timed = compare(lambda: ours(*args), lambda: baseline(*args), rounds, settle=False)
    print(f"| {name} | {timed.theirs * 1e3:.1f} | {timed.ours * 1e3:.1f} | {timed.speedup:.2f} |")
    return timed.speedup


def run(rounds: int, only: str = "") -> bool:
    print("| Program | Untransformed, ms | Untuned, ms | Speed-up |\n|---|---|---|---|")
    speedups = [_row(name, each, rounds) for name, each in programs().items() if only in name]
    mean = statistics.geometric_mean(speedups)
    print(f"\nThe geometric mean is {mean:.2f}, and the least {min(speedups):.2f}.")
    return at_least("the least speed-up", min(speedups), 0.95)


if __name__ == "__main__":
    run(3, *sys.argv[1:])
