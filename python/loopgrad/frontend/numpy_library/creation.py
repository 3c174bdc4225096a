"""Making arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from mlir import ir

from loopgrad import _tree
from loopgrad.errors import CompileError
from loopgrad.frontend.lists import GrownList
from loopgrad.frontend.series import Series
from loopgrad.frontend.trace import current
from loopgrad.frontend.values import (
    Array,
    Traced,
    dtype_of,
    element_for,
    implements,
    is_scalar,
    method,
    new_array,
    to_extent,
    to_ir,
)
from loopgrad.ir.index import Index
from loopgrad.ir.types import DTYPES, element_of
from loopgrad.ops import elementwise, layout


def _stacked(tree: Any, element: str, axis: int) -> ir.Value:
    if isinstance(tree, list | tuple):
        return layout.stack(current().b, [_stacked(item, element, axis) for item in tree], axis)
    return (
        elementwise.convert(current().b, tree, element)
        if isinstance(tree, ir.Value)
        else to_ir(tree, element)
    )


def _leaves(value: Any) -> Any:
    """Nested lists and tuples, with each list of varying length as one tensor."""
    if isinstance(value, GrownList):
        columns = value.columns()
        dtype = np.result_type(*(DTYPES[element_of(x)] for x in _tree.leaves(columns)))
        return new_array(_stacked(columns, element_for(dtype), 1))
    if isinstance(value, list | tuple | Series):
        return [_leaves(item) for item in value]
    if not (is_scalar(value) or isinstance(value, Traced | np.ndarray | range)):
        raise CompileError(
            f"an array cannot be made from {getattr(value, '_shown', 'a ' + type(value).__name__)}",
            "use numbers, arrays and lists of them",
        )
    return value


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None) -> Array:
    if isinstance(a, Array) and (dtype is None or a.element == element_for(dtype)):
        return a
    tree = _leaves(a)
    leaves = _tree.leaves(tree)
    if not any(isinstance(leaf, Traced) for leaf in leaves):
        return new_array(to_ir(np.array(tree, dtype)))
    dtype = np.result_type(*map(dtype_of, leaves)) if dtype is None else dtype
    return new_array(_stacked(tree, element_for(dtype), 0))


@implements(np.array)
def array(object: Any, dtype: Any = None) -> Array:
    return new_array(asarray(object, dtype).read())


@implements(np.copy)
@method("copy")
def _copy(a: Any) -> Any:
    return array(a)


def extents_of(shape: Any) -> list[Index]:
    b = current().b
    sizes = [to_extent(n) for n in (shape if isinstance(shape, list | tuple) else [shape])]
    for size in sizes:
        b.check(b.index.compare("ge", size, 0), ValueError, "negative dimensions are not allowed")
    return [max(0, n) if isinstance(n, int) else n for n in sizes]


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    value = to_ir(fill_value, element_for(dtype_of(fill_value) if dtype is None else dtype))
    return new_array(elementwise.broadcast_to(current().b, value, extents_of(shape)))


@implements(np.zeros, np.empty)
def _zeros(shape: Any, dtype: Any = float) -> Array:
    return full(shape, 0, dtype)


@implements(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, dtype: Any = None) -> Array:
    a = asarray(a)
    return full(a.shape, 0, a.dtype if dtype is None else dtype)
