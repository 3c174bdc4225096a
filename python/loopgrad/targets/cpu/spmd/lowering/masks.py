"""Operations across the lanes of a vector. A mask is a vector of booleans."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX, DType
from loopgrad.ir import control, generic
from loopgrad.ir.builder import Builder, Number
from loopgrad.ir.types import (
    DYNAMIC,
    element_of,
    info,
    integers_attr,
    named,
    scalar_type,
    vector_type,
)
from loopgrad.targets.cpu.lowering import pointers


def within(b: Builder, mask: ir.Value, condition: ir.Value) -> ir.Value:
    """The lanes of a mask in which a condition holds. In the others it may be undefined."""
    return b.select(mask, condition, False)


def any_of(b: Builder, mask: ir.Value) -> ir.Value:
    return b.value("llvm.intr.vector.reduce.or", [mask], scalar_type(BOOL))


def rarely(b: Builder, condition: ir.Value) -> ir.Value:
    return b.value("llvm.intr.expect", [condition, b.constant(False, BOOL)])


def _bits(b: Builder, mask: ir.Value) -> ir.Value:
    packed = b.value("llvm.bitcast", [mask], named(f"i{info(mask).size()}"))
    return b.value("arith.extui", [packed], scalar_type(I64))


def leading(b: Builder, count: ir.Value, width: int) -> ir.Value:
    """The mask of the first lanes, made in a scalar register. The count is positive."""
    spare = b.arith("subi", 64, b.arith("minsi", b.convert(count, I64), width))
    bits = b.value("arith.trunci", [b.arith("shrui", -1, spare)], named(f"i{width}"))
    return b.value("llvm.bitcast", [bits], vector_type(width, BOOL))


def first_of(b: Builder, mask: ir.Value) -> ir.Value:
    """The number of the lowest lane of a mask, which must have one."""
    return b.convert(b.value("math.cttz", [_bits(b, mask)]), INDEX)


def count_of(b: Builder, mask: ir.Value) -> ir.Value:
    return b.value("math.ctpop", [_bits(b, mask)])


def lane_of(b: Builder, vector: ir.Value, lane: ir.Value) -> ir.Value:
    position = {"static_position": integers_attr([DYNAMIC])}
    return b.value("vector.extract", [vector, lane], scalar_type(element_of(vector)), position)


def neutral(kind: str, element: DType) -> Number:
    """Adding it leaves even a negative zero as it is, which careful derivatives rely on."""
    return -0.0 if kind == "add" and element.is_float else generic.neutral(kind, element)


def reduce(
    b: Builder, kind: str, start: ir.Value, vector: ir.Value, mask: ir.Value | None = None
) -> ir.Value:
    """Combine a scalar with the lanes of a vector."""
    element = element_of(vector)
    if mask is not None:
        vector = b.select(mask, vector, neutral(kind, element))
    name = (
        generic.combiner(kind, element).removeprefix("arith.") if kind in ("max", "min") else kind
    )
    attributes = {
        "kind": ir.Attribute.parse(f"#vector.kind<{name}>"),
        "fastmath": ir.Attribute.parse("#arith.fastmath<reassoc>"),
    }
    return b.value("vector.reduction", [vector, start], start.type, attributes)


def for_each(
    b: Builder, mask: ir.Value, vectors: Sequence[ir.Value], code: Callable[..., object]
) -> None:
    """Run scalar code for each lane of a mask in turn. It gets that lane of each vector."""
    slots = [pointers.reserve(b, info(x).size(), element_of(x)) for x in vectors]
    for vector, slot in zip(vectors, slots, strict=True):
        pointers.store(b, vector, slot)
    test, body = (b.block([scalar_type(I64)]) for _ in range(2))
    with b.at(test):
        b.op("scf.condition", [b.compare("ne", test.arguments[0], 0), test.arguments[0]])
    with b.at(body):
        left = body.arguments[0]
        lane = b.value("math.cttz", [left])
        pairs = zip(slots, map(element_of, vectors), strict=True)
        code(*(pointers.load(b, pointers.advance(b, x, lane, kind), kind) for x, kind in pairs))
        b.op("scf.yield", [b.arith("andi", left, b.arith("subi", left, 1))])
    control.while_op(b, [_bits(b, mask)], test, body)
