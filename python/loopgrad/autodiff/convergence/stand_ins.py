"""The values that take the place of residuals' tangents, until forward mode has made those."""

from __future__ import annotations

from collections.abc import Iterable

from mlir import ir

from loopgrad.autodiff.forward import Forward
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder

_MARK = "diff.stands_for_tangent"


def make(b: Builder, value: ir.Value) -> ir.Value:
    return b.value("diff.stop_gradient", [value], None, {_MARK: ir.UnitAttr.get()})


def find(block: ir.Block) -> list[ir.Operation]:
    return [op for op in walk.find(block, "diff.stop_gradient") if _MARK in op.attributes]


def sources(stand_ins: Iterable[ir.Operation]) -> list[ir.Value]:
    """The values whose tangents are wanted."""
    return [op.operands[0] for op in stand_ins]


def announce(forward: Forward, stand_ins: Iterable[ir.Operation]) -> None:
    """Have forward mode enter the loops and branches around them, whatever their results are."""
    forward.entered += (outer for op in stand_ins for outer in walk.enclosing(op))


def resolve(forward: Forward, stand_ins: Iterable[ir.Operation]) -> None:
    """Replace each by its tangent, once forward mode has run."""
    for op in stand_ins:
        with forward.b.before(op):
            forward.b.replace(op, [forward.of(op.operands[0])])
