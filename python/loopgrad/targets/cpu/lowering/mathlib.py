"""Lowering the costly ops of the math dialect, on scalars and on vectors."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX
from loopgrad.ir import traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info
from loopgrad.targets.common import powers
from loopgrad.targets.cpu import elementary
from loopgrad.targets.cpu.elementary import division
from loopgrad.targets.cpu.elementary.terms import Term
from loopgrad.targets.cpu.lowering.library import Library

_COSTLY = {*elementary.FUNCTIONS, "math.ipowi"}


def is_supported(name: str) -> bool:
    return not traits.is_costly(name) or name in _COSTLY


def divides_by_floats(op: ir.Operation) -> bool:
    """For a vector. LLVM multiplies in place of dividing by a constant, but not in 64 bits."""
    if op.name not in division.OPS or (element := element_of(op.result)) in (BOOL, INDEX):
        return False
    known = walk.constant(op.operands[1])
    return known is None or (element == I64 and abs(int(known)).bit_count() != 1)


def lower(b: Builder, library: Library, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value:
    """A costly op or a division, applied to scalars or to vectors in place of its own operands."""
    name, first = op.name, operands[0]
    if name in division.OPS:
        return division.divide(name, *(Term(b, library, x) for x in operands)).value
    if name == "math.ipowi":
        key = f"power.{element_of(first)}.x{info(first).size()}"
        return library.call(b, key, operands, powers.integer_power, ())[0]
    if (exponent := powers.plain_exponent(op)) is not None:
        return powers.expanded_power(b, first, exponent)
    return elementary.call(b, library, name, operands)
