"""Converting to and from 16-bit floats without the C compiler's support library.

LLVM would call that wherever the processor has no instruction.
"""

from __future__ import annotations

import numpy as np
from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import (
    DTYPES,
    HALVES,
    describe,
    element_of,
    integer_attr,
    shape_of,
    with_element,
)
from loopgrad.targets.cpu.target import Cpu


def converts(op: ir.Operation) -> bool:
    is_conversion = op.name in ("arith.extf", "arith.truncf")
    return is_conversion and not HALVES.isdisjoint(map(element_of, [*walk.operands(op), op.result]))


def _as(b: Builder, name: str, x: ir.Value, element: str) -> ir.Value:
    return b.value(f"arith.{name}", [x], with_element(x.type, element))


def _is_native(hardware: Cpu) -> bool:
    return hardware.architecture == "aarch64" or "f16c" in hardware.features


def _widen(b: Builder, hardware: Cpu, bits: ir.Value, element: str) -> ir.Value:
    if element == "f16" and _is_native(hardware):
        return _as(b, "extf", _as(b, "bitcast", bits, element), "f32")
    high = b.arith("shli", _as(b, "extui", bits, "i32"), 16)
    if element == "bf16":
        return _as(b, "bitcast", high, "f32")
    size = b.arith("shrui", b.arith("andi", high, 0x7FFF0000), 3)
    scaled = _as(b, "bitcast", b.arith("mulf", _as(b, "bitcast", size, "f32"), 2.0**112), "i32")
    size = b.select(b.compare("ge", size, 0x7C00 << 13), b.arith("ori", size, 0x7F800000), scaled)
    return _as(b, "bitcast", b.arith("ori", size, b.arith("andi", high, -(2**31))), "f32")


def _rounded_shift(b: Builder, bits: ir.Value, count: int) -> ir.Value:
    """Ties go to even."""
    last = b.arith("andi", b.arith("shrui", bits, count), 1)
    return b.arith(
        "shrui", b.arith("addi", b.arith("addi", bits, last), (1 << count - 1) - 1), count
    )


def _narrow(b: Builder, hardware: Cpu, x: ir.Value, element: str) -> ir.Value:
    if element == "f16" and _is_native(hardware):
        return _as(b, "bitcast", _as(b, "truncf", x, element), "i16")
    bits, is_nan = _as(b, "bitcast", x, "i32"), b.compare("nan", x, x)
    if element == "bf16":
        return _as(b, "trunci", b.select(is_nan, 0x7FC0, _rounded_shift(b, bits, 16)), "i16")
    size = b.value("math.absf", [x])
    normal = _rounded_shift(b, b.arith("subi", _as(b, "bitcast", size, "i32"), 112 << 23), 13)
    # Beside a half, an f32's last bit is the least subnormal, so adding it does the rounding.
    tiny = b.arith("subi", _as(b, "bitcast", b.arith("addf", size, 0.5), "i32"), 126 << 23)
    found = b.select(b.compare("lt", size, 2.0**-14), tiny, b.arith("minsi", normal, 0x7C00))
    sign = b.arith("andi", b.arith("shrui", bits, 16), 0x8000)
    return _as(b, "trunci", b.arith("ori", b.select(is_nan, 0x7E00, found), sign), "i16")


def convert(b: Builder, hardware: Cpu, x: ir.Value, element: str) -> ir.Value:
    """A scalar or a vector, from f32 or to it."""
    if element in HALVES:
        return _as(b, "bitcast", _narrow(b, hardware, x, element), element)
    return _widen(b, hardware, _as(b, "bitcast", x, "i16"), element_of(x))


def _as_bits(type_: ir.Type) -> ir.Type:
    is_number = describe(type_).kind in ("scalar", "vector")
    return with_element(type_, "i16") if is_number and describe(type_).element == "bf16" else type_


def retype_bfloats(module: ir.Operation) -> None:
    """In a lowered module, let integers stand for bf16. LLVM converts one even to select it."""
    if "bf16" not in walk.elements_under(module):
        return
    for op in walk.nested(walk.body(module)):
        values = [
            *walk.results(op),
            *(x for block in walk.blocks(op) for x in walk.arguments(block)),
        ]
        if op.name == "arith.constant" and element_of(op.result) == "bf16":
            content, shape = op.attributes["value"], shape_of(op.result)
            number = np.array((content.get_splat_value() if shape else content).value)
            bits = integer_attr(int(number.astype(DTYPES["bf16"]).view(np.int16)), "i16")
            type_ = _as_bits(op.result.type)
            op.attributes["value"] = ir.DenseElementsAttr.get_splat(type_, bits) if shape else bits
        elif op.name == "func.func":
            old = op.attributes["function_type"].value
            parts = ([*map(_as_bits, types)] for types in (old.inputs, old.results))
            op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*parts))
        for value in values:
            value.set_type(_as_bits(value.type))
