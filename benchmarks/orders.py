"""The first call of derivatives of high order through a loop, compilation included, beside JAX."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import loopgrad as lg
from thresholds import at_most, below
from timing import assert_close, in_fresh_process

_STEPS, _POINT, _HIGHEST, _TAYLOR_ORDER = 10, 0.3, 6, 16
_WEIGHTS = {"scalar": 0.9, "array": np.linspace(0.5, 0.9, 4)}


def scan(x, weights, steps=_STEPS):
    y = x * weights
    for _ in range(steps):
        y = np.sin(y) * weights + x
    return np.sum(y)


def scan_jax(x, weights):
    def step(y, _):
        return jnp.sin(y) * weights + x, None

    return jnp.sum(jax.lax.scan(step, x * weights, length=_STEPS)[0])


def dozen(x, weights):
    y = x * weights
    for _ in range(_STEPS):
        a = np.sin(y) * np.cos(x) + np.exp(-y * y)
        c = np.tanh(a) / (2 + y * y) + np.log(1 + a * a)
        y = 0.2 * np.sqrt(1 + c * c) * np.arctan(a) + 0.02 * (2 + c) ** 1.5
    return np.sum(y)


def _first_call(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*args))
    return np.asarray(result), time.perf_counter() - start


def _nested(state: str) -> list[list[float]]:
    """For each order, the first-call times with a static and a run-time trip count, and JAX's.

    JAX cannot reverse a loop of run-time length, so both are compared with its scan.
    """
    weights, ours, theirs, rows = _WEIGHTS[state], scan, scan_jax, []
    for _ in range(_HIGHEST):
        ours, theirs = lg.grad(ours), jax.grad(theirs)
        expected, jax_seconds = _first_call(jax.jit(theirs), _POINT, weights)
        calls = [_first_call(ours, _POINT, weights, *steps) for steps in ((), (_STEPS,))]
        for found, _ in calls:
            assert_close(found, expected)
        rows.append([*(seconds for _, seconds in calls), jax_seconds])
    return rows


def _by_cauchy(function: Callable[[Any], Any], radius: float) -> np.ndarray:
    """The Taylor coefficients times powers of the radius, from values on a circle."""
    circle = _POINT + radius * np.exp(2j * np.pi * np.arange(256) / 256)
    return np.fft.fft([function(z) for z in circle]).real[: _TAYLOR_ORDER + 1] / len(circle)


def _taylor(program: Callable[..., Any], state: str) -> float:
    def function(x):
        return program(x, weights)

    weights, radius = _WEIGHTS[state], 0.2
    found, seconds = _first_call(lg.taylor, function, _POINT, _TAYLOR_ORDER)
    scales = np.cumprod([1, *(radius / np.arange(1, _TAYLOR_ORDER + 1))])
    assert_close(found * scales, _by_cauchy(function, radius))
    return seconds


def _cold(measure: Callable[..., Any], *args: Any) -> Any:
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LOOPGRAD_CACHE_DIR"] = empty
        jax.config.update("jax_enable_x64", True)
        # Neither side's first call should pay for loading its compiler.
        lg.jit(lambda x: x + 1)(1.0)
        jax.jit(lambda x: x + 1)(1.0)
        return measure(*args)


def run(rounds: int) -> bool:
    def repeated(*call: Any) -> np.ndarray:
        return np.array([in_fresh_process(_cold, *call) for _ in range(min(rounds, 3))])

    print(f"First calls of nested grad, beside JAX {jax.__version__}\n")
    print("| State | Order | Static trip count, s | Run-time trip count, s | JAX's scan, s |")
    print("|---|--:|--:|--:|--:|")
    met = []
    for state in _WEIGHTS:
        times = repeated(_nested, state)
        for order, row in enumerate(np.median(times, axis=0), 1):
            print(f"| {state} | {order} | {row[0]:.2f} | {row[1]:.2f} | {row[2]:.2f} |")
        ratio = np.median(times[:, 4, :2] / times[:, 4, 2:], axis=0).max()
        met.append(at_most(f"{state}: the first call at order 5 over JAX's", ratio, 1))
    print(f"\nFirst calls of taylor to order {_TAYLOR_ORDER}\n")
    print("| Program | State | Time, s |\n|---|---|--:|")
    for program, state in itertools.product((scan, dozen), _WEIGHTS):
        seconds = np.median(repeated(_taylor, program, state))
        print(f"| {program.__name__} | {state} | {seconds:.2f} |")
        met.append(below(f"{program.__name__}, {state}: the first call in s", seconds, 2))
    print()
    return all(met)
