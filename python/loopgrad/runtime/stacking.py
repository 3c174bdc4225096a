"""Stacking a long list of like items into arrays, so that compiled code can loop over it.

A *form* says what all the items have in common. It is plain data, so that an artifact can store it:

- "number", the `type_name` of its type, and the name of its column's dtype
- "mixed", for Python's floats and integers. Its columns are the numbers as floats, whether each is
  an integer, and the integers.
- "array", its dtype's name, and its shape
- "ragged", its dtype's name, its shape without the first axis, and which bounds it has
- "group", the `type_name` of a tuple, a list or a dict, its keys, and their forms

Each number or array in an item gives one *column*, whose first axis is the list's. A ragged column
is the arrays end to end. Its *bounds* have a row for each item, with its start and its length.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.dtypes import dtype_named
from loopgrad.support import trees

Form = Sequence[Any]

_DTYPE, _SHAPE = operator.attrgetter("dtype"), operator.attrgetter("shape")


class Unlike(ValueError):
    """The items of a list do not all have the form."""


def type_name(value: Any) -> str:
    """A named tuple is known by its name and its fields, since its class is not stored."""
    kind = type(value)
    if isinstance(value, np.generic):
        return f"np.{value.dtype.name}"
    is_named = isinstance(value, tuple) and hasattr(kind, "_fields")
    return f"{kind.__name__}({', '.join(kind._fields)})" if is_named else kind.__name__


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise Unlike(problem)


def _require_type(items: Sequence[Any], name: str) -> None:
    is_alike = len(set(map(type, items))) == 1 and type_name(items[0]) == name
    _require(is_alike, f"must hold only values of type {name}")


def _numbers(items: Sequence[Any], dtype: Any) -> NDArray[Any]:
    try:
        return np.fromiter(items, dtype, len(items))
    except OverflowError:
        raise Unlike("must hold integers that fit in 64 bits") from None


class _Columns:
    def __init__(self) -> None:
        self.columns: list[NDArray[Any]] = []
        self.lengths: list[list[int]] = []

    def _add_mixed(self, items: Sequence[Any]) -> None:
        _require(set(map(type, items)) <= {int, float}, "must hold only floats and integers")
        integers = _numbers([0 if type(x) is float else x for x in items], np.int64)
        are_integers = np.array([type(x) is int for x in items])
        self.columns += _numbers(items, np.float64), are_integers, integers

    def _add_ragged(self, items: Sequence[Any], tail: Sequence[int], bounds: int) -> None:
        shapes = [*map(_SHAPE, items)]
        is_alike = all(shapes) and {shape[1:] for shape in shapes} == {tuple(tail)}
        _require(is_alike, f"must hold arrays of shape {['?', *tail]}".replace("'", ""))
        lengths = [shape[0] for shape in shapes]
        if bounds == len(self.lengths):
            self.lengths.append(lengths)
        _require(lengths == self.lengths[bounds], "must have equally long arrays in each item")
        self.columns.append(np.concatenate(items))

    def add(self, form: Form, items: Sequence[Any]) -> None:
        if form[0] == "mixed":
            return self._add_mixed(items)
        kind, name, *rest = form
        _require_type(items, name if kind in ("number", "group") else "ndarray")
        if kind == "number":
            self.columns.append(_numbers(items, dtype_named(rest[0])))
        elif kind == "group":
            keys, forms = rest
            is_alike = all(trees.keys(item) == keys for item in items)
            _require(is_alike, f"must hold items with the entries {keys}")
            for key, each in zip(keys, forms, strict=True):
                self.add(each, [item[key] for item in items])
        else:
            _require(set(map(_DTYPE, items)) == {dtype_named(name)}, f"must hold arrays of {name}")
            if kind == "ragged":
                return self._add_ragged(items, *rest)
            shape = tuple(rest[0])
            _require(set(map(_SHAPE, items)) == {shape}, f"must hold arrays of shape {shape}")
            self.columns.append(np.array(items))


def _bounds(lengths: list[int]) -> NDArray[np.int64]:
    bounds = np.empty((len(lengths), 2), np.int64)
    bounds[:, 1] = lengths
    bounds[:, 0] = np.cumsum(bounds[:, 1]) - bounds[:, 1]
    return bounds


def stack(form: Form, items: Sequence[Any]) -> list[NDArray[Any]]:
    """The columns, and then the bounds. Raises `Unlike` for an empty list too."""
    _require(len(items) > 0, "must not be empty")
    found = _Columns()
    found.add(form, items)
    return [*found.columns, *map(_bounds, found.lengths)]


def try_stack(form: Form, items: Sequence[Any]) -> list[NDArray[Any]] | None:
    try:
        return stack(form, items)
    except Unlike:
        return None


def is_apart(array: Any, items: Sequence[Any]) -> bool:
    """Whether a write to an array certainly leaves a list's arrays, which are copied, unchanged."""
    arrays = (x for x in trees.leaves(items) if isinstance(x, np.ndarray))
    return not (
        isinstance(array, np.ndarray) and any(np.may_share_memory(array, x) for x in arrays)
    )
