"""Calling the C library's mathematical functions."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import F32
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, integers_attr, scalar_type, shape_of
from loopgrad.targets.cpu.lowering.library import Library

FUNCTIONS = {"arith.remf": "fmod", "math.sin": "sin", "math.cos": "cos", "math.tan": "tan"}


def _lane(b: Builder, vector: ir.Value, number: int) -> ir.Value:
    position = {"static_position": integers_attr([number])}
    return b.value("vector.extract", [vector], scalar_type(element_of(vector)), position)


def call(b: Builder, library: Library, name: str, operands: Sequence[ir.Value]) -> ir.Value:
    """The op called `name`, one of FUNCTIONS, by one call for each lane."""
    function = FUNCTIONS[name] + ("f" if element_of(operands[0]) == F32 else "")
    if not shape_of(operands[0]):
        return library.call_external(b, function, operands)
    width = info(operands[0]).size()

    def body(b: Builder, *vectors: ir.Value) -> list[ir.Value]:
        lanes = [[_lane(b, x, k) for x in vectors] for k in range(width)]
        results = [library.call_external(b, function, each) for each in lanes]
        return [b.value("vector.from_elements", results, vectors[0].type)]

    return library.call(b, f"{function}.x{width}", operands, body, ())[0]
