"""A compiled program for an accelerator, as plain data. Artifacts store it."""

from __future__ import annotations

import base64
import json
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from loopgrad.runtime.executable import MAX_NOTES

FILE_NAME = "program.json"
"""Of a program in an artifact."""
WORD = 8
HEADER_BYTES = WORD * (1 + MAX_NOTES)
"""The area "cells" holds the scalar slots. It starts with a status word and that check's notes.

The status is 0 until a check fails.
"""
_INDEPENDENCE_KEY = "is_oblivious"  # What the stored format calls `is_data_independent`.


def status_of(check: int) -> int:
    return check + (check >= 0)


def check_of(status: int) -> int:
    return status - (status > 0)


class Task(NamedTuple):
    words: int
    threads: int = 1
    """Of each block of a GPU."""
    unit: str = ""
    cores: int = 0
    """The kind of an NPU's cores that run it, and the most that do."""


@dataclass(frozen=True)
class Program:
    hardware: dict[str, Any]
    """The description that it was compiled for."""
    host: str
    """Python source. Its functions take a `Call` first."""
    code: str
    """The tasks: OpenCL C, PTX, or JSON with an NPU's instruction streams."""
    tasks: dict[str, Task]
    constants: bytes
    areas: dict[str, int]
    """The bytes of "cells" (the scalar slots), "stack", "counters", and a GPU's "shared"."""
    tapes: list[tuple[int, int]]
    """For each tape, its group and the bytes of an entry. A group's tapes grow together."""
    is_data_independent: bool
    """Whether no address and no branch depends on an array's content."""

    def to_bytes(self) -> bytes:
        constants = base64.b64encode(self.constants).decode()
        fields = asdict(self) | {"constants": constants}
        fields[_INDEPENDENCE_KEY] = fields.pop("is_data_independent")
        return json.dumps(fields).encode()

    @staticmethod
    def from_bytes(data: bytes) -> Program:
        fields = json.loads(data)
        fields["constants"] = base64.b64decode(fields["constants"])
        fields["tasks"] = {name: Task(*task) for name, task in fields["tasks"].items()}
        fields["is_data_independent"] = fields.pop(_INDEPENDENCE_KEY)
        return Program(**fields)
