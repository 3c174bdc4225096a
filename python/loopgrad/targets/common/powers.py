"""Powers that are multiplied out, in the same way on every target."""

from __future__ import annotations

import math

from mlir import ir

from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of

_EXPANDED_POWERS = {halves / 2 for halves in range(-16, 33)}
"""Multiplying one of these out makes at most 16 rounding errors."""


def plain_exponent(op: ir.Operation) -> float | None:
    """The exponent of a math.powf that is worth multiplying out."""
    exponent = walk.constant(op.operands[1]) if op.name == "math.powf" else None
    return exponent if exponent in _EXPANDED_POWERS else None


def _whole_power(b: Builder, x: ir.Value, exponent: int) -> ir.Value:
    if exponent <= 1:
        return x if exponent else b.like(1, x)
    half = _whole_power(b, x, exponent // 2)
    square = b.arith("mulf", half, half)
    return b.arith("mulf", square, x) if exponent % 2 else square


def expanded_power(b: Builder, x: ir.Value, exponent: float) -> ir.Value:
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


def integer_power(b: Builder, x: ir.Value, n: ir.Value) -> list[ir.Value]:
    """By squaring. A negative exponent counts as unsigned."""

    def step(_: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        total, base, rest = carried
        odd = b.compare("ne", b.arith("andi", rest, 1), 0)
        total = b.select(odd, b.arith("muli", total, base), total)
        return [total, b.arith("muli", base, base), b.arith("shrui", rest, 1)]

    bits = 8 * element_of(x).itemsize
    return control.loop(b, (0, bits, 1), [b.like(1, x), x, n], step)[:1]
