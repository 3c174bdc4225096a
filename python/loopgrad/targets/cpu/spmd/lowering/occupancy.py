"""Noticing at run time that most lanes wait for a few, so that scalar code would be faster.

Only the data decides, so no result depends on timing.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import I64
from loopgrad.ir.builder import Builder
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.spmd.lowering import masks

_CREDIT = 32  # In steps. One slightly uneven group does not decide.


class Occupancy:
    """A balance, to which each step of a divergent loop adds its lanes beyond `least`."""

    def __init__(self, b: Builder, least: int) -> None:
        self._b, self._least = b, least
        self._balance = pointers.reserve(b, 1, I64)
        pointers.store(b, b.constant(_CREDIT * least, I64), self._balance)

    def note_step(self, mask: ir.Value) -> None:
        b = self._b
        gain = b.arith("subi", masks.count_of(b, mask), self._least)
        pointers.store(
            b, b.arith("addi", pointers.load(b, self._balance, I64), gain), self._balance
        )

    def is_enough(self) -> ir.Value:
        return self._b.compare("ge", pointers.load(self._b, self._balance, I64), 0)
