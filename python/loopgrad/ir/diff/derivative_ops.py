"""The derivative ops, diff.grad, diff.vjp and diff.jvp, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Attributes, Builder
from loopgrad.ir.types import integers_attr, segments


class DerivativeOp(NamedTuple):
    name: str
    callee: ir.Operation
    inputs: Sequence[ir.Value]
    wrt: Sequence[int]
    of: Sequence[int]
    seeds: Sequence[ir.Value]
    """The tangents or cotangents. A diff.grad has none."""

    def emit(
        self, b: Builder, options: Attributes | None = None
    ) -> tuple[list[ir.Value], list[ir.Value]]:
        """Build the op. Gives the callee's results, and the derivatives."""
        types = functions.result_types(self.callee)
        attributes = {"callee": functions.symbol(self.callee), "wrt": integers_attr(self.wrt)}
        if self.name != "diff.grad":
            attributes |= segments(self.inputs, self.seeds) | {"of": integers_attr(self.of)}
        if self.name == "diff.jvp":
            derived = [types[k] for k in self.of]
        else:
            derived = [self.inputs[k].type for k in self.wrt]
        operands, attributes = [*self.inputs, *self.seeds], attributes | dict(options or {})
        found = walk.results(b.op(self.name, operands, [*types, *derived], attributes))
        return found[: len(types)], found[len(types) :]


def parse(op: ir.Operation) -> DerivativeOp:
    callee, values = functions.callee(op), walk.operands(op)
    count = len(walk.body(callee).arguments)
    of = [0] if op.name == "diff.grad" else walk.integers(op, "of")
    return DerivativeOp(
        op.name, callee, values[:count], walk.integers(op, "wrt"), of, values[count:]
    )


def jvp(
    b: Builder,
    callee: ir.Operation,
    inputs: Sequence[ir.Value],
    tangents: dict[int, ir.Value],
    of: Sequence[int],
) -> tuple[list[ir.Value], list[ir.Value]]:
    """A function's results, and the tangents of those in `of`. `tangents` go by argument number."""
    return DerivativeOp(
        "diff.jvp", callee, inputs, list(tangents), of, list(tangents.values())
    ).emit(b)


def vjp(
    b: Builder,
    callee: ir.Operation,
    inputs: Sequence[ir.Value],
    cotangents: dict[int, ir.Value],
    wrt: Sequence[int],
    options: Attributes | None = None,
) -> tuple[list[ir.Value], list[ir.Value]]:
    """A function's results, and the cotangents of the arguments in `wrt`."""
    of, seeds = list(cotangents), list(cotangents.values())
    return DerivativeOp("diff.vjp", callee, inputs, wrt, of, seeds).emit(b, options)
