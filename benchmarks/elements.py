"""Element loops, beside the same programs with whole arrays and beside Numba."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np

import loopgrad as lg
from element_programs import PROGRAMS, Program
from thresholds import at_least, at_most
from timing import assert_close, compare, once

_Call = Callable[[], Any]
_MOST_WRONG_COUNTS = 1e-3  # `fastmath` rounds differently, which a fractal's edge shows.


class _Figures(NamedTuple):
    milliseconds: float
    over_numba: float
    """The speed-up of the value. The others are ratios of times."""
    value_to_arrays: float | None
    gradient_to_arrays: float | None
    gradient_to_value: float | None


def _fastest_numba(program: Program, arguments: tuple[Any, ...], expected: Any) -> _Call:
    calls = []
    for function in filter(None, (program.loops, program.for_numba)):
        threaded = FunctionType(function.__code__, function.__globals__ | {"outer": numba.prange})
        variants = [numba.njit(function), numba.njit(function, fastmath=True)]
        if "outer" in function.__code__.co_names:
            variants += [numba.njit(threaded, parallel=True, fastmath=x) for x in (False, True)]
        calls += [partial(variant, *arguments) for variant in variants]
    np.testing.assert_allclose(calls[0](), expected, rtol=1e-9)
    for call in calls:
        assert np.mean(~np.isclose(call(), expected, rtol=1e-9)) < _MOST_WRONG_COUNTS
    return min(calls, key=lambda call: min(once(call) for _ in range(5)))


def _slowdown(ours: _Call, theirs: _Call, rounds: int) -> float:
    assert_close(np.asarray(ours()), np.asarray(theirs()))
    return 1 / compare(ours, theirs, rounds).speedup


def _check_slope(value: Any, gradient: Any, arguments: tuple[Any, ...]) -> None:
    first, *rest = arguments
    direction = 1e-7 * gradient / np.abs(gradient).max()
    change = value(first + direction, *rest) - value(first - direction, *rest)
    np.testing.assert_allclose(change / 2, np.sum(gradient * direction), rtol=1e-4)


def _measure(program: Program, rounds: int) -> _Figures:
    arguments = program.arguments(np.random.default_rng(0))
    value, gradient = (partial(each(program.loops), *arguments) for each in (lg.jit, lg.grad))
    beside_numba = compare(value, _fastest_numba(program, arguments, value()), rounds)
    to_arrays: list[float | None] = [None, None]
    if program.arrays is not None:
        to_arrays = [
            _slowdown(ours, partial(each(program.arrays), *arguments), rounds)
            for ours, each in ((value, lg.jit), (gradient, lg.grad))
        ]
    elif program.has_gradient:
        _check_slope(value.func, gradient(), arguments)
    to_value = compare(value, gradient, rounds).speedup if program.has_gradient else None
    return _Figures(beside_numba.ours * 1e3, beside_numba.speedup, *to_arrays, to_value)


def _row(name: str, figures: Any) -> None:
    print(f"| {name} | " + " | ".join("" if x is None else f"{x:.2f}" for x in figures) + " |")


def run(rounds: int, only: str = "") -> bool:
    print(
        "| Program | Value, ms | Speed-up over Numba | Value ÷ array form's "
        "| Gradient ÷ array form's | Gradient ÷ value |\n|---|--:|--:|--:|--:|--:|"
    )
    rows = []
    for name, program in PROGRAMS.items():
        if only in name:
            rows.append(_measure(program, rounds))
            _row(name, rows[-1])
    _, numbas, values, gradients, costs = (
        [x for x in column if x is not None] or [1.0] for column in zip(*rows, strict=True)
    )
    mean = statistics.geometric_mean
    _row("Geometric mean", [None, *map(mean, (numbas, values, gradients, costs))])
    met = [
        at_least("the mean speed-up over Numba", mean(numbas), 1.5),
        at_least("the least speed-up over Numba", min(numbas), 1),
        at_most("the largest cost of a gradient", max(costs), 4),
    ]
    for kind, ratios in (("values", values), ("gradients", gradients)):
        met.append(at_most(f"the mean time of {kind} in loops", mean(ratios), 1.2))
        met.append(at_most(f"the longest time of {kind} in loops", max(ratios), 2))
    return all(met)


if __name__ == "__main__":
    sys.exit(not run(3, *sys.argv[1:]))
