"""Run a short example that fits a simulation to data."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad.cli.samples import Array, as_user_code

TRUTH = (0.03, -4.0)
GUESS = (0.01, 0.0)
_TOLERANCE = 1e-5
_MAX_ITERATIONS = 200


def _differences(function: Callable[[Array], Any], x: Array, step: float = 1e-7) -> Array:
    moves = step * np.eye(len(x))
    return np.array([(function(x + move) - function(x - move)) / (2 * step) for move in moves])


def _seconds(function: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def _minimize(
    evaluate: Callable[[Array], tuple[float, Array]],
    x: Array,
    report: Callable[[int, float, Array], None],
) -> tuple[Array, float, int]:
    """BFGS with backtracking. Gives the minimum, its value and the number of iterations."""
    value, gradient = evaluate(x)
    inverse = np.diag([1e-6, 1e-1])  # Drag is in hundredths, and wind in units.
    for iteration in range(_MAX_ITERATIONS):
        report(iteration, value, x)
        if value < 1e-12:
            break
        step = -inverse @ gradient
        while not (x + step)[0] > 0 or evaluate(x + step)[0] > value + 1e-4 * (gradient @ step):
            step /= 2
        x, previous = x + step, gradient
        value, gradient = evaluate(x)
        change = gradient - previous
        if (curvature := step @ change) > 0:
            turn = np.eye(len(x)) - np.outer(step, change) / curvature
            inverse = turn @ inverse @ turn.T + np.outer(step, step) / curvature
    return x, value, iteration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo has no arguments of its own."""


def main(arguments: argparse.Namespace) -> int:
    def say(text: str = "") -> None:
        if not arguments.json:
            print(text, flush=True)

    model = as_user_code()
    angles = np.radians(np.linspace(20, 160, 8))
    throws = 25 * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    say(f"A ball is thrown {len(throws)} times. From where it lands, find its drag and the wind.")
    say("The model is plain NumPy, and steps `while position[1] > 0`.\n")
    observed = np.array([model.landing(*TRUTH, throw) for throw in throws])
    guess, compiled = np.array(GUESS), lg.value_and_grad(model.misfit)

    def evaluate(x: Array) -> Any:
        return compiled(x, throws, observed)

    first_call = _seconds(lambda: evaluate(guess))
    say(f"Compiled the gradient in {first_call:.2f} s.")
    gradient = evaluate(guess)[1]
    expected = _differences(lambda x: model.misfit(x, throws, observed), guess)
    error = float(np.max(np.abs(gradient / expected - 1)))
    say(f"  loopgrad           {gradient[0]:14.6f} {gradient[1]:12.6f}")
    say(f"  NumPy differences  {expected[0]:14.6f} {expected[1]:12.6f}   (within {error:.0e})\n")
    if not error < _TOLERANCE:
        raise lg.Error(f"the gradient is {gradient}, but central differences give {expected}")

    def report(iteration: int, value: float, x: Array) -> None:
        if iteration % 2 == 0:
            say(f"  {iteration:>5} {value:10.2e} {x[0]:10.5f} {x[1]:10.4f}")

    say(f"  {'step':>5} {'misfit':>10} {'drag':>10} {'wind':>10}")
    fitted, value, iterations = _minimize(evaluate, guess, report)
    say(f"  {'fit':>5} {value:10.2e} {fitted[0]:10.5f} {fitted[1]:10.4f}")
    say(f"  {'truth':>5} {'':10} {TRUTH[0]:10.5f} {TRUTH[1]:10.4f}\n")

    ours = _seconds(lambda: evaluate(fitted), repeats=20)
    theirs = _seconds(lambda: model.misfit(fitted, throws, observed), repeats=2)
    say(f"NumPy, the value alone        {theirs * 1e3:8.2f} ms")
    say(f"loopgrad, value and gradient  {ours * 1e3:8.2f} ms   ({theirs / ours:.0f} times as fast)")
    if arguments.json:
        names = "drag", "wind"
        summary = {
            "fitted": dict(zip(names, fitted.tolist(), strict=True)),
            "truth": dict(zip(names, TRUTH, strict=True)),
            "misfit": float(value),
            "iterations": iterations,
            "gradient_error": error,
            "compile_seconds": first_call,
            "gradient_seconds": ours,
            "numpy_value_seconds": theirs,
        }
        print(json.dumps(summary, indent=2))
    return 0
