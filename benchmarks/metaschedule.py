"""TVM MetaSchedule's result after 256 trials, beside ours after a tenth of its time."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import loopgrad as lg
import operators
from loopgrad.support import cores
from loopgrad.targets import registry
from measuring import SEEDS, empty_store
from thresholds import at_least
from timing import assert_close, compare, in_fresh_process

CASES = [operators.BENCHMARK[k] for k in (1, 3, 5)]
TRIALS = 256
# A virtual machine's two cores sometimes share one physical core for a whole round.
_LEAST_ROUNDS = 15


def _definition(shapes: tuple[tuple[int, ...], ...]) -> Any:
    from tvm import te, topi

    x, w = (te.placeholder(shape, "float32") for shape in shapes)
    y = (
        topi.matmul(x, w)
        if len(x.shape) == 2
        else topi.nn.conv2d_nchw(x, w, 1, shapes[1][-1] // 2, 1)
    )
    return te.create_prim_func([x, w, y])


def _tune(shapes: tuple[tuple[int, ...], ...], cpu: str, threads: int, library: str) -> float:
    """Writes the best schedule's code. Returns the seconds that tuning took."""
    import tvm
    import tvm.s_tir.tensor_intrin  # Tuning needs this slow import, which is not timed.
    from tvm.s_tir import meta_schedule

    def build(module: Any, target: Any, _: Any) -> Any:
        # TVM's default builder also imports the intrinsics, which takes a minute in each worker.
        from tvm.driver import build
        from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

        return build(
            RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target
        )

    function = _definition(shapes)
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": threads})
    builder = meta_schedule.builder.LocalBuilder(max_workers=threads, f_build=build)
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)  # Silence TVM's log.
        start = time.perf_counter()
        database = meta_schedule.tune_tir(
            function, target, folder, TRIALS, builder=builder, num_tuning_cores=threads, seed=0
        )
        seconds = time.perf_counter() - start
        best = meta_schedule.tir_integration.compile_tir(database, function, target)
    tvm.driver.build(best.mod, target=target).export_library(library)
    return seconds


def _tune_all(libraries: list[str]) -> list[float]:
    machine = registry.host().llvm_cpu, cores.thread_count()
    return [_tune(x.shapes, *machine, path) for x, path in zip(CASES, libraries, strict=True)]


def _row(case: operators.Case, library: str, seconds: float, rounds: int) -> bool:
    import tvm

    args, compiled = case.arguments(), lg.jit(case.function, dynamic=False)
    peer = tvm.runtime.load_module(library)["main"]
    expected = case.function(*args)
    tensors = [tvm.runtime.tensor(each) for each in (*args, np.zeros_like(expected))]
    peer(*tensors)
    assert_close(tensors[-1].numpy(), expected)
    results = []
    for seed in SEEDS:
        with empty_store():
            lg.tune(compiled, *args, seconds=seconds / 10, seed=seed, progress=False, table=False)
            assert_close(compiled(*args), expected)
            results.append(compare(lambda: compiled(*args), lambda: peer(*tensors), rounds))
    ours, theirs, speedup = map(statistics.median, zip(*results, strict=True))
    worst = min(each.speedup for each in results)
    print(
        f"| {case.name} | {seconds:.0f} | {1e3 * theirs:.2f} | {seconds / 10:.0f} "
        f"| {1e3 * ours:.2f} | {speedup:.2f} | {worst:.2f} |",
        flush=True,
    )
    return at_least(f"{case.name}: the speed-up", speedup, 1)


def run(rounds: int) -> bool:
    os.environ["TVM_NUM_THREADS"] = str(cores.thread_count())
    print(f"Beside TVM's MetaSchedule after {TRIALS} trials\n")
    print(
        "| Kernel | TVM's tuning, s | Its result, ms | Our tuning, s | Our result, ms "
        "| Speed-up | Worst seed |"
    )
    print("|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        libraries = [str(Path(folder, f"{k}.so")) for k in range(len(CASES))]
        tuned = zip(CASES, libraries, in_fresh_process(_tune_all, libraries), strict=True)
        met = [_row(*each, max(rounds, _LEAST_ROUNDS)) for each in tuned]
    print()
    return all(met)
