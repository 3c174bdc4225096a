"""Which loops `--tile-time` considers. Earlier passes leave those in a form that it can tile."""

from __future__ import annotations

from mlir import ir

from loopgrad.choices.chip import Chip
from loopgrad.ir import control, traits, walk
from loopgrad.loops.dependence.roles import analyze

KIND = "time-tiles"
LEAST_POINTS = 1 << 19
"""The arrays of a smaller kernel stay near the cores anyway."""


def least_bytes(chip: Chip) -> int:
    """A loop whose arrays take less gains little from tiles, so only the tuner may choose them.

    A larger last cache is shared by more cores, and is not much faster than memory.
    """
    return min(chip.last_bytes, 32 << 20) * 3 // 4


def can_defer_in(loop: ir.Operation) -> bool:
    """False if a push or a budget could reuse the memory of a popped array before that is read."""
    names = {op.name for block in walk.blocks(loop) for op in walk.find(block, "diff")}
    names -= {*traits.CHECKS, "diff.foreign", "diff.fft"}
    return names <= {"diff.push"} or names <= {"diff.pop"}


def is_in_time_loop(op: ir.Operation) -> bool:
    """Whether the innermost loop around an op on tensors has steps that could be tiled."""
    loop = next((each for each in walk.enclosing(op) if each.name in control.LOOPS), None)
    if loop is None or not can_defer_in(loop):
        return False
    return loop.name == "scf.while" or not analyze(loop).is_independent
