"""Lowering the costly ops of the math dialect, on scalars and on vectors."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import traits
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info
from loopgrad.targets.common import powers
from loopgrad.targets.cpu import elementary
from loopgrad.targets.cpu.lowering.library import Library

_COSTLY = {*elementary.FUNCTIONS, "math.ipowi"}


def is_supported(name: str) -> bool:
    return not traits.is_costly(name) or name in _COSTLY


def lower(b: Builder, library: Library, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value:
    """A costly op, applied to scalars or to vectors in place of its own operands."""
    name, first = op.name, operands[0]
    if name == "math.ipowi":
        key = f"power.{element_of(first)}.x{info(first).size()}"
        return library.call(b, key, operands, powers.integer_power, ())[0]
    if (exponent := powers.plain_exponent(op)) is not None:
        return powers.expanded_power(b, first, exponent)
    return elementary.call(b, library, name, operands)
