"""Converting between lists, scalars and arrays, and between element types."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, F64, SUPPORTED, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.control.iterables import IndexedIterable, check_unrolling
from loopgrad.frontend.control.lists import Column, GrownList
from loopgrad.frontend.library.arguments import is_sequence, one_of
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import inferred_dtype, to_array, to_index, to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, PROPERTIES
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Array,
    Scalar,
    Traced,
    element_for,
    from_index,
    is_scalar,
    new_array,
    origins_of,
    python_scalar,
    python_type,
    wrap,
)
from loopgrad.ops import elementwise, layout
from loopgrad.support import trees


def _stacked(tree: Any, element: DType, axis: int) -> ir.Value:
    b = current().b
    if isinstance(tree, list | tuple) and tree:
        return layout.stack(b, [_stacked(item, element, axis) for item in tree], axis)
    if isinstance(tree, Column):
        return elementwise.convert(b, tree.value, element, tree.element)
    return to_ir(tree, element)


def _nested(value: Any) -> Any:
    """Nested lists of scalars and arrays, with each list of varying length as one array."""
    if isinstance(value, GrownList):
        columns = value.columns()
        element = element_for(np.result_type(*(x.element.numpy for x in trees.leaves(columns))))
        return new_array(_stacked(columns, element, 1), element)
    if isinstance(value, range):
        return FUNCTIONS[np.arange](value.start, value.stop, value.step)
    if isinstance(value, IndexedIterable) and not value.is_iterator:
        return _nested(list(value))
    if isinstance(value, list | tuple):
        return [_nested(item) for item in value]
    if not (is_scalar(value) or isinstance(value, Traced | np.ndarray)):
        shown = getattr(value, "_shown", f"a {type(value).__name__}")
        hint = getattr(value, "_instead_of_array", "use numbers, arrays and lists of them")
        raise CompileError(f"an array cannot be made from {shown}", hint)
    return value


@provides(np.asarray, np.asanyarray, fold=False)
def asarray(a: Any, dtype: Any = None) -> Any:
    if isinstance(a, Array) and (dtype is None or a.element == element_for(dtype)):
        return a
    tree = _nested(a)
    leaves = trees.leaves(tree)
    if not any(isinstance(leaf, Traced) for leaf in leaves):
        return to_array(np.array(tree, dtype))
    element = element_for(np.result_type(*map(inferred_dtype, leaves)) if dtype is None else dtype)
    return new_array(_stacked(tree, element, 0), element)


def _copied(a: Any, order: str) -> Any:
    one_of("order", order, "K", "C", "F", "A")
    made = new_array(a.read(), a.element)
    made.storage.row_major = order == "C" or (order == "K" and a.row_major)
    return made


@provides(np.array, fold=False, c_order=True)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: str = "K", ndmin: int = 0
) -> Any:
    found = FUNCTIONS[np.asarray](object, dtype)
    if not copy:
        one_of("order", order, "K")
        if copy is not None and found is not object:
            current().fail(ValueError, "unable to avoid a copy while creating an array")
    found = _copied(found, order) if copy else found
    return found[(None,) * (ndmin - found.ndim)] if ndmin > found.ndim else found


@provides(np.copy, c_order=True)
def _copy(a: Any, order: str = "K") -> Any:
    return _copied(asarray(a), order)


@provides(method="copy", c_order=True)
def _copy_method(a: Any, order: str = "C") -> Any:
    return _copied(a, order) if isinstance(a, Array) else a


def _scalar(dtype: Any, x: Any = 0) -> Any:
    if isinstance(x, Scalar):
        element = element_for(dtype)
        return Scalar(to_ir(x, element), element, origins=x.origins)
    if is_scalar(x) or isinstance(x, str):
        return dtype.type(x)
    found = asarray(x, dtype)
    return found if found.ndim else wrap(found.read(), found.element)


def register_scalar_types() -> None:
    """Call this before each trace. bfloat16 can be met only once ml_dtypes has been imported."""
    for element in SUPPORTED:
        if element.is_loaded and element.numpy.type not in FUNCTIONS:
            provides(element.numpy.type)(functools.partial(_scalar, element.numpy))


@provides(np.astype, method="astype")
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    if isinstance(dtype, str):  # Only here is "F" sure to be a complex type, and not an order.
        return FUNCTIONS[np.astype](x, np.dtype(dtype), copy=copy)
    if not isinstance(x, Array):
        return _scalar(np.dtype(dtype), x)
    found = asarray(x, dtype)
    return new_array(x.read(), x.element) if copy and found is x else found


@provides(method="view")
def _view(a: Any, dtype: Any = None) -> Any:
    element = a.element if dtype is None else element_for(dtype)
    if element == a.element:
        return a if is_scalar(a) else a[...]
    if not (element.is_integer and element.signless == a.element.signless):
        raise CompileError(
            f"an array of {a.dtype} cannot be viewed as {element.name} in compiled code",
            "only the sign of integers can change; to convert the values, use `.astype(...)`",
        )
    return a.detached(a.read(), element) if isinstance(a, Array) else wrap(a.read(), element)


@provides(method="item")
def _item(a: Any, *position: Any) -> Any:
    if len(position) == 1 and not is_sequence(position[0]):
        a = asarray(a).flatten()[position[0]]
    elif position:
        a = a[position[0] if len(position) == 1 else position]
    origins, b = origins_of(a), current().b
    only = asarray(a).reshape(())
    if only.element.is_integer:
        return from_index(to_index(only), origins)
    return python_scalar(b.convert(only.read(), F64 if only.element.is_float else BOOL), origins)


@provides(method="tolist")
def _tolist(a: Any) -> Any:
    if not np.ndim(a):
        return _item(a)
    check_unrolling(int(a.size))
    return [_tolist(row) for row in a]


def _described(a: Any) -> Any:
    return a if isinstance(a, Traced) else asarray(a)


@provides(np.shape)
def _shape(a: Any) -> Any:
    return _described(a).shape


@provides(np.ndim)
def _ndim(a: Any) -> Any:
    return _described(a).ndim


@provides(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    return _described(a).size if axis is None else _described(a).shape[axis]


def _type_of(value: Any) -> Any:
    kind = python_type(value)
    return value if not isinstance(value, Traced) else kind() if kind else value.dtype


@provides(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    return np.result_type(*map(_type_of, arrays_and_dtypes))


@provides(np.finfo)
def _finfo(dtype: Any) -> Any:
    return np.finfo(_type_of(dtype))


@provides(np.iinfo)
def _iinfo(int_type: Any) -> Any:
    return np.iinfo(_type_of(int_type))


PROPERTIES["itemsize"] = lambda a: a.dtype.itemsize
PROPERTIES["nbytes"] = lambda a: a.size * a.dtype.itemsize
