"""What the NPU's simulator saw of a call."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loopgrad.support.files import write_whole

_MAX_EVENTS = 200_000
_CUBE_PIPES = "mte1", "cube", "fix"
_VECTOR_PIPES = "vector", "mte3"


class Simulation:
    """Every figure here is simulated."""

    cycles: int
    global_bytes: int
    """Moved to and from global memory, in whole bursts."""
    instructions: Counter[str]
    """For each pipe, in all cores."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        self._description = description
        self.cycles = self.global_bytes = 0
        self.instructions = Counter()
        self._busy: dict[tuple[str, str], float] = {}
        self._events: list[tuple[str, int, str, str, float, float]] = []

    @property
    def _room(self) -> int:
        return _MAX_EVENTS - len(self._events)

    def _add(self, unit: str, busy: Mapping[str, float], usage: tuple[Any, ...]) -> None:
        cycles, _, counts, moved, events = usage
        for (pipe, spent), count in zip(busy.items(), counts, strict=True):
            if pipe not in (_VECTOR_PIPES if unit == "cube" else _CUBE_PIPES):
                self._busy[unit, pipe] = self._busy.get((unit, pipe), 0) + spent
                self.instructions[pipe] += count
        self._events += [
            (unit, core, pipe, name, self.cycles + start, n)
            for core, pipe, name, start, n in events
        ]
        self.cycles += cycles
        self.global_bytes += moved

    @property
    def busy(self) -> dict[tuple[str, str], float]:
        """Each pipe's share of the cycles, as a mean over all the cores of a kind."""
        return {
            (unit, pipe): spent / (self._description[f"{unit}_cores"] * max(1, self.cycles))
            for (unit, pipe), spent in self._busy.items()
        }

    @property
    def bandwidth(self) -> float:
        """The share of what global memory could have moved."""
        chip = self._description
        cores = max(chip["cube_cores"], chip["vector_cores"])
        most = min(chip["total_bandwidth"], cores * chip["core_bandwidth"])
        return float(self.global_bytes / (most * max(1, self.cycles)))

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the first 200,000 instructions as JSON that Perfetto opens."""
        scale, numbers = 1 / self._description["clock_mhz"], dict[object, int]()
        events: list[dict[str, Any]] = []

        def number(key: object, kind: str, name: str, **place: int) -> int:
            if key not in numbers:
                numbers[key] = len(numbers) + 1
                own = {"pid" if kind == "process" else "tid": numbers[key]}
                events.append(
                    {"ph": "M", "name": f"{kind}_name", "args": {"name": name}, **own, **place}
                )
            return numbers[key]

        for unit, core, pipe, name, start, cycles in self._events:
            process = number((unit, core), "process", f"{unit} core {core} (simulated)")
            thread = number((unit, core, pipe), "thread", pipe, pid=process)
            times = {"ts": start * scale, "dur": cycles * scale}
            events.append({"ph": "X", "name": name, "pid": process, "tid": thread, **times})
        write_whole(Path(path), json.dumps({"traceEvents": events}).encode())

    def __repr__(self) -> str:
        lines = [f"Simulated: {self.cycles:,} cycles, {self.bandwidth:.0%} of the bandwidth"]
        for unit in dict.fromkeys(unit for unit, _ in self._busy):
            shares = (f"{pipe} {x:.0%}" for (own, pipe), x in self.busy.items() if own == unit)
            lines.append(f"Busy on {unit} cores: {', '.join(shares)}")
        return "\n".join(lines)
