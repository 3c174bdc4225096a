"""Measure loopgrad beside JAX and OpenBLAS. Every result is checked before it is timed."""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad.hardware import detect
from programs import PROGRAMS
from timing import compare, once

MATMUL_SHAPES = {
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


def _assert_close(found: Any, expected: Any) -> None:
    tolerance = 1e-3 if found.dtype == np.float32 else 1e-8
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def _gradient(name: str, rounds: int) -> float:
    import jax

    import programs_jax

    function, make_arguments = PROGRAMS[name]
    args = make_arguments()
    given = jax.block_until_ready(jax.device_put(args))
    ours, peer = lg.grad(function), jax.jit(jax.grad(getattr(programs_jax, name)))
    calls = lambda: ours(*args), lambda: jax.block_until_ready(peer(*given))
    first = [once(call) for call in calls]
    _assert_close(lg.jit(function)(*args), function(*args))
    for found, expected in zip(*(jax.tree.leaves(call()) for call in calls), strict=True):
        _assert_close(found, np.asarray(expected))
    result = compare(*calls, rounds)
    times = f"{result.ours * 1e3:.2f} | {result.theirs * 1e3:.2f} | {result.speedup:.2f}"
    print(f"| {name} | {times} | {first[0]:.2f} | {first[1]:.2f} |")
    return result.speedup


def loops(names: list[str], rounds: int) -> bool:
    import jax

    # Neither side's first call should pay for loading its compiler.
    lg.jit(lambda x: x + 1)(1.0)
    jax.jit(lambda x: x + 1)(1.0)
    print(f"Gradients beside JAX {jax.__version__}\n")
    print("| Program | loopgrad, ms | JAX, ms | Speed-up | First call, s | JAX's first call, s |")
    print("|---|--:|--:|--:|--:|--:|")
    speedups = [_gradient(name, rounds) for name in names or PROGRAMS]
    median = statistics.median(speedups)
    print(f"\nMedian speed-up {median:.2f} (target 2), least {min(speedups):.2f} (target 1)\n")
    return median >= 2 and min(speedups) >= 1


def _product(kind: str, m: int, k: int, n: int, rounds: int) -> float:
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
    ours = lg.jit(lambda x, y: x @ y)
    _assert_close(ours(left, right), left @ right)
    result = compare(lambda: ours(left, right), lambda: left @ right, rounds)
    rates = (f"{2e-9 * m * k * n / seconds:.0f}" for seconds in (result.ours, result.theirs))
    print(f"| {kind} | {m} x {k} x {n} | {' | '.join(rates)} | {result.speedup:.2f} |")
    return result.speedup


def matmul(names: list[str], rounds: int) -> bool:
    from threadpoolctl import threadpool_info, threadpool_limits

    with threadpool_limits(detect.thread_count(), "blas"):
        blas = next(each for each in threadpool_info() if each["user_api"] == "blas")
        peer = f"{blas['internal_api']} {blas['version']}"
        print(f"Untuned f32 matmul beside {peer}, with its {blas.get('architecture')} kernels\n")
        print("| Kind | M x K x N | loopgrad, GFLOP/s | BLAS, GFLOP/s | Ratio |")
        print("|---|---|--:|--:|--:|")
        kinds = names or MATMUL_SHAPES
        ratios = [_product(kind, *shape, rounds) for kind in kinds for shape in MATMUL_SHAPES[kind]]
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean {mean:.2f} (target 0.8)\n")
    return mean >= 0.8


def call(_: list[str], rounds: int) -> bool:
    compiled = lg.jit(lambda x, y: np.sin(x) * y)
    _assert_close(compiled(0.5, 2.0), np.sin(0.5) * 2.0)
    times = timeit.repeat(lambda: compiled(0.5, 2.0), number=20_000, repeat=rounds)
    microseconds = statistics.median(times) / 20_000 * 1e6
    print(f"A call of a compiled scalar function takes {microseconds:.2f} us (target 5)\n")
    return microseconds < 5


SUITES: dict[str, Callable[[list[str], int], bool]] = {
    "loops": loops,
    "matmul": matmul,
    "call": call,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="run only this one")
    parser.add_argument("names", nargs="*", choices=[[], *PROGRAMS, *MATMUL_SHAPES], metavar="NAME")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(f"{detect.host().llvm_cpu}, {detect.thread_count()} threads\n")
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LOOPGRAD_CACHE_DIR"] = empty
        chosen = [options.suite] if options.suite else SUITES
        met = [SUITES[name](options.names, options.rounds) for name in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
