"""Subscripts of arrays: basic ones give views, and arrays of integers or booleans pick elements."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, I64, DType, is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.library.numpy import ufuncs
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer import views
from loopgrad.frontend.tracer.conversions import to_index, to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, method, unsupported
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Array,
    Traced,
    asarray,
    dtype_of,
    element_for,
    is_scalar,
    new_array,
    python_type,
    wrap,
)
from loopgrad.ir import tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import shape_of
from loopgrad.ops import elementwise, indexing, layout, scalar


@dataclass
class _Subscript:
    view: Array
    """What the basic part of the subscript gives."""
    is_element: bool = False
    selection: indexing.Selection | None = None
    keeps_order: bool = True
    """Whether NumPy would certainly lay the selected elements out in C order."""


def _picks(item: Any) -> bool:
    """Whether a part of a subscript is an integer or an array."""
    return not (item is None or item is ... or isinstance(item, slice))


def _items(key: Any) -> list[Any]:
    items = list(key) if isinstance(key, tuple) else [key]
    for k, item in enumerate(items):
        if _picks(item):
            empty = isinstance(item, list | tuple) and not item
            items[k] = item = asarray(np.zeros(0, int)) if empty else ufuncs.operand(item)
            kind = dtype_of(item).kind
            if kind not in "iub" or (kind == "b" and not _rank(item)):
                raise CompileError(
                    "an index must be an integer, a slice, or an array of integers or booleans, "
                    f"not {dtype_of(item)}",
                    "convert it with `int(...)` or `.astype(int)`",
                )
    return items


def _rank(item: Any) -> int:
    return item.ndim if isinstance(item, Array) else 0


def _is_mask(item: Any) -> TypeGuard[Array]:
    return isinstance(item, Array) and item.element == BOOL


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if _is_mask(item) else 1


def _slice(item: slice, size: Index) -> tensor.Range:
    start, stop, step = (
        None if n is None else to_index(n) for n in (item.start, item.stop, item.step)
    )
    return indexing.slice_range(current().b, start, stop, 1 if step is None else step, size)


def _check_mask(mask: Array, sizes: list[Index]) -> None:
    shown = map(elementwise.show_shape, (mask.extents, sizes))
    problem = "a boolean index of shape {} does not match the array's {}".format(*shown)
    for pair in zip(mask.extents, sizes, strict=True):
        elementwise.agree(current().b, pair, problem)


def _position(item: Any, size: Index, axis: int) -> tensor.Range:
    index = to_index(item)
    if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
        current().fail(IndexError, indexing.out_of_bounds(index, axis, size))
    return tensor.Range(indexing.position(current().b, index, size, axis))


def _selecting(view: Array, items: list[Any], picked: dict[int, ir.Value]) -> _Subscript:
    # The picked axes stay in place if they are next to each other, and otherwise come first.
    places = [k for k, item in enumerate(items) if _picks(item)]
    at = min(picked) if places[-1] - places[0] == len(places) - 1 else 0
    is_one_mask = len(places) == 1 and _is_mask(items[places[0]])
    return _Subscript(
        view,
        selection=indexing.Selection(current().b, view.extents, picked, at, check=not is_one_mask),
        keeps_order=not at and all(x.row_major for x in (view, *items) if isinstance(x, Array)),
    )


def _parse(array: Any, key: Any) -> _Subscript:
    b, items = current().b, _items(key)
    array = asarray(array)
    spare = array.ndim - sum(map(_axes_taken, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0 or ellipses > 1:
        raise CompileError(
            f"too many indices for an array of shape {elementwise.show_shape(array.extents)}",
            "remove some",
        )
    advanced = any(_rank(item) for item in items)
    window: list[tensor.Range] = []
    axes: list[int | None] = []
    picked: dict[int, ir.Value] = {}
    for item in items if ellipses else [*items, ...]:
        sizes = array.extents[len(window) :][: spare if item is ... else _axes_taken(item)]
        if _is_mask(item):
            _check_mask(item, sizes)
            picked.update(enumerate(indexing.nonzero(b, item.read()), len(axes)))
        elif _picks(item) and advanced:
            picked[len(axes)] = to_ir(item, I64)
        elif _picks(item):
            window.append(_position(item, sizes[0], len(window)))
            continue
        elif item is None:
            axes.append(None)
        for size in sizes:
            axes.append(len(tensor.window_extents(tuple(window))))
            window.append(_slice(item, size) if isinstance(item, slice) else tensor.Range(0, size))
    view = array
    if not tensor.same_window(b, tuple(window), tensor.whole(array.extents)):
        view = view.view(views.Slice(tuple(window)))
    view = view.view(views.Permute(tuple(axes)))
    if picked:
        return _selecting(view, items, picked)
    return _Subscript(view, is_element=not axes and not ellipses)


def _gather(view: Array, selection: indexing.Selection) -> ir.Value:
    """Gather from a view. A transpose is not computed, since that would touch every element."""
    last = view.steps[-1] if view.steps else None
    if isinstance(last, views.Permute) and None not in last.axes:
        axes = [axis for axis in last.axes if axis is not None]
        return selection.gather(Array(view.storage, view.steps[:-1]).read(), axes)
    return selection.gather(view.read())


def _covers_matrix(key: Any, array: Any) -> bool:
    """Whether a subscript is a mask of each element, on several axes. Both are then flattened."""
    if not (_is_mask(key) and 1 < key.ndim == array.ndim):
        return False
    _check_mask(key, array.extents)
    return True


@method("__getitem__")
def get_item(array: Traced, key: Any) -> Any:
    if python_type(array):
        raise TypeError("a Python number cannot be indexed")
    if _covers_matrix(key, array):
        return get_item(array.flatten(), key.flatten())
    found = _parse(array, key)
    if found.selection is not None:
        made = new_array(_gather(found.view, found.selection), found.view.element)
        made.storage.row_major = found.keeps_order
        return made
    if found.is_element:
        return wrap(found.view.read(), found.view.element)
    items = key if isinstance(key, tuple) else (key,)
    if any(
        isinstance(item, Array | np.ndarray) for item in items
    ):  # Even a 0-d index gives a copy.
        return found.view.copy("K")
    return found.view


def _assigned(value: Any, element: DType, rank: int) -> ir.Value:
    """The right side of an assignment, without the leading unit axes that the target lacks."""
    if is_scalar(value) and is_float(dtype_of(value)) and element.is_integer:
        if python_type(value) or not element.is_unsigned:  # Otherwise NumPy only casts.
            value = FUNCTIONS[int](value)  # NaN and infinity are errors.
    elif is_scalar(value) and element.is_integer and not element.is_unsigned:
        if dtype_of(value).kind in "iu" and not np.can_cast(dtype_of(value), element.numpy):
            value = FUNCTIONS[int](value)  # One that does not fit is an error.
    b, found = current().b, to_ir(ufuncs.operand(value), element)
    sizes = tensor.extents(b, found)
    extra = len(sizes) - rank
    if extra > 0 and all(is_(n, 1) for n in sizes[:extra]):
        return layout.reshape(b, found, sizes[extra:])
    return found


def _scatter(
    view: Array, selection: indexing.Selection, values: ir.Value, update: Any = None
) -> None:
    """Scatter into a view. If possible, insert into the storage and not a copy of the view."""
    steps = view.steps
    if views.slices_in(steps) > 1 or any(isinstance(step, views.Reshape) for step in steps):
        changed = selection.scatter(view.read(), values, update)
        return view.update(changed, has_exact_writes=not views.slices_in(steps))

    def within(b: Builder, window: tensor.Window) -> views.Steps:
        return views.then(b, steps, views.Slice(window))

    changed = selection.scatter(
        view.storage.read(),
        values,
        update,
        lambda b, base, window: views.read(b, base, within(b, window)),
        lambda b, base, window, part: views.write(b, base, within(b, window), part),
    )
    Array(view.storage).update(changed, has_exact_writes=True)


@method("__setitem__")
def set_item(array: Traced, key: Any, value: Any) -> None:
    b = current().b
    if not isinstance(array, Array):
        raise TypeError("a scalar does not support item assignment")
    new = _assigned(value, array.element, 0) if _is_mask(key) else None
    if new is not None and not shape_of(new) and key.ndim == array.ndim:
        _check_mask(key, array.extents)
        return array.update(elementwise.apply(b, b.select, key.read(), new, array.read()))
    if _covers_matrix(key, array):
        set_item(flat := array.flatten(), key.flatten(), value)
        return array.update(layout.reshape(b, flat.read(), array.extents))
    found = _parse(array, key)
    view, selection = found.view, found.selection
    if selection is None:
        new = _assigned(value, array.element, view.ndim)
        view.write(elementwise.broadcast_to(b, new, view.extents))
    else:
        new = _assigned(value, array.element, len(selection.extents))
        _scatter(view, selection, new)


@provides(ufunc_method="at")
def _at(ufunc: np.ufunc, array: Array, key: Any, value: Any) -> None:
    b = current().b
    if not isinstance(array, Array):
        raise unsupported(ufunc)
    ufuncs.check_combinable(ufunc, array.dtype)
    value, found = ufuncs.operand(value), _parse(array, key)
    left, right, output = map(element_for, ufuncs.loop_types(ufunc, [array, value]))
    function = functools.partial(scalar.ufunc(ufunc.__name__, left), b)

    def update(old: ir.Value, new: ir.Value) -> ir.Value:
        result = function(b.convert(old, left, array.element), new)
        return scalar.cast(b, result, array.element, output)

    view, new = found.view, to_ir(value, right)
    if found.selection is None:
        view.write(
            elementwise.apply(
                b, update, view.read(), elementwise.broadcast_to(b, new, view.extents)
            )
        )
    else:
        _scatter(view, found.selection, new, update)
