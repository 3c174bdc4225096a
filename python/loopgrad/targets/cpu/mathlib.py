"""Lowering the costly ops of the math dialect, on scalars and on vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import control, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, itemsize
from loopgrad.targets.cpu import elementary, libm
from loopgrad.targets.cpu.library import Library

_COSTLY = {*elementary.FUNCTIONS, *libm.FUNCTIONS, "math.ipowi"}
_EXPANDED_POWERS = {halves / 2 for halves in range(-16, 33)}
"""The constant exponents that are multiplied out. Each has at most 16 rounding errors."""


def is_supported(name: str) -> bool:
    return not traits.is_costly(name) or name in _COSTLY


def _whole_power(b: Builder, x: ir.Value, exponent: int) -> ir.Value:
    if exponent <= 1:
        return x if exponent else b.like(1, x)
    half = _whole_power(b, x, exponent // 2)
    square = b.arith("mulf", half, half)
    return b.arith("mulf", square, x) if exponent % 2 else square


def _expanded_power(b: Builder, x: ir.Value, exponent: float) -> ir.Value:
    """A whole or half power. No step overflows or underflows unless the result does."""
    if exponent == 0.5:  # NumPy takes the plain root here, which is NaN at minus infinity.
        return b.value("math.sqrt", [x])
    whole, has_half = int(abs(exponent)), exponent % 1 != 0
    if has_half:  # pow ignores the sign of a zero or an infinity, and sqrt does not.
        x = b.select(b.compare("eq", x, -math.inf), math.inf, b.arith("addf", x, 0))
    if exponent == -0.5:
        return b.arith("divf", 1, b.value("math.sqrt", [x]))
    if exponent < 0:
        x = b.arith("divf", 1, x)
    found = _whole_power(b, x, whole)
    return b.arith("mulf", found, b.value("math.sqrt", [x])) if has_half else found


def _integer_power(b: Builder, x: ir.Value, n: ir.Value) -> list[ir.Value]:
    """By squaring. A negative exponent counts as unsigned."""

    def step(_: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        total, base, rest = carried
        odd = b.compare("ne", b.arith("andi", rest, 1), 0)
        total = b.select(odd, b.arith("muli", total, base), total)
        return [total, b.arith("muli", base, base), b.arith("shrui", rest, 1)]

    bits = 8 * itemsize(element_of(x))
    return control.loop(b, (0, bits, 1), [b.like(1, x), x, n], step)[:1]


def lower(b: Builder, library: Library, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value:
    """A costly op, applied to scalars or to vectors in place of its own operands."""
    name, first = op.name, operands[0]
    if name == "math.ipowi":
        key = f"power.{element_of(first)}.x{info(first).size()}"
        return library.call(b, key, operands, _integer_power, ())[0]
    if name == "math.powf":
        exponent = walk.constant(op.operands[1])
        if exponent is not None and exponent in _EXPANDED_POWERS:
            return _expanded_power(b, first, exponent)
    provider = elementary if name in elementary.FUNCTIONS else libm
    found: ir.Value = provider.call(b, library, name, operands)
    return found
