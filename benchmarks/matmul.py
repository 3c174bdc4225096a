"""Untuned f32 matmul, beside NumPy's BLAS on the same number of threads."""

from __future__ import annotations

import statistics

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import loopgrad as lg
from loopgrad.support import cores
from thresholds import at_least
from timing import assert_close, compare

SHAPES = {
    "square": [
        (128, 128, 128),
        (256, 256, 256),
        (512, 512, 512),
        (1024, 1024, 1024),
        (2048, 2048, 2048),
    ],
    "skinny": [
        (16, 1024, 1024),
        (1024, 1024, 16),
        (1024, 16, 1024),
        (64, 4096, 64),
        (4096, 256, 64),
    ],
    "prime": [
        (97, 101, 103),
        (251, 383, 509),
        (509, 521, 523),
        (1009, 1013, 1019),
        (31, 2003, 997),
    ],
}


def _product(kind: str, m: int, k: int, n: int, rounds: int) -> float:
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
    ours = lg.jit(lambda x, y: x @ y, dynamic=False)
    assert_close(ours(left, right), left @ right)
    out = left @ right  # BLAS reuses its output array, so it pays for no page faults.
    result = compare(lambda: ours(left, right), lambda: np.matmul(left, right, out=out), rounds)
    rates = (f"{2e-9 * m * k * n / seconds:.0f}" for seconds in (result.ours, result.theirs))
    print(f"| {kind} | {m} x {k} x {n} | {' | '.join(rates)} | {result.speedup:.2f} |")
    return result.speedup


def run(rounds: int) -> bool:
    with threadpool_limits(cores.thread_count(), "blas"):
        blas = next(each for each in threadpool_info() if each["user_api"] == "blas")
        peer = f"{blas['internal_api']} {blas['version']}"
        print(f"Untuned f32 matmul beside {peer}, with its {blas.get('architecture')} kernels\n")
        print("| Kind | M x K x N | loopgrad, GFLOP/s | BLAS, GFLOP/s | Ratio |")
        print("|---|---|--:|--:|--:|")
        ratios = [_product(kind, *shape, rounds) for kind in SHAPES for shape in SHAPES[kind]]
    mean = statistics.geometric_mean(ratios)
    print(f"\nThe geometric mean of the ratios is {mean:.2f}.\n")
    return at_least("the geometric mean", mean, 0.8)
