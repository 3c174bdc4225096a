"""The forms in which values enter and leave a recursive function.

Beyond those of a loop, an extent may differ from call to call, and a slice of one array passes as
its bounds, so that it is neither copied nor cut off from the array.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from loopgrad.frontend.tracer import abstract_values, views
from loopgrad.frontend.tracer.abstract_values import (
    ANY,
    SAME,
    ArrayForm,
    Conflict,
    GroupForm,
    OptionalForm,
)
from loopgrad.frontend.tracer.flattening import Parts
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import Array
from loopgrad.ir import tensor, walk
from loopgrad.ir.types import named
from loopgrad.support import trees

_SIZE = tensor.Range._fields.index("size")


@dataclass(frozen=True)
class SliceForm:
    """A slice of the storage that the model is a slice of."""

    varying: frozenset[tuple[int, int]]
    """An axis, and a field of its range."""


def _window(array: Any) -> tensor.Window | None:
    if not isinstance(array, Array) or len(array.steps) > 1:
        return None
    if not array.steps:
        return tensor.whole(array.extents)
    return array.steps[0].window if isinstance(array.steps[0], views.Slice) else None


def _differences(model: Any, value: Any) -> frozenset[tuple[int, int]] | None:
    """In what two slices of one storage differ. None if they are not such, or keep other axes."""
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
        and not abstract_values.rows_of(value)
        and trees.keys(value) == list(keys)
    )


def _by_value(form: Any, model: Any) -> Any:
    if form is SAME or isinstance(form, SliceForm):
        return abstract_values.general(model, keep_plain=False)
    if isinstance(form, GroupForm) and _is_like(model, form.kind, form.keys):
        parts = map(_by_value, form.parts, (model[key] for key in form.keys))
        return replace(form, parts=tuple(parts))
    return form


def _group(form: GroupForm, parts: list[Any]) -> Any:
    conflicts = (part for part in parts if isinstance(part, Conflict))
    return next(conflicts, None) or replace(form, parts=tuple(parts))


def _loosened(form: Any, other: Any) -> Any:
    """A form without the extents in which another differs from it."""
    inner = other.inner if isinstance(other, OptionalForm) else other
    match form, inner:
        case OptionalForm(), _:
            return replace(form, inner=_loosened(form.inner, inner))
        case ArrayForm(_, shape), ArrayForm(_, its) if len(shape) == len(its):
            agreed = (x if x == y else None for x, y in zip(shape, its, strict=True))
            return replace(form, shape=tuple(agreed))
        case GroupForm(), GroupForm() if form.keys == inner.keys:
            return replace(form, parts=tuple(map(_loosened, form.parts, inner.parts)))
    return form


def without_extents(form: Any) -> Any:
    match form:
        case OptionalForm(inner, _):
            return replace(form, inner=without_extents(inner))
        case ArrayForm(_, shape):
            return replace(form, shape=(None,) * len(shape))
        case GroupForm(_, _, parts):
            return replace(form, parts=tuple(map(without_extents, parts)))
    return form


def widen(form: Any, model: Any, value: Any) -> Any:
    """The least form that holds `value` and all that `form` does. SAME stands for `model`."""
    if value is ANY or (form is SAME and abstract_values.is_same(model, value)):
        return form
    if form is SAME or isinstance(form, SliceForm):
        if (varying := _differences(model, value)) is not None:
            varying |= form.varying if isinstance(form, SliceForm) else frozenset()
            return SliceForm(varying) if varying else SAME
    if form is SAME and trees.is_container(model):
        form = GroupForm(type(model), tuple(trees.keys(model)), (SAME,) * len(model))
        form = abstract_values.general(model) if abstract_values.rows_of(model) else form
    if isinstance(form, GroupForm) and all(
        _is_like(each, form.kind, form.keys) for each in (model, value)
    ):
        pairs = zip(form.parts, form.keys, strict=True)
        return _group(form, [widen(part, model[key], value[key]) for part, key in pairs])
    other = abstract_values.general(value, keep_plain=False)
    return abstract_values.join(_loosened(_by_value(form, model), other), other)


class Passed(Parts):
    """Parts that also know the form of a slice."""

    def add(self, form: Any, value: Any) -> None:
        if not isinstance(form, SliceForm):
            return super().add(form, value)
        window: Any = _window(value)
        numbers = (window[axis][k] for axis, k in sorted(form.varying))
        self.values += map(current().b.index.value, numbers)

    def build(
        self, form: Any, model: Any, values: Iterator[ir.Value], origins: Iterator[Origins]
    ) -> Any:
        if not isinstance(form, SliceForm):
            return super().build(form, model, values, origins)
        ix, window = current().b.index, [list(part) for part in _window(model) or ()]
        for axis, k in sorted(form.varying):
            window[axis][k] = number = next(values)
            if k == _SIZE:
                ix.assume(number, 0, ix.range(model.storage.extents[axis])[1])
        return Array(model.storage, (views.Slice(tuple(tensor.Range(*each) for each in window)),))


def types(form: Any) -> list[ir.Type]:
    """Those of the IR values that stand for a value of this form."""
    if isinstance(form, SliceForm):
        return [named("index")] * len(form.varying)
    if isinstance(form, GroupForm):
        return [each for part in form.parts for each in types(part)]
    blank = Parts()
    with current().b.at(current().b.block()):
        blank.add(form, ANY)
    return walk.types(blank.values)
