"""What the runtime needs of a device. A device runs its work in order, as one queue."""

from __future__ import annotations

import abc
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.errors import Error
from loopgrad.runtime.device.pool import Pool, Source
from loopgrad.runtime.device.program import Program
from loopgrad.runtime.device.simulation import Simulation
from loopgrad.runtime.device.use import DeviceUse

Launcher = Callable[[int, Sequence[int]], int]
"""Takes a count of tiles and a task's arguments. Returns how many blocks or cores run it."""


@dataclass
class Traffic:
    """What has passed between the host and a device."""

    uploads: int = 0
    downloads: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    launches: Counter[tuple[int, int]] = field(default_factory=Counter)
    """By their blocks or cores, and the threads of each."""


class Device(abc.ABC):
    name: str
    is_simulated = _only_times = False
    simulation: Simulation | None = None
    """Where a simulator's launches are recorded."""
    dlpack: tuple[int, int] | None = None
    """DLPack's name for it, if other libraries can use its addresses."""

    def __init__(self, source: Source) -> None:
        self.pool, self.traffic = Pool(source), Traffic()
        self.lock = threading.RLock()
        """Hold this lock while you use the device."""

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """The array must be dense."""
        if array.size:
            self.traffic.uploads += 1
            self.traffic.uploaded_bytes += array.nbytes
            self._write(address, array.reshape(-1).view(np.uint8))

    def download(self, address: int, shape: Sequence[int], dtype: Any) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        if array.size:
            self.traffic.downloads += 1
            self.traffic.downloaded_bytes += array.nbytes
            self._read(address, array.reshape(-1).view(np.uint8))
        return array

    def clock(self) -> int:
        """Nanoseconds, once all work is done."""
        self.finish()
        return time.perf_counter_ns()

    def start_recording(self) -> None:
        self.traffic, self.pool.peak = Traffic(), self.pool.held

    def stop_recording(self) -> DeviceUse:
        counts: dict[str, Any] = vars(self.traffic) | {"launches": dict(self.traffic.launches)}
        seen, self.simulation = self.simulation, None
        return DeviceUse(self.name, **counts, peak_bytes=self.pool.peak, simulation=seen)

    @contextlib.contextmanager
    def only_timing(self) -> Iterator[None]:
        """Lets a simulator skip the data of programs whose cycles do not depend on it."""
        with self.lock:
            before, self._only_times = self._only_times, True
            try:
                yield
            finally:
                self._only_times = before

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes the device usable from this thread, and then restores the one that was."""
        yield

    def hold_until_idle(self, array: object) -> None:  # noqa: B027
        """Keep an array's memory from reuse while another library's stream may still read it."""

    @abc.abstractmethod
    def facts(self) -> dict[str, Any]:
        """The properties that the driver reports, under the names of a description's fields."""

    @property
    @abc.abstractmethod
    def memory_bytes(self) -> int: ...

    @abc.abstractmethod
    def _write(self, address: int, data: NDArray[np.uint8]) -> None: ...

    @abc.abstractmethod
    def _read(self, address: int, data: NDArray[np.uint8]) -> None: ...

    @abc.abstractmethod
    def copy(self, source: int, target: int, size: int) -> None: ...

    @abc.abstractmethod
    def finish(self) -> None: ...

    @abc.abstractmethod
    def load(self, program: Program) -> dict[str, Launcher]:
        """Raises Error if the program was compiled for more than this device has."""


def require_fit(gpu: Device, program: Program, *, needs_f64: bool = False) -> None:
    facts = gpu.facts()
    threads = max((task.threads for task in program.tasks.values()), default=0)
    for key, needed in (("max_threads", threads), ("shared_bytes", program.areas["shared"])):
        if needed > facts[key]:
            raise Error(f"this code needs {key} = {needed}, and the {gpu.name} has {facts[key]}")
    if facts.get("plain_barriers") and not program.hardware["plain_barriers"]:
        raise Error(f"the driver of the {gpu.name} needs code for plain_barriers = true")
    if needs_f64 and not facts["has_f64"]:
        raise Error(f"this code needs float64, which the {gpu.name} lacks")
