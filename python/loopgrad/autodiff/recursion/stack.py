"""A stack of frames, as tensors whose first axis is the frame's number.

The tensors grow by doubling, so their size follows the depth that is reached and not the limit.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.types import describe, element_of, is_tensor, scalar_type, shape_of
from loopgrad.ops import layout

_FIRST_FRAMES, _FIRST_BYTES = 32, 4096

Columns = dict[Hashable, ir.Value]


def _dynamic_axes(type_: ir.Type) -> list[int]:
    return [axis for axis, n in enumerate(describe(type_).shape) if n is None]


def _enlarged(b: Builder, column: ir.Value, extents: Sequence[Index]) -> ir.Value:
    larger = tensor.empty(b, extents, element_of(column))
    return tensor.insert_slice(b, column, larger, tensor.whole(tensor.extents(b, column)))


class Stack:
    """Its columns are values of the caller, so that loops and branches can pass them on."""

    def __init__(self, b: Builder, types: Mapping[Hashable, ir.Type]) -> None:
        """`types` has what a frame can hold, each under a key."""
        self._b, self._types = b, dict(types)
        for key, type_ in types.items():
            self._types.update({(key, axis): scalar_type(INDEX) for axis in _dynamic_axes(type_)})

    def new(self) -> Columns:
        b, described = self._b, {key: describe(type_) for key, type_ in self._types.items()}
        size = sum(each.bytes(_FIRST_BYTES) for each in described.values())
        frames, zero = map(b.index.value, (max(1, min(_FIRST_FRAMES, _FIRST_BYTES // size)), 0))
        return {
            key: tensor.empty(
                b, [frames, *(zero if n is None else n for n in each.shape)], each.element
            )
            for key, each in described.items()
        }

    def with_room(self, columns: Columns, frame: ir.Value) -> Columns:
        """The columns with a row for a frame, which is at most one beyond those that they have."""
        b, old = self._b, [columns[key] for key in self._types]

        def doubled() -> list[ir.Value]:
            frames = b.index.mul(frame, 2)
            return [_enlarged(b, x, [frames, *tensor.extents(b, x)[1:]]) for x in old]

        is_full = b.index.compare("eq", frame, tensor.extents(b, old[0])[0])
        return dict(zip(self._types, control.branch(b, is_full, doubled, lambda: old), strict=True))

    def _widened(self, column: ir.Value, sizes: Sequence[Index]) -> ir.Value:
        """A column whose rows are at least so large."""
        b, ix = self._b, self._b.index
        frames, *widths = tensor.extents(b, column)
        short = [ix.compare("lt", *pair) for pair in zip(widths, sizes, strict=True)]

        def wider() -> list[ir.Value]:
            extents = [
                n if isinstance(n, int) else ix.select(is_short, ix.max(ix.mul(n, 2), size), n)
                for n, size, is_short in zip(widths, sizes, short, strict=True)
            ]
            return [_enlarged(b, column, [frames, *extents])]

        return control.branch(b, functools.reduce(b.either, short), wider, lambda: [column])[0]

    def write(self, columns: Columns, frame: ir.Value, key: Hashable, value: ir.Value) -> None:
        b, column = self._b, columns[key]
        sizes = tensor.extents(b, value)
        if axes := _dynamic_axes(value.type):
            column = self._widened(column, sizes)
        for axis in axes:
            sizes[axis] = b.index.value(sizes[axis])
            self.write(columns, frame, (key, axis), sizes[axis])
        if is_tensor(value) and not sizes:
            value = tensor.extract(b, value, [])
        columns[key] = layout.write(b, column, (tensor.Range(frame), *tensor.whole(sizes)), value)

    def read(self, columns: Columns, frame: ir.Value, key: Hashable) -> ir.Value:
        b, type_ = self._b, self._types[key]
        found = (self.read(columns, frame, (key, axis)) for axis in _dynamic_axes(type_))
        window = tensor.Range(frame), *tensor.whole(mixed(shape_of(columns[key])[1:], found))
        value = layout.read(b, columns[key], window)
        return value if value.type == type_ else generic.fill(b, value, [])
