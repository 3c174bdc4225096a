"""diff.linear_solve, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import functions, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import segments

NAME = "diff.linear_solve"


class LinearSolve(NamedTuple):
    """All three functions take a vector like `right`, and then `params`."""

    matvec: ir.Operation
    solver: ir.Operation
    transposed: ir.Operation | None
    right: Sequence[ir.Value]
    params: Sequence[ir.Value]
    size: ir.Value | None = None
    """For the solve of a derivative, the magnitude to which its right side is scaled."""
    is_direct: bool = False
    """Whether the solvers are exact for any right side, which then needs no `size`."""

    def emit(self, b: Builder) -> list[ir.Value]:
        """Build the op. Returns the solution, then the solver's auxiliary results."""
        inputs = [*self.right, *self.params]
        size = [] if self.size is None else [self.size]
        named = {"callee": self.matvec, "solver": self.solver, "transposed": self.transposed}
        attributes = {k: functions.symbol(f) for k, f in named.items() if f is not None}
        attributes |= segments(inputs, size)
        if self.is_direct:
            attributes[marks.DIRECT] = ir.UnitAttr.get()
        if size or self.is_direct:  # A derivative that nothing uses need not be solved for.
            attributes[marks.REPEATED] = ir.UnitAttr.get()
        types = functions.result_types(self.solver)
        return walk.results(b.op(NAME, [*inputs, *size], types, attributes))


def parse(op: ir.Operation) -> LinearSolve:
    matvec, operands = functions.callee(op), walk.operands(op)
    count, end = len(functions.result_types(matvec)), len(walk.body(matvec).arguments)
    return LinearSolve(
        matvec,
        functions.callee(op, "solver"),
        functions.callee(op, "transposed") if "transposed" in op.attributes else None,
        operands[:count],
        operands[count:end],
        next(iter(operands[end:]), None),
        marks.DIRECT in op.attributes,
    )
