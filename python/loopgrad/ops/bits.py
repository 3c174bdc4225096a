"""The scalar functions that look at how a float is stored."""

from __future__ import annotations

import math

from mlir import ir

from loopgrad.dtypes import BOOL, I32
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, scalar_type


def _bitcast(b: Builder, x: ir.Value) -> ir.Value:
    element = element_of(x)
    return b.value(
        "arith.bitcast", [x], scalar_type(element.with_kind("i" if element.is_float else "f"))
    )


def _is_ordinary(b: Builder, x: ir.Value) -> ir.Value:
    """Whether it is finite and not zero."""
    size = b.value("math.absf", [x])
    return b.both(b.compare("gt", size, 0), b.compare("lt", size, math.inf))


def _clamp(b: Builder, n: ir.Value, low: int, high: int) -> ir.Value:
    return b.arith("minsi", b.arith("maxsi", n, low), high)


def ldexp(b: Builder, x: ir.Value, n: ir.Value) -> ir.Value:
    """`x * 2 ** n`, rounded once. The power is applied in factors that are all normal numbers."""
    limits = element_of(x).finfo
    bias = limits.maxexp - 1
    rest = b.convert(_clamp(b, n, -3 * (bias - 1), 3 * bias), element_of(x).with_kind("i"))
    exponents = []
    for _ in range(3):
        exponents.append(_clamp(b, rest, 1 - bias, bias))
        rest = b.arith("subi", rest, exponents[-1])
    # The largest factor comes last, so an earlier product is subnormal only if the result is zero.
    for exponent in reversed(exponents):
        stored = b.arith("shli", b.arith("addi", exponent, bias), limits.nmant)
        x = b.arith("mulf", x, _bitcast(b, stored))
    return x


def exponent_of(b: Builder, x: ir.Value) -> ir.Value:
    """The exponent that frexp gives, as an i32."""
    limits, size = element_of(x).finfo, b.value("math.absf", [x])
    subnormal = b.compare("lt", size, float(limits.tiny))
    normal = b.select(subnormal, b.arith("mulf", size, 2.0**limits.nmant), size)
    stored = b.convert(b.arith("shrui", _bitcast(b, normal), limits.nmant), I32)
    exponent = b.arith("subi", stored, limits.maxexp - 2)
    exponent = b.select(subnormal, b.arith("subi", exponent, limits.nmant), exponent)
    return b.select(_is_ordinary(b, x), exponent, 0)


def _neighbour(b: Builder, x: ir.Value, outward: ir.Value) -> ir.Value:
    stored = _bitcast(b, x)
    return _bitcast(b, b.arith("addi", stored, b.select(outward, 1, b.like(-1, stored))))


def nextafter(b: Builder, x: ir.Value, toward: ir.Value) -> ir.Value:
    fixed = b.value("diff.stop_gradient", [x])
    least = float(element_of(x).finfo.smallest_subnormal)
    outward = b.arith("xori", b.compare("gt", toward, x), b.compare("lt", x, 0))
    from_zero = b.select(b.compare("gt", toward, 0), least, b.like(-least, x))
    found = b.select(b.compare("eq", x, 0), from_zero, _neighbour(b, fixed, outward))
    # Subtracting this zero gives the result the derivative of `x`.
    zero = b.select(
        b.compare("lt", b.value("math.absf", [x]), math.inf), b.arith("subf", fixed, x), 0
    )
    found = b.select(b.compare("eq", x, toward), toward, b.arith("subf", found, zero))
    return b.select(b.compare("nan", x, toward), math.nan, found)


def spacing(b: Builder, x: ir.Value) -> ir.Value:
    x = b.arith("addf", b.value("diff.stop_gradient", [x]), 0)
    return b.arith("subf", _neighbour(b, x, b.constant(True, BOOL)), x)
