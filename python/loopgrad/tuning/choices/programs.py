"""A whole program that can be built, checked and timed anywhere. That is done in a worker."""

from __future__ import annotations

import dataclasses
import math
import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from loopgrad.driver import loading
from loopgrad.driver.options import CompileOptions
from loopgrad.dtypes import finfo, is_float
from loopgrad.ir.context import compiling
from loopgrad.runtime.device.arrays import DeviceArray, to_device
from loopgrad.runtime.executable import Executable, Function
from loopgrad.runtime.passing import copy_with_layout, strides_of
from loopgrad.store.plans import Plans
from loopgrad.targets import registry
from loopgrad.targets.interface import Target
from loopgrad.tuning.runner import WrongResult

_SAMPLE_SECONDS, _LONG_SECONDS = 2e-3, 0.02
_MAX_LOADED = 32


class Setting(NamedTuple):
    """A program's choices, as `choices.settings` reads them. A kernel has a plan instead."""

    text: str


@dataclass(frozen=True)
class ProgramTask:
    key: str
    default: Setting
    """What candidates are timed beside."""
    oracle: Setting
    """What their results are checked against."""
    hardware: Target
    threads: int
    text: str = field(compare=False, repr=False)
    """The traced module."""
    plans: Plans = field(compare=False, repr=False)
    memory: int
    memory_limit: int
    inputs: bytes = field(compare=False, repr=False)

    @property
    def without_inputs(self) -> ProgramTask:
        return dataclasses.replace(self, inputs=b"")

    def options(self, setting: Setting) -> CompileOptions:
        machine = registry.name_for(self.hardware), self.hardware, self.threads
        return CompileOptions(*machine, self.memory, plans=self.plans, forced=setting.text)


def pack(inputs: Sequence[Any]) -> bytes:
    """Code may be for its arguments' strides, which a pickled array would lose."""
    here = [np.asarray(x) if isinstance(x, DeviceArray) else x for x in inputs]
    return pickle.dumps([(x, strides_of(x)) for x in here], pickle.HIGHEST_PROTOCOL)


def _with_strides(array: Any, strides: tuple[int, ...] | None) -> Any:
    if strides is None or strides == strides_of(array) or not array.size:
        return array
    moves = [step * (n - 1) for step, n in zip(strides, array.shape, strict=True)]
    buffer = np.empty(1 + sum(map(abs, moves)), array.dtype)
    first = -sum(min(0, n) for n in moves)
    made = as_strided(buffer[first:], array.shape, [step * array.itemsize for step in strides])
    made[...] = array
    return made


def build(task: ProgramTask, setting: Setting) -> Executable:
    with compiling():
        return loading.executable_for(task.text, task.options(setting))


def check(found: Sequence[Any], expected: Sequence[Any], inputs: Sequence[Any] = ()) -> None:
    """Raises WrongResult unless floats agree to half the digits of the narrowest type in use."""
    given = [np.asarray(x).dtype for x in (*inputs, *expected)]
    epsilon = max((float(finfo(x).eps) for x in given if is_float(x)), default=0)
    wanted = [np.asarray(x) for x in expected]
    sizes = [np.abs(x[np.isfinite(x)]).max(initial=0) if is_float(x.dtype) else 0 for x in wanted]
    for number, (ours, theirs) in enumerate(zip(map(np.asarray, found), wanted, strict=True)):
        # A result that is 0 in exact arithmetic holds only the others' rounding errors.
        tolerance = math.sqrt(epsilon) * float(sizes[number]) + 16 * epsilon * float(max(sizes))
        if ours.shape != theirs.shape:
            raise WrongResult(f"result {number} has another shape than the untransformed one")
        if is_float(theirs.dtype):
            wide = np.float64 if theirs.itemsize > 4 else np.float32
            agrees = np.isclose(ours.astype(wide), theirs.astype(wide), 0, tolerance, True)
        else:
            agrees = ours == theirs
        if count := agrees.size - np.count_nonzero(agrees):
            raise WrongResult(f"{count:,} elements differ from the untransformed program's")


class _Fixture:
    """A task's arguments, and the results that its oracle gives for them."""

    def __init__(self, task: ProgramTask) -> None:
        self._task, hardware = task.without_inputs, task.hardware
        self._device = hardware.open_device() if hardware.has_device else None
        self._inputs = [_with_strides(*each) for each in pickle.loads(task.inputs)]
        self._placed = [self._place(x) for x in self._inputs]
        self._loaded: dict[bytes, tuple[Function, float]] = {}
        oracle = build(task, task.oracle)
        self._written = [k for k, port in enumerate(oracle.arguments) if port.update]
        self._expected = [np.array(x) for x in self._run(self._link(oracle))[1]]

    def _place(self, value: Any) -> Any:
        return to_device(value, self._device) if self._device and np.ndim(value) else value

    def _link(self, code: Executable) -> Function:
        task = self._task
        return loading.link(code, task.options(task.default), {}, task.memory_limit)

    def _run(self, function: Function) -> tuple[float, list[Any]]:
        """A call's seconds, and its results followed by the arguments that it writes."""
        given = list(self._placed)
        for k in self._written:
            given[k] = self._place(copy_with_layout(self._inputs[k]))
        clock = self._device.clock if self._device else time.perf_counter_ns
        start = clock()
        results = function.call(given)
        return max(1, clock() - start) / 1e9, [*results, *(given[k] for k in self._written)]

    def sample(self, candidate: Executable, cutoff: float) -> float:
        if candidate.code not in self._loaded:
            function = self._link(candidate)
            seconds, results = self._run(function)
            with np.errstate(all="ignore"):
                check(results, self._expected, self._inputs)
            del results
            if len(self._loaded) >= _MAX_LOADED:
                del self._loaded[next(iter(self._loaded))]
            self._loaded[candidate.code] = function, seconds
            # A first run also waits for fresh pages, or for a driver's compiler.
            if seconds > 2 * max(cutoff, _LONG_SECONDS) and not self._device:
                return seconds
        function, seconds = self._loaded[candidate.code]
        if self._task.hardware.is_simulated:
            return seconds
        times = [self._run(function)[0]]
        while sum(times) < _SAMPLE_SECONDS or (len(times) < 2 and times[0] < _LONG_SECONDS):
            times.append(self._run(function)[0])
        return min(times)


_fixtures: dict[str, _Fixture] = {}


def prepare(task: ProgramTask) -> None:
    _fixtures.clear()
    _fixtures[task.key] = _Fixture(task)


def sample(task: ProgramTask, candidate: Executable, cutoff: float) -> float | None:
    """The seconds that a call takes, or None if this process needs `prepare` first.

    A candidate is checked when it is first seen.
    """
    fixture = _fixtures.get(task.key)
    return None if fixture is None else fixture.sample(candidate, cutoff)
