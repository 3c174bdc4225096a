"""Twelve kernels after 30 s of tuning each, beside the faster of OpenBLAS and PyTorch."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import loopgrad as lg
import operators
from loopgrad.support import cores
from measuring import SEEDS, empty_store
from thresholds import at_least
from timing import assert_close, compare

SECONDS = 30


def _peer(case: operators.Case, args: list[np.ndarray]) -> tuple[str, Callable[[], object]]:
    in_torch = functools.partial(case.in_torch, torch, *map(torch.from_numpy, args))
    if case.function is operators.product:
        in_blas = functools.partial(np.matmul, *args, out=np.matmul(*args))
        if compare(in_blas, in_torch, 3).speedup > 1:
            return "OpenBLAS", in_blas
    return "PyTorch", in_torch


def _row(case: operators.Case, rounds: int) -> tuple[float, float]:
    args, compiled = case.arguments(), lg.jit(case.function, dynamic=False)
    name, peer = _peer(case, args)

    def ratio() -> tuple[float, float]:
        assert_close(compiled(*args), np.asarray(peer()))
        found = compare(lambda: compiled(*args), peer, rounds)
        return found.speedup, found.theirs

    ratios, runs = [], []
    for seed in SEEDS:
        with empty_store():
            runs.append(
                lg.tune(compiled, *args, seconds=SECONDS, seed=seed, progress=False, table=False)
            )
            ratios.append(ratio()[0])
    # Time the default plan last, since earlier work changes what the peer's allocations cost.
    with empty_store():
        untuned, seconds = ratio()
    trials, gain = (
        statistics.median(getattr(x, key) for x in runs) for key in ("trials", "speedup")
    )
    share = max(each.trials / each.scored for each in runs)
    figures = 1e3 * seconds, untuned, statistics.median(ratios), min(ratios), gain
    longest = max(each.seconds for each in runs)
    print(f"| {case.name} | {name} |", *(f"{x:.2f} |" for x in figures), end=" ")
    print(f"{trials:.0f} | {share:.1%} | {longest:.1f} |", flush=True)
    return untuned, statistics.median(ratios)


def run(rounds: int) -> bool:
    torch.set_num_threads(cores.thread_count())
    print(f"Tuned for {SECONDS} s with {len(SEEDS)} seeds, beside PyTorch {torch.__version__}\n")
    print(
        "| Kernel | Peer | Its ms | Untuned | Tuned | Worst seed | Own gain | Trials "
        "| Measured | Longest run, s |"
    )
    print("|---|---|" + "--:|" * 8)
    with threadpool_limits(cores.thread_count(), "blas"):
        untuned, tuned = zip(
            *(_row(case, min(rounds, 5)) for case in operators.BENCHMARK), strict=True
        )
    before, after = map(statistics.geometric_mean, (untuned, tuned))
    print(
        f"\nThe geometric mean is {before:.2f} untuned and {after:.2f} tuned. "
        f"The least tuned speed-up is {min(tuned):.2f}.\n"
    )
    met = [
        at_least("the mean tuned speed-up", after, 1),
        at_least("the least tuned speed-up", min(tuned), 0.8),
    ]
    return all(met)
