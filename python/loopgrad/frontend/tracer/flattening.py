"""Taking values apart into IR values, and putting them together on the other side of an scf op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np
from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import abstract_values, placements, unions, views
from loopgrad.frontend.tracer.abstract_values import (
    ANY,
    ArrayForm,
    Choice,
    ChoiceForm,
    Conflict,
    Exit,
    ExitForm,
    Form,
    GroupForm,
    Optional,
    OptionalForm,
    Poison,
    Rows,
    RowsForm,
    ScalarForm,
    UnionForm,
)
from loopgrad.frontend.tracer.storage import MAX_FLAGS, AliasError, Phantom, Sameness, Storage
from loopgrad.frontend.tracer.trace import Container, Origins, Slot, Unreachable, current
from loopgrad.frontend.tracer.values import (
    ROUNDED,
    Array,
    Traced,
    Union,
    merge_origins,
    new_array,
    to_ir,
    truth,
    wrap,
)
from loopgrad.ir import tensor
from loopgrad.ir.index import HIGHEST, Index, static
from loopgrad.ir.types import DTYPES, Shape, array_type, element_of, shape_of
from loopgrad.ops import creation, elementwise, layout
from loopgrad.support import trees

Link: TypeAlias = "tuple[int, int | Storage]"
"""A passed array's number, with an earlier one's or with a storage from outside."""
Twinning: TypeAlias = "tuple[int, int | Container]"
"""The same for a passed list or dict."""


def number_forms(form: Form) -> list[ScalarForm | ArrayForm]:
    if isinstance(form, GroupForm):
        return [leaf for part in form.parts for leaf in number_forms(part)]
    return [form] if isinstance(form, ScalarForm | ArrayForm) else []


def leaf_forms(form: Form) -> list[ScalarForm | ArrayForm]:
    """One for each IR value."""
    return [
        part
        for leaf in number_forms(form)
        for part in (unions.component_forms(leaf) if isinstance(leaf, ScalarForm) else [leaf])
    ]


def _blank(element: str, shape: Shape) -> ir.Value:
    return tensor.blank(current().b, array_type(shape, element))


def _scalar(value: Any, element: str) -> ir.Value:
    if isinstance(value, Union) and value.element == element:
        return value.read()
    try:
        return _blank(element, ()) if value is ANY else to_ir(value, element)
    except Unreachable:  # A constant does not fit, so this side raises before it passes anything.
        return _blank(element, ())


def _check_not_rounded(value: Any, element: str) -> None:
    """Call before converting an array because another path has one of this type."""
    if _is_array(value) and (value.element, element) == ("i64", "f64"):
        kept = value.astype(np.float64).astype(np.int64) == value
        current().b.check(truth(kept.all()), OverflowError, ROUNDED)


def converted(rows: Rows, element: Form) -> list[ir.Value]:
    """The buffers, for items of another form."""
    b, source, found = current().b, iter(rows.buffers), []

    def check(buffer: ir.Value) -> None:
        window = tensor.whole([rows.count, *tensor.extents(b, buffer)[1:]])
        used = new_array(elementwise.convert(b, tensor.extract_slice(b, buffer, window), "i64"))
        _check_not_rounded(used, "f64")

    for old, new in zip(number_forms(rows.element), number_forms(element), strict=True):
        own = [next(source) for _ in leaf_forms(old)]
        if new.element == "f64" and not isinstance(new, UnionForm):
            for buffer in (x for x in own if element_of(x) in ("i64", "index")):
                check(buffer)
        if old != new and UnionForm in (type(old), type(new)):
            sides = (
                x if isinstance(x, ScalarForm) else ScalarForm(x.element, False) for x in (old, new)
            )
            found += unions.convert_columns(next(sides), next(sides), own)
        else:
            found += own if old == new else [elementwise.convert(b, own[0], new.element)]
    return found


def resized(rows: Rows, element: Form, capacity: Index) -> Rows:
    """The same items, with another capacity or in a wider form."""
    b, buffers = current().b, []
    for old, leaf in zip(converted(rows, element), leaf_forms(element), strict=True):
        size, *rest = tensor.extents(b, old)
        if not b.index.equal([size], [capacity]):
            window = tensor.whole([rows.count, *rest])
            fresh = tensor.empty(b, [capacity, *rest], leaf.element)
            old = tensor.insert_slice(b, tensor.extract_slice(b, old, window), fresh, window)
        buffers.append(tensor.cast(b, old, static([capacity, *rest])))
    return replace(rows, element=element, buffers=buffers)


def note_aliases(aliases: Storage, storage: Storage) -> None:
    """Make a list go stale when an array in it is written."""
    loops = current().loop_starts()
    for other in (storage, *storage.partners):
        aliases.link(other, None)
        # The next iteration repeats a write that came earlier in this one.
        if other is not aliases and any(other.birth < start < other.last_write for start in loops):
            aliases.spoil(other.written_at)


def seal(container: Any, aliases: Phantom) -> None:
    """Forbid changes to a list or dict that is an item of a `Rows`, which has only a copy of it."""

    def refuse_change() -> NoReturn:
        aliases.refuse(
            "this changes a list or dict that is an item of a list that a run-time loop builds",
            "append a copy of it, or keep the table in an array",
        )

    slot, loops = current().container(container), current().loop_starts()
    for each in (slot, *slot.twins):
        each.refusal = each.refusal or refuse_change
        if any(each.birth < start < each.last_write for start in loops):
            refuse_change()


def placed(rows: Rows, place: Index, item: Any) -> Rows:
    """With an item at a position that the tensors have."""
    b, parts = current().b, Parts()
    parts.add(rows.element, item)
    for array in filter(_is_array, parts.arrays):
        note_aliases(rows.aliases, array.storage)
    for container in parts.containers:
        seal(container, rows.aliases)
    buffers = [
        layout.write(b, buffer, (tensor.Range(place), *tensor.whole(shape_of(part))), part)
        for buffer, part in zip(rows.buffers, parts.values, strict=True)
    ]
    return replace(rows, buffers=buffers)


def pushed(rows: Rows, item: Any) -> Rows:
    """With one more item, for which there must be room."""
    return replace(placed(rows, rows.count, item), count=current().b.index.add(rows.count, 1))


def column(numbers: Sequence[Any], element: str) -> ir.Value:
    """Some numbers as a tensor. Those that are constants cost nothing."""
    b = current().b
    data = np.array([0 if isinstance(x, Traced) else x for x in numbers], DTYPES[element])
    if data.tobytes() == data[:1].tobytes() * len(data):
        found = elementwise.broadcast_to(b, b.constant(data[0].item(), element), data.shape)
    else:
        found = elementwise.convert(b, creation.constant(b, data), element)
    for place, number in enumerate(numbers):
        if isinstance(number, Traced):
            found = tensor.insert(b, to_ir(number, element), found, [place])
    return found


def columns(numbers: Sequence[Any], form: ScalarForm) -> list[ir.Value]:
    """Some numbers as a tensor for each component of a form."""
    parts = zip(*(unions.components(form, number) for number in numbers), strict=True)
    return [column(x, leaf.element) for x, leaf in zip(parts, leaf_forms(form), strict=True)]


def as_rows(form: RowsForm, items: Any) -> Rows:
    """A list's content in a given form."""
    b, rows = current().b, abstract_values.rows_of(items)
    if rows is None and isinstance(form.element, ScalarForm) and items is not ANY and items:
        rows = Rows(form.element, columns(items, form.element), len(items), form.aliases)
    if rows is not None:
        if rows.aliases is not form.aliases:
            if rows.aliases.state.stale is not False:
                raise AliasError(rows.aliases.state.stale)
            note_aliases(form.aliases, rows.aliases)
        present = b.index.value(tensor.extents(b, rows.buffers[0])[0])
        rows = resized(rows, form.element, present if form.capacity is None else form.capacity)
        return replace(rows, aliases=form.aliases)
    items = [] if items is ANY else items
    capacity = b.index.value(len(items)) if form.capacity is None else form.capacity
    buffers = [
        tensor.empty(b, [capacity, *getattr(leaf, "shape", ())], leaf.element)
        for leaf in leaf_forms(form.element)
    ]
    rows = Rows(form.element, buffers, 0, form.aliases)
    for item in items:
        rows = pushed(rows, item)
    return rows


def _is_array(value: object) -> bool:
    return isinstance(value, Array)


@dataclass
class Parts:
    """Some values on one side of a crossing: their IR values, and what of them has an identity."""

    values: list[ir.Value] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)
    """Both have ANY for one that this side lacks."""
    origins: list[Origins] = field(default_factory=list)
    """For each scalar."""
    twins: dict[Twinning, None] = field(default_factory=dict)
    has_placements: bool = False
    """Whether each array's placement passes with it."""

    @staticmethod
    def for_region() -> Parts:
        """Those that pass through a loop or a branch."""
        return Parts(has_placements=placements.are_tracked())

    def add(self, form: Form, value: Any) -> None:
        """Take a value apart."""
        b = current().b
        match form:
            case ScalarForm():
                number = (
                    wrap(value.read())
                    if _is_array(value) and isinstance(form, UnionForm)
                    else value
                )
                for part, leaf in zip(
                    unions.components(form, number), leaf_forms(form), strict=True
                ):
                    self.values.append(_scalar(part, leaf.element))
                self.origins.append(value.origins if isinstance(value, Traced) else frozenset())
            case ArrayForm(element, shape):
                _check_not_rounded(value, element)
                found = _blank(element, shape) if value is ANY else to_ir(value, element)
                self.values.append(tensor.cast(b, found, shape) if shape else found)
                self.arrays.append(value)
                if self.has_placements:
                    self.values += placements.take_apart(form, value)
            case GroupForm(kind, keys, parts):
                if not issubclass(kind, tuple):
                    self._add_container(value)
                for key, part in zip(keys, parts, strict=True):
                    self.add(part, ANY if value is ANY else value[key])
            case OptionalForm(inner, absent):
                known = b.constant(value is not absent, "i1")
                self.values.append(value.present if isinstance(value, Optional) else known)
                inside = value.value if isinstance(value, Optional) else value
                self.add(inner, ANY if value is absent else inside)
            case RowsForm(length=length):
                self._add_container(value)
                rows = as_rows(form, value)
                self.values += [b.index.value(rows.count)] if length is None else []
                self.values += rows.buffers
            case ChoiceForm(options) if len(options) > 1:
                if isinstance(value, Choice):
                    self.values.append(value.code)
                else:
                    self.values.append(
                        b.index.value(0 if value is ANY else abstract_values.code_for(value))
                    )
                self.origins.append(getattr(value, "origins", frozenset()))
            case ExitForm(ways) if len(ways) > 1:
                state = Exit(ways) if value is ANY else value
                self.values.append(
                    b.index.value(min(state.ways) if state.code is None else state.code)
                )

    def _add_container(self, value: Any) -> None:
        if current().known_container(value):
            current().look_at(value)
        self.containers.append(value)

    def build(
        self, form: Form, model: Any, values: Iterator[ir.Value], origins: Iterator[Origins]
    ) -> Any:
        """Put a value together. What is the same on all paths comes from `model`."""
        b = current().b
        match form:
            case ScalarForm():
                return unions.put_together(form, values, next(origins))
            case ArrayForm():
                self.arrays.append(new_array(next(values)))
                self.arrays[-1].storage.is_merged = True
                if self.has_placements:
                    self.arrays[-1].storage.placement = placements.put_together(form, values)
                return self.arrays[-1]
            case GroupForm(kind, keys, parts):
                number = len(self.containers)
                self.containers += [] if issubclass(kind, tuple) else [None]
                children = [
                    self.build(part, model[key] if _holds(model, key) else ANY, values, origins)
                    for key, part in zip(keys, parts, strict=True)
                ]
                made = trees.build(kind, keys, children)
                if not issubclass(kind, tuple):
                    self.containers[number] = made
                return made
            case OptionalForm(inner, absent):
                present = next(values)
                return Optional(present, self.build(inner, ANY, values, origins), absent)
            case RowsForm(element, capacity, aliases, length):
                most = HIGHEST - 1 if capacity is None else capacity
                count = b.index.assume(next(values), 0, most) if length is None else length
                buffers = [next(values) for _ in leaf_forms(element)]
                self.containers.append([Rows(element, buffers, count, aliases)])
                return self.containers[-1]
            case ChoiceForm(options) if len(options) > 1:
                return Choice(options, next(values), next(origins))
            case ChoiceForm(options):
                return next(iter(options))
            case ExitForm(ways):
                return Exit(ways, next(values) if len(ways) > 1 else None)
        return model if form is abstract_values.SAME else ANY

    def links(self, start: int, made: Sequence[ArrayForm]) -> dict[Link, Sameness]:
        """Which of these arrays may share memory with each other, or with an older storage."""
        found: dict[Link, Sameness] = {}
        for k, array in enumerate(self.arrays):
            if array is ANY:
                continue
            kept = array.element == made[k].element
            for other in (array.storage, *array.storage.partners):
                if other.birth < start:
                    found[k, other] = array.sameness(other) if kept else None
            for j, other in enumerate(self.arrays[:k]):
                if other is not ANY and (relation := array.sameness(other.storage)) is not False:
                    exact = kept and not other.steps and made[j].element == array.element
                    found[k, j] = relation if exact else None
        return found

    def find_twins(self, start: int) -> None:
        """Note which of these lists and dicts may be another of them, or an older one."""
        found: list[Twinning] = []
        slots = list(map(current().known_container, self.containers))
        for k, slot in enumerate(slots):
            related = [slot, *slot.twins] if slot else []
            found += [(k, other) for other in related if other.birth < start]
            found += [(k, j) for j in range(k) if slots[j] in related]
        self.twins = dict.fromkeys(found)


def _holds(model: Any, key: Any) -> bool:
    return trees.is_container(model) and (
        key in model if isinstance(model, dict) else key < len(model)
    )


def array_forms(form: Form) -> list[ArrayForm]:
    if isinstance(form, GroupForm):
        return [leaf for part in form.parts for leaf in array_forms(part)]
    if isinstance(form, OptionalForm):
        return array_forms(form.inner)
    return [form] if isinstance(form, ArrayForm) else []


def _rank(link: Link) -> int:
    """Flags go to the passed arrays, then to the oldest storages, so that nested loops agree."""
    return -1 if isinstance(link[1], int) else link[1].birth


def flagged(sides: Sequence[dict[Link, Sameness]]) -> dict[Link, bool]:
    """Each link that some side has, and whether a run-time flag can stand for it."""
    found: dict[Link, bool] = {}
    counts: dict[int, int] = {}
    for link in sorted({link: None for side in sides for link in side}, key=_rank):
        found[link] = all(side.get(link, False) is not None for side in sides)
        counts[link[0]] = counts.get(link[0], 0) + found[link]
        found[link] &= counts[link[0]] <= MAX_FLAGS
    return found


def connect(made: Parts, link: Link, sameness: Sameness) -> tuple[Storage, Storage]:
    number, other = link
    pair = (
        made.arrays[number].storage,
        made.arrays[other].storage if isinstance(other, int) else other,
    )
    pair[0].link(pair[1], sameness)
    return pair


def as_seen(
    one: Any, its_states: Mapping[Slot, Any], other: Any, other_states: Mapping[Slot, Any]
) -> tuple[Any, Any]:
    """Two values to compare, from two points at which lists and dicts have these states.

    Only a part that is one object in both stays that object.
    """

    def opened(value: Any, states: Mapping[Slot, Any]) -> dict[Any, Any]:
        slot = current().known_container(value)
        content = states.get(slot, value) if slot else value
        return {k: content[k] for k in trees.keys(content)} if trees.is_container(value) else {}

    def rebuilt(value: Any, parts: dict[Any, Any], side: int) -> Any:
        if not trees.is_container(value):
            return value
        return trees.build(type(value), parts, [pairs[k][side] for k in parts])

    if one is other or not (trees.is_container(one) or trees.is_container(other)):
        return one, other
    left, right = opened(one, its_states), opened(other, other_states)
    pairs = {
        k: as_seen(left.get(k, ANY), its_states, right.get(k, ANY), other_states)
        for k in left | right
    }
    return rebuilt(one, left, 0), rebuilt(other, right, 1)


def pair_up(made: Parts, twins: Iterable[Twinning]) -> None:
    slots = [current().container(each) for each in made.containers]
    for number, other in twins:
        slots[number].pair(slots[other] if isinstance(other, int) else other)


def _has_gaps(array: Array) -> bool:
    storage = array.storage
    return storage.has_gaps or not views.is_dense(current().b, storage.extents, array.steps)


def inherit(made: Parts, sides: Sequence[Parts]) -> None:
    """Give new arrays and containers what they take over from those that they may be."""
    trace = current()
    for array, *sources in zip(made.arrays, *(side.arrays for side in sides), strict=True):
        for source in filter(_is_array, sources):
            array.storage.row_major &= source.row_major
            array.storage.has_gaps |= _has_gaps(source)
            array.storage.refusal = array.storage.refusal or source.storage.refusal
            if DTYPES[source.element].kind != DTYPES[array.element].kind:
                array.storage.refusal = CompileError(
                    f"this array is written in place, but it holds {source.dtype} on one path and "
                    f"{array.dtype} on another",
                    f"make it {array.dtype} from the start",
                )
    for k, container in enumerate(made.containers):
        slot = trace.container(container, ("passed", k))
        for source in filter(None, (trace.known_container(side.containers[k]) for side in sides)):
            slot.refusal = slot.refusal or source.refusal
    pair_up(made, [each for side in sides for each in side.twins])


def check_writes(made: Parts, later: Parts) -> None:
    """Refuse a write to a carried array that what it becomes in later iterations does not allow."""
    for array, source in zip(made.arrays, later.arrays, strict=False):
        if _is_array(source) and array.storage.last_write > 0:
            array.storage.refusal = source.storage.refusal
            array.storage.has_gaps = _has_gaps(source) or not source.row_major
            array.storage.check_writable()


def merged_origins(first: Origins, *sides: Parts) -> Iterator[Origins]:
    for found in zip(*(side.origins for side in sides), strict=True):
        yield merge_origins(first, *found)


def build_all(
    made: Parts,
    passed: Sequence[tuple[Form, Any]],
    values: Iterator[ir.Value],
    origins: Iterator[Origins],
    cause: Origins,
) -> list[Any]:
    """A value for each form and model. One with no form becomes poison, that `cause` decides."""
    return [
        Poison(form, cause)
        if isinstance(form, Conflict)
        else made.build(form, model, values, origins)
        for form, model in passed
    ]
