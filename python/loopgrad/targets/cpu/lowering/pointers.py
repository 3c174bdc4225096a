"""Memory in the LLVM dialect. A boolean takes a byte there, and an index is an i64."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I8, I32, I64, DType
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import cached
from loopgrad.ir.index import Index
from loopgrad.ir.types import (
    describe,
    element_of,
    integer_attr,
    named,
    scalar_type,
    shape_of,
    vector_type,
    with_element,
)

_DYNAMIC_INDEX = -(2**31)


def pointer_type() -> ir.Type:
    return named("!llvm.ptr")


@cached
def _step_attributes(element: DType, offset: int) -> dict[str, ir.Attribute]:
    return {
        "elem_type": ir.TypeAttr.get(scalar_type(element.stored_as)),
        "rawConstantIndices": ir.DenseI32ArrayAttr.get([offset]),
    }


def advance(b: Builder, pointer: ir.Value, offset: Index, element: DType) -> ir.Value:
    """The address `offset` elements further on. A vector of offsets gives a vector of addresses."""
    if isinstance(offset, int) and abs(offset) < 2**28:
        if not offset:
            return pointer
        return b.value("llvm.getelementptr", [pointer], None, _step_attributes(element, offset))
    offset = b.convert(b.index.value(offset), I64)
    lanes = shape_of(offset)
    type_ = named(f"vector<{lanes[0]}x!llvm.ptr>") if lanes else pointer_type()
    attributes = _step_attributes(element, _DYNAMIC_INDEX)
    return b.value("llvm.getelementptr", [pointer, offset], type_, attributes)


def reserve(b: Builder, count: int, element: DType) -> ir.Value:
    """Memory in the function's frame."""
    attributes = {
        "elem_type": ir.TypeAttr.get(named(f"!llvm.array<{count} x {element.stored_as}>")),
        "alignment": integer_attr(64 if count * element.itemsize >= 64 else 8),
    }
    one = b.constant(1, I64)
    with b.prologue():
        return b.value("llvm.alloca", [one], pointer_type(), attributes)


def in_frame(pointer: ir.Value, element: DType) -> tuple[ir.Value, int, int] | None:
    """For a fixed place in what `reserve` gave: that memory, the offset in it, and its count."""
    offset, step = 0, _step_attributes(element, 0)["elem_type"]
    while (op := walk.definer(pointer, "llvm.getelementptr")) is not None:
        if len(op.operands) > 1 or op.attributes["elem_type"] != step:
            return None
        pointer, offset = op.operands[0], offset + op.attributes["rawConstantIndices"][0]
    if (op := walk.definer(pointer, "llvm.alloca")) is None:
        return None
    count = re.fullmatch(
        rf"!llvm.array<(\d+) x {element.stored_as}>", str(op.attributes["elem_type"])
    )
    return (pointer, offset, int(count[1])) if count else None


def _from_memory(b: Builder, value: ir.Value, element: DType) -> ir.Value:
    if element == BOOL:
        return b.compare("ne", value, 0)
    return b.convert(value, element)


def _for_memory(b: Builder, value: ir.Value) -> ir.Value:
    if element_of(value) == BOOL:
        return b.value("arith.extui", [value], with_element(value.type, I8))
    return b.convert(value, element_of(value).stored_as)


def _is_scattered(pointer: ir.Value) -> bool:
    return bool(pointer.type != pointer_type())


def load(
    b: Builder, pointer: ir.Value, element: DType, lanes: int = 0, mask: ir.Value | None = None
) -> ir.Value:
    """A scalar, or a vector if `lanes` is given. Lanes outside the mask are zero."""
    type_ = vector_type(lanes, element.stored_as) if lanes else scalar_type(element.stored_as)
    if mask is None and not _is_scattered(pointer):
        found = b.value(
            "llvm.load", [pointer], type_, {"alignment": integer_attr(element.itemsize)}
        )
    else:
        name = "llvm.intr.masked." + ("gather" if _is_scattered(pointer) else "load")
        mask = b.constant(True, vector_type(lanes, BOOL)) if mask is None else mask
        alignment = {"alignment": integer_attr(element.itemsize, I32)}
        found = b.value(name, [pointer, mask, b.constant(0, type_)], type_, alignment)
    return _from_memory(b, found, element)


def store(b: Builder, value: ir.Value, pointer: ir.Value, mask: ir.Value | None = None) -> None:
    size, value = element_of(value).itemsize, _for_memory(b, value)
    if mask is None and not _is_scattered(pointer):
        b.op("llvm.store", [value, pointer], attributes={"alignment": integer_attr(size)})
    else:
        name = "llvm.intr.masked." + ("scatter" if _is_scattered(pointer) else "store")
        mask = b.constant(True, with_element(value.type, BOOL)) if mask is None else mask
        b.op(name, [value, pointer, mask], attributes={"alignment": integer_attr(size, I32)})


def load_slot(b: Builder, slots: ir.Value, number: int, type_: ir.Type) -> ir.Value:
    """A scalar or a pointer, from an array of 8-byte slots."""
    place = advance(b, slots, number, I64)
    if type_ == pointer_type():
        return b.value("llvm.load", [place], type_)
    return load(b, place, describe(type_).element)


def store_slot(b: Builder, slots: ir.Value, number: int, value: ir.Value) -> None:
    place = advance(b, slots, number, I64)
    if value.type == pointer_type():
        b.op("llvm.store", [value, place])
    else:
        store(b, value, place)


def pack(b: Builder, values: Sequence[ir.Value]) -> ir.Value:
    """Slots in the function's frame that hold these scalars and pointers."""
    slots = reserve(b, max(1, len(values)), I64)
    for number, value in enumerate(values):
        store_slot(b, slots, number, value)
    return slots


def unpack(b: Builder, slots: ir.Value, like: Sequence[ir.Value]) -> Iterator[ir.Value]:
    return iter([load_slot(b, slots, number, value.type) for number, value in enumerate(like)])


def copy_bytes(b: Builder, source: ir.Value, target: ir.Value, count: Index) -> None:
    size = b.convert(b.index.value(count), I64)
    b.op(
        "llvm.intr.memcpy",
        [target, source, size],
        attributes={"isVolatile": ir.BoolAttr.get(False)},
    )


def prefetch(b: Builder, address: ir.Value) -> None:
    settings = {"rw": 0, "hint": 2, "cache": 1}  # Data that will be read, into the second level.
    attributes = {name: integer_attr(number, I32) for name, number in settings.items()}
    b.op("llvm.intr.prefetch", [address], [], attributes)
