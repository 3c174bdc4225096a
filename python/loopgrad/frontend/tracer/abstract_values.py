"""The forms that values take to pass through a run-time loop or branch.

A form says which parts of a value are the same on every path, and what IR types the rest have.
"""

from __future__ import annotations

import enum
import functools
import math
import types
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

import numpy as np
from mlir import ir

from loopgrad.dtypes import is_float
from loopgrad.errors import CompileError
from loopgrad.frontend.tracer import number_types
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.storage import Phantom
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import (
    PYTHON_ELEMENTS,
    Array,
    Traced,
    Union,
    dtype_of,
    element_for,
    is_scalar,
    python_type,
    variant_of,
)
from loopgrad.ir.index import HIGHEST, LOWEST, Index, static
from loopgrad.ir.types import DTYPES, Shape, shape_of
from loopgrad.ops.elementwise import show_shape
from loopgrad.support import trees


class Marker(enum.Enum):
    UNBOUND = "a variable that has no value"
    ANY = "a value that nothing will read"
    SAME = "the form of what does not change"


UNBOUND, ANY, SAME = Marker


Label: TypeAlias = str | enum.Enum


def is_label(value: object) -> bool:
    """Whether it is a string, or a member of an enum that equals nothing but itself."""
    is_member = isinstance(value, enum.Enum) and type(value).__eq__ is object.__eq__
    return type(value) is str or (is_member and not isinstance(value, Marker))


class Merged:
    """What paths that meet leave in a variable. Python's own code must not take it for a value."""

    def _refuse(self, *_: object) -> NoReturn:
        raise CompileError(
            "this compares, hashes or prints an item that depends on the path taken at run time",
            "take the item out into a variable, and compare that",
        )

    __eq__ = __hash__ = __str__ = _refuse


@dataclass(frozen=True, eq=False)
class Choice(Merged):
    """One of several labels."""

    options: frozenset[Label]
    code: ir.Value
    """The `code_for` the one that it is."""
    origins: Origins


def code_for(option: Label) -> int:
    codes = current().label_codes
    return codes.setdefault(option, len(codes))


@dataclass(frozen=True, eq=False)
class Optional(Merged):
    """A value that is None, or unbound, on some paths."""

    present: ir.Value
    value: Any
    absent: Any


@dataclass(frozen=True, eq=False)
class Poison(Merged):
    """A variable that has no one form. It is an error only if it is read."""

    conflict: Conflict
    origins: Origins


@dataclass(frozen=True, eq=False)
class Exit:
    """How a block was left: one of these ways. If there are several, `code` says which."""

    ways: frozenset[int]
    code: ir.Value | None = None


@dataclass(frozen=True, eq=False)
class Rows(Merged):
    """The content of a list that is kept in tensors. It is that list's only item."""

    element: Form
    buffers: list[ir.Value]
    """For each leaf of an element, a tensor whose first axis has room for at least `count`."""
    count: Index
    aliases: Phantom


def rows_of(value: object) -> Rows | None:
    return value[0] if type(value) is list and len(value) == 1 and type(value[0]) is Rows else None


def length_of(items: Any) -> Index:
    rows = rows_of(items)
    return len(items) if rows is None else rows.count


@dataclass(frozen=True)
class ScalarForm:
    element: str
    weak: bool


@dataclass(frozen=True)
class UnionForm(ScalarForm):
    """That of a `Union`. Its own `element` is the type that narrows no variant."""

    variants: tuple[Variant, ...]

    @functools.cached_property
    def promoted(self) -> str:
        return number_types.promoted(self.variants)


def for_variants(variants: Iterable[Variant]) -> ScalarForm:
    found = number_types.merged(variants)
    if len(found) == 1 and not found[0].is_huge:
        return ScalarForm(found[0].element, found[0].weak)
    single = number_types.single(found)
    return UnionForm(single.element, single.weak, found)


@dataclass(frozen=True)
class ArrayForm:
    element: str
    shape: Shape


@dataclass(frozen=True)
class GroupForm:
    kind: type
    keys: tuple[Any, ...]
    parts: tuple[Form, ...]


@dataclass(frozen=True)
class OptionalForm:
    inner: Form
    absent: Any


@dataclass(frozen=True)
class RowsForm:
    element: Form
    capacity: int | None
    aliases: Phantom = field(compare=False)
    length: int | None = None
    """If it is the same on every path. The capacity is then the same as this."""


@dataclass(frozen=True)
class ChoiceForm:
    options: frozenset[Label]


@dataclass(frozen=True)
class ExitForm:
    ways: frozenset[int]


@dataclass(frozen=True)
class Conflict:
    first: str
    second: str
    is_shape: bool = False


Form: TypeAlias = (
    Marker | ScalarForm | ArrayForm | GroupForm | OptionalForm | RowsForm | ChoiceForm | ExitForm
) | Conflict

# Each number or array in an item of a `Rows` has a tensor of its own.
_MAX_ITEM_PARTS = 64
_PLAIN = (str, bytes, type, range, np.dtype, np.ufunc, enum.Enum, types.ModuleType)
_PLAIN_TYPES = (types.NoneType, types.EllipsisType, types.BuiltinFunctionType, types.FunctionType)


def is_plain(value: object) -> bool:
    """Whether a value that is not a number holds nothing traced, and cannot change."""
    return isinstance(value, _PLAIN + _PLAIN_TYPES) or getattr(value, "_is_plain", False) is True


def is_same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    if type(one) is not type(other) or isinstance(one, Traced):
        return False
    if isinstance(one, float) or (isinstance(one, np.generic) and is_float(one.dtype)):
        return bool(one == other) and math.copysign(1, one) == math.copysign(1, other)
    if isinstance(one, Exit):
        return one.code is None and one.ways == other.ways
    if isinstance(one, range | frozenset | complex | np.complexfloating):
        return is_identical(one, other)
    return (is_scalar(one) or isinstance(one, str)) and bool(one == other)


def is_identical(one: Any, other: Any) -> bool:
    """Whether no program can tell two constants apart, as it can 1 from 1.0, or 0.0 from -0.0."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, range | slice):
        one, other = ((x.start, x.stop, x.step) for x in (one, other))
    elif isinstance(one, complex | np.complexfloating):
        one, other = ((x.real, x.imag) for x in (one, other))
    if isinstance(one, tuple | list | set | frozenset):
        return len(one) == len(other) and all(map(is_identical, one, other))
    return bool(one == other) if isinstance(one, bytes | np.dtype) else is_same(one, other)


def show(form: Form) -> str:
    match form:
        case ScalarForm(element, _):
            return f"a scalar ({DTYPES[element]})"
        case ArrayForm(element, ()):
            return f"an array of shape () ({DTYPES[element]})"
        case ArrayForm(element, shape):
            return f"an array of shape {show_shape(shape)}"
        case GroupForm(kind, keys, _) if issubclass(kind, dict):
            return f"a {kind.__name__} with keys {list(keys)}"
        case GroupForm(kind, _, _) if names := getattr(kind, "_fields", None):
            return f"a {kind.__name__}({', '.join(names)})"
        case GroupForm(kind, keys, _):
            return f"a {kind.__name__} of {len(keys)}"
        case OptionalForm(inner, _):
            return show(inner)
        case ChoiceForm(options):
            return " or ".join(sorted(map(repr, options)))
        case Conflict(first, _, _):
            return first
    return "a list"


def general(value: Any, *, keep_plain: bool = True) -> Form:
    """The form in which each number and array of a value may change."""
    if value is ANY:
        return Marker.ANY
    if isinstance(value, Poison):
        return value.conflict
    if isinstance(value, Exit):
        return ExitForm(value.ways)
    if isinstance(value, Choice):
        return ChoiceForm(value.options)
    if isinstance(value, Optional):
        return OptionalForm(general(value.value, keep_plain=False), value.absent)
    if rows := rows_of(value):
        if isinstance(rows.count, int):
            return RowsForm(rows.element, rows.count, rows.aliases, rows.count)
        return RowsForm(rows.element, shape_of(rows.buffers[0])[0], rows.aliases)
    if isinstance(value, Array):
        return ArrayForm(value.element, static(value.extents))
    if isinstance(value, Union):
        return for_variants(value.variants)
    if type(value) is int and not LOWEST <= value <= HIGHEST:
        return for_variants([variant_of(value)])
    if kind := python_type(value):
        return ScalarForm(PYTHON_ELEMENTS[kind], weak=True)
    if is_scalar(value):
        return ScalarForm(element_for(dtype_of(value)), weak=False)
    if trees.is_container(value):
        keys = tuple(trees.keys(value))
        return _group(type(value), keys, [general(value[k], keep_plain=keep_plain) for k in keys])
    if keep_plain and is_plain(value):
        return SAME
    if is_label(value):
        return ChoiceForm(frozenset([value]))
    if value is None or value is UNBOUND:
        return OptionalForm(ANY, value)
    shown = getattr(value, "_shown", None) or f"a {type(value).__name__}"
    return Conflict(shown, "something else")


def _variants(form: ScalarForm | ArrayForm) -> tuple[Variant, ...]:
    if isinstance(form, UnionForm):
        return form.variants
    return (Variant(form.element, isinstance(form, ScalarForm) and form.weak),)


def _join_numbers(one: ScalarForm | ArrayForm, other: ScalarForm | ArrayForm) -> Form:
    shapes = [form.shape if isinstance(form, ArrayForm) else () for form in (one, other)]
    pairs = list(zip(*shapes, strict=False))
    if len(shapes[0]) != len(shapes[1]) or any(x != y and None not in (x, y) for x, y in pairs):
        return Conflict(show(one), show(other), is_shape=True)
    variants = *_variants(one), *_variants(other)
    if isinstance(one, ArrayForm) and isinstance(other, ArrayForm):
        if (one.element == "i1") != (other.element == "i1"):
            # NumPy's booleans add up differently from its numbers.
            return Conflict(f"of type {DTYPES[one.element]}", f"of type {DTYPES[other.element]}")
        element = one.element if one.element == other.element else number_types.promoted(variants)
        return ArrayForm(element, tuple(x if x == y else None for x, y in pairs))
    return for_variants(variants)


def without_unions(form: Form) -> Form:
    """A form in which each number has one type, as those that a derivative takes and gives do."""
    match form:
        case UnionForm(element, weak, variants):
            # If a Python float makes it this wide, it should go on yielding to arrays.
            is_float = any(each.weak and each.element == "f64" for each in variants)
            return ScalarForm(element, weak or (is_float and element != form.promoted))
        case GroupForm(_, _, parts):
            return replace(form, parts=tuple(map(without_unions, parts)))
        case OptionalForm(inner, _):
            return replace(form, inner=without_unions(inner))
        case RowsForm(element=item):
            return replace(form, element=without_unions(item))
    return form


def promote(one: Form, other: Form) -> Form:
    """As `join` for two numbers or arrays, but in the one type that NumPy's promotion gives."""
    found = join(without_unions(one), without_unions(other))
    if not isinstance(found, UnionForm):
        return found
    if Variant("i1", weak=False) in found.variants and found.promoted != "i1":
        return Conflict(show(one), show(other))
    return ScalarForm(found.promoted, found.weak)


def _group(kind: type, keys: tuple[Any, ...], parts: list[Form]) -> Form:
    conflicts = (part for part in parts if isinstance(part, Conflict))
    return next(conflicts, None) or GroupForm(kind, keys, tuple(parts))


def _fits_rows(form: Form) -> bool:
    if isinstance(form, GroupForm):
        return 0 < len(form.parts) <= _MAX_ITEM_PARTS and all(map(_fits_rows, form.parts))
    return isinstance(form, ScalarForm) or (isinstance(form, ArrayForm) and None not in form.shape)


def _as_list(form: Form) -> tuple[Iterable[Form], int | None] | None:
    """The forms of a list's items, and its length."""
    if isinstance(form, RowsForm):
        return [form.element], form.length
    if isinstance(form, GroupForm) and form.kind is list:
        return form.parts, len(form.parts)
    return None


def _join_lists(one: Form, other: Form) -> Form:
    left, right = _as_list(one), _as_list(other)
    if not (left and right):
        first, second = show(one), show(other)
        return Conflict(first, "one of another class of that name" if first == second else second)
    element = join_all([*left[0], *right[0]])
    if not _fits_rows(element):
        return Conflict(
            "a list", "a longer one of other things than numbers or arrays of one shape"
        )
    rows = [form for form in (one, other) if isinstance(form, RowsForm)]
    aliases, length = rows[0].aliases if rows else Phantom(), left[1]
    if length is not None and length == right[1]:
        return RowsForm(element, length, aliases, length)
    same = len(rows) == 2 and rows[0].capacity == rows[1].capacity
    return RowsForm(element, rows[0].capacity if same else None, aliases)


def join_all(every: Iterable[Form]) -> Form:
    found: Form = ANY
    for form in dict.fromkeys(every):
        found = join(found, form)
    return found


def join(one: Form, other: Form) -> Form:
    """The least form that holds both. Neither has a part that is SAME."""
    if one is ANY or isinstance(other, Conflict):
        return other
    if other is ANY or isinstance(one, Conflict):
        return one
    if isinstance(one, OptionalForm) or isinstance(other, OptionalForm):
        absent = {form.absent for form in (one, other) if isinstance(form, OptionalForm)}
        inner = join(
            *(form.inner if isinstance(form, OptionalForm) else form for form in (one, other))
        )
        if len(absent) > 1:
            return Conflict("None", "unbound")
        return inner if isinstance(inner, Conflict) else OptionalForm(inner, absent.pop())
    if isinstance(one, ChoiceForm) and isinstance(other, ChoiceForm):
        return ChoiceForm(one.options | other.options)
    if isinstance(one, ExitForm) and isinstance(other, ExitForm):
        return ExitForm(one.ways | other.ways)
    if isinstance(one, ScalarForm | ArrayForm) and isinstance(other, ScalarForm | ArrayForm):
        return _join_numbers(one, other)
    if isinstance(one, GroupForm) and isinstance(other, GroupForm):
        if _match(one, other.kind, other.keys):
            return _group(one.kind, one.keys, list(map(join, one.parts, other.parts)))
    return _join_lists(one, other)


def _match(form: GroupForm, kind: type, keys: Any) -> bool:
    return form.kind is kind and is_identical(form.keys, tuple(keys))


def _without_same(form: Form, model: Any) -> Form:
    if form is SAME:
        return general(model, keep_plain=False)
    if (
        isinstance(form, GroupForm)
        and trees.is_container(model)
        and not rows_of(model)
        and _match(form, type(model), trees.keys(model))
    ):
        return replace(
            form, parts=tuple(map(_without_same, form.parts, (model[k] for k in form.keys)))
        )
    return form


def widen(form: Form, model: Any, value: Any, *, is_guess: bool = False) -> Form:
    """The least form that holds `value` and all that `form` does. SAME stands for `model`.

    A loop checks the form by tracing again, so it can ask for a guess: that a number which turns
    out to be a union has the model's type only while it is the model.
    """
    if value is ANY or (form is SAME and is_same(model, value)):
        return form
    if form is SAME and trees.is_container(model) and not rows_of(model):
        form = GroupForm(type(model), tuple(trees.keys(model)), (SAME,) * len(model))
    if isinstance(form, GroupForm) and all(
        trees.is_container(x) and not rows_of(x) and _match(form, type(x), trees.keys(x))
        for x in (model, value)
    ):
        parts = [
            widen(part, model[k], value[k], is_guess=is_guess)
            for k, part in zip(form.keys, form.parts, strict=True)
        ]
        return _group(form.kind, form.keys, parts)
    found = join(own := _without_same(form, model), general(value, keep_plain=False))
    if not (isinstance(found, UnionForm) and isinstance(own, ScalarForm) and is_scalar(value)):
        return found
    # A variant that is a constant needs no IR value.
    later = _exact_variants(value)
    if form is SAME:
        return for_variants([*_exact_variants(model), *later])
    if is_guess and type(own) is ScalarForm and is_scalar(model) and own == general(model):
        return for_variants([variant_of(model), *(x for x in later if x not in _variants(own))])
    return for_variants([*_variants(own), *later])


def _exact_variants(number: Any) -> tuple[Variant, ...]:
    return number.variants if isinstance(number, Union) else (variant_of(number),)
