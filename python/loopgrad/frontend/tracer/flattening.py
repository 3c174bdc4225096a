"""Taking values apart into IR values, and putting them together on the other side of an scf op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, F64, I64, INDEX, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import abstract_values, placements, unions, views
from loopgrad.frontend.tracer.abstract_values import (
    ANY,
    AbstractArray,
    AbstractChoice,
    AbstractContainer,
    AbstractExit,
    AbstractOptional,
    AbstractScalar,
    AbstractTensorList,
    AbstractUnion,
    AbstractValue,
    Choice,
    Conflict,
    Exit,
    Optional,
    Poison,
    TensorList,
)
from loopgrad.frontend.tracer.storage import MAX_FLAGS, AliasError, Aliasing, AliasToken, Storage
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
from loopgrad.ir.types import Shape, array_type, shape_of
from loopgrad.ops import creation, elementwise, layout
from loopgrad.support import trees

Link: TypeAlias = "tuple[int, int | Storage]"
"""A passed array's number, with an earlier one's or with a storage from outside."""
ContainerLink: TypeAlias = "tuple[int, int | Container]"
"""The same for a passed list or dict."""


def number_avals(aval: AbstractValue) -> list[AbstractScalar | AbstractArray]:
    if isinstance(aval, AbstractContainer):
        return [leaf for part in aval.parts for leaf in number_avals(part)]
    return [aval] if isinstance(aval, AbstractScalar | AbstractArray) else []


def leaf_avals(aval: AbstractValue) -> list[AbstractScalar | AbstractArray]:
    """One for each IR value."""
    return [
        part
        for leaf in number_avals(aval)
        for part in (unions.component_avals(leaf) if isinstance(leaf, AbstractScalar) else [leaf])
    ]


def _blank(element: DType, shape: Shape) -> ir.Value:
    return tensor.blank(current().b, array_type(shape, element))


def _scalar(value: Any, element: DType) -> ir.Value:
    if isinstance(value, Union) and value.element == element:
        return value.read()
    try:
        return _blank(element, ()) if value is ANY else to_ir(value, element)
    except Unreachable:  # A constant does not fit, so this side raises before it passes anything.
        return _blank(element, ())


def _check_not_rounded(value: Any, element: DType) -> None:
    """Call before converting an array because another path has one of this type."""
    if _is_array(value) and (value.element, element) == (I64, F64):
        kept = value.astype(np.float64).astype(np.int64) == value
        current().b.check(truth(kept.all()), OverflowError, ROUNDED)


def converted(tensors: TensorList, element: AbstractValue) -> list[ir.Value]:
    """The buffers, for items of another abstract value."""
    b, source, found = current().b, iter(tensors.buffers), []

    def check(buffer: ir.Value) -> None:
        window = tensor.whole([tensors.count, *tensor.extents(b, buffer)[1:]])
        used = new_array(elementwise.convert(b, tensor.extract_slice(b, buffer, window), I64), I64)
        _check_not_rounded(used, F64)

    for old, new in zip(number_avals(tensors.item), number_avals(element), strict=True):
        own = [next(source) for _ in leaf_avals(old)]
        if new.element == F64 and not isinstance(new, AbstractUnion):
            for buffer, leaf in zip(own, leaf_avals(old), strict=True):
                if leaf.element in (I64, INDEX):
                    check(buffer)
        if old != new and AbstractUnion in (type(old), type(new)):
            sides = (
                x if isinstance(x, AbstractScalar) else AbstractScalar(x.element, False)
                for x in (old, new)
            )
            found += unions.convert_columns(next(sides), next(sides), own)
        else:
            found += (
                own if old == new else [elementwise.convert(b, own[0], new.element, old.element)]
            )
    return found


def resized(tensors: TensorList, element: AbstractValue, capacity: Index) -> TensorList:
    """The same items, with another capacity or in a wider abstract value."""
    b, buffers = current().b, []
    for old, leaf in zip(converted(tensors, element), leaf_avals(element), strict=True):
        size, *rest = tensor.extents(b, old)
        if not b.index.equal([size], [capacity]):
            window = tensor.whole([tensors.count, *rest])
            fresh = tensor.empty(b, [capacity, *rest], leaf.element)
            old = tensor.insert_slice(b, tensor.extract_slice(b, old, window), fresh, window)
        buffers.append(tensor.cast(b, old, static([capacity, *rest])))
    return replace(tensors, item=element, buffers=buffers)


def note_aliases(token: Storage, storage: Storage) -> None:
    """Make a list go stale when an array in it is written."""
    loops = current().loop_starts()
    for other in (storage, *storage.may_alias):
        token.link(other, None)
        # The next iteration repeats a write that came earlier in this one.
        if other is not token and any(other.birth < start < other.last_write for start in loops):
            token.invalidate(other.written_at)


def seal(container: Any, token: AliasToken) -> None:
    """Forbid changes to a list or dict in a `TensorList`, which holds only a copy of it."""

    def refuse_change() -> NoReturn:
        token.refuse(
            "this changes a list or dict that is an item of a list that a run-time loop builds",
            "append a copy of it, or keep the table in an array",
        )

    slot, loops = current().container(container), current().loop_starts()
    for each in (slot, *slot.may_alias):
        each.refusal = each.refusal or refuse_change
        if any(each.birth < start < each.last_write for start in loops):
            refuse_change()


def placed(tensors: TensorList, place: Index, item: Any) -> TensorList:
    """With an item at a position that the tensors have."""
    b, parts = current().b, Flattened()
    parts.flatten(tensors.item, item)
    for array in filter(_is_array, parts.arrays):
        note_aliases(tensors.token, array.storage)
    for container in parts.containers:
        seal(container, tensors.token)
    buffers = [
        layout.write(b, buffer, (tensor.Range(place), *tensor.whole(shape_of(part))), part)
        for buffer, part in zip(tensors.buffers, parts.values, strict=True)
    ]
    return replace(tensors, buffers=buffers)


def pushed(tensors: TensorList, item: Any) -> TensorList:
    """With one more item, for which there must be room."""
    return replace(
        placed(tensors, tensors.count, item), count=current().b.index.add(tensors.count, 1)
    )


def column(numbers: Sequence[Any], element: DType) -> ir.Value:
    """Some numbers as a tensor. Those that are constants cost nothing."""
    b = current().b
    data = np.array([0 if isinstance(x, Traced) else x for x in numbers], element.numpy)
    if data.tobytes() == data[:1].tobytes() * len(data):
        found = elementwise.broadcast_to(b, b.constant(data[0].item(), element), data.shape)
    else:
        found = elementwise.convert(b, creation.constant(b, data), element)
    for place, number in enumerate(numbers):
        if isinstance(number, Traced):
            found = tensor.insert(b, to_ir(number, element), found, [place])
    return found


def columns(numbers: Sequence[Any], aval: AbstractScalar) -> list[ir.Value]:
    """Some numbers as a tensor for each component of an abstract value."""
    parts = zip(*(unions.components(aval, number) for number in numbers), strict=True)
    return [column(x, leaf.element) for x, leaf in zip(parts, leaf_avals(aval), strict=True)]


def as_tensor_list(aval: AbstractTensorList, items: Any) -> TensorList:
    """A list's content in a given abstract value."""
    b, tensors = current().b, abstract_values.tensor_list_of(items)
    if tensors is None and isinstance(aval.item, AbstractScalar) and items is not ANY and items:
        tensors = TensorList(aval.item, columns(items, aval.item), len(items), aval.token)
    if tensors is not None:
        if tensors.token is not aval.token:
            if tensors.token.state.stale is not False:
                raise AliasError(tensors.token.state.stale)
            note_aliases(aval.token, tensors.token)
        present = b.index.value(tensor.extents(b, tensors.buffers[0])[0])
        tensors = resized(tensors, aval.item, present if aval.capacity is None else aval.capacity)
        return replace(tensors, token=aval.token)
    items = [] if items is ANY else items
    capacity = b.index.value(len(items)) if aval.capacity is None else aval.capacity
    buffers = [
        tensor.empty(b, [capacity, *getattr(leaf, "shape", ())], leaf.element)
        for leaf in leaf_avals(aval.item)
    ]
    tensors = TensorList(aval.item, buffers, 0, aval.token)
    for item in items:
        tensors = pushed(tensors, item)
    return tensors


def _is_array(value: object) -> bool:
    return isinstance(value, Array)


@dataclass
class Flattened:
    """Some values on one side of a crossing: their IR values, and what of them has an identity."""

    values: list[ir.Value] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)
    """Both have ANY for one that this side lacks."""
    origins: list[Origins] = field(default_factory=list)
    """For each scalar."""
    container_links: dict[ContainerLink, None] = field(default_factory=dict)
    has_placements: bool = False
    """Whether each array's placement passes with it."""

    @staticmethod
    def for_region() -> Flattened:
        """Those that pass through a loop or a branch."""
        return Flattened(has_placements=placements.are_tracked())

    def flatten(self, aval: AbstractValue, value: Any) -> None:
        """Take a value apart."""
        b = current().b
        match aval:
            case AbstractScalar():
                number = (
                    wrap(value.read(), value.element)
                    if _is_array(value) and isinstance(aval, AbstractUnion)
                    else value
                )
                for part, leaf in zip(
                    unions.components(aval, number), leaf_avals(aval), strict=True
                ):
                    self.values.append(_scalar(part, leaf.element))
                self.origins.append(value.origins if isinstance(value, Traced) else frozenset())
            case AbstractArray(element, shape):
                _check_not_rounded(value, element)
                found = _blank(element, shape) if value is ANY else to_ir(value, element)
                self.values.append(tensor.cast(b, found, shape) if shape else found)
                self.arrays.append(value)
                if self.has_placements:
                    self.values += placements.flatten(aval, value)
            case AbstractContainer(kind, keys, parts):
                if not issubclass(kind, tuple):
                    self._add_container(value)
                for key, part in zip(keys, parts, strict=True):
                    self.flatten(part, ANY if value is ANY else value[key])
            case AbstractOptional(inner, absent):
                known = b.constant(value is not absent, BOOL)
                self.values.append(value.present if isinstance(value, Optional) else known)
                inside = value.value if isinstance(value, Optional) else value
                self.flatten(inner, ANY if value is absent else inside)
            case AbstractTensorList(length=length):
                self._add_container(value)
                tensors = as_tensor_list(aval, value)
                self.values += [b.index.value(tensors.count)] if length is None else []
                self.values += tensors.buffers
            case AbstractChoice(options) if len(options) > 1:
                if isinstance(value, Choice):
                    self.values.append(value.code)
                else:
                    self.values.append(
                        b.index.value(0 if value is ANY else abstract_values.code_for(value))
                    )
                self.origins.append(getattr(value, "origins", frozenset()))
            case AbstractExit(ways) if len(ways) > 1:
                state = Exit(ways) if value is ANY else value
                self.values.append(
                    b.index.value(min(state.ways) if state.code is None else state.code)
                )

    def _add_container(self, value: Any) -> None:
        if current().known_container(value):
            current().look_at(value)
        self.containers.append(value)

    def unflatten(
        self,
        aval: AbstractValue,
        model: Any,
        values: Iterator[ir.Value],
        origins: Iterator[Origins],
    ) -> Any:
        """Put a value together. What is the same on all paths comes from `model`."""
        b = current().b
        match aval:
            case AbstractScalar():
                return unions.unflatten(aval, values, next(origins))
            case AbstractArray():
                self.arrays.append(new_array(next(values), aval.element))
                self.arrays[-1].storage.is_merged = True
                if self.has_placements:
                    self.arrays[-1].storage.placement = placements.unflatten(aval, values)
                return self.arrays[-1]
            case AbstractContainer(kind, keys, parts):
                number = len(self.containers)
                self.containers += [] if issubclass(kind, tuple) else [None]
                children = [
                    self.unflatten(part, model[key] if _holds(model, key) else ANY, values, origins)
                    for key, part in zip(keys, parts, strict=True)
                ]
                made = trees.build(kind, keys, children)
                if not issubclass(kind, tuple):
                    self.containers[number] = made
                return made
            case AbstractOptional(inner, absent):
                present = next(values)
                return Optional(present, self.unflatten(inner, ANY, values, origins), absent)
            case AbstractTensorList(element, capacity, token, length):
                most = HIGHEST - 1 if capacity is None else capacity
                count = b.index.assume(next(values), 0, most) if length is None else length
                buffers = [next(values) for _ in leaf_avals(element)]
                self.containers.append([TensorList(element, buffers, count, token)])
                return self.containers[-1]
            case AbstractChoice(options) if len(options) > 1:
                return Choice(options, next(values), next(origins))
            case AbstractChoice(options):
                return next(iter(options))
            case AbstractExit(ways):
                return Exit(ways, next(values) if len(ways) > 1 else None)
        return model if aval is abstract_values.SAME else ANY

    def links(self, start: int, made: Sequence[AbstractArray]) -> dict[Link, Aliasing]:
        """Which of these arrays may share memory with each other, or with an older storage."""
        found: dict[Link, Aliasing] = {}
        for k, array in enumerate(self.arrays):
            if array is ANY:
                continue
            kept = array.element == made[k].element
            for other in (array.storage, *array.storage.may_alias):
                if other.birth < start:
                    found[k, other] = array.aliasing(other) if kept else None
            for j, other in enumerate(self.arrays[:k]):
                if other is not ANY and (relation := array.aliasing(other.storage)) is not False:
                    exact = kept and not other.steps and made[j].element == array.element
                    found[k, j] = relation if exact else None
        return found

    def find_container_links(self, start: int) -> None:
        """Note which of these lists and dicts may be another of them, or an older one."""
        found: list[ContainerLink] = []
        slots = list(map(current().known_container, self.containers))
        for k, slot in enumerate(slots):
            related = [slot, *slot.may_alias] if slot else []
            found += [(k, other) for other in related if other.birth < start]
            found += [(k, j) for j in range(k) if slots[j] in related]
        self.container_links = dict.fromkeys(found)


def _holds(model: Any, key: Any) -> bool:
    return trees.is_container(model) and (
        key in model if isinstance(model, dict) else key < len(model)
    )


def array_avals(aval: AbstractValue) -> list[AbstractArray]:
    if isinstance(aval, AbstractContainer):
        return [leaf for part in aval.parts for leaf in array_avals(part)]
    if isinstance(aval, AbstractOptional):
        return array_avals(aval.inner)
    return [aval] if isinstance(aval, AbstractArray) else []


def _rank(link: Link) -> int:
    """Flags go to the passed arrays, then to the oldest storages, so that nested loops agree."""
    return -1 if isinstance(link[1], int) else link[1].birth


def flagged(sides: Sequence[dict[Link, Aliasing]]) -> dict[Link, bool]:
    """Each link that some side has, and whether a run-time flag can stand for it."""
    found: dict[Link, bool] = {}
    counts: dict[int, int] = {}
    for link in sorted({link: None for side in sides for link in side}, key=_rank):
        found[link] = all(side.get(link, False) is not None for side in sides)
        counts[link[0]] = counts.get(link[0], 0) + found[link]
        found[link] &= counts[link[0]] <= MAX_FLAGS
    return found


def connect(made: Flattened, link: Link, aliasing: Aliasing) -> tuple[Storage, Storage]:
    number, other = link
    pair = (
        made.arrays[number].storage,
        made.arrays[other].storage if isinstance(other, int) else other,
    )
    pair[0].link(pair[1], aliasing)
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


def link_containers(made: Flattened, container_links: Iterable[ContainerLink]) -> None:
    slots = [current().container(each) for each in made.containers]
    for number, other in container_links:
        slots[number].link(slots[other] if isinstance(other, int) else other)


def _has_gaps(array: Array) -> bool:
    storage = array.storage
    return storage.has_gaps or not views.is_dense(current().b, storage.extents, array.steps)


def inherit(made: Flattened, sides: Sequence[Flattened]) -> None:
    """Give new arrays and containers what they take over from those that they may be."""
    trace = current()
    for array, *sources in zip(made.arrays, *(side.arrays for side in sides), strict=True):
        for source in filter(_is_array, sources):
            array.storage.row_major &= source.row_major
            array.storage.has_gaps |= _has_gaps(source)
            array.storage.refusal = array.storage.refusal or source.storage.refusal
            if source.dtype.kind != array.dtype.kind:
                array.storage.refusal = CompileError(
                    f"this array is written in place, but it holds {source.dtype} on one path and "
                    f"{array.dtype} on another",
                    f"make it {array.dtype} from the start",
                )
    for k, container in enumerate(made.containers):
        slot = trace.container(container, ("passed", k))
        for source in filter(None, (trace.known_container(side.containers[k]) for side in sides)):
            slot.refusal = slot.refusal or source.refusal
    link_containers(made, [each for side in sides for each in side.container_links])


def check_writes(made: Flattened, later: Flattened) -> None:
    """Refuse a write to a carried array that what it becomes in later iterations does not allow."""
    for array, source in zip(made.arrays, later.arrays, strict=False):
        if _is_array(source) and array.storage.last_write > 0:
            array.storage.refusal = source.storage.refusal
            array.storage.has_gaps = _has_gaps(source) or not source.row_major
            array.storage.check_writable()


def merged_origins(first: Origins, *sides: Flattened) -> Iterator[Origins]:
    for found in zip(*(side.origins for side in sides), strict=True):
        yield merge_origins(first, *found)


def unflatten_all(
    made: Flattened,
    passed: Sequence[tuple[AbstractValue, Any]],
    values: Iterator[ir.Value],
    origins: Iterator[Origins],
    cause: Origins,
) -> list[Any]:
    """Unflatten each abstract value and model. A conflict becomes poison, which `cause` decides."""
    return [
        Poison(aval, cause)
        if isinstance(aval, Conflict)
        else made.unflatten(aval, model, values, origins)
        for aval, model in passed
    ]
