"""Single Fourier transforms, called from Python, beside `scipy.fft`."""

from __future__ import annotations

import statistics

import numpy as np
import scipy.fft

import loopgrad as lg
from thresholds import at_most
from timing import assert_close, compare

_CASES = {
    "Powers of two": [("fft", (256,)), ("fft", (16384,)), ("fft", (2**20,)), ("rfft", (4096,))],
    "Smooth": [("fft", (1000,)), ("fft", (3**9,)), ("irfft", (24001,))],
    "Prime": [("fft", (1009,)), ("fft", (65537,)), ("rfft", (10007,))],
    "Two axes": [("fft2", (64, 64)), ("fft2", (512, 512)), ("rfft2", (360, 480))],
}
_MOST_ROUNDS = 5


def _ratio(kind: str, name: str, shape: tuple[int, ...], rounds: int) -> float:
    rng, theirs = np.random.default_rng(0), getattr(scipy.fft, name)
    x = rng.normal(size=shape) + (0 if name.startswith("r") else 1j * rng.normal(size=shape))
    ours = lg.jit(lambda x: theirs(x), dynamic=False)
    assert_close(ours(x), theirs(x))
    found = compare(lambda: ours(x), lambda: theirs(x), min(rounds, _MOST_ROUNDS))
    times = f"{found.ours * 1e6:,.1f} | {found.theirs * 1e6:,.1f}"
    size, ratio = "x".join(map(str, shape)), 1 / found.speedup
    print(f"| {kind} | `{name}` | {size} | {times} | {ratio:.2f} |")
    return ratio


def run(rounds: int) -> bool:
    print(f"Transforms in float64, beside SciPy {scipy.__version__}\n")
    print("| Lengths | Function | Input | loopgrad, µs | SciPy, µs | Ratio |")
    print("|---|---|---|--:|--:|--:|")
    ratios = [_ratio(kind, *case, rounds) for kind, cases in _CASES.items() for case in cases]
    mean = statistics.geometric_mean(ratios)
    print(f"\nThe geometric mean of the ratios is {mean:.2f}.\n")
    return at_most("the geometric mean of the times over SciPy's", mean, 1.2)
