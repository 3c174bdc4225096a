"""Checking results, and timing two things in turn so that noise affects both alike."""

from __future__ import annotations

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SETTLE_SECONDS, _POLL_SECONDS, _MOST_POLLS = 0.15, 0.02, 100
_TURN_SECONDS = 0.05


class Comparison(NamedTuple):
    ours: float
    theirs: float
    """Median seconds for one call."""
    speedup: float
    """The median, over the rounds, of their time divided by ours."""


def assert_close(found: Any, expected: Any) -> None:
    tolerance = 1e-3 if found.dtype == np.float32 else 1e-8
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def once(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _settle() -> None:
    """Wait until the other side's worker threads have stopped spinning. TVM's take longest."""
    time.sleep(_SETTLE_SECONDS)
    for _ in range(_MOST_POLLS):
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before < _POLL_SECONDS / 4:
            return


def _turn(function: Callable[[], object], settle: bool) -> float:
    if settle:
        _settle()
    function()
    times = [once(function) for _ in range(3)]
    while sum(times) < _TURN_SECONDS:
        times.append(once(function))
    return statistics.median(times)


def compare(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int, *, settle: bool = True
) -> Comparison:
    """There is no need to `settle` if the other side has no threads."""
    pairs = [(_turn(ours, settle), _turn(theirs, settle)) for _ in range(rounds)]
    medians = (statistics.median(column) for column in zip(*pairs, strict=True))
    return Comparison(*medians, statistics.median(other / own for own, other in pairs))


def _peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def footprint(function: Callable[[], Any]) -> tuple[Any, float, float]:
    """A call's result, the MiB that it adds to the peak resident set, and its seconds (Linux)."""
    # This resets the peak. Otherwise the compiler's peak could hide the call's.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _peak_mib(), time.perf_counter()
    result = function()
    return result, _peak_mib() - before, time.perf_counter() - start


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()
