"""Abstract values: the types that values have where run-time paths meet.

An abstract value says which parts of a value are the same on every path, and what element types and
shapes the other parts have. They form a lattice, with ANY at the bottom and `Conflict` at the top.
A *model* is one of the values that an abstract value describes: it supplies the parts marked SAME.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from mlir import ir

from loopgrad.dtypes import BOOL, F64, INDEX, DType
from loopgrad.frontend.tracer import number_types, objects
from loopgrad.frontend.tracer.complex_values import real_flag
from loopgrad.frontend.tracer.constants import is_identical, is_plain, is_same
from loopgrad.frontend.tracer.merged_values import (
    ANY,
    SAME,
    UNBOUND,
    Choice,
    Exit,
    Marker,
    Optional,
    Poison,
    is_label,
    tensor_list_of,
)
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.objects import Object, Reference
from loopgrad.frontend.tracer.storage import AliasToken
from loopgrad.frontend.tracer.text import MAX_TEMPLATES, Template, Text, templates_in
from loopgrad.frontend.tracer.trace import Container, Slot, current, prefer_static
from loopgrad.frontend.tracer.values import (
    PYTHON_ELEMENTS,
    Array,
    Union,
    dtype_of,
    element_for,
    is_scalar,
    merge_origins,
    python_type,
    variant_of,
)
from loopgrad.ir.index import HIGHEST, LOWEST, Index, static
from loopgrad.ir.types import Shape, shape_of
from loopgrad.ops.elementwise import show_shape
from loopgrad.support import trees


@dataclass(frozen=True)
class AbstractScalar:
    element: DType
    weak: bool
    may_be_real: bool = field(default=False, kw_only=True)
    """Whether it is complex, with a `real_flag`."""


@dataclass(frozen=True)
class AbstractUnion(AbstractScalar):
    """The abstract value of a `Union`. Its `element` is a type that narrows no variant."""

    variants: tuple[Variant, ...]

    @functools.cached_property
    def promoted(self) -> DType:
        return number_types.promoted(self.variants)


def for_variants(variants: Iterable[Variant]) -> AbstractScalar:
    """The abstract value of a number that may have any of these types."""
    found = number_types.merged(variants)
    if len(found) == 1 and not found[0].is_huge:
        return AbstractScalar(found[0].element, found[0].weak)
    single = number_types.single(found)
    return AbstractUnion(single.element, single.weak, found)


@dataclass(frozen=True)
class AbstractArray:
    element: DType
    shape: Shape
    may_be_real: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class AbstractRagged(AbstractArray):
    """The arrays of a stacked list, if their lengths differ. Their buffer has them end to end."""

    bounds: ir.Value
    """An input with a row for each array: its start and its length."""


@dataclass(frozen=True)
class AbstractContainer:
    kind: type
    keys: tuple[Any, ...]
    parts: tuple[AbstractValue, ...]


@dataclass(frozen=True)
class AbstractOptional:
    inner: AbstractValue
    absent: Any


@dataclass(frozen=True)
class AbstractTensorList:
    item: AbstractValue
    capacity: int | None
    token: AliasToken = field(compare=False)
    length: Index | None = None
    """The length, if it is a constant or a symbolic extent on every path. The list is then full."""


@dataclass(frozen=True)
class AbstractChoice:
    options: frozenset[Any]
    """Labels, and the `Template`s of strings that depend on run-time values."""


@dataclass(frozen=True)
class AbstractReference:
    options: frozenset[Container]


@dataclass(frozen=True)
class AbstractExit:
    ways: frozenset[int]


@dataclass(frozen=True)
class Conflict:
    """No abstract value covers two values. The fields describe them for an error message."""

    first: str
    second: str
    is_shape: bool = False


AbstractValue: TypeAlias = (
    Marker
    | AbstractScalar
    | AbstractArray
    | AbstractContainer
    | AbstractOptional
    | AbstractTensorList
    | AbstractChoice
    | AbstractReference
    | AbstractExit
) | Conflict

_Number = TypeVar("_Number", AbstractScalar, AbstractArray)

# Each number or array in an item of a `TensorList` has a tensor of its own.
_MAX_ITEM_PARTS = 64


def show(aval: AbstractValue) -> str:
    """Describe an abstract value for an error message."""
    match aval:
        case AbstractScalar(element, _):
            return f"a scalar ({element.name})"
        case AbstractArray(element, ()):
            return f"an array of shape () ({element.name})"
        case AbstractArray(element, shape):
            return f"an array of shape {show_shape(shape)}"
        case AbstractContainer(kind, keys, _) if issubclass(kind, dict):
            return f"a {kind.__name__} with keys {list(keys)}"
        case AbstractContainer(kind, keys, _) if issubclass(kind, Object):
            return f"a new {kind.__name__} with attributes {[*map(str, keys)]}"
        case AbstractReference(options):
            classes = sorted({slot.target.real_class.__name__ for slot in options})
            return f"an existing {' or '.join(classes)}"
        case AbstractContainer(kind, _, _) if names := getattr(kind, "_fields", None):
            return f"a {kind.__name__}({', '.join(names)})"
        case AbstractContainer(kind, keys, _):
            return f"a {kind.__name__} of {len(keys)}"
        case AbstractOptional(inner, _):
            return show(inner)
        case AbstractChoice(options):
            return " or ".join(sorted(map(repr, options)))
        case Conflict(first, _, _):
            return first
    return "a list"


def abstract(value: Any, *, keep_plain: bool = True) -> AbstractValue:
    """The abstract value in which each number and array of `value` may vary.

    With `keep_plain`, a constant such as a string or a function is taken to stay the SAME.
    """
    if value is ANY:
        return Marker.ANY
    if isinstance(value, Poison):
        return value.conflict
    if isinstance(value, Exit):
        return AbstractExit(value.ways)
    if isinstance(value, Choice | Text):
        return AbstractChoice(frozenset(value.options))
    if isinstance(value, Optional):
        return AbstractOptional(abstract(value.value, keep_plain=False), value.absent)
    if tensors := tensor_list_of(value):
        if isinstance(tensors.count, int):
            return AbstractTensorList(tensors.item, tensors.count, tensors.token, tensors.count)
        if tensors.is_full and tensors.count in current().symbolic_extents:
            return AbstractTensorList(tensors.item, None, tensors.token, tensors.count)
        return AbstractTensorList(tensors.item, shape_of(tensors.buffers[0])[0], tensors.token)
    may_be_real = real_flag(value) is not None
    if isinstance(value, Array):
        return AbstractArray(value.element, static(value.extents), may_be_real=may_be_real)
    if isinstance(value, Union):
        return for_variants(value.variants)
    if type(value) is int and not LOWEST <= value <= HIGHEST:
        return for_variants([variant_of(value)])
    if kind := python_type(value):
        return AbstractScalar(PYTHON_ELEMENTS[kind], weak=True, may_be_real=may_be_real)
    if is_scalar(value):
        return AbstractScalar(element_for(dtype_of(value)), weak=False, may_be_real=may_be_real)
    if isinstance(value, Reference):
        return AbstractReference(value.options)
    if isinstance(value, Object):
        value = objects.as_tree(value) if keep_plain else _opened(value)
    if trees.is_container(value):
        keys = tuple(trees.keys(value))
        return _group(type(value), keys, [abstract(value[k], keep_plain=keep_plain) for k in keys])
    if keep_plain and is_plain(value):
        return SAME
    if is_label(value):
        return AbstractChoice(frozenset([value]))
    if value is None or value is UNBOUND:
        return AbstractOptional(ANY, value)
    shown = getattr(value, "_shown", None) or f"a {type(value).__name__}"
    return Conflict(shown, "something else")


def _opened(value: Any) -> Any:
    return (
        value.snapshot() if isinstance(value, Object) and not trees.is_container(value) else value
    )


def _variants(aval: AbstractScalar | AbstractArray) -> tuple[Variant, ...]:
    if isinstance(aval, AbstractUnion):
        return aval.variants
    return (Variant(aval.element, isinstance(aval, AbstractScalar) and aval.weak),)


def _join_numbers(
    one: AbstractScalar | AbstractArray, other: AbstractScalar | AbstractArray
) -> AbstractValue:
    shapes = [aval.shape if isinstance(aval, AbstractArray) else () for aval in (one, other)]
    pairs = list(zip(*shapes, strict=False))
    if len(shapes[0]) != len(shapes[1]) or any(x != y and None not in (x, y) for x, y in pairs):
        return Conflict(show(one), show(other), is_shape=True)
    variants = *_variants(one), *_variants(other)
    shape = tuple(x if x == y else None for x, y in pairs)
    if one.element.is_complex or other.element.is_complex:
        # It has one precision on all paths, as an array does.
        element = element_for(
            np.result_type(*(x.stand_in if x.weak else x.element.numpy for x in variants))
        )
        may_be_real = any(x.may_be_real or not x.element.is_complex for x in (one, other))
        if isinstance(one, AbstractScalar) or isinstance(other, AbstractScalar):
            return AbstractScalar(element, all(x.weak for x in variants), may_be_real=may_be_real)
        return AbstractArray(element, shape, may_be_real=may_be_real)
    if isinstance(one, AbstractArray) and isinstance(other, AbstractArray):
        if (one.element == BOOL) != (other.element == BOOL):
            # NumPy's booleans add up differently from its numbers.
            return Conflict(f"of type {one.element.name}", f"of type {other.element.name}")
        element = one.element if one.element == other.element else number_types.promoted(variants)
        return AbstractArray(element, shape)
    return for_variants(variants)


def without_unions(aval: AbstractValue) -> AbstractValue:
    """Give each number one type, as the arguments and results of a derivative need."""
    match aval:
        case AbstractUnion(element, weak, variants):
            # If it is this wide because of a Python float, it stays weak in promotion.
            is_float = any(each.weak and each.element == F64 for each in variants)
            return AbstractScalar(element, weak or (is_float and element != aval.promoted))
        case AbstractScalar(may_be_real=True) | AbstractArray(may_be_real=True):
            return replace(aval, may_be_real=False)
        case AbstractContainer(_, _, parts):
            return replace(aval, parts=tuple(map(without_unions, parts)))
        case AbstractOptional(inner, _):
            return replace(aval, inner=without_unions(inner))
        case AbstractTensorList(item=item):
            return replace(aval, item=without_unions(item))
    return aval


def promote(one: AbstractValue, other: AbstractValue) -> AbstractValue:
    """As `join` for two numbers or arrays, but in the one type that NumPy's promotion gives."""
    found = join(without_unions(one), without_unions(other))
    if not isinstance(found, AbstractUnion):
        return without_unions(found)
    if Variant(BOOL, weak=False) in found.variants and found.promoted != BOOL:
        return Conflict(show(one), show(other))
    return AbstractScalar(found.promoted, found.weak)


def _group(kind: type, keys: tuple[Any, ...], parts: list[AbstractValue]) -> AbstractValue:
    conflicts = (part for part in parts if isinstance(part, Conflict))
    return next(conflicts, None) or AbstractContainer(kind, keys, tuple(parts))


def _fits_tensor_list(aval: AbstractValue) -> bool:
    if isinstance(aval, AbstractContainer):
        return 0 < len(aval.parts) <= _MAX_ITEM_PARTS and all(map(_fits_tensor_list, aval.parts))
    return isinstance(aval, AbstractScalar | AbstractReference) or (
        isinstance(aval, AbstractArray) and None not in aval.shape
    )


def _as_list(aval: AbstractValue) -> tuple[Iterable[AbstractValue], Index | None] | None:
    """The abstract values of a list's items, and its length."""
    if isinstance(aval, AbstractTensorList):
        return [aval.item], aval.length
    if isinstance(aval, AbstractContainer) and aval.kind is list:
        return aval.parts, len(aval.parts)
    return None


def _join_lists(one: AbstractValue, other: AbstractValue) -> AbstractValue:
    left, right = _as_list(one), _as_list(other)
    if not (left and right):
        first, second = show(one), show(other)
        return Conflict(first, "one of another class of that name" if first == second else second)
    element = join_all([*left[0], *right[0]])
    if not _fits_tensor_list(element):
        return Conflict(
            "a list", "a longer one of other things than numbers or arrays of one shape"
        )
    tensors = [aval for aval in (one, other) if isinstance(aval, AbstractTensorList)]
    token, length = tensors[0].token if tensors else AliasToken(), left[1]
    if isinstance(length, int) and length == right[1]:
        return AbstractTensorList(element, length, token, length)
    same = len(tensors) == 2 and tensors[0].capacity == tensors[1].capacity
    return AbstractTensorList(element, tensors[0].capacity if same else None, token)


def _join_choices(options: frozenset[Any]) -> AbstractValue:
    if templates := templates_in(options):
        if len(templates) > MAX_TEMPLATES:
            return Conflict("a string", "one that grows with each iteration")
        if not all(isinstance(each, Template | str) for each in options):
            return Conflict("a string", "a member of an enum")
    return AbstractChoice(options)


def join_all(every: Iterable[AbstractValue]) -> AbstractValue:
    found: AbstractValue = ANY
    for aval in dict.fromkeys(every):
        found = join(found, aval)
    return found


def join(one: AbstractValue, other: AbstractValue) -> AbstractValue:
    """The least upper bound of two abstract values, which have no part that is SAME."""
    if one is ANY or isinstance(other, Conflict):
        return other
    if other is ANY or isinstance(one, Conflict):
        return one
    if isinstance(one, AbstractOptional) or isinstance(other, AbstractOptional):
        absent = {aval.absent for aval in (one, other) if isinstance(aval, AbstractOptional)}
        inner = join(
            *(aval.inner if isinstance(aval, AbstractOptional) else aval for aval in (one, other))
        )
        if len(absent) > 1:
            return Conflict("None", "unbound")
        return inner if isinstance(inner, Conflict) else AbstractOptional(inner, absent.pop())
    if isinstance(one, AbstractChoice) and isinstance(other, AbstractChoice):
        return _join_choices(one.options | other.options)
    if isinstance(one, AbstractReference) and isinstance(other, AbstractReference):
        return AbstractReference(one.options | other.options)
    if isinstance(one, AbstractExit) and isinstance(other, AbstractExit):
        return AbstractExit(one.ways | other.ways)
    if isinstance(one, AbstractScalar | AbstractArray) and isinstance(
        other, AbstractScalar | AbstractArray
    ):
        return _join_numbers(one, other)
    if isinstance(one, AbstractContainer) and isinstance(other, AbstractContainer):
        if _match(one, other.kind, other.keys):
            return _group(one.kind, one.keys, list(map(join, one.parts, other.parts)))
    return _join_lists(one, other)


def _match(aval: AbstractContainer, kind: type, keys: Any) -> bool:
    return aval.kind is kind and is_identical(aval.keys, tuple(keys))


def _without_same(aval: AbstractValue, model: Any) -> AbstractValue:
    if aval is SAME:
        return abstract(model, keep_plain=False)
    if (
        isinstance(aval, AbstractContainer)
        and trees.is_container(model)
        and not tensor_list_of(model)
        and _match(aval, type(model), trees.keys(model))
    ):
        return replace(
            aval, parts=tuple(map(_without_same, aval.parts, (model[k] for k in aval.keys)))
        )
    return aval


def _is_of_references(aval: AbstractValue) -> bool:
    """Whether it is a reference, or a list or an optional value whose objects are references."""
    match aval:
        case AbstractOptional(inner, _) | AbstractTensorList(item=inner):
            return _is_of_references(inner)
        case AbstractContainer(kind, _, parts) if not issubclass(kind, Object):
            return any(map(_is_of_references, parts))
    return isinstance(aval, AbstractReference)


def _without_abandoned(aval: AbstractValue) -> AbstractValue:
    """Drop from references the objects that an abandoned attempt at a loop has made."""
    match aval:
        case AbstractReference(options):
            return AbstractReference(frozenset(x for x in options if current().is_open(x.region)))
        case AbstractOptional(inner, _):
            return replace(aval, inner=_without_abandoned(inner))
        case AbstractTensorList(item=item):
            return replace(aval, item=_without_abandoned(item))
        case AbstractContainer(_, _, parts):
            return replace(aval, parts=tuple(map(_without_abandoned, parts)))
    return aval


def as_item(aval: AbstractValue, value: Any) -> Any:
    """A value as an item of a tensor list whose items have this abstract value."""
    return objects.as_references(value) if _is_of_references(aval) else value


def widen(aval: AbstractValue, model: Any, value: Any, *, is_guess: bool = False) -> AbstractValue:
    """The least upper bound of `aval` and `value`. SAME stands for `model`.

    A loop verifies the result by tracing again, so it can pass `is_guess`. A number that becomes a
    union is then assumed to have the model's type only while it has the model's value.
    """
    if value is ANY or (aval is SAME and is_same(model, value)):
        return aval
    if value is model and _is_of_references(aval):
        aval, value = _without_abandoned(aval), objects.as_references(value)
        model = value
    elif isinstance(aval, AbstractContainer):
        model, value = _opened(model), _opened(value)
    if aval is SAME and trees.is_container(model) and not tensor_list_of(model):
        keys = tuple(trees.keys(model))
        aval = AbstractContainer(type(model), keys, (SAME,) * len(keys))
    if isinstance(aval, AbstractContainer) and all(
        trees.is_container(x) and not tensor_list_of(x) and _match(aval, type(x), trees.keys(x))
        for x in (model, value)
    ):
        parts = [
            widen(part, model[k], value[k], is_guess=is_guess)
            for k, part in zip(aval.keys, aval.parts, strict=True)
        ]
        return _group(aval.kind, aval.keys, parts)
    found = join(own := _without_same(aval, model), abstract(value, keep_plain=False))
    if not (
        isinstance(found, AbstractUnion) and isinstance(own, AbstractScalar) and is_scalar(value)
    ):
        return found
    # A variant that is a constant needs no IR value.
    later = _exact_variants(value)
    if aval is SAME:
        return for_variants([*_exact_variants(model), *later])
    if is_guess and type(own) is AbstractScalar and is_scalar(model) and own == abstract(model):
        return for_variants([variant_of(model), *(x for x in later if x not in _variants(own))])
    return for_variants([*_variants(own), *later])


def _exact_variants(number: Any) -> tuple[Variant, ...]:
    return number.variants if isinstance(number, Union) else (variant_of(number),)


def part_avals(aval: _Number) -> list[_Number]:
    """The abstract values of a complex number's or array's two parts, or a real one itself."""
    if not aval.element.is_complex:
        return [aval]
    return [replace(aval, element=aval.element.part, may_be_real=False)] * 2


def flag_avals(aval: AbstractScalar | AbstractArray) -> list[AbstractScalar]:
    """The abstract value of the `real_flag` that follows the parts, if there is one."""
    return [AbstractScalar(BOOL, weak=False)] * aval.may_be_real


def number_avals(aval: AbstractValue) -> list[AbstractScalar | AbstractArray]:
    if isinstance(aval, AbstractContainer):
        return [leaf for part in aval.parts for leaf in number_avals(part)]
    if isinstance(aval, AbstractReference):
        return [AbstractScalar(INDEX, weak=True)]
    return [aval] if isinstance(aval, AbstractScalar | AbstractArray) else []


def is_ragged(item: AbstractValue) -> bool:
    return any(isinstance(leaf, AbstractRagged) for leaf in number_avals(item))


def array_avals(aval: AbstractValue) -> list[AbstractArray]:
    if isinstance(aval, AbstractContainer):
        return [leaf for part in aval.parts for leaf in array_avals(part)]
    if isinstance(aval, AbstractOptional):
        return array_avals(aval.inner)
    return part_avals(aval) if isinstance(aval, AbstractArray) else []


def _unless_too_new(value: Any, start: int) -> Any:
    """A reference cannot leave the loop or branch that has made one of its objects."""
    inner = value.value if isinstance(value, Optional) else value
    if isinstance(inner, Reference) and any(slot.birth > start for slot in inner.options):
        return Poison(Conflict("an existing object", "a new one"), inner.origins)
    return value


def as_seen(
    one: Any,
    its_states: Mapping[Slot, Any],
    other: Any,
    other_states: Mapping[Slot, Any],
    start: int = 0,
) -> tuple[Any, Any]:
    """Snapshots of two values, each with the contents that its lists and dicts had in its states.

    A part that is the same object in both values is not copied. An object that was made before
    `start` may become a reference.
    """
    if one is other:
        return one, other
    one, other = (_unless_too_new(each, start) for each in (one, other))
    if objects.merged_by_reference(one, other, start):
        return objects.as_reference(one), objects.as_reference(other)
    one = one.snapshot(its_states) if isinstance(one, Object) else one
    other = other.snapshot(other_states) if isinstance(other, Object) else other

    def opened(value: Any, states: Mapping[Slot, Any]) -> dict[Any, Any]:
        slot = current().known_container(value)
        content = states.get(slot, value) if slot else value
        return {k: content[k] for k in trees.keys(content)} if trees.is_container(value) else {}

    def rebuilt(value: Any, parts: dict[Any, Any], side: int) -> Any:
        if not trees.is_container(value):
            return value
        return trees.build(type(value), parts, [pairs[k][side] for k in parts])

    if not (trees.is_container(one) or trees.is_container(other)):
        return one, other
    left, right = opened(one, its_states), opened(other, other_states)
    pairs = {
        k: as_seen(left.get(k, ANY), its_states, right.get(k, ANY), other_states, start)
        for k in left | right
    }
    seen = rebuilt(one, left, 0), rebuilt(other, right, 1)
    if not (isinstance(one, list) and isinstance(other, list)):
        return seen
    if left.keys() == right.keys() and not any(map(tensor_list_of, seen)):
        return seen
    return _as_one_list(seen, [*left.values(), *right.values()], start)


def _as_one_list(lists: tuple[Any, Any], items: list[Any], start: int) -> tuple[Any, Any]:
    """Two lists that will share a tensor list. That holds all its objects by value, or none."""
    found = [x for x in objects.reachable(items, stop_at_objects=True) if isinstance(x, Object)]
    if outer := [each for each in found if each.slot.birth < start]:
        avals = [abstract(each, keep_plain=False) for each in lists]
        if any(map(_is_of_references, avals)):
            one, other = objects.as_references(lists, lambda each: each.slot.birth < start)
            return one, other
        if isinstance(join(*avals), Conflict):
            prefer_static(merge_origins(*(each.slot.remedy for each in outer)))
    return lists
