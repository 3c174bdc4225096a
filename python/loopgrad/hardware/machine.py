"""What decides how fast a plan runs: the hardware, the threads, and the rates that they reach."""

from __future__ import annotations

import json
from dataclasses import astuple, fields
from typing import NamedTuple
from urllib.parse import quote, unquote

from loopgrad.hardware.description import Cpu, Description
from loopgrad.hardware.devices import Accelerator, Gpu, Npu
from loopgrad.hardware.fields import build


class Machine(NamedTuple):
    """Its text is the key under which trials and plans are stored."""

    architecture: str
    cpu: str
    vector_bytes: int
    vector_registers: int
    fma: int
    l1_bytes: int
    l2_bytes: int
    threads: int

    @property
    def accelerator(self) -> None:
        return None

    @staticmethod
    def of(hardware: Cpu, threads: int) -> Machine:
        vectors = hardware.vector_bytes, hardware.vector_registers, int(hardware.fma)
        caches = hardware.l1_bytes, hardware.l2_bytes
        return Machine(hardware.architecture, hardware.llvm_cpu, *vectors, *caches, threads)

    @staticmethod
    def parse(key: str) -> Machine:
        """Raises ValueError if it is not a key."""
        parts = key.split("/")
        if len(parts) != len(Machine._fields) or not all(n.isdecimal() for n in parts[2:]):
            raise ValueError(f"{key!r} does not name a machine")
        machine = Machine._make([*parts[:2], *map(int, parts[2:])])
        if not all(machine._replace(fma=1)) or max(machine[2:]) > 1 << 40:
            raise ValueError(f"{key!r} does not name a machine")
        return machine

    def __str__(self) -> str:
        return "/".join(map(str, self))

    @property
    def label(self) -> str:
        return f"{self.cpu}, {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def cached_bytes(self) -> int:
        return self.l2_bytes * self.threads


class DeviceMachine(NamedTuple):
    """Its text is the description's values, in order."""

    accelerator: Accelerator

    @staticmethod
    def parse(key: str) -> DeviceMachine:
        kind, parts = _FAMILIES[key.partition("/")[0]], map(unquote, key.split("/"))
        if key.count("/") >= len(fields(kind)):
            raise ValueError(f"{key!r} does not name a machine")
        pairs = zip(fields(kind), parts, strict=False)
        return DeviceMachine(
            build(kind, {x.name: y if x.type == "str" else json.loads(y) for x, y in pairs})
        )

    def __str__(self) -> str:
        values = astuple(self.accelerator)
        return "/".join(quote(x, safe="") if isinstance(x, str) else json.dumps(x) for x in values)

    @property
    def label(self) -> str:
        return self.accelerator.name + ", simulated" * isinstance(self.accelerator, Npu)

    @property
    def cached_bytes(self) -> int:
        return self.accelerator.l2_bytes


AnyMachine = Machine | DeviceMachine
_FAMILIES: dict[str, type[Accelerator]] = {"gpu": Gpu, "npu": Npu}


def of(hardware: Description, threads: int) -> AnyMachine:
    return Machine.of(hardware, threads) if isinstance(hardware, Cpu) else DeviceMachine(hardware)


def parse(key: str) -> AnyMachine:
    """Raises ValueError if it is not a key."""
    return (DeviceMachine if key.partition("/")[0] in _FAMILIES else Machine).parse(key)


class Rates(NamedTuple):
    """Measured with all threads, per second. They are the roofs of the roofline."""

    flops: float
    """In float32."""
    cache_bytes: float
    """From the second cache."""
    memory_bytes: float

    def least_seconds(self, machine: AnyMachine, flops: float, itemsize: int, moved: int) -> float:
        fits = moved <= machine.cached_bytes
        bandwidth = self.cache_bytes if fits else self.memory_bytes
        return max(flops * itemsize / 4 / self.flops, moved / bandwidth)
