"""MLIR types in plain terms. An element type is a `DType`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType, spelled
from loopgrad.ir.context import cached

Shape = tuple[int | None, ...]
"""None marks a dynamic extent."""

DYNAMIC = -(2**63)
"""How MLIR marks a dynamic entry in a list of static integers."""


class TypeInfo(NamedTuple):
    kind: str
    """"scalar", "vector", "tensor", "memref", "tape", "budget" or "other"."""
    element: DType
    shape: Shape

    @property
    def is_float(self) -> bool:
        return self.element.is_float

    @property
    def is_differentiable(self) -> bool:
        return self.element.is_differentiable

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    def size(self, unknown: int = 1) -> int:
        """The number of elements, counting each dynamic extent as `unknown`."""
        return math.prod(unknown if n is None else n for n in self.shape)

    def bytes(self, unknown: int = 1) -> int:
        return self.size(unknown) * self.element.itemsize


@cached
def describe(type_: ir.Type) -> TypeInfo:
    if isinstance(type_, ir.FloatType | ir.IntegerType | ir.IndexType):
        return TypeInfo("scalar", spelled(str(type_)), ())
    if isinstance(type_, ir.RankedTensorType | ir.MemRefType | ir.VectorType):
        kind = {ir.MemRefType: "memref", ir.VectorType: "vector"}.get(type(type_), "tensor")
        return TypeInfo(kind, spelled(str(type_.element_type)), optional(type_.shape))
    if str(type_).startswith("!diff.tape<"):
        return describe(tape_entry(type_))._replace(kind="tape")
    if str(type_) == "!diff.budget":
        return TypeInfo("budget", INDEX, ())
    return TypeInfo("other", spelled(str(type_)), ())


def info(value: ir.Value) -> TypeInfo:
    return describe(value.type)


def element_of(value: ir.Value) -> DType:
    """What the value's IR type reads as. It is signless: a traced value knows its exact type."""
    return describe(value.type).element


def shape_of(value: ir.Value) -> Shape:
    return describe(value.type).shape


def is_tensor(value: ir.Value) -> bool:
    return describe(value.type).kind == "tensor"


def is_tape(value: ir.Value) -> bool:
    return describe(value.type).kind == "tape"


def optional(numbers: Sequence[int]) -> Shape:
    """The inverse of `marked`, with None for each dynamic entry."""
    return tuple(None if n == DYNAMIC else n for n in numbers)


def marked(numbers: Sequence[object]) -> list[int]:
    """A list of static integers for MLIR, in which anything but an int is marked as dynamic."""
    return [n if isinstance(n, int) else DYNAMIC for n in numbers]


@cached
def named(spelling: str) -> ir.Type:
    """Parse a type. For an element type, use `scalar_type`."""
    return ir.Type.parse(spelling)


@cached
def scalar_type(element: DType) -> ir.Type:
    return named(element.spelling)


@cached
def tensor_type(shape: Shape, element: DType) -> ir.Type:
    return ir.RankedTensorType.get(marked(shape), scalar_type(element))


@cached
def array_type(shape: Shape, element: DType) -> ir.Type:
    """A tensor type, or a scalar type for the empty shape."""
    return tensor_type(shape, element) if shape else scalar_type(element)


@cached
def vector_type(lanes: int, element: DType) -> ir.Type:
    return ir.VectorType.get([lanes], scalar_type(element))


@cached
def with_element(type_: ir.Type, element: DType) -> ir.Type:
    """The scalar or vector type like `type_`, with another element type."""
    shape = describe(type_).shape
    return ir.VectorType.get(list(shape), scalar_type(element)) if shape else scalar_type(element)


@cached
def tape_type(entry: ir.Type) -> ir.Type:
    return ir.Type.parse(f"!diff.tape<{entry}>")


@cached
def tape_entry(tape: ir.Type) -> ir.Type:
    return ir.Type.parse(str(tape).removeprefix("!diff.tape<").removesuffix(">"))


@cached
def integer_attr(value: int, element: DType = I64) -> ir.Attribute:
    return ir.IntegerAttr.get(scalar_type(element), value)


def integers_attr(values: Sequence[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values))


def segments(*groups: Sequence[object]) -> dict[str, ir.Attribute]:
    """The attribute that tells an op's variadic operand groups apart."""
    return {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(group) for group in groups])}
