"""Taking memrefs apart at compile time, into a pointer, extents and strides. All targets do so."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from mlir import ir
from numpy.typing import NDArray

from loopgrad.dtypes import BF16, BOOL, INDEX, DType
from loopgrad.ir import memref, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import (
    describe,
    element_of,
    optional,
    scalar_type,
    shape_of,
)


class Array(NamedTuple):
    """Strides count elements."""

    pointer: ir.Value
    extents: Sequence[Index]
    strides: Sequence[Index]
    element: DType


def passed_types(
    op: ir.Operation, types: Sequence[ir.Type], pointer: ir.Type, tape_pointers: int = 1
) -> list[ir.Type]:
    """The types that values are passed as. A memref is a pointer, then its dynamic extents."""
    found = []
    for type_ in types:
        described = describe(type_)
        dense = described.kind != "memref" or isinstance(type_.layout, ir.AffineMapAttr)
        if (
            described.kind not in ("scalar", "memref", "tape", "budget")
            or not described.element.is_supported
            or not dense
        ):
            raise InvalidIR(
                op, f"a value of type {type_} cannot be passed; run --plan-buffers first"
            )
        if described.kind == "memref":
            found += [pointer, *[scalar_type(INDEX)] * described.shape.count(None)]
        elif described.kind == "tape":
            found += [pointer] * tape_pointers
        else:
            found.append(type_ if described.kind == "scalar" else pointer)
    return found


def content_of(op: ir.Operation) -> NDArray[Any]:
    """The elements of a memref.global, flat."""
    described = describe(op.attributes["type"].value)
    content = op.attributes["initial_value"] if "initial_value" in op.attributes else None
    if not isinstance(content, ir.DenseElementsAttr) or not described.element.is_supported:
        raise InvalidIR(op, "a global must be a dense constant")
    dtype, size = described.element.numpy, described.size()
    if content.is_splat:
        return np.full(size, content.get_splat_value().value).astype(dtype)
    if described.element in (BOOL, INDEX):
        # The bindings give an index as unsigned, and a list with such a number would be of floats.
        return np.array([int(content[k]) % 2**64 for k in range(size)], np.uint64).astype(dtype)
    if described.element == BF16:
        raise InvalidIR(op, "a constant array cannot be bf16: truncate one of f32")
    return np.array(content).reshape(size)


class Views:
    """The part of a lowering that deals with the ops which only describe memory."""

    b: Builder
    arrays: dict[ir.Value, Array]

    def scalar(self, value: ir.Value) -> ir.Value:
        """The lowered form of a scalar of the input."""
        raise NotImplementedError

    def define(self, value: ir.Value, new: ir.Value) -> None:
        raise NotImplementedError

    def advance(self, pointer: ir.Value, offset: Index, element: DType) -> ir.Value:
        raise NotImplementedError

    def view_handlers(self) -> dict[str, Callable[[ir.Operation], None]]:
        return {
            "memref.dim": self._dim,
            "memref.subview": self._subview,
            "memref.extract_strided_metadata": self._metadata,
            "memref.reinterpret_cast": self._reinterpret,
            "memref.cast": self._reshape,
            "memref.collapse_shape": self._reshape,
            "memref.expand_shape": self._reshape,
        }

    def index(self, value: Index) -> Index:
        return value if isinstance(value, int) else self.b.index.fold(self.scalar(value))

    def bytes_of(self, extents: Sequence[Index], element: DType) -> Index:
        return self.b.index.product([element.itemsize, *extents])

    def bind_dense(self, pointer: ir.Value, extents: Sequence[Index], like: ir.Value) -> None:
        self.arrays[like] = Array(
            pointer, extents, memref.row_major(self.b, extents), element_of(like)
        )

    def parts_of(self, values: Sequence[ir.Value]) -> list[ir.Value]:
        found = []
        for value in values:
            if value in self.arrays:
                array = self.arrays[value]
                pairs = zip(array.extents, shape_of(value), strict=True)
                found += [array.pointer, *(self.b.index.value(n) for n, x in pairs if x is None)]
            else:
                found.append(self.scalar(value))
        return found

    def frame_of(self, op: ir.Operation) -> list[ir.Value]:
        """The operands of a foreign call. An array is a pointer and then all its extents."""
        found = []
        for value in walk.operands(op):
            if describe(value.type).kind == "scalar":
                found.append(self.scalar(value))
            elif value in self.arrays and memref.is_dense(value.type):
                array = self.arrays[value]
                found += [array.pointer, *map(self.b.index.value, array.extents)]
            else:
                raise InvalidIR(op, "a foreign call needs dense buffers; run --plan-buffers first")
        return found

    def scalar_parts(self, value: ir.Value) -> list[ir.Value]:
        """A scalar itself, or an array's dynamic extents."""
        parts = self.parts_of([value])
        return parts[1:] if value in self.arrays else parts

    def receive(self, values: Sequence[ir.Value], given: Iterator[ir.Value]) -> None:
        for value in values:
            if describe(value.type).kind == "memref":
                self.bind_dense(next(given), mixed(shape_of(value), given), value)
            else:
                self.define(value, next(given))

    def _dim(self, op: ir.Operation) -> None:
        extents, axis = self.arrays[op.operands[0]].extents, self.index(op.operands[1])
        if not isinstance(axis, int) or not 0 <= axis < len(extents):
            raise InvalidIR(op, "the axis must be a constant, and one that the buffer has")
        self.define(op.result, self.b.index.value(extents[axis]))

    def _subview(self, op: ir.Operation) -> None:
        ix, source = self.b.index, self.arrays[op.operands[0]]
        window = list(zip(tensor.window_of(op), source.strides, strict=True))
        offset = ix.sum(ix.mul(self.index(part.start), stride) for part, stride in window)
        kept = [(part, stride) for part, stride in window if part.size is not None]
        self.arrays[op.result] = Array(
            self.advance(source.pointer, offset, source.element),
            [self.index(part.size) for part, _ in kept],
            [ix.mul(self.index(part.step), stride) for part, stride in kept],
            source.element,
        )

    def _metadata(self, op: ir.Operation) -> None:
        """The base is the array's pointer, since the offset is folded into that pointer."""
        array, (base, *numbers) = self.arrays[op.operands[0]], walk.results(op)
        self.bind_dense(array.pointer, (), base)
        for value, number in zip(numbers, (0, *array.extents, *array.strides), strict=True):
            self.define(value, self.b.index.value(number))

    def _reinterpret(self, op: ir.Operation) -> None:
        source, *rest = walk.operands(op)
        array, given = self.arrays[source], iter([self.index(value) for value in rest])
        (offset,), extents, strides = (
            mixed(optional(walk.integers(op, f"static_{name}")), given)
            for name in ("offsets", "sizes", "strides")
        )
        pointer = self.advance(array.pointer, offset, array.element)
        self.arrays[op.result] = Array(pointer, extents, strides, array.element)

    def _reshape(self, op: ir.Operation) -> None:
        source, *sizes = walk.operands(op)
        array, shape = self.arrays[source], shape_of(op.result)
        if not memref.is_dense(source.type):
            raise InvalidIR(op, "only dense buffers can be reshaped")
        extents = array.extents
        if op.name == "memref.expand_shape":
            given = map(self.index, sizes)
            extents = mixed(optional(walk.integers(op, "static_output_shape")), given)
        elif op.name == "memref.collapse_shape":
            extents = [self.b.index.product(extents[k] for k in g) for g in tensor.groups_of(op)]
        self.bind_dense(
            array.pointer,
            [x if n is None else n for n, x in zip(shape, extents, strict=True)],
            op.result,
        )
