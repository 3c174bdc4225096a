"""Converting, creating and mapping over traced arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.building import apply_scalar
from loopgrad.frontend.tracer import views
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    Traced,
    asarray,
    dtype_of,
    element_for,
    element_type,
    wrap,
)
from loopgrad.ops import elementwise, scalar

ALL = slice(None)


def is_traced(*values: Any) -> bool:
    return any(isinstance(x, Traced) for x in values)


def full(shape: Iterable[Any], value: Any, dtype: Any) -> Any:
    return FUNCTIONS[np.full](tuple(shape), value, dtype)


def positions(count: Any, trailing: int = 0) -> Any:
    """0 to `count`, along the axis that has `trailing` others after it."""
    return FUNCTIONS[np.arange](count)[(..., *[None] * trailing)]


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that indexes one axis."""
    return (..., index, *[ALL] * (-1 - axis)) if axis < 0 else (*[ALL] * axis, index)


def per_channel(x: Any, rank: int) -> Any:
    """A vector, broadcast along axis 1 of so many."""
    return x[(..., *[None] * (rank - 2))]


def stored_order(x: Any) -> tuple[int, ...] | None:
    """The axes of a transposed array, as they lie in memory."""
    step = x.steps[-1] if isinstance(x, Array) and x.steps else None
    if isinstance(step, views.Permute) and None not in step.axes:
        return tuple(map(step.axes.index, range(len(step.axes))))
    return None


def in_stored_order(function: Callable[..., Any], *operands: Any) -> Any:
    """An element-wise function, whose result is laid out as its first full operand is.

    That keeps the channels last from one convolution to the next.
    """
    rank = max(map(np.ndim, operands))
    order = stored_order(next(x for x in operands if np.ndim(x) == rank))
    if order is None:
        return function(*operands)
    aligned = (
        asarray(x)[(None,) * (rank - np.ndim(x))].transpose(order) if np.ndim(x) else x
        for x in operands
    )
    return function(*aligned).transpose(np.argsort(order).tolist())


def each(function: Callable[..., Any], *operands: Any) -> Any:
    """A function of NumPy scalars, applied to the broadcast operands as one op."""
    if not is_traced(*operands):
        return function(*operands)

    def on_arrays(*arrays: Any) -> Any:
        types, outputs = [*map(element_type, arrays)], []

        def on_elements(*elements: ir.Value) -> ir.Value:
            result = function(*map(Scalar, elements, types))
            outputs.append(element_type(result))
            return to_ir(result)

        value = elementwise.apply(current().b, on_elements, *map(to_ir, arrays))
        return wrap(value, outputs[-1])

    return in_stored_order(on_arrays, *operands)


def cast(x: Any, dtype: Any) -> Any:
    element = element_for(dtype)
    if not isinstance(x, Traced):
        return np.asarray(x).astype(dtype, copy=False)[()]
    if x.element == element and not getattr(x, "weak", False):
        return x
    return in_stored_order(lambda y: wrap(to_ir(y, element), element), x)


def wide_type(dtype: Any) -> np.dtype[Any]:
    """What numbers of a type are computed in."""
    found = np.dtype(dtype)
    return np.dtype(np.float32) if is_float(found) and found.itemsize == 2 else found


def widened(x: Any) -> Any:
    is_numpy = isinstance(x, Traced | np.ndarray | np.generic) and not getattr(x, "weak", False)
    return cast(x, wide_type(x.dtype)) if is_numpy else x


def special(name: str, x: Any) -> Any:
    """A function of `ops.scalar` that NumPy itself lacks."""
    return apply_scalar(scalar.ufunc(name, element_type(x)), x)


def lowest(dtype: Any) -> Any:
    kind = np.dtype(dtype).kind
    return False if kind == "b" else np.iinfo(dtype).min if kind in "iu" else -np.inf


def highest(dtype: Any) -> Any:
    kind = np.dtype(dtype).kind
    return True if kind == "b" else np.iinfo(dtype).max if kind in "iu" else np.inf


def truncated_quotient(x: Any, y: Any) -> Any:
    return np.trunc(x / y) if is_float(dtype_of(x)) else (x - np.fmod(x, y)) // y
