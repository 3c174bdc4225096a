"""Lists whose length is a run-time value, and run-time indices into ordinary ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from mlir import ir

from loopgrad import _tree
from loopgrad.errors import CompileError
from loopgrad.frontend import crossing, forms
from loopgrad.frontend.branches import branch
from loopgrad.frontend.crossing import Parts
from loopgrad.frontend.forms import ANY, Conflict, Rows, RowsForm, ScalarForm
from loopgrad.frontend.trace import NeedStatic, current
from loopgrad.frontend.values import Scalar, from_index, to_index, to_ir
from loopgrad.ir import control, tensor
from loopgrad.ir.index import Index
from loopgrad.ir.types import shape_of
from loopgrad.ops import indexing, layout

_MIN_CAPACITY = 8
_MAX_CASES = 64


def _with_room(rows: Rows, element: forms.Form) -> Rows:
    b = current().b
    capacity = tensor.extents(b, rows.buffers[0])[0]
    if b.index.decide("lt", rows.count, capacity):
        return crossing.resized(rows, element, capacity)
    if isinstance(rows.count, int):
        return crossing.resized(rows, element, rows.count + 1)
    rows = crossing.resized(rows, element, b.index.value(capacity))

    def doubled() -> list[ir.Value]:
        larger = b.index.value(b.index.max(b.index.mul(capacity, 2), _MIN_CAPACITY))
        return crossing.resized(rows, element, larger).buffers

    full = b.index.compare("eq", rows.count, capacity)
    return Rows(
        element, control.branch(b, full, doubled, lambda: rows.buffers), rows.count, rows.aliases
    )


class GrownList:
    """Stands in for a list that a run-time loop or branch has appended to."""

    _shown = "a list of varying length"

    def __init__(self, target: list[Any]) -> None:
        self._target = target

    @property
    def _rows(self) -> Rows:
        rows: Rows = self._target[0]
        return rows

    @property
    def length(self) -> Index:
        return self._rows.count

    def _become(self, rows: Rows) -> None:
        current().mutate(self._target)
        self._target[0] = rows

    def append(self, item: Any) -> None:
        rows, added = self._rows, forms.general([item], keep_plain=False)
        form = forms.join(forms.general(self._target), added)
        if not isinstance(form, RowsForm):
            raise CompileError(
                f"this list's length is a run-time value, so its items must all be {forms.show(rows.element)}",
                "append only numbers, or arrays of one shape, or tuples of those",
            )
        self._become(crossing.pushed(_with_room(rows, form.element), item))

    def extend(self, items: Any) -> None:
        if not isinstance(items, list | tuple):
            raise CompileError(
                "this list can be extended only by a fixed number of items", "append them in a loop"
            )
        for item in items:
            self.append(item)

    def pop(self) -> Any:
        rows, item = self._rows, self[-1]
        self._become(
            Rows(rows.element, rows.buffers, current().b.index.sub(rows.count, 1), rows.aliases)
        )
        return item

    def copy(self) -> list[Any]:
        return [self._rows]

    def __add__(self, items: Any) -> list[Any]:
        made: list[Any] = current().register(self.copy())
        GrownList(made).extend(items)
        return made

    def _read(self, part: tensor.Range) -> list[ir.Value]:
        self._rows.aliases.read()
        windows = ((part, *tensor.whole(shape_of(buffer)[1:])) for buffer in self._rows.buffers)
        return [
            layout.read(current().b, *pair)
            for pair in zip(self._rows.buffers, windows, strict=True)
        ]

    def at(self, place: Index) -> Any:
        """The item at a position that is known to be there."""
        made, rows = Parts(), self._rows
        item = made.build(
            rows.element, ANY, iter(self._read(tensor.Range(place))), itertools.repeat(None)
        )
        for array in made.arrays:
            crossing.note_aliases(array.storage, rows.aliases)
        return item

    def __getitem__(self, key: Any) -> Any:
        b, rows = current().b, self._rows
        if not isinstance(key, slice):
            return self.at(indexing.position(b, to_index(key), rows.count, 0))
        start, stop, step = (
            None if n is None else to_index(n) for n in (key.start, key.stop, key.step)
        )
        part = indexing.slice_range(b, start, stop, 1 if step is None else step, rows.count)
        return [Rows(rows.element, self._read(part), part.size, rows.aliases)]

    def columns(self) -> Any:
        """A tree like an item, whose leaves are tensors that hold that leaf of every item."""
        found = iter(self._read(tensor.Range(0, self.length)))

        def build(form: forms.Form) -> Any:
            if isinstance(form, forms.GroupForm):
                return _tree.build(form.kind, form.keys, map(build, form.parts))
            return next(found)

        return build(self._rows.element)

    def __len__(self) -> int:
        return int(from_index(self.length))

    def __iter__(self) -> Any:
        return map(self.at, range(len(self)))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a list that grows in a run-time loop does not support '{name}'")


def table(items: Sequence[Any]) -> tuple[ir.Value, ScalarForm] | None:
    """Numbers of one type as a tensor, so that a run-time index can pick one."""
    kinds = {forms.general(item) for item in items}
    form = kinds.pop() if kinds else None
    for other in kinds:
        weak = all(isinstance(each, ScalarForm) and each.weak for each in (form, other))
        form = forms.join(form, other) if weak and form is not None else Conflict("", "")
    if not isinstance(form, ScalarForm):
        return None
    element = form.element.replace("index", "i64")
    return to_ir(list(items), element), form


def pick(found: tuple[ir.Value, ScalarForm], place: Index, origins: Any) -> Scalar:
    b, (values, form) = current().b, found
    return Scalar(b.convert(tensor.extract(b, values, [place]), form.element), form.weak, origins)


def _position(items: Sequence[Any], index: Scalar) -> Index:
    return indexing.position(current().b, to_index(index), len(items), 0)


def _prefer_unrolling(index: Scalar) -> None:
    if index.origins and not index.origins <= current().static:
        raise NeedStatic(index.origins)


def _check_size(items: Sequence[Any]) -> None:
    if len(items) > _MAX_CASES:
        raise CompileError(
            f"a list of more than {_MAX_CASES} items is indexed by a run-time value",
            "make it an array",
        )


def get_item(items: Sequence[Any], index: Scalar) -> Any:
    b = current().b
    if found := table(items):
        constant = not any(isinstance(item, Scalar) for item in items)
        return pick(found, _position(items, index), index.origins if constant else None)
    _prefer_unrolling(index)
    _check_size(items)
    place = _position(items, index)

    def among(low: int, high: int) -> Any:
        if high - low <= 1:
            return items[low] if items else current().fail(IndexError, "list index out of range")
        middle = (low + high) // 2
        arms = [lambda: among(low, middle), lambda: among(middle, high)]
        return branch(b.index.compare("lt", place, middle), None, arms)

    return among(0, len(items))


def set_item(items: list[Any], index: Scalar, value: Any) -> None:
    trace = current()
    _prefer_unrolling(index)
    _check_size(items)
    place = _position(items, index)
    for k, old in enumerate(list(items)):
        new = branch(
            trace.b.index.compare("eq", place, k), None, [lambda: value, lambda old=old: old]
        )  # type: ignore[misc]
        trace.mutate(items)
        items[k] = new
