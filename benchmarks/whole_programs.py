"""Whole programs with their choices made, beside the same programs with none made."""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import loopgrad as lg
import whole
from loopgrad.choices.settings import UNTRANSFORMED
from loopgrad.driver import loading
from loopgrad.support import trees
from measuring import empty_store
from thresholds import at_least
from timing import Comparison, assert_close, compare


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


def _compare(ours: Any, baseline: Any, args: tuple[Any, ...], rounds: int) -> Comparison:
    results = (trees.leaves(each(*args)) for each in (ours, baseline))
    for found, expected in zip(*results, strict=True):
        assert_close(np.asarray(found), np.asarray(expected))
    return compare(lambda: ours(*args), lambda: baseline(*args), rounds, settle=False)


def _row(name: str, program: whole.Program, rounds: int, seconds: float) -> list[float]:
    """The speed-up untuned, and then after tuning for so many seconds, unless that is 0."""
    function, args = program()
    ours, baseline = lg.jit(function), untransformed(function, args)
    timed = _compare(ours, baseline, args, rounds)
    speedups = [timed.speedup]
    if seconds:
        # The baseline would follow the store, so it is kept from seeing that change.
        with empty_store():
            lg.tune(ours, *args, seconds=seconds, progress=False)
            ours(*args)
            with mock.patch.object(loading.Code, "_refresh"):
                speedups.append(_compare(ours, baseline, args, rounds).speedup)
    cells = [f"{timed.theirs * 1e3:.1f}", *(f"{each:.2f}" for each in speedups)]
    print(f"| {name} | {' | '.join(cells)} |")
    return speedups


def run(rounds: int, only: str = "", seconds: float = 0) -> bool:
    titles = ["Untuned", f"After {seconds:g} s"] if seconds else ["Untuned"]
    print(f"| Program | Untransformed, ms | {' | '.join(titles)} |\n{'|---' * (2 + len(titles))}|")
    rows = [_row(name, each, rounds, seconds) for name, each in programs().items() if only in name]
    columns = [*zip(*rows, strict=True)]
    means = " | ".join(f"{statistics.geometric_mean(each):.2f}" for each in columns)
    print(f"| Geometric mean | | {means} |")
    return at_least("the least speed-up", min(map(min, columns)), 0.95)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the programs' names")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tune", type=float, default=0, metavar="SECONDS", help="for each program")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    run(options.rounds, options.only, options.tune)
