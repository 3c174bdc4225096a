"""All that decides a program's code, besides the program."""

from __future__ import annotations

from dataclasses import dataclass, field

from loopgrad.hardware import detect, machine
from loopgrad.hardware.description import Cpu, Description
from loopgrad.hardware.machine import AnyMachine
from loopgrad.store import plans
from loopgrad.store.plans import Plans


@dataclass(frozen=True)
class CompileOptions:
    name: str
    hardware: Description
    threads: int
    memory: int = 0
    """The budget of the gradients that have none, or 0 if they store all that they need."""
    is_profiled: bool = False
    is_exported: bool = False
    """Whether a CPU's code must be one object file."""
    plans: Plans = field(default_factory=Plans)

    @staticmethod
    def named(name: str) -> CompileOptions:
        hardware = detect.resolve(name)
        return CompileOptions.of(
            hardware, detect.thread_count() if isinstance(hardware, Cpu) else 1, name
        )

    @staticmethod
    def of(hardware: Description, threads: int, name: str | None = None) -> CompileOptions:
        stored = plans.stored(machine.of(hardware, threads))
        return CompileOptions(name or detect.name_for(hardware), hardware, threads, plans=stored)

    @property
    def machine(self) -> AnyMachine:
        return machine.of(self.hardware, self.threads)

    @property
    def option(self) -> str:
        return f'target="{self.name}"'
