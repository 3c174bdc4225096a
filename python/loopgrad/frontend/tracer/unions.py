"""Taking a `Union` apart into scalars of fixed types, and putting it together again.

The components are the number in the promoted type, a flag for each variant but the last, and a
copy for each variant that the promoted type cannot hold. Most uses need only the first, and dead
code elimination then removes the others.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from mlir import ir

from loopgrad.frontend.tracer import abstract_values, number_types
from loopgrad.frontend.tracer.abstract_values import ANY, ScalarForm, UnionForm
from loopgrad.frontend.tracer.number_types import Variant
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import (
    TOO_WIDE,
    Case,
    Scalar,
    Union,
    cases_of,
    to_ir,
    variant_of,
)
from loopgrad.ir.types import element_of
from loopgrad.ops import elementwise, scalar

_Part = TypeVar("_Part")


def _copied(form: UnionForm) -> list[Variant]:
    held = functools.partial(number_types.holds, form.promoted)
    return [x for x in form.variants if x.constant is None and not held(x)]


def component_forms(form: ScalarForm) -> list[ScalarForm]:
    if not isinstance(form, UnionForm):
        return [form]
    flags = ["i1"] * (len(form.variants) - 1)
    elements = [form.promoted, *flags, *(x.element for x in _copied(form))]
    return [ScalarForm(element, weak=False) for element in elements]


def components(form: ScalarForm, value: Any) -> list[Any]:
    """Those of a number, which are constants if that is one."""
    if not isinstance(form, UnionForm):
        return [value]
    if value is ANY:
        return [ANY] * len(component_forms(form))
    if not isinstance(value, Scalar):
        own = number_types.matching(form.variants, variant_of(value))
        flags = [each is own for each in form.variants[:-1]]
        copies = [value if each is own else 0 for each in _copied(form)]
        return [number_types.cast(value, form.promoted), *flags, *copies]
    b, never = current().b, current().b.constant(False, "i1")
    groups: dict[Variant, list[Case]] = {each: [] for each in form.variants}
    for case in cases_of(value):
        own = number_types.matching(form.variants, variant_of(case.value))
        if variant_of(case.value).is_huge and not own.is_huge:
            b.check(b.negate(case.holds), OverflowError, TOO_WIDE)
        groups[own].append(case)
    conditions = [
        functools.reduce(b.either, (case.holds for case in groups[each]), never)
        for each in form.variants[:-1]
    ]
    selected = [Union.select(groups[each], each.element) for each in _copied(form)]
    if isinstance(value, Union):
        promoted = value.cast(form.promoted)
    else:
        promoted = Union.select(cases_of(value), form.promoted)
    return [*map(Scalar, (promoted, *conditions, *selected))]


def sources(form: UnionForm, parts: Sequence[_Part]) -> tuple[list[_Part], list[_Part]]:
    """Among the components, the flags, and the one that has each variant's value."""
    count = len(form.variants)
    copies = dict(zip(_copied(form), parts[count:], strict=True))
    return [*parts[1:count]], [copies.get(each, parts[0]) for each in form.variants]


def put_together(form: ScalarForm, values: Iterable[ir.Value], origins: Origins) -> Any:
    """A number, from the next few of some values."""
    b, parts = current().b, [*itertools.islice(values, len(component_forms(form)))]
    if not isinstance(form, UnionForm):
        return Scalar(parts[0], form.weak, origins)
    flags, numbers = sources(form, parts)
    flags.append(b.negate(functools.reduce(b.either, flags, b.constant(False, "i1"))))

    def case(holds: ir.Value, variant: Variant, number: ir.Value) -> Case:
        if variant.constant is not None:
            return Case(holds, variant.constant)
        return Case(holds, Scalar(scalar.cast(b, number, variant.element), variant.weak, origins))

    return make([*map(case, flags, form.variants, numbers)], origins, parts[0])


def make(cases: Sequence[Case], origins: Origins, promoted: ir.Value | None = None) -> Any:
    """A number that is one of these cases. Give its promoted value, if that is known."""
    b = current().b
    possible = [case for case in cases if b.known(case.holds) != 0]
    if len(possible) == 1:
        return possible[0].value
    form = abstract_values.for_variants(variant_of(case.value) for case in possible)
    element = form.promoted if isinstance(form, UnionForm) else form.element
    if promoted is None or element_of(promoted) != element:
        promoted = Union.select(possible, element)
    if not isinstance(form, UnionForm):
        return Scalar(promoted, form.weak, origins)
    return Union(possible, promoted, origins)


def select(form: UnionForm, condition: ir.Value, one: Any, other: Any, origins: Origins) -> Any:
    """`one if condition else other`, with no branch."""
    triples = zip(
        component_forms(form), components(form, one), components(form, other), strict=True
    )
    chosen = [
        current().b.select(condition, to_ir(x, part.element), to_ir(y, part.element))
        for part, x, y in triples
    ]
    return put_together(form, chosen, origins)


def convert_columns(old: ScalarForm, new: ScalarForm, columns: list[ir.Value]) -> list[ir.Value]:
    """The tensors of components for a list of numbers, in another form."""

    def component(k: int, *values: ir.Value) -> ir.Value:
        number, element = put_together(old, values, None), component_forms(new)[k].element
        found = components(new, number)[k]
        return (
            found.cast(element)
            if isinstance(found, Union)
            else Union.select(cases_of(found), element)
        )

    return [
        elementwise.apply(current().b, functools.partial(component, k), *columns)
        for k in range(len(component_forms(new)))
    ]
