"""The NPU's figures. All of them are simulated."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

import loopgrad as lg
from loopgrad import nn
from loopgrad.runtime.device.simulation import Simulation
from loopgrad.store import queries
from loopgrad.targets import registry
from measuring import SEEDS, empty_store
from thresholds import at_least
from timing import assert_close

_SIDE, _ELEMENTS = 4096, 1 << 24
_ELEMENTWISE = {
    "x + y": (lambda x, y: x + y, 2, np.float32),
    "x + y, f16": (lambda x, y: x + y, 2, np.float16),
    "x * y + z": (lambda x, y, z: x * y + z, 3, np.float32),
    "relu": (nn.relu, 1, np.float32),
    "tanh(x) * sigmoid(y)": (lambda x, y: np.tanh(x) * nn.sigmoid(y), 2, np.float32),
}
_LEARNED = [(512, 512, 512), (1024, 256, 2048), (200, 3000, 330), (2000, 96, 96)]
_UNSEEN = [(384, 768, 768), (251, 383, 509), (1024, 1024, 48)]
_TRIALS = 96


def _random(dtype: Any, *shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype)


def _factors(m: int, k: int, n: int) -> tuple[Any, Any]:
    return _random(np.float16, m, k), _random(np.float16, k, n, seed=1)


def _tune(*args: Any, **options: Any) -> lg.Tuning:
    return lg.tune(*args, progress=False, table=False, **options)


def _simulated(compiled: lg.Compiled, args: Any, expected: Any = None) -> Simulation:
    """Simulates one call. With `expected`, it also computes the result and checks it."""
    device = registry.resolve(compiled._target).open_device()
    if expected is None:
        with device.only_timing():
            return compiled.profile(*args).device.simulation
    profile = compiled.profile(*args)
    assert_close(profile.result.astype(np.float32), expected)
    return profile.device.simulation


def _single_buffered(compiled: lg.Compiled, args: Any) -> int:
    (kernel,) = lg.kernels(compiled, *args)
    lg.pin(kernel, stage=[])
    cycles = _simulated(compiled, args).cycles
    lg.unpin(kernel)
    return cycles


def _product() -> bool:
    print(f"A {_SIDE}³ product in f16\n")
    print(
        "| NPU | Untuned, cube busy | Tuned | Cycles | Gain from double buffers |\n|---|"
        + "--:|" * 4
    )
    args, met = _factors(_SIDE, _SIDE, _SIDE), True
    expected = args[0].astype(np.float32) @ args[1].astype(np.float32)
    for target in ("npu-910b", "npu-310b"):
        compiled = lg.jit(np.matmul, target=target)
        before = _simulated(compiled, args).busy["cube", "cube"]
        _tune(compiled, *args, trials=64)
        seen = _simulated(compiled, args, expected)
        busy, gain = seen.busy["cube", "cube"], _single_buffered(compiled, args) / seen.cycles
        print(
            f"| {target} | {before:.1%} | {busy:.1%} | {seen.cycles:,} | {gain:.2f} |", flush=True
        )
        met &= at_least(f"{target}: the cube's busy share", busy, 0.85)
    return met


def _elementwise() -> bool:
    print(f"\nUntuned kernels of {_ELEMENTS:,} elements\n")
    print(
        "| Kernel | npu-910b, bandwidth | Gain from double buffers | npu-310b | Gain |\n|---|"
        + "--:|" * 4
    )
    met = True
    for name, (function, count, dtype) in _ELEMENTWISE.items():
        args, cells = [_random(dtype, _ELEMENTS, seed=k) for k in range(count)], []
        for target in ("npu-910b", "npu-310b"):
            compiled = lg.jit(function, target=target)
            seen = _simulated(compiled, args, function(*args).astype(np.float32))
            assert seen.global_bytes == (count + 1) * args[0].nbytes, "an array was moved twice"
            cells += [
                f"{seen.bandwidth:.1%}",
                f"{_single_buffered(compiled, args) / seen.cycles:.2f}",
            ]
            met &= at_least(f"{name}, {target}: the share of the bandwidth", seen.bandwidth, 0.8)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return met


def _curve(shape: tuple[int, int, int], rows: queries.Rows, **options: Any) -> list[float]:
    """The best time so far after each trial on npu-310b, leaving out the default plan."""
    with empty_store():
        queries.merge(rows)
        _tune(np.matmul, *_factors(*shape), target="npu-310b", trials=_TRIALS, **options)
        (record,) = queries.trials_in(queries.dump(registry.resolve("npu-310b").machine(1)))
    return np.minimum.accumulate([trial.seconds for trial in record.trials[1:]]).tolist()


def _transfer() -> None:
    print(f"\nTrials on npu-310b to come within 2% of the best known, of at most {_TRIALS}\n")
    print("| Product | Random | Cold | After other shapes on npu-910b |\n|---|" + "--:|" * 3)
    with empty_store():
        for shape in _LEARNED:
            _tune(np.matmul, *_factors(*shape), target="npu-910b", trials=_TRIALS)
        learned = queries.dump()
    for shape in _UNSEEN:
        ways = ({}, "random"), ({}, "evolution"), (learned, "evolution")
        curves = [
            [_curve(shape, rows, search=how, seed=seed) for seed in SEEDS] for rows, how in ways
        ]
        best = min(each[-1] for listed in curves for each in listed)
        needed = (
            statistics.median(1 + sum(x > 1.02 * best for x in each) for each in listed)
            for listed in curves
        )
        cells = (f"{n:.0f}" if n <= _TRIALS else f"over {_TRIALS}" for n in needed)
        print(f"| {' x '.join(map(str, shape))} | {' | '.join(cells)} |", flush=True)


def run(rounds: int) -> bool:
    print("Simulated figures\n")
    met = [_product(), _elementwise()]
    _transfer()
    print()
    return all(met)
