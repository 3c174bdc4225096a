"""Checking and timing a candidate. This runs in a worker, since a candidate may end the process."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.driver.loading import link
from loopgrad.dtypes import finfo, is_float
from loopgrad.runtime.device.arrays import to_device
from loopgrad.runtime.executable import Executable
from loopgrad.tuning.tasks import Array, Task

_POISON = 0x7B  # Fills each byte of an output: a huge number of any type, and no valid bool.
_SAMPLE_SECONDS, _SAMPLES = 2e-4, 3
_LONG_SECONDS = 5e-3  # A run this long needs no warming up, and is a sample by itself.
_PERIOD = 100_003  # Random data repeats after this prime, so that less must be drawn.
_MOST_SIMULATED = 1 << 25  # The iterations of the largest kernel that is simulated with data.
_MAX_LOADED, _MAX_FIXTURES = 256, 4


class WrongResult(Exception):
    pass


def _allocate(wanted: Array) -> NDArray[Any]:
    size = wanted.size * np.dtype(wanted.dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[(wanted.skew - raw.ctypes.data) % 64 :][:size].view(wanted.dtype)


def _random(dtype: str, count: int, is_signed: bool, rng: np.random.Generator) -> NDArray[Any]:
    """Random values. Floats are multiples of 1/16, so sums of products are exact in any order."""
    if dtype == "bool":
        return rng.random(count) < 0.5
    numbers = rng.integers(1, 16, count) * (rng.choice([-1, 1], count) if is_signed else 1)
    return (numbers / 16 if "float" in dtype else numbers).astype(dtype)


class _Fixture:
    """A task's random arguments, and the outputs that its default plan gives for them."""

    def __init__(self, task: Task, reference: Executable) -> None:
        self._task, self._loaded = task, dict[bytes, tuple[Any, int]]()
        self._values: list[Any] = [
            _allocate(x) if isinstance(x, Array) else x.value for x in task.arguments
        ]
        pairs = zip(task.arguments, self._values, strict=True)
        self._outputs: list[Any] = [y for x, y in pairs if isinstance(x, Array) and x.is_output]
        function = link(reference, task.options, {})
        # A NaN would hide a mistake, so logarithms and roots get positive numbers.
        for is_signed in (True, False):
            self._fill(is_signed)
            self._run_poisoned(function)
            if all(np.isfinite(output).all() for output in self._outputs):
                break
        self._expected = [output.copy() for output in self._outputs]

    def _fill(self, is_signed: bool) -> None:
        rng = np.random.default_rng(0)
        for k, wanted in enumerate(self._task.arguments):
            if isinstance(wanted, Array):
                drawn = _random(wanted.dtype, min(wanted.size, _PERIOD), is_signed, rng)
                np.copyto(self._values[k], np.resize(drawn, wanted.size))
            elif wanted.value is None:
                self._values[k] = _random(wanted.dtype, 1, False, rng).item()

    def _time(self, function: Any, count: int) -> float:
        arguments = [count, *self._values]
        start = time.perf_counter()
        function.call(arguments)
        return (time.perf_counter() - start) / count

    def _run_poisoned(self, function: Any) -> float:
        for output in self._outputs:
            output.view(np.uint8).fill(_POISON)
        return self._time(function, 1)

    def _check(self, found: NDArray[Any], expected: NDArray[Any]) -> None:
        bits = f"u{found.itemsize}"
        differs = found.view(bits) != expected.view(bits)
        if not differs.any():
            return
        if is_float(found.dtype):
            shape, poison = self._task.shape, int.from_bytes([_POISON] * found.itemsize)
            is_result = expected.view(bits) != poison
            stored, found, expected = found.dtype, found.astype(float), expected.astype(float)
            scale = np.abs(expected[is_result & np.isfinite(expected)]).sum(dtype=float) / max(
                1, is_result.sum()
            )
            # A sum may have been computed in float32, whatever it is stored as.
            is_narrow = any(x.dtype.endswith(("float32", "float16")) for x in self._task.arguments)
            epsilon = float(np.finfo(np.float32 if is_narrow else stored).eps)
            tolerance = 16 * epsilon * math.sqrt(shape.size(shape.reduced))
            tolerance += 2 * float(finfo(stored).eps)
            is_close = np.isclose(
                found[differs], expected[differs], tolerance, tolerance * scale, equal_nan=True
            )
            differs[differs] = ~(is_close & is_result[differs])
        if differs.any():
            raise WrongResult(f"{np.count_nonzero(differs):,} elements differ from the reference")

    def _run_checked(self, function: Any) -> float:
        seconds = self._run_poisoned(function)
        with np.errstate(all="ignore"):
            for found, expected in zip(self._outputs, self._expected, strict=True):
                self._check(found, expected)
        return seconds

    def sample(self, candidate: Executable, cutoff: float) -> float:
        if candidate.code not in self._loaded:
            function = link(candidate, self._task.options, {})
            first = self._run_checked(function)
            if first > max(cutoff, _LONG_SECONDS):
                return first
            if len(self._loaded) >= _MAX_LOADED:
                del self._loaded[next(iter(self._loaded))]
            self._loaded[candidate.code] = function, 1
        function, count = self._loaded[candidate.code]
        # The first run wakes the threads, and brings the data into the caches as this plan does.
        while (seconds := self._time(function, count)) * count < _SAMPLE_SECONDS / 2:
            count = math.ceil(_SAMPLE_SECONDS / seconds)
        self._loaded[candidate.code] = function, count
        if seconds > _LONG_SECONDS:
            return seconds
        samples = _SAMPLES if seconds < _LONG_SECONDS / _SAMPLES else 1
        return min(seconds, *(self._time(function, count) for _ in range(samples)))


class _DeviceFixture(_Fixture):
    """The arrays stay on the device, and outputs come back only to be checked."""

    def _fill(self, is_signed: bool) -> None:
        super()._fill(is_signed)
        self._device = self._task.hardware.open_device()
        self._placed = [to_device(x, self._device) if np.ndim(x) else x for x in self._values]

    def _time(self, function: Any, count: int) -> float:
        start = self._device.clock()
        function.call([count, *self._placed])
        return (self._device.clock() - start) / count / 1e9

    def _run_poisoned(self, function: Any) -> float:
        pairs = zip(self._task.arguments, self._values, self._placed, strict=True)
        outputs = [(x, y) for kind, x, y in pairs if isinstance(kind, Array) and kind.is_output]
        for here, there in outputs:
            here.view(np.uint8).fill(_POISON)
            there[...] = here
        seconds = self._time(function, 1)
        for here, there in outputs:
            here[...] = there
        return seconds

    def _run_checked(self, function: Any) -> float:
        super()._run_checked(function)
        return self._time(function, 1)  # The driver may have compiled it in the first run.


class _SimulatorFixture(_DeviceFixture):
    """Cycles never vary. A large kernel's are counted without its data, so it is not checked."""

    def __init__(self, task: Task, reference: Executable) -> None:
        self._seconds: dict[bytes, float] = {}
        super().__init__(task, reference)

    def _run_poisoned(self, function: Any) -> float:
        shape = self._task.shape
        if shape.size(range(len(shape.extents))) <= _MOST_SIMULATED:
            return super()._run_poisoned(function)
        for output in self._outputs:
            output.fill(0)
        with self._device.only_timing():
            return self._time(function, 1)

    def sample(self, candidate: Executable, cutoff: float) -> float:
        if candidate.code not in self._seconds:
            function = link(candidate, self._task.options, {})
            self._seconds[candidate.code] = _Fixture._run_checked(self, function)
        return self._seconds[candidate.code]


def _fixture_for(task: Task, reference: Executable) -> _Fixture:
    if task.hardware.is_simulated:
        return _SimulatorFixture(task, reference)
    return (_DeviceFixture if task.hardware.has_device else _Fixture)(task, reference)


def sample_seconds(seconds: float) -> float:
    """About how long `sample` takes, for a kernel that runs for `seconds`."""
    if seconds > _LONG_SECONDS:
        runs = 1
    else:
        runs = 2 if seconds > _LONG_SECONDS / _SAMPLES else 1 + _SAMPLES
    return runs * max(seconds, _SAMPLE_SECONDS) + 2 * _SAMPLE_SECONDS


_fixtures: dict[Task, _Fixture] = {}


def sample(task: Task, reference: Executable, candidate: Executable, cutoff: float) -> float:
    """The seconds that a run takes. A candidate is checked when it is first seen.

    If that run takes longer than `cutoff`, it is the only one.
    """
    fixture = _fixtures.pop(task, None) or _fixture_for(task, reference)
    _fixtures[task] = fixture
    if len(_fixtures) > _MAX_FIXTURES:
        del _fixtures[next(iter(_fixtures))]
    return fixture.sample(candidate, cutoff)
