"""Reading arguments as NumPy does: options, axes, shapes and operands."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from mlir import ir
from numpy.lib.array_utils import normalize_axis_tuple

from loopgrad.dtypes import DType, is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.conversions import constant_of, to_extent, to_ir
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Traced,
    asarray,
    element_for,
    is_scalar,
    new_array,
    python_type,
)
from loopgrad.ir.index import Index


def one_of(name: str, value: Any, *supported: Any) -> None:
    """Refuse an option that has none of the supported values."""
    if isinstance(value, Traced) or value not in supported:
        shown = " or ".join(map(repr, supported))
        raise CompileError(f"{name}={value!r} is not supported in compiled code", f"use {shown}")


def is_numpy_scalar(value: Any) -> bool:
    """NumPy's shape functions leave these as they are, but make 0-d arrays of Python's numbers."""
    return is_scalar(value) and not python_type(value)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def items_of(value: Any) -> list[Any]:
    """A sequence of numbers, or one number, as a list."""
    known = constant_of(value)
    value = value if known is None else known.tolist()
    return list(value) if is_sequence(value) else [value]


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """Distinct, non-negative axes. None stands for all."""
    if axis is None:
        return tuple(range(rank))
    try:
        return normalize_axis_tuple([operator.index(each) for each in items_of(axis)], rank)
    except np.exceptions.AxisError as error:
        raise CompileError(str(error), "check the shape of the array") from None


def axis_of(axis: Any, rank: int) -> int:
    return axes_of([axis], rank)[0]


def count_of(value: Any, problem: str = "negative dimensions are not allowed") -> Index:
    """A non-negative integer that decides an extent."""
    b, count = current().b, to_extent(value)
    if isinstance(count, int) and count < 0:
        current().fail(ValueError, problem)
    b.check(b.index.compare("ge", count, 0), ValueError, problem)
    return b.index.max(count, 0)


def extents_of(shape: Any) -> list[Index]:
    return [count_of(n) for n in items_of(shape)]


def promoted(*operands: Any, dtype: Any = None) -> tuple[list[ir.Value], DType]:
    """Array-likes in their common type or in `dtype`, and that type.

    Python scalars count as 64 bits wide.
    """
    arrays = [asarray(x) for x in operands]
    if dtype is None:
        dtype = np.result_type(*(x.dtype for x in arrays))
    for x in arrays:
        if not np.can_cast(x.dtype, dtype, "same_kind"):
            raise TypeError(f"cannot cast an array of {x.dtype} to {np.dtype(dtype)}")
    element = element_for(dtype)
    return [to_ir(x, element) for x in arrays], element


def promoted_arrays(*operands: Any, dtype: Any = None) -> list[Any]:
    """As `promoted`, giving new arrays."""
    values, element = promoted(*operands, dtype=dtype)
    return [new_array(value, element) for value in values]


def inexact(a: Any) -> Any:
    """An array of real or complex floats: `a` itself, or float64 for integers and booleans."""
    a = asarray(a)
    return a if is_float(a.dtype) or a.element.is_complex else a.astype(np.float64)
