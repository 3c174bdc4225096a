"""lib/Bindings/SimulatorModule.cpp"""

from collections.abc import Sequence
from typing import Any, TypeAlias

_Event: TypeAlias = tuple[int, str, str, float, float]

PIPES: list[str]
SPACES: list[str]
OPCODES: list[str]
FUNCTIONS: list[str]
IMMEDIATES: int
REGISTERS: int

class Fault(Exception): ...

class Program:
    def __init__(self, instructions: bytes, registers: bytes, /) -> None: ...

class Simulator:
    def __init__(
        self, memory: Any, scratchpads: Sequence[int], rates: Sequence[int], /
    ) -> None: ...
    def run(
        self, program: Program, words: Sequence[int], cores: int, computes: bool, max_events: int, /
    ) -> tuple[int, list[float], list[int], int, list[_Event]]: ...
