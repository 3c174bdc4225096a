"""The checks, memory areas, constants and tapes of a module in the `device` dialect."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from mlir import ir

from loopgrad.ir import marks
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import integer_attr, integers_attr

ALIGNMENT = 16
"""The alignment of each whole buffer and of each array on a tape."""


def padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass
class Layout:
    """`runtime.device.program.Program` says what the fields mean."""

    checks: list[ir.Attribute] = field(default_factory=list)
    """Named locations."""
    areas: dict[str, int] = field(default_factory=dict)
    constants: bytes = b""
    tapes: list[tuple[int, int]] = field(default_factory=list)

    def add_check(self, message: str, location: ir.Location) -> int:
        self.checks.append(ir.Location.name(message, location).attr)
        return len(self.checks) - 1

    def reserve(self, area: str, size: int) -> int:
        """The offset of more bytes in an area."""
        start = self.areas.get(area, 0)
        self.areas[area] = start + size
        return start

    def write(self, module: ir.Operation) -> None:
        entries = {
            "checks": ir.ArrayAttr.get(self.checks),
            "areas": ir.DictAttr.get({name: integer_attr(n) for name, n in self.areas.items()}),
            "tapes": ir.ArrayAttr.get([*map(integers_attr, self.tapes)]),
        }
        if self.constants:
            entries["constants"] = ir.DenseElementsAttr.get(np.frombuffer(self.constants, np.int8))
        module.attributes[marks.LAYOUT] = ir.DictAttr.get(entries)

    @staticmethod
    def read(module: ir.Operation) -> Layout:
        if marks.LAYOUT not in module.attributes:
            raise InvalidIR(module, "run --lower-to-addresses first")
        entries = module.attributes[marks.LAYOUT]
        return Layout(
            list(entries["checks"]),
            {each.name: each.attr.value for each in entries["areas"]},
            np.array(entries["constants"]).tobytes() if "constants" in entries else b"",
            [(each[0], each[1]) for each in entries["tapes"]],
        )
