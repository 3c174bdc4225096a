"""Constant arrays, and arrays whose elements follow from their positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir
from numpy.typing import NDArray

from loopgrad.dtypes import I64, DType, from_numpy
from loopgrad.ir import generic
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ops import elementwise


def iota(b: Builder, extents: Sequence[Index], axis: int, element: DType = I64) -> ir.Value:
    """Each element is its own position along `axis`."""
    work = generic.Generic(extents, [], lambda _, at: b.convert(b.index.value(at(axis)), element))
    return generic.emit(b, work)


def band(b: Builder, rows: Index, columns: Index, predicate: str, diagonal: Index) -> ir.Value:
    """A boolean matrix that compares `column - row` with `diagonal`."""

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        row, column = (b.convert(b.index.value(at(d)), I64) for d in (0, 1))
        return b.compare(predicate, b.arith("subi", column, row), elements[0])

    offset = b.convert(b.index.value(diagonal), I64)
    return generic.emit(b, generic.Generic([rows, columns], [(offset, ())], body))


def constant(b: Builder, data: NDArray[Any]) -> ir.Value:
    """A constant tensor. MLIR's bindings cannot pass 16-bit floats, so those go through f32."""
    element = from_numpy(data.dtype)
    return elementwise.convert(
        b, b.array(data.astype(np.float32) if element.is_half else data), element
    )
