"""What decides how fast a plan runs: the hardware, the threads, and the rates that they reach."""

from __future__ import annotations

from typing import NamedTuple

from loopgrad.hardware.description import Hardware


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

    @staticmethod
    def of(hardware: Hardware, threads: int) -> Machine:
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


class Rates(NamedTuple):
    """Measured with all threads, per second. They are the roofs of the roofline."""

    flops: float
    """In float32."""
    cache_bytes: float
    """From the second cache."""
    memory_bytes: float

    def least_seconds(self, machine: Machine, flops: float, itemsize: int, moved: int) -> float:
        fits = moved <= machine.l2_bytes * machine.threads
        bandwidth = self.cache_bytes if fits else self.memory_bytes
        return max(flops * itemsize / 4 / self.flops, moved / bandwidth)
