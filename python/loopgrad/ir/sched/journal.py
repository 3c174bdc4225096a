"""sched.journal, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index

NAME = "sched.journal"
CHECKED = "checked"
"""Marks a journal whose positions are known to be in bounds, and not negative."""


class Positions(NamedTuple):
    """Those that a window has along one axis."""

    start: Index
    length: Index
    step: Index


def emit(
    b: Builder, array: ir.Value, window: Sequence[Positions], *, is_checked: bool = False
) -> ir.Operation:
    numbers = [b.index.value(axis[k]) for k in range(3) for axis in window]
    return b.op(NAME, [array, *numbers], [], {CHECKED: ir.UnitAttr.get()} if is_checked else {})


def parse(op: ir.Operation) -> tuple[ir.Value, list[Positions]]:
    array, *numbers = walk.operands(op)
    rank = len(numbers) // 3
    return array, [Positions(*numbers[axis::rank]) for axis in range(rank)]
