"""The abstract values of a recursive function's arguments and results.

They are more general than a loop's in two ways. An extent may differ from call to call. And a slice
of one array is passed as its bounds, so that it is not copied and stays a view.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.frontend.tracer import abstract_values, constants, merged_values, views
from loopgrad.frontend.tracer.abstract_values import (
    AbstractArray,
    AbstractContainer,
    AbstractOptional,
    Conflict,
)
from loopgrad.frontend.tracer.flattening import Flattened
from loopgrad.frontend.tracer.merged_values import ANY, SAME
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import Array
from loopgrad.ir import tensor, walk
from loopgrad.ir.types import scalar_type
from loopgrad.support import trees

_SIZE = tensor.Range._fields.index("size")


@dataclass(frozen=True)
class AbstractSlice:
    """A slice of the same storage as the first call's argument, with run-time bounds."""

    varying: frozenset[tuple[int, int]]
    """The bounds that vary: each is an axis, and the number of a field of `tensor.Range`."""


def _window(array: Any) -> tensor.Window | None:
    if not isinstance(array, Array) or array.element.is_complex or len(array.steps) > 1:
        return None
    if not array.steps:
        return tensor.whole(array.extents)
    return array.steps[0].window if isinstance(array.steps[0], views.Slice) else None


def _differences(model: Any, value: Any) -> frozenset[tuple[int, int]] | None:
    """The bounds in which two slices differ. None unless they share a storage and their axes."""
    one, other = _window(model), _window(value)
    if one is None or other is None or model.storage is not value.storage:
        return None
    pairs = list(zip(one, other, strict=True))
    if any((x.size is None) != (y.size is None) for x, y in pairs):
        return None
    return frozenset(
        (axis, k)
        for axis, ranges in enumerate(pairs)
        for k, (x, y) in enumerate(zip(*ranges, strict=True))
        if x is not None and not current().b.index.equal([x], [y])
    )


def _is_like(value: Any, kind: type, keys: Any) -> bool:
    return (
        type(value) is kind
        and not merged_values.tensor_list_of(value)
        and trees.keys(value) == list(keys)
    )


def _by_value(aval: Any, model: Any) -> Any:
    if aval is SAME or isinstance(aval, AbstractSlice):
        return abstract_values.abstract(model, keep_plain=False)
    if isinstance(aval, AbstractContainer) and _is_like(model, aval.kind, aval.keys):
        parts = map(_by_value, aval.parts, (model[key] for key in aval.keys))
        return replace(aval, parts=tuple(parts))
    return aval


def _group(aval: AbstractContainer, parts: list[Any]) -> Any:
    conflicts = (part for part in parts if isinstance(part, Conflict))
    return next(conflicts, None) or replace(aval, parts=tuple(parts))


def _loosened(aval: Any, other: Any) -> Any:
    """`aval`, with each extent that differs from `other`'s made dynamic."""
    inner = other.inner if isinstance(other, AbstractOptional) else other
    match aval, inner:
        case AbstractOptional(), _:
            return replace(aval, inner=_loosened(aval.inner, inner))
        case AbstractArray(_, shape), AbstractArray(_, its) if len(shape) == len(its):
            agreed = (x if x == y else None for x, y in zip(shape, its, strict=True))
            return replace(aval, shape=tuple(agreed))
        case AbstractContainer(), AbstractContainer() if aval.keys == inner.keys:
            return replace(aval, parts=tuple(map(_loosened, aval.parts, inner.parts)))
    return aval


def without_extents(aval: Any) -> Any:
    match aval:
        case AbstractOptional(inner, _):
            return replace(aval, inner=without_extents(inner))
        case AbstractArray(_, shape):
            return replace(aval, shape=(None,) * len(shape))
        case AbstractContainer(_, _, parts):
            return replace(aval, parts=tuple(map(without_extents, parts)))
    return aval


def widen(aval: Any, model: Any, value: Any) -> Any:
    """The least upper bound of `aval` and `value`. SAME stands for `model`."""
    if value is ANY or (aval is SAME and constants.is_same(model, value)):
        return aval
    if aval is SAME or isinstance(aval, AbstractSlice):
        if (varying := _differences(model, value)) is not None:
            varying |= aval.varying if isinstance(aval, AbstractSlice) else frozenset()
            return AbstractSlice(varying) if varying else SAME
    if aval is SAME and trees.is_container(model):
        keys = tuple(trees.keys(model))
        aval = AbstractContainer(type(model), keys, (SAME,) * len(keys))
        aval = abstract_values.abstract(model) if merged_values.tensor_list_of(model) else aval
    if isinstance(aval, AbstractContainer) and all(
        _is_like(each, aval.kind, aval.keys) for each in (model, value)
    ):
        pairs = zip(aval.parts, aval.keys, strict=True)
        return _group(aval, [widen(part, model[key], value[key]) for part, key in pairs])
    other = abstract_values.abstract(value, keep_plain=False)
    return abstract_values.join(_loosened(_by_value(aval, model), other), other)


class Passed(Flattened):
    """Flattened values that may include an `AbstractSlice`."""

    def flatten(self, aval: Any, value: Any) -> None:
        if not isinstance(aval, AbstractSlice):
            return super().flatten(aval, value)
        window: Any = _window(value)
        numbers = (window[axis][k] for axis, k in sorted(aval.varying))
        self.values += map(current().b.index.value, numbers)

    def unflatten(
        self, aval: Any, model: Any, values: Iterator[ir.Value], origins: Iterator[Origins]
    ) -> Any:
        if not isinstance(aval, AbstractSlice):
            return super().unflatten(aval, model, values, origins)
        ix, window = current().b.index, [list(part) for part in _window(model) or ()]
        for axis, k in sorted(aval.varying):
            window[axis][k] = number = next(values)
            if k == _SIZE:
                ix.assume(number, 0, ix.range(model.storage.extents[axis])[1])
        return Array(model.storage, (views.Slice(tuple(tensor.Range(*each) for each in window)),))


def types(aval: Any) -> list[ir.Type]:
    """The types of the IR values that a value with this abstract value flattens to."""
    if isinstance(aval, AbstractSlice):
        return [scalar_type(INDEX)] * len(aval.varying)
    if isinstance(aval, AbstractContainer):
        return [each for part in aval.parts for each in types(part)]
    blank = Flattened()
    with current().b.at(current().b.block()):
        blank.flatten(aval, ANY)
    return walk.types(blank.values)
