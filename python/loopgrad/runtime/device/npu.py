"""A simulated NPU. Its clock counts the cycles of lib/Simulator."""

from __future__ import annotations

import base64
import json
import mmap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.errors import Error, SimulatorError
from loopgrad.runtime import _simulator
from loopgrad.runtime.device.base import Device, Launcher
from loopgrad.runtime.device.pool import Arena
from loopgrad.runtime.device.program import Program, Task
from loopgrad.runtime.device.simulation import Simulation

_RATES = """
    vector_bytes cube_f32_cycles core_bandwidth total_bandwidth local_bandwidth global_latency
    local_latency
""".split()
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Only the pages that are touched count.


class NpuSimulator(Device):
    is_simulated = True

    def __init__(self, description: Mapping[str, Any]) -> None:
        self._description, size = description, description["memory_mib"] << 20
        super().__init__(Arena(size))
        self.name = f"{description['name']} (simulated)"
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self._memory = np.frombuffer(pages, np.uint8)
        scratchpads = [description[f"{space}_bytes"] for space in _simulator.SPACES[1:]]
        rates = [description[name] for name in _RATES]
        self._simulator = _simulator.Simulator(self._memory, scratchpads, rates)
        self.cycles = 0

    def start_recording(self) -> None:
        super().start_recording()
        self.simulation = Simulation(self._description)

    def facts(self) -> dict[str, Any]:
        return dict(self._description)

    @property
    def memory_bytes(self) -> int:
        return self._memory.size

    def clock(self) -> int:
        return int(self.cycles * 1000 // self._description["clock_mhz"])

    def _write(self, address: int, data: NDArray[np.uint8]) -> None:
        self._memory[address : address + data.size] = data

    def _read(self, address: int, data: NDArray[np.uint8]) -> None:
        data[:] = self._memory[address : address + data.size]

    def copy(self, source: int, target: int, size: int) -> None:
        self._write(target, self._memory[source : source + size])

    def finish(self) -> None:
        """A launch has run by the time that it returns."""

    def _launcher(
        self, stream: _simulator.Program, task: Task, is_data_independent: bool
    ) -> Launcher:
        def launch(tiles: int, words: Sequence[int]) -> int:
            cores, seen = min(tiles, task.cores), self.simulation
            computes = not (self._only_times and is_data_independent)
            try:
                usage = self._simulator.run(
                    stream, words, cores, computes, seen._room if seen else 0
                )
            except _simulator.Fault as fault:
                raise SimulatorError(str(fault)) from None
            if seen is not None:
                seen._add(task.unit, dict(zip(_simulator.PIPES, usage[1], strict=True)), usage)
            self.cycles += usage[0]
            return cores

        return launch

    def load(self, program: Program) -> dict[str, Launcher]:
        found = {}
        for name, parts in json.loads(program.code).items():
            try:
                stream = _simulator.Program(*map(base64.b64decode, parts))
            except _simulator.Fault as fault:
                raise Error(f"cannot load {name}: {fault}") from None
            found[name] = self._launcher(stream, program.tasks[name], program.is_data_independent)
        return found


def open_device(description: Mapping[str, Any]) -> Device:
    return NpuSimulator(description)
