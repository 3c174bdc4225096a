"""Measuring a program's kernels one at a time, to train cost models or to evaluate the search."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from loopgrad.driver.options import CompileOptions
from loopgrad.store import plans
from loopgrad.targets import registry
from loopgrad.targets.interface import Rates
from loopgrad.tuning import rates
from loopgrad.tuning.bench import LocalBench
from loopgrad.tuning.extraction import Program
from loopgrad.tuning.tasks import Task
from operators import Case

SEEDS = range(5)
TRIALS = Path(__file__).with_name("trials.jsonl.xz")
"""The measurements that the shipped models are trained on."""


@contextlib.contextmanager
def empty_store() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, LOOPGRAD_CACHE_DIR=empty),
    ):
        plans.revision += 1
        yield


class Testbed(NamedTuple):
    bench: LocalBench
    rates: Rates

    def tasks(self, case: Case, least_share: float = 0.0) -> list[Task]:
        """The case's kernels that take at least this share of its time, the slowest first."""
        machine = self.bench.hardware, self.bench.threads
        program = Program(case.function, tuple(case.arguments()), CompileOptions.of(*machine))
        uses = program.extract_tasks(*machine)
        least = least_share * sum(use.seconds for use in uses)
        return [use.task for use in uses if use.task and use.seconds >= least]


@contextlib.contextmanager
def testbed(target: str, threads: int) -> Iterator[Testbed]:
    with contextlib.closing(LocalBench(registry.resolve(target), threads)) as bench:
        yield Testbed(bench, rates.measure(bench, math.inf))
