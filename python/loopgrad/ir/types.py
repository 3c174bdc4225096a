"""MLIR types in plain terms. An element type goes by its MLIR spelling, such as "f64"."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from loopgrad.dtypes import dtype_named
from loopgrad.ir.context import cached

Shape = tuple[int | None, ...]
"""None marks a dynamic extent."""

DYNAMIC = -(2**63)
"""How MLIR marks a dynamic entry in a list of static integers."""

_NUMPY_NAMES = {
    "index": "int64",
    "i1": "bool",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "bf16": "bfloat16",
}
_ELEMENTS = {name: element for element, name in _NUMPY_NAMES.items() if element != "index"}


class _Dtypes(Mapping[str, np.dtype[Any]]):
    """Each is made on first use, since importing ml_dtypes can take a second."""

    def __getitem__(self, element: str) -> np.dtype[Any]:
        return dtype_named(_NUMPY_NAMES[element])

    def __iter__(self) -> Iterator[str]:
        return iter(_NUMPY_NAMES)

    def __len__(self) -> int:
        return len(_NUMPY_NAMES)


DTYPES = _Dtypes()
HALVES = frozenset(("f16", "bf16"))
"""These only store numbers. Arithmetic on them is done in f32."""


class TypeInfo(NamedTuple):
    kind: str
    """"scalar", "vector", "tensor", "memref", "tape", "budget" or "other"."""
    element: str
    shape: Shape

    @property
    def is_float(self) -> bool:
        return is_float(self.element)

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    def size(self, unknown: int = 1) -> int:
        """The number of elements, counting each dynamic extent as `unknown`."""
        return math.prod(unknown if n is None else n for n in self.shape)

    def bytes(self, unknown: int = 1) -> int:
        return self.size(unknown) * itemsize(self.element)


def is_float(element: str) -> bool:
    return element.startswith(("f", "bf"))


@functools.cache
def itemsize(element: str) -> int:
    return DTYPES[element].itemsize


@functools.cache
def element_with(dtype: np.dtype[Any]) -> str:
    """The element type of a dtype in native byte order. Raises KeyError if there is none."""
    element = _ELEMENTS[dtype.name]
    if dtype != DTYPES[element]:
        raise KeyError(dtype)
    return element


@cached
def describe(type_: ir.Type) -> TypeInfo:
    if isinstance(type_, ir.FloatType | ir.IntegerType | ir.IndexType):
        return TypeInfo("scalar", str(type_), ())
    if isinstance(type_, ir.RankedTensorType | ir.MemRefType | ir.VectorType):
        kind = {ir.MemRefType: "memref", ir.VectorType: "vector"}.get(type(type_), "tensor")
        return TypeInfo(kind, str(type_.element_type), optional(type_.shape))
    if str(type_).startswith("!diff.tape<"):
        return describe(tape_entry(type_))._replace(kind="tape")
    if str(type_) == "!diff.budget":
        return TypeInfo("budget", "index", ())
    return TypeInfo("other", str(type_), ())


def info(value: ir.Value) -> TypeInfo:
    return describe(value.type)


def element_of(value: ir.Value) -> str:
    return describe(value.type).element


def shape_of(value: ir.Value) -> Shape:
    return describe(value.type).shape


def is_tensor(value: ir.Value) -> bool:
    return describe(value.type).kind == "tensor"


def is_tape(value: ir.Value) -> bool:
    return describe(value.type).kind == "tape"


def optional(numbers: Sequence[int]) -> Shape:
    return tuple(None if n == DYNAMIC else n for n in numbers)


def marked(numbers: Sequence[object]) -> list[int]:
    """MLIR's form of a list in which whatever is not an int is dynamic."""
    return [n if isinstance(n, int) else DYNAMIC for n in numbers]


@cached
def named(spelling: str) -> ir.Type:
    return ir.Type.parse(spelling)


@cached
def tensor_type(shape: Shape, element: str) -> ir.Type:
    return ir.RankedTensorType.get(marked(shape), named(element))


@cached
def array_type(shape: Shape, element: str) -> ir.Type:
    """A tensor type, or a scalar type for the empty shape."""
    return tensor_type(shape, element) if shape else named(element)


@cached
def vector_type(lanes: int, element: str) -> ir.Type:
    return ir.VectorType.get([lanes], named(element))


@cached
def with_element(type_: ir.Type, element: str) -> ir.Type:
    """The scalar or vector type like `type_`, with another element type."""
    shape = describe(type_).shape
    return ir.VectorType.get(list(shape), named(element)) if shape else named(element)


@cached
def tape_type(entry: ir.Type) -> ir.Type:
    return ir.Type.parse(f"!diff.tape<{entry}>")


@cached
def tape_entry(tape: ir.Type) -> ir.Type:
    return ir.Type.parse(str(tape).removeprefix("!diff.tape<").removesuffix(">"))


@cached
def integer_attr(value: int, element: str = "i64") -> ir.Attribute:
    return ir.IntegerAttr.get(named(element), value)


def integers_attr(values: Sequence[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values))


def segments(*groups: Sequence[object]) -> dict[str, ir.Attribute]:
    """The attribute that tells an op's variadic operand groups apart."""
    return {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([len(group) for group in groups])}
