"""Converting to and from 16-bit floats without the C compiler's support library.

LLVM would call that library wherever the processor has no instruction.
"""

from __future__ import annotations

import numpy as np
from mlir import ir

from loopgrad.dtypes import BF16, F16, F32, I16, I32, DType
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import (
    describe,
    element_of,
    integer_attr,
    shape_of,
    with_element,
)
from loopgrad.targets.cpu.target import Cpu


def converts(op: ir.Operation) -> bool:
    is_conversion = op.name in ("arith.extf", "arith.truncf")
    return is_conversion and any(element_of(x).is_half for x in (*walk.operands(op), op.result))


def _as(b: Builder, name: str, x: ir.Value, element: DType) -> ir.Value:
    return b.value(f"arith.{name}", [x], with_element(x.type, element))


def _is_native(hardware: Cpu) -> bool:
    return hardware.architecture == "aarch64" or "f16c" in hardware.features


def _widen(b: Builder, hardware: Cpu, bits: ir.Value, element: DType) -> ir.Value:
    if element == F16 and _is_native(hardware):
        return _as(b, "extf", _as(b, "bitcast", bits, element), F32)
    high = b.arith("shli", _as(b, "extui", bits, I32), 16)
    if element == BF16:
        return _as(b, "bitcast", high, F32)
    size = b.arith("shrui", b.arith("andi", high, 0x7FFF0000), 3)
    scaled = _as(b, "bitcast", b.arith("mulf", _as(b, "bitcast", size, F32), 2.0**112), I32)
    size = b.select(b.compare("ge", size, 0x7C00 << 13), b.arith("ori", size, 0x7F800000), scaled)
    return _as(b, "bitcast", b.arith("ori", size, b.arith("andi", high, -(2**31))), F32)


def _rounded_shift(b: Builder, bits: ir.Value, count: int) -> ir.Value:
    """Ties go to even."""
    last = b.arith("andi", b.arith("shrui", bits, count), 1)
    return b.arith(
        "shrui", b.arith("addi", b.arith("addi", bits, last), (1 << count - 1) - 1), count
    )


def _narrow(b: Builder, hardware: Cpu, x: ir.Value, element: DType) -> ir.Value:
    if element == F16 and _is_native(hardware):
        return _as(b, "bitcast", _as(b, "truncf", x, element), I16)
    bits, is_nan = _as(b, "bitcast", x, I32), b.compare("nan", x, x)
    if element == BF16:
        return _as(b, "trunci", b.select(is_nan, 0x7FC0, _rounded_shift(b, bits, 16)), I16)
    size = b.value("math.absf", [x])
    normal = _rounded_shift(b, b.arith("subi", _as(b, "bitcast", size, I32), 112 << 23), 13)
    # The last bit of 0.5 in f32 is f16's least subnormal, so adding 0.5 does the rounding.
    tiny = b.arith("subi", _as(b, "bitcast", b.arith("addf", size, 0.5), I32), 126 << 23)
    found = b.select(b.compare("lt", size, 2.0**-14), tiny, b.arith("minsi", normal, 0x7C00))
    sign = b.arith("andi", b.arith("shrui", bits, 16), 0x8000)
    return _as(b, "trunci", b.arith("ori", b.select(is_nan, 0x7E00, found), sign), I16)


def convert(b: Builder, hardware: Cpu, x: ir.Value, element: DType) -> ir.Value:
    """A scalar or a vector, from f32 or to it."""
    if element.is_half:
        return _as(b, "bitcast", _narrow(b, hardware, x, element), element)
    return _widen(b, hardware, _as(b, "bitcast", x, I16), element_of(x))


def _as_bits(type_: ir.Type) -> ir.Type:
    is_number = describe(type_).kind in ("scalar", "vector")
    return with_element(type_, I16) if is_number and describe(type_).element == BF16 else type_


def retype_bfloats(module: ir.Operation) -> None:
    """Retype bf16 as i16 in a lowered module. LLVM would convert a bf16 even to select it."""
    if BF16 not in walk.elements_under(module):
        return
    for op in walk.nested(walk.body(module)):
        values = [
            *walk.results(op),
            *(x for block in walk.blocks(op) for x in walk.arguments(block)),
        ]
        if op.name == "arith.constant" and element_of(op.result) == BF16:
            content, shape = op.attributes["value"], shape_of(op.result)
            number = np.array((content.get_splat_value() if shape else content).value)
            bits = integer_attr(int(number.astype((BF16).numpy).view(np.int16)), I16)
            type_ = _as_bits(op.result.type)
            op.attributes["value"] = ir.DenseElementsAttr.get_splat(type_, bits) if shape else bits
        elif op.name == "func.func":
            old = op.attributes["function_type"].value
            parts = ([*map(_as_bits, types)] for types in (old.inputs, old.results))
            op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*parts))
        for value in values:
            value.set_type(_as_bits(value.type))
