"""diff.map, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import describe, integers_attr, shape_of, tensor_type


class Map(NamedTuple):
    callee: ir.Operation
    inputs: Sequence[ir.Value]
    mapped: Sequence[int]
    shared: Sequence[int] = ()

    def emit(self, b: Builder) -> list[ir.Value]:
        batch_size, types = (
            shape_of(self.inputs[self.mapped[0]])[0],
            functions.result_types(self.callee),
        )
        for k, own in enumerate(map(describe, types)):
            if k not in self.shared:
                types[k] = tensor_type((batch_size, *own.shape), own.element)
        attributes = {"callee": functions.symbol(self.callee), "mapped": integers_attr(self.mapped)}
        if self.shared:
            attributes["shared"] = integers_attr(self.shared)
        return walk.results(b.op("diff.map", self.inputs, types, attributes))


def parse(op: ir.Operation) -> Map:
    shared = walk.integers(op, "shared") if "shared" in op.attributes else []
    return Map(functions.callee(op), walk.operands(op), walk.integers(op, "mapped"), shared)
