"""Boxes of integers that stand for windows of an array, whose extents may be symbolic.

A symbolic extent counts as `_NOMINAL`. So a coordinate near that is an offset from the extent, and
one near zero is itself. That orders coordinates rightly only if the array is long enough, so use
only what holds for any length at which each window is valid.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index

_NOMINAL = 1 << 20
_MOST_OFFSET = 8  # A wider margin may be most of a short array.

Box = tuple[range, ...]


def _as_offset(size: ir.Value) -> tuple[ir.Value, int]:
    op = walk.definer(size, "arith.addi")
    known = None if op is None else walk.constant(op.operands[1])
    return (size, 0) if op is None or known is None else (op.operands[0], int(known))


def _is_of_input(extent: ir.Value) -> bool:
    op = walk.definer(extent, "tensor.dim")
    source = extent if op is None else op.operands[0]
    return walk.definer(source) is None and source.owner.owner.operation.name == "func.func"


def _shifted(b: Builder, base: ir.Value, offset: int) -> ir.Value:
    """The sum, as the one value that fusion will see for it."""
    if not offset:
        return base
    for user, _ in walk.uses(base):
        if user.name == "arith.addi" and _as_offset(user.result) == (base, offset):
            with b.after(base):
                user.operands[1] = b.index.value(offset)
                if b.ip.ref_operation is None or b.ip.ref_operation.operation != user:
                    b.move(user)
            return user.result
    with b.after(base):
        return b.arith("addi", base, offset)


class Frame(NamedTuple):
    bases: tuple[Index, ...]
    """For each axis, the symbolic extent that `_NOMINAL` stands for, or 0. None would not compare
    with a value."""

    @property
    def is_symbolic(self) -> bool:
        return any(isinstance(base, ir.Value) for base in self.bases)

    def indices(self, b: Builder, numbers: Sequence[int]) -> list[Index]:
        """What a coordinate or a length on each axis stands for."""
        return [
            n if isinstance(base, int) or 2 * n < _NOMINAL else _shifted(b, base, n - _NOMINAL)
            for base, n in zip(self.bases, numbers, strict=True)
        ]

    def extents(self, b: Builder, box: Box) -> list[Index]:
        return self.indices(b, [*map(len, box)])

    def window(self, b: Builder, box: Box) -> tensor.Window:
        starts = self.indices(b, [side.start for side in box])
        return tuple(map(tensor.Range, starts, self.extents(b, box)))


def framed(window: tensor.Window) -> tuple[Box, Frame] | None:
    """A window without gaps whose starts are constant, and whose sizes follow the inputs'."""
    box, bases = [], []
    for start, size, step in window:
        if not (isinstance(start, int) and isinstance(step, int) and step == 1):
            return None
        base: Index = 0
        if isinstance(size, ir.Value):
            base, offset = _as_offset(size)
            if max(start, abs(offset)) > _MOST_OFFSET or not _is_of_input(base):
                return None
            size = _NOMINAL + offset
        box.append(range(start, start + (1 if size is None else size)))
        bases.append(base)
    return tuple(box), Frame(tuple(bases))
