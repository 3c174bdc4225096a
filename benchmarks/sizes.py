"""Data of changing size: how often it compiles, and how fast code for all sizes is."""

from __future__ import annotations

import functools
import logging
import statistics
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any

import numpy as np

import loopgrad as lg
import programs
from loopgrad.support import trees
from thresholds import at_most
from timing import assert_close, compare, once

_ROUNDS = 5  # The most, which keeps the suite under a minute.
_LENGTHS = range(1000, 1400, 10)


def normal(*shape: int, dtype: Any = np.float64) -> Any:
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def volatility(p: Any, returns: Any) -> Any:
    variance, total = 1.0, 0.0
    for t in range(len(returns)):
        total += np.log(variance) + returns[t] ** 2 / variance
        variance = p[0] + p[1] * returns[t] ** 2 + p[2] * variance
    return total


def logistic(w: Any, x: Any, y: Any) -> Any:
    return np.mean(np.logaddexp(0, -y * (x @ w)))


def perceptron(layers: Any, x: Any) -> Any:
    for w in layers:
        x = np.tanh(x @ w)
    return np.mean(x * x)


def potential(x: Any) -> Any:
    apart = x[:, None] - x[None]
    return np.sum(1 / np.sqrt(np.sum(apart * apart, axis=-1) + 0.1))


def panel(p: Any, series: Any) -> Any:
    return sum(volatility(p, each) for each in series)


def squares(numbers: Any) -> Any:
    total = 0.0
    for x in numbers:
        total += x * x
    return total


_GARCH = np.array([0.1, 0.1, 0.8])
_LAYERS = [normal(64, 64, dtype=np.float32) / 8 for _ in range(3)]
_CELL = programs.PROGRAMS["rnn"][1]()[0]
PROGRAMS: list[tuple[Callable[..., Any], Callable[[int], tuple[Any, ...]], int]] = [
    (volatility, lambda n: (_GARCH, normal(n)), 5000),
    (logistic, lambda n: (normal(20), normal(n, 20), np.sign(normal(n))), 5000),
    (perceptron, lambda n: (_LAYERS, normal(n, 64, dtype=np.float32)), 500),
    (potential, lambda n: (normal(n, 3),), 300),
    (programs.rnn, lambda n: (_CELL, normal(n, 32, dtype=np.float32)), 2000),
    (programs.soft_dtw, lambda n: (normal(n), normal(2 * n), 0.1), 140),
    (programs.burgers, lambda n: (np.sin(np.linspace(0, 6, n)), 0.6), 1000),
    (programs.wave, lambda n: (0.5 + normal(n, n) / 50, normal(n, n)), 100),
]


def _compiles(calls: Callable[[], object]) -> tuple[int, float]:
    """How many compiles some calls need, and the seconds that they take in all."""
    logger, handler = logging.getLogger("loopgrad"), BufferingHandler(10_000)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    seconds = once(calls)
    logger.removeHandler(handler)
    logger.setLevel(logging.NOTSET)
    return sum(x.getMessage().startswith("Compiling") for x in handler.buffer), seconds


def _speed(function: Any, make: Any, size: int, rounds: int) -> tuple[int, float]:
    general, fixed, args = lg.grad(function), lg.grad(function, dynamic=False), make(size)
    count, seconds = _compiles(lambda: [general(*make(size - k)) for k in range(1, 11)])
    trees.map_leaves(assert_close, general(*args), fixed(*args))
    found = compare(functools.partial(general, *args), functools.partial(fixed, *args), rounds)
    print(f"| `{function.__name__}` | {size} | {count} | {seconds:.2f} ", end="")
    print(f"| {found.theirs * 1e3:.3f} | {found.ours * 1e3:.3f} | {1 / found.speedup:.2f} |")
    return count, 1 / found.speedup


def _first_call(name: str, function: Any, *args: Any) -> bool:
    found: list[Any] = []
    count, seconds = _compiles(lambda: found.extend(lg.value_and_grad(function)(*args)))
    np.testing.assert_allclose(found[0], function(*args), rtol=1e-10)
    print(f"| {name} | {count} | {seconds:.2f} |")
    return at_most(f"the seconds of the first call for {name}", seconds, 3)


def run(rounds: int) -> bool:
    lg.grad(lambda x: x * x)(1.0)  # This starts the compiler.
    print("| Gradient | Size | Compiles for ten sizes | Those calls, s ", end="")
    print("| Fixed, ms | Symbolic, ms | Ratio |\n|---|--:|--:|--:|--:|--:|--:|")
    counts, ratios = zip(*(_speed(*each, min(rounds, _ROUNDS)) for each in PROGRAMS), strict=True)
    print(f"\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}.\n")
    print("| First call of a gradient | Compiles | Seconds |\n|---|--:|--:|")
    met = [
        _first_call("40 series of different lengths", panel, _GARCH, [*map(normal, _LENGTHS)]),
        _first_call("a list of 8,000 floats", squares, normal(8000).tolist()),
        at_most("the most compiles for ten sizes", max(counts), 2),
        at_most("the largest ratio of run times", max(ratios), 1.3),
    ]
    return all(met)
