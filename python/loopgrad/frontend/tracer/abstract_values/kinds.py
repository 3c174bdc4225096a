"""The kinds of abstract values, the one that describes a value, and their parts."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from mlir import ir

from loopgrad.dtypes import BOOL, F64, INDEX, DType
from loopgrad.frontend.tracer import number_types, objects
from loopgrad.frontend.tracer.complex_values import real_flag
from loopgrad.frontend.tracer.constants import is_plain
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
from loopgrad.frontend.tracer.text import Text
from loopgrad.frontend.tracer.trace import Container, current
from loopgrad.frontend.tracer.values import (
    PYTHON_ELEMENTS,
    Array,
    Union,
    dtype_of,
    element_for,
    is_scalar,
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
        value = objects.as_tree(value) if keep_plain else opened(value)
    if trees.is_container(value):
        keys = tuple(trees.keys(value))
        return group(type(value), keys, [abstract(value[k], keep_plain=keep_plain) for k in keys])
    if keep_plain and is_plain(value):
        return SAME
    if is_label(value):
        return AbstractChoice(frozenset([value]))
    if value is None or value is UNBOUND:
        return AbstractOptional(ANY, value)
    shown = getattr(value, "_shown", None) or f"a {type(value).__name__}"
    return Conflict(shown, "something else")


def opened(value: Any) -> Any:
    return (
        value.snapshot() if isinstance(value, Object) and not trees.is_container(value) else value
    )


def group(kind: type, keys: tuple[Any, ...], parts: list[AbstractValue]) -> AbstractValue:
    conflicts = (part for part in parts if isinstance(part, Conflict))
    return next(conflicts, None) or AbstractContainer(kind, keys, tuple(parts))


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


def is_of_references(aval: AbstractValue) -> bool:
    """Whether it is a reference, or a list or an optional value whose objects are references."""
    match aval:
        case AbstractOptional(inner, _) | AbstractTensorList(item=inner):
            return is_of_references(inner)
        case AbstractContainer(kind, _, parts) if not issubclass(kind, Object):
            return any(map(is_of_references, parts))
    return isinstance(aval, AbstractReference)


def as_item(aval: AbstractValue, value: Any) -> Any:
    """A value as an item of a tensor list whose items have this abstract value."""
    return objects.as_references(value) if is_of_references(aval) else value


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
