"""Measure plans on this machine, and train the shipped cost models on all measurements so far.

`collect` adds to trials.jsonl.xz, and `train` writes the models. Some of a kernel's plans are drawn
uniformly, some are near its default plan, and a shipped model chooses the rest. The data therefore
covers the whole space, its fastest regions, and the plans that the current models overrate.
"""

from __future__ import annotations

import argparse
import itertools
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import loopgrad as lg
import operators
from loopgrad import nn
from loopgrad.costmodel import files
from loopgrad.costmodel.transfer import Learner
from loopgrad.store import exchange, queries
from loopgrad.support import cores
from loopgrad.tuning import training
from loopgrad.tuning.kernels import KernelTuner
from loopgrad.tuning.tasks import Task
from measuring import TRIALS, Testbed, testbed
from operators import Case

_LEAST_SHARE = 0.08
_PRODUCTS = {
    "transposed right": (lambda a, b: a @ b.T, "mk nk"),
    "transposed left": (lambda a, b: a.T @ b, "km kn"),
    "relu layer": (lambda a, b, c: nn.relu(a @ b + c), "mk kn n"),
    "distances": (lambda a, b: np.sum((a[:, None] - b) ** 2, axis=2), "mk nk"),
}
_MEMORY_BOUND = {
    "matrix times vector": (lambda a, v: a @ v, "mn n"),
    "vector times matrix": (lambda v, a: v @ a, "m mn"),
    "squared error": (lambda a, b: np.sum((a - b) ** 2), "mn mn"),
    "column maxima": (lambda a: np.max(a, axis=0), "mn"),
    "transposed sum": (lambda a, b: a + b.T, "mn nm"),
    "gate": (lambda a, b: np.tanh(a) * nn.sigmoid(b), "mn mn"),
    "update": (lambda a, b, v: a + 0.1 * b * v, "mn mn n"),
}


class _Cases:
    """Programs of random sizes. The shapes of `operators.BENCHMARK` are held out."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def _size(self, least: int, most: int) -> int:
        """A random extent: a power of two, a multiple of 16 or any integer."""
        drawn, kind = (
            math.exp(self._rng.uniform(math.log(least), math.log(most))),
            self._rng.random(),
        )
        step = 1 if kind < 0.3 or drawn < 16 else 16
        return 1 << round(math.log2(drawn)) if kind > 0.65 else step * round(drawn / step)

    def _sizes(
        self, least_points: float, most_points: float, *ranges: tuple[int, int]
    ) -> list[int]:
        while True:
            sizes = [self._size(*each) for each in ranges]
            if least_points <= math.prod(sizes) <= most_points:
                return sizes

    def _generic(self, table: dict, sizes: list[int], letters: str) -> Case:
        name = str(self._rng.choice(list(table)))
        (function, axes), size = table[name], dict(zip(letters, sizes, strict=True))
        shapes = tuple(tuple(size[axis] for axis in each) for each in axes.split())
        return Case(
            f"{name} {sizes}", function, shapes, dtype=self._rng.choice([np.float32, np.float64])
        )

    def _convolution(self, window: int, is_depthwise: bool = False) -> Case:
        while True:
            images, channels, filters = (
                int(self._rng.choice([1, 1, 2, 4])),
                self._size(8, 256),
                self._size(16, 256),
            )
            side = int(self._rng.choice([7, 14, 20, 28, 32, 40, 48, 60, 64, 75, 112]))
            stride = 2 if side > 14 and self._rng.random() < 0.15 else 1
            filters, groups = (channels, channels) if is_depthwise else (filters, 1)
            points = images * channels * filters * (side * window / stride) ** 2 / groups
            if (5e5 < points < 1e7) if is_depthwise else (5e6 < points < 1.5e8):
                return operators.convolution(
                    images, channels, side, filters, window, stride, groups
                )

    def _round(self) -> Iterator[Case]:
        def product(least: float, most: float) -> list[int]:
            return self._sizes(least, most, *[(12, 2048)] * 3)

        def rows() -> list[int]:
            return self._sizes(2e4, 3e6, (16, 8192), (32, 4096))

        yield operators.matmul(*product(1e7, 1e8))
        yield self._convolution(3)
        yield self._generic(_MEMORY_BOUND, rows(), "mn")
        yield operators.matmul(*self._sizes(2e6, 5e7, (3, 64), *[(16, 256)] * 3))
        yield self._convolution(int(self._rng.choice([3, 3, 5])), is_depthwise=True)
        yield self._generic(_PRODUCTS, product(1e6, 5e7), "mkn")
        yield self._rng.choice([operators.softmax, operators.layer_norm, operators.stencil])(
            *rows()
        )
        yield operators.matmul(*product(2e5, 2e7))
        yield self._convolution(int(self._rng.choice([1, 3])))
        yield self._generic(_MEMORY_BOUND, rows(), "mn")
        yield operators.matmul(*self._sizes(5e7, 4e8, *[(64, 2048)] * 3))
        long = [(256, 4096), (128, 4096)]
        yield operators.matmul(*self._sizes(4e6, 6e7, *long, (4, 48)))
        yield operators.matmul(*self._sizes(4e6, 6e7, (2, 48), *long))
        inner = self._convolution(3)
        slopes = lg.grad(lambda x, w: np.sum(inner.function(x, w) ** 2), (0, 1))
        yield inner._replace(name=f"gradient of {inner.name}", function=slopes)

    def __iter__(self) -> Iterator[Case]:
        held_out = {case.shapes for case in operators.BENCHMARK}
        return (x for _ in itertools.count() for x in self._round() if x.shapes not in held_out)


def _explore(machine: Testbed, task: Task, kind: str, seed: int) -> KernelTuner:
    base = training.base_model(kind)[0] if files.shipped(kind).exists() else None
    learner = Learner(files.kind_named(kind), base, seed)
    tuner = KernelTuner(task, machine.bench, machine.rates, learner, "evolution", seed)
    space, count = tuner.space, 32 if task.shape.reduced and len(task.shape.extents) > 2 else 8
    near = tuner.search.mutate(space.encode(space.rows([task.default])).repeat(8 * count, axis=0))
    drawn = space.sample(np.random.default_rng(seed), count)
    tuner.step(16, 0, math.inf)  # The model's first choices, before it has seen this kernel.
    for points in (drawn, near[space.contains(near)]):
        tuner.pending += [*dict.fromkeys(space.plans(space.decode(points)))][:count]
    tuner.pending = [*dict.fromkeys(tuner.pending)]
    for progress in np.linspace(0, 1, 3 * count // 16 + 1):
        tuner.step(16, progress, math.inf)
        learner.learn([tuner.search.group] if tuner.search.group else [])
    return tuner


def collect(target: str, threads: int, seconds: float, seed: int, only: str) -> None:
    if TRIALS.exists():
        queries.merge(exchange.read([TRIALS])[0])
    end, rng = time.monotonic() + seconds, np.random.default_rng(seed)
    with testbed(target, threads) as machine:
        cases = itertools.takewhile(lambda _: time.monotonic() < end, _Cases(seed))
        for case in (each for each in cases if re.search(only, each.name)):
            for task in machine.tasks(case, _LEAST_SHARE):
                tuner = _explore(machine, task, str(rng.choice(files.KINDS)), seed)
                failures = {each.failure for each in tuner.trials.values()} - {None}
                gain = tuner.trials[task.default].seconds / tuner.best if tuner.trials else 1
                print(f"{case.name}: {len(tuner.trials)} plans, {gain:.2f}", *failures, flush=True)
    TRIALS.write_bytes(exchange.to_bytes(queries.dump(), TRIALS))


def train() -> None:
    records = queries.trials_in(exchange.read([TRIALS])[0])
    for kind in files.KINDS:
        files.write(training.train(records, kind, seed=0), files.shipped(kind))
    print(
        f"Trained on {sum(len(each.trials) for each in records):,} trials of {len(records)} kernels"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("collect", "train"))
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int, default=cores.thread_count())
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="a new one gives new shapes")
    parser.add_argument("--only", default="", metavar="REGEX", help="of the programs' names")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty:
        os.environ["LOOPGRAD_CACHE_DIR"] = empty
        if options.action == "collect":
            collect(options.target, options.threads, options.seconds, options.seed, options.only)
        else:
            train()


if __name__ == "__main__":
    main()
