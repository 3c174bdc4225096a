"""Dividing vectors of integers, for which processors have no instruction."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import F64, I32, I64
from loopgrad.ir import control
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.target import Cpu


def divide(
    b: Builder, hardware: Cpu, name: str, mask: ir.Value, x: ir.Value, y: ir.Value
) -> ir.Value:
    """The op called `name`, one of `patterns.DIVISIONS`, in the lanes of a mask.

    The quotient of floats, cut to an integer, is exact for operands that the floats hold exactly.
    If some operand is larger than that or negative, the lanes are divided one by one. Only that
    waits for the mask, which a loop may have only just worked out.
    """
    element = element_of(x)
    # Before AVX-512, only 32-bit integers convert as vectors.
    narrow = I64 if hardware.vector_bytes == 64 or hardware.architecture == "aarch64" else I32
    bits = min(53, narrow.bits - 1, element.bits - 1)

    def by_floats() -> list[ir.Value]:
        ratio = b.arith("divf", *(b.convert(b.convert(each, narrow), F64) for each in (x, y)))
        quotient = b.convert(b.convert(ratio, narrow), element)
        return [b.arith("subi", x, b.arith("muli", quotient, y)) if "rem" in name else quotient]

    def one_by_one() -> list[ir.Value]:
        return [b.value(name, [b.select(mask, x, 0), b.select(mask, y, 1)])]

    is_large = b.compare("ne", b.arith("shrui", b.arith("ori", x, y), bits), 0)
    is_slow = masks.any_of(b, masks.within(b, mask, is_large))
    return control.branch(b, is_slow, one_by_one, by_floats)[0]
