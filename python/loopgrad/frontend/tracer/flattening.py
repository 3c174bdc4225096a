"""Flattening values into IR values, and rebuilding them on the other side of a region or a call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from mlir import ir

from loopgrad.dtypes import BOOL, DType
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import merged_values, objects, placements, text, unions
from loopgrad.frontend.tracer.abstract_values import (
    AbstractArray,
    AbstractChoice,
    AbstractContainer,
    AbstractExit,
    AbstractOptional,
    AbstractReference,
    AbstractScalar,
    AbstractTensorList,
    AbstractUnion,
    AbstractValue,
    Conflict,
    is_ragged,
    part_avals,
)
from loopgrad.frontend.tracer.complex_values import ComplexArray, flagged, is_complex, split
from loopgrad.frontend.tracer.conversions import check_not_rounded, to_ir
from loopgrad.frontend.tracer.merged_values import ANY, Choice, Exit, Optional, Poison, TensorList
from loopgrad.frontend.tracer.storage import AliasError
from loopgrad.frontend.tracer.tensor_lists import columns, leaf_avals, note_aliases, resized, seal
from loopgrad.frontend.tracer.trace import Container, Origins, Unreachable, current
from loopgrad.frontend.tracer.values import Array, Traced, Union, merge_origins, new_array, wrap
from loopgrad.ir import tensor
from loopgrad.ir.index import HIGHEST, Index
from loopgrad.ir.types import Shape, array_type, shape_of
from loopgrad.ops import layout
from loopgrad.support import trees

ContainerLink: TypeAlias = "tuple[int, int | Container]"
"""The number of a flattened list or dict, and that of an earlier one or an outer container."""


def _blank(element: DType, shape: Shape) -> ir.Value:
    return tensor.blank(current().b, array_type(shape, element))


def _scalar(value: Any, element: DType) -> ir.Value:
    if isinstance(value, Union) and value.element == element:
        return value.read()
    try:
        return _blank(element, ()) if value is ANY else to_ir(value, element)
    except Unreachable:  # A constant does not fit, so this path raises before it passes anything.
        return _blank(element, ())


def _complex_parts(array: Any, element: DType) -> list[Any]:
    """The two parts of an array that is complex on some path."""
    if array is ANY or is_complex(array):
        return [ANY, ANY] if array is ANY else [array.real, array.imag]
    parts = [array.detached(to_ir(x, element.part), element.part) for x in split(array)]
    for part in parts:
        part.storage.refusal = CompileError(
            f"this array is written in place, but it holds {array.dtype} on one path and "
            f"{element.name} on another",
            f"make it {element.name} from the start",
        )
    return parts


def placed(tensors: TensorList, place: Index, item: Any) -> TensorList:
    """The list with an item stored at a position within its capacity."""
    b, parts = current().b, Flattened()
    parts.flatten(tensors.item, item)
    for array in parts.arrays:
        if isinstance(array, Array):
            note_aliases(tensors.token, array.storage)
    for container in parts.containers:
        seal(container, tensors.token)
    buffers = [
        layout.write(b, buffer, (tensor.Range(place), *tensor.whole(shape_of(part))), part)
        for buffer, part in zip(tensors.buffers, parts.values, strict=True)
    ]
    return replace(tensors, buffers=buffers)


def pushed(tensors: TensorList, item: Any) -> TensorList:
    """The list with an item appended. It must have room for it."""
    return replace(
        placed(tensors, tensors.count, item), count=current().b.index.add(tensors.count, 1)
    )


def as_tensor_list(aval: AbstractTensorList, items: Any) -> TensorList:
    """Convert a list to a tensor list of the given abstract value."""
    b, tensors = current().b, merged_values.tensor_list_of(items)
    if tensors is None and isinstance(aval.item, AbstractScalar) and items is not ANY and items:
        tensors = TensorList(aval.item, columns(items, aval.item), len(items), aval.token)
    if tensors is not None:
        if tensors.token is not aval.token:
            if tensors.token.state.stale is not False:
                raise AliasError(tensors.token.state.stale)
            note_aliases(aval.token, tensors.token)
            aval.token.sources |= tensors.token.sources
        if is_ragged(aval.item):  # Nothing joins with it, so it has this abstract value already.
            return tensors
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


@dataclass
class Flattened:
    """Some values as IR values, with the arrays and containers among them, which may alias."""

    values: list[ir.Value] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)
    """Like `arrays`, this has ANY for one that does not exist on this path."""
    origins: list[Origins] = field(default_factory=list)
    """The origins of each scalar."""
    container_links: dict[ContainerLink, None] = field(default_factory=dict)
    has_placements: bool = False
    """Whether each array's placement passes with it."""

    @staticmethod
    def for_region() -> Flattened:
        """An empty one, for the values that pass through a loop or a branch."""
        return Flattened(has_placements=placements.are_tracked())

    def flatten(self, aval: AbstractValue, value: Any) -> None:
        """Append the IR values of `value`, converted to the types that `aval` gives."""
        b = current().b
        match aval:
            case AbstractScalar():
                number = (
                    wrap(value.read(), value.element)
                    if isinstance(value, Array) and isinstance(aval, AbstractUnion)
                    else value
                )
                for part, leaf in zip(
                    unions.components(aval, number), leaf_avals(aval), strict=True
                ):
                    self.values.append(_scalar(part, leaf.element))
                self.origins.append(value.origins if isinstance(value, Traced) else frozenset())
            case AbstractArray(element, _) if element.is_complex:
                for own, part in zip(part_avals(aval), _complex_parts(value, element), strict=True):
                    self.flatten(own, part)
                if aval.may_be_real:
                    self.values.append(to_ir(unions.flag_of(value), BOOL))
            case AbstractArray(element, shape):
                check_not_rounded(value, element)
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
                if length is None:
                    self.values.append(b.index.value(tensors.count))
                self.values += tensors.buffers
            case AbstractChoice(options) if text.templates_in(options):
                self.values += text.flatten(options, value)
                self.origins.append(getattr(value, "origins", frozenset()))
            case AbstractChoice(options) if len(options) > 1:
                if isinstance(value, Choice):
                    self.values.append(value.code)
                else:
                    self.values.append(
                        b.index.value(0 if value is ANY else merged_values.code_for(value))
                    )
                self.origins.append(getattr(value, "origins", frozenset()))
            case AbstractReference():
                chosen = objects.as_reference(value)
                self.values.append(b.index.value(0 if value is ANY else chosen.code))
                self.origins.append(frozenset() if value is ANY else chosen.origins)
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
        """Rebuild a value from the next IR values. The parts that are SAME come from `model`."""
        b = current().b
        match aval:
            case AbstractScalar():
                return unions.unflatten(aval, values, next(origins))
            case AbstractArray(element, _) if element.is_complex:
                real, imag = (self.unflatten(x, ANY, values, origins) for x in part_avals(aval))
                return flagged(ComplexArray(real, imag), next(values) if aval.may_be_real else None)
            case AbstractArray():
                self.arrays.append(new_array(next(values), aval.element))
                self.arrays[-1].storage.is_merged = True
                if self.has_placements:
                    self.arrays[-1].storage.placement = placements.unflatten(aval, values)
                return self.arrays[-1]
            case AbstractContainer(kind, keys, parts):
                number = len(self.containers)
                if not issubclass(kind, tuple):
                    self.containers.append(None)  # It is numbered before its children.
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
            case AbstractTensorList(item, capacity, token, length):
                most = HIGHEST - 1 if capacity is None else capacity
                count = b.index.assume(next(values), 0, most) if length is None else length
                buffers = [next(values) for _ in leaf_avals(item)]
                self.containers.append([TensorList(item, buffers, count, token)])
                return self.containers[-1]
            case AbstractChoice(options) if text.templates_in(options):
                return text.unflatten(options, values, next(origins))
            case AbstractChoice(options) if len(options) > 1:
                return Choice(options, next(values), next(origins))
            case AbstractChoice(options):
                return next(iter(options))
            case AbstractReference(slots):
                if not all(current().is_open(slot.region) for slot in slots):
                    raise CompileError(
                        "one of several objects that a recursive function has made leaves it",
                        "return a copy of it, from `copy.copy`",
                    )
                chosen = objects.Reference(slots, next(values), next(origins))
                return chosen if len(slots) > 1 else chosen.objects[0]
            case AbstractExit(ways):
                return Exit(ways, next(values) if len(ways) > 1 else None)
        return model if aval is merged_values.SAME else ANY


def _holds(model: Any, key: Any) -> bool:
    if isinstance(key, trees.Field):
        return isinstance(model, objects.Object | trees.Record)
    return isinstance(model, tuple | list | dict) and (
        key in model if isinstance(model, dict) else key < len(model)
    )


def merged_origins(first: Origins, *sides: Flattened) -> Iterator[Origins]:
    """For each scalar, its origins on every path, with those that decide the path."""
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
