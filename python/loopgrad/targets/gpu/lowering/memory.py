"""Reading and writing a GPU's memories, each of which is one array of bytes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL, I8, DType
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import (
    element_of,
    integer_attr,
    integers_attr,
    named,
    scalar_type,
    shape_of,
    vector_type,
)

_ADDRESSES = 1 << 48


def memory_type(space: str, size: int = _ADDRESSES) -> ir.Type:
    return named(f"memref<{size}xi8, #gpu.address_space<{space}>>")


def lane(b: Builder, vector: ir.Value, *position: int) -> ir.Value:
    attributes = {"static_position": integers_attr(position)}
    return b.value("vector.extract", [vector], scalar_type(element_of(vector)), attributes)


def pack(b: Builder, scalars: Sequence[ir.Value]) -> ir.Value:
    type_ = vector_type(len(scalars), element_of(scalars[0]))
    if len(set(scalars)) == 1:
        return b.value("vector.broadcast", scalars[:1], type_)
    return b.value("vector.from_elements", scalars, type_)


def matrix(b: Builder, rows: Sequence[ir.Value]) -> ir.Value:
    found = b.constant(0, named(f"vector<{len(rows)}x2x{element_of(rows[0])}>"))
    for k, row in enumerate(rows):
        found = b.value(
            "vector.insert", [row, found], None, {"static_position": integers_attr([k])}
        )
    return found


class Memory(NamedTuple):
    b: Builder
    bytes: ir.Value

    def view(self, address: Index, stored: ir.Type) -> ir.Value:
        type_ = named(f"memref<{stored}, {self.bytes.type.memory_space}>")
        return self.b.value("memref.view", [self.bytes, self.b.index.value(address)], type_)

    def load(self, address: Index, element: DType, lanes: int = 1, alignment: int = 1) -> ir.Value:
        b = self.b
        stored = (
            vector_type(lanes, element.stored_as) if lanes > 1 else scalar_type(element.stored_as)
        )
        promise = {"alignment": integer_attr(max(alignment, element.itemsize))}
        found = b.value("memref.load", [self.view(address, stored)], stored, promise)
        return b.compare("ne", found, 0) if element == BOOL else b.convert(found, element)

    def store(self, value: ir.Value, address: Index, alignment: int = 1) -> None:
        b, element = self.b, element_of(value)
        if element == BOOL:
            value = b.value("arith.extui", [value], scalar_type(I8))
        elif not shape_of(value):
            value = b.convert(value, element.stored_as)
        promise = {"alignment": integer_attr(max(alignment, element.itemsize))}
        b.op("memref.store", [value, self.view(address, value.type)], [], promise)


def can_pack(element: DType) -> bool:
    return element.stored_as == element


class Block(NamedTuple):
    """A thread block: its memories, this thread's number, and the number of threads."""

    heap: Memory
    shared: Memory
    thread: Index
    threads: int

    def barrier(self) -> None:
        if self.threads > 1:
            self.heap.b.op("gpu.barrier")
