"""Least upper bounds of abstract values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from loopgrad.dtypes import BOOL
from loopgrad.frontend.tracer import number_types, objects
from loopgrad.frontend.tracer.abstract_values.kinds import (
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
    abstract,
    for_variants,
    group,
    is_of_references,
    opened,
    show,
    without_unions,
)
from loopgrad.frontend.tracer.constants import is_identical, is_same
from loopgrad.frontend.tracer.merged_values import (
    ANY,
    SAME,
    tensor_list_of,
)
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.storage import AliasToken
from loopgrad.frontend.tracer.text import MAX_TEMPLATES, Template, templates_in
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import (
    Union,
    element_for,
    is_scalar,
    variant_of,
)
from loopgrad.ir.index import Index
from loopgrad.support import trees

# Each number or array in an item of a `TensorList` has a tensor of its own.
_MAX_ITEM_PARTS = 64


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


def promote(one: AbstractValue, other: AbstractValue) -> AbstractValue:
    """As `join` for two numbers or arrays, but in the one type that NumPy's promotion gives."""
    found = join(without_unions(one), without_unions(other))
    if not isinstance(found, AbstractUnion):
        return without_unions(found)
    if Variant(BOOL, weak=False) in found.variants and found.promoted != BOOL:
        return Conflict(show(one), show(other))
    return AbstractScalar(found.promoted, found.weak)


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
            return group(one.kind, one.keys, list(map(join, one.parts, other.parts)))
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


def widen(aval: AbstractValue, model: Any, value: Any, *, is_guess: bool = False) -> AbstractValue:
    """The least upper bound of `aval` and `value`. SAME stands for `model`.

    A loop verifies the result by tracing again, so it can pass `is_guess`. A number that becomes a
    union is then assumed to have the model's type only while it has the model's value.
    """
    if value is ANY or (aval is SAME and is_same(model, value)):
        return aval
    if value is model and is_of_references(aval):
        aval, value = _without_abandoned(aval), objects.as_references(value)
        model = value
    elif isinstance(aval, AbstractContainer):
        model, value = opened(model), opened(value)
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
        return group(aval.kind, aval.keys, parts)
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
