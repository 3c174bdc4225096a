"""A function whose Jacobian is symmetric, as a `diff.root` that has the mark `SYMMETRIC`.

The op's operands are the value `x`, the point `p` with the same types, and then integers. Its
callee gives `f(p) - x`, so it is a correct root for any code that ignores the mark.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import functions, generic, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import shape_of


def emit(
    b: Builder,
    residual: ir.Operation,
    negation: ir.Operation,
    point: Sequence[ir.Value],
    integers: Sequence[ir.Value],
) -> list[ir.Value]:
    """`f` of some tensors. `negation` is the root's solver."""
    zeros = [generic.zeros_like(b, x) for x in point]
    fixed = [b.value("diff.stop_gradient", [x]) for x in point]
    found = functions.inline(b, residual, [*zeros, *fixed, *integers])
    values = [tensor.cast(b, y, shape_of(x)) for x, y in zip(point, found, strict=True)]
    named = {"callee": residual, "solver": negation, "transposed": negation}
    attributes = {name: functions.symbol(function) for name, function in named.items()}
    attributes |= dict.fromkeys((marks.DIRECT, marks.REPEATED, marks.SYMMETRIC), ir.UnitAttr.get())
    return walk.results(
        b.op("diff.root", [*values, *point, *integers], walk.types(point), attributes)
    )
