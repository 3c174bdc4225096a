"""Flattening a `Union` into scalars of fixed types, and rebuilding it.

The components are the number in the promoted type, a flag for each variant but the last, and a
copy for each variant that the promoted type cannot hold. Most uses need only the first, and dead
code elimination then removes the others. A complex number's components are its two parts, and
its `real_flag` if it has one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from mlir import ir

from loopgrad.dtypes import BOOL, F64
from loopgrad.frontend.tracer import abstract_values, number_types
from loopgrad.frontend.tracer.abstract_values import AbstractScalar, AbstractUnion
from loopgrad.frontend.tracer.complex_values import (
    ComplexScalar,
    flagged,
    is_complex,
    real_flag,
    split,
)
from loopgrad.frontend.tracer.conversions import to_ir
from loopgrad.frontend.tracer.merged_values import ANY
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import TOO_WIDE, Case, Scalar, Union, cases_of, variant_of
from loopgrad.ops import elementwise, scalar

_Part = TypeVar("_Part")


PYTHON_FLOAT = Variant(F64, weak=True)


def as_float(number: Any) -> ir.Value:
    """A number as a float, wherever its type is one of Python's. A float's copy holds this."""
    if isinstance(number, Union) and number.as_float is not None:
        return number.as_float
    return Union.select([x for x in cases_of(number) if variant_of(x.value).weak], F64)


def _copied(aval: AbstractUnion) -> list[Variant]:
    """The variants that need a component of their own."""
    held = functools.partial(number_types.holds, aval.promoted)
    return [x for x in aval.variants if x.constant is None and not held(x)]


def component_avals(aval: AbstractScalar) -> list[AbstractScalar]:
    if not isinstance(aval, AbstractUnion):
        return abstract_values.part_avals(aval) + abstract_values.flag_avals(aval)
    flags = [BOOL] * (len(aval.variants) - 1)
    elements = [aval.promoted, *flags, *(x.element for x in _copied(aval))]
    return [AbstractScalar(element, weak=False) for element in elements]


def flag_of(value: Any) -> Any:
    """The `real_flag` with which a number or an array passes as a complex one."""
    flag = real_flag(value)
    return not is_complex(value) if flag is None else Scalar(flag, BOOL)


def components(aval: AbstractScalar, value: Any) -> list[Any]:
    """The components of a number. A constant's components are constants."""
    if aval.element.is_complex:
        pair = [ANY, ANY] if value is ANY else [*split(value)]
        return pair + [flag_of(value)] * aval.may_be_real
    if not isinstance(aval, AbstractUnion):
        return [value]
    if value is ANY:
        return [ANY] * len(component_avals(aval))
    if not isinstance(value, Scalar):
        own = number_types.matching(aval.variants, variant_of(value))
        flags = [each is own for each in aval.variants[:-1]]
        other = {PYTHON_FLOAT: number_types.cast(value, F64)} if own.weak else {}
        copies = [value if each is own else other.get(each, 0) for each in _copied(aval)]
        return [number_types.cast(value, aval.promoted), *flags, *copies]
    b, never = current().b, current().b.constant(False, BOOL)
    groups: dict[Variant, list[Case]] = {each: [] for each in aval.variants}
    for case in cases_of(value):
        own = number_types.matching(aval.variants, variant_of(case.value))
        if variant_of(case.value).is_huge and not own.is_huge:
            b.check(b.negate(case.holds), OverflowError, TOO_WIDE)
        groups[own].append(case)
    conditions = [
        functools.reduce(b.either, (case.holds for case in groups[each]), never)
        for each in aval.variants[:-1]
    ]
    selected = [
        as_float(value) if each == PYTHON_FLOAT else Union.select(groups[each], each.element)
        for each in _copied(aval)
    ]
    if isinstance(value, Union):
        promoted = value.cast(aval.promoted)
    else:
        promoted = Union.select(cases_of(value), aval.promoted)
    parts = zip((promoted, *conditions, *selected), component_avals(aval), strict=True)
    return [Scalar(part, own.element) for part, own in parts]


def sources(aval: AbstractUnion, parts: Sequence[_Part]) -> tuple[list[_Part], list[_Part]]:
    """Split components into the flags and, for each variant, the component with its value."""
    count = len(aval.variants)
    copies = dict(zip(_copied(aval), parts[count:], strict=True))
    return [*parts[1:count]], [copies.get(each, parts[0]) for each in aval.variants]


def unflatten(aval: AbstractScalar, values: Iterable[ir.Value], origins: Origins) -> Any:
    """Rebuild a number from its components, which are the next of `values`."""
    b, rest = current().b, iter(values)
    if aval.element.is_complex:
        made = ComplexScalar(
            *(unflatten(x, rest, origins) for x in abstract_values.part_avals(aval))
        )
        return flagged(made, next(rest) if aval.may_be_real else None)
    if not isinstance(aval, AbstractUnion):
        return Scalar(next(rest), aval.element, aval.weak, origins)
    parts = [Scalar(next(rest), part.element) for part in component_avals(aval)]
    tags, numbers = sources(aval, parts)
    flags = [tag.value for tag in tags]
    flags.append(b.negate(functools.reduce(b.either, flags, b.constant(False, BOOL))))

    def case(holds: ir.Value, variant: Variant, number: Scalar) -> Case:
        if variant.constant is not None:
            return Case(holds, variant.constant)
        value = scalar.cast(b, number.value, variant.element, number.element)
        return Case(holds, Scalar(value, variant.element, variant.weak, origins))

    made = make([*map(case, flags, aval.variants, numbers)], origins, parts[0])
    if isinstance(made, Union) and PYTHON_FLOAT in _copied(aval):
        made.as_float = numbers[aval.variants.index(PYTHON_FLOAT)].value
    return made


def make(cases: Sequence[Case], origins: Origins, promoted: Scalar | None = None) -> Any:
    """A number that is one of these cases. Give its promoted value, if that is known."""
    b = current().b
    possible = [case for case in cases if b.known(case.holds) != 0]
    if len(possible) == 1:
        return possible[0].value
    aval = abstract_values.for_variants(variant_of(case.value) for case in possible)
    element = aval.promoted if isinstance(aval, AbstractUnion) else aval.element
    if promoted is None or promoted.element != element:
        promoted = Scalar(Union.select(possible, element), element)
    if not isinstance(aval, AbstractUnion):
        return Scalar(promoted.value, element, aval.weak, origins)
    return Union(possible, promoted, origins)


def select(aval: AbstractUnion, condition: ir.Value, one: Any, other: Any, origins: Origins) -> Any:
    """`one if condition else other`, with no branch."""
    triples = zip(
        component_avals(aval), components(aval, one), components(aval, other), strict=True
    )
    chosen = [
        current().b.select(condition, to_ir(x, part.element), to_ir(y, part.element))
        for part, x, y in triples
    ]
    return unflatten(aval, chosen, origins)


def convert_columns(
    old: AbstractScalar, new: AbstractScalar, columns: list[ir.Value]
) -> list[ir.Value]:
    """Convert a list of numbers, a tensor for each component, to another abstract value."""

    def component(k: int, *values: ir.Value) -> ir.Value:
        number, element = unflatten(old, values, None), component_avals(new)[k].element
        found = components(new, number)[k]
        return (
            found.cast(element)
            if isinstance(found, Union)
            else Union.select(cases_of(found), element)
        )

    return [
        elementwise.apply(current().b, functools.partial(component, k), *columns)
        for k in range(len(component_avals(new)))
    ]
