"""Division of vectors of integers, for which there is no instruction, by way of floats.

The quotient of two integers that a float holds never rounds to a whole number unless it is one.
"""

from __future__ import annotations

from functools import partial

from loopgrad.dtypes import F32, F64, I32
from loopgrad.targets.cpu.elementary.terms import Term, branch

OPS = ("arith.divsi", "arith.remsi", "arith.divui", "arith.remui")
_ROUNDER = 1.5 * 2.0**52
_SMALL_BITS = 51


def _narrow(is_signed: bool, x: Term, y: Term) -> Term:
    source = x.element.with_kind("i" if is_signed else "u")
    exact = F64 if x.element == I32 else F32
    quotient = x.of(x.b.convert(x.value, exact, source)) / x.of(x.b.convert(y.value, exact, source))
    return x.of(
        x.b.value(f"arith.fpto{'s' if is_signed else 'u'}i", [quotient.value], x.value.type)
    )


def _wide(is_signed: bool, x: Term, y: Term) -> Term:
    """Small numbers pass through the low bits of a float, since vectors may have no conversion."""
    zero = x.to(F64).like(_ROUNDER).reinterpreted()

    def by_floats() -> list[Term]:
        dividend, divisor = ((n + zero).reinterpreted() - _ROUNDER for n in (x, y))
        return [((dividend / divisor).apply("math.trunc") + _ROUNDER).reinterpreted() - zero]

    def by_lanes(x: Term, y: Term) -> list[Term]:
        return [x.apply("arith.divsi" if is_signed else "arith.divui", y)]

    offset = is_signed << (_SMALL_BITS - 1)
    is_large = (((x + offset) | (y + offset)) >> _SMALL_BITS).compare("ne", 0).anywhere()
    name = f"divide.large.{int(is_signed)}"
    return branch(is_large, lambda: x.call(name, by_lanes, y, inline=False), by_floats)[0]


def divide(name: str, x: Term, y: Term) -> Term:
    """One of OPS. A quotient and its remainder call one function, and so share the work."""
    is_signed = name.endswith("si")
    body = partial(_wide if x.element.itemsize == 8 else _narrow, is_signed)
    (quotient,) = x.call(f"divide.{int(is_signed)}", lambda *xs: [body(*xs)], y, inline=True)
    return quotient if name.startswith("arith.div") else x - quotient * y
