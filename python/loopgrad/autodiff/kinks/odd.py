"""Odd functions that are written through `abs`: `copysign(g(abs(x)), x)` and `sign(x) * g(abs(x))`.

Where `g` vanishes with `x`, they have its slope. Only the run may show that, as for a soft
threshold of 0, so `ties` cannot decide it. A higher derivative that jumps is the positive side's.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Set
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.kinks import elements, series
from loopgrad.autodiff.kinks.elements import Element
from loopgrad.autodiff.kinks.formulas import KINKS, ORDERINGS, Term
from loopgrad.autodiff.kinks.reading import Reader
from loopgrad.dtypes import finfo
from loopgrad.ir import affine, generic, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops.elementwise import alike


class _Found(NamedTuple):
    value: ir.Value
    x: Element
    size: ir.Value
    """`g(abs(x))`."""
    formula: Term
    variable: Term
    """`abs(x)`, in the formula of `size`."""
    is_copysign: bool


def _results(entry: ir.Block, name: str, active: Set[ir.Value]) -> Iterator[Element]:
    """The active values that an op of this name gives, or gives each element of."""
    for op in walk.find(entry, name):
        owner = elements.generic_of(op.result)
        if op.result not in active:
            continue
        if owner is None:
            yield Element(op.result)
        elif not generic.reduced_dimensions(owner):
            if walk.terminator(op.block).operands[0] == op.result:
                yield Element(owner.result, affine.without_units(shape_of(owner.result)))


def _signed_sizes(
    entry: ir.Block, active: Set[ir.Value], is_copysign: bool
) -> Iterator[tuple[Element, Element, Element]]:
    """Each value that is a size with the sign of some `x`, then that size and `x`."""
    name = "math.copysign" if is_copysign else "arith.mulf"
    for result in _results(entry, name, active):
        left, right = elements.operands(result, name)
        if is_copysign:
            yield result, left, right
            continue
        for size, sign in (left, right), (right, left):
            if (step := elements.step(sign)) is not None and step[0] == "sign":
                yield result, size, step[1]


def _find(entry: ir.Block, active: Set[ir.Value]) -> Iterator[_Found]:
    sizes = {x.value for x in _results(entry, "math.absf", active)}
    for is_copysign in (True, False) if sizes else ():
        for result, size, x in _signed_sizes(entry, active, is_copysign):
            is_outer = all(elements.generic_of(each.value) is None for each in (size, x))
            if not is_outer or size.value.type != result.value.type or size.point != result.point:
                continue
            terms = series.terms_of(formula := Reader(frozenset(), sizes).read(size.value))
            variables = [each for each in terms if each.element.value in sizes]
            own = [each for each in variables if _is_size_of(each.element, x)]
            if len(own) != 1 or sum(y.element.value == own[0].element.value for y in variables) > 1:
                continue
            has_kink = any(y.name in (*KINKS, *ORDERINGS) for y in series.depending_on(terms, own))
            if is_copysign or has_kink:
                yield _Found(result.value, x, size.value, formula, own[0], is_copysign)


def _is_size_of(size: Element, x: Element) -> bool:
    return elements.origin(elements.operands(size, "math.absf")[0]) == elements.origin(x)


def _polynomial(
    b: Builder, is_copysign: bool, given: ir.Value, terms: list[ir.Value]
) -> tuple[ir.Value, ir.Value]:
    size, *slopes = terms
    x = b.convert(given, element_of(size))
    total = b.like(0, size)
    for slope in reversed(slopes):
        total = b.arith("mulf", b.arith("addf", total, slope), x)
    if is_copysign:  # It takes the magnitude, whose sign is that of the first term that counts.
        is_negative = b.compare("lt", slopes[-1], 0)
        for slope in reversed(slopes[:-1]):
            is_negative = b.select(
                b.compare("eq", slope, 0), is_negative, b.compare("lt", slope, 0)
            )
        total = b.select(is_negative, b.value("arith.negf", [total]), total)
    return b.both(b.compare("eq", x, 0), b.compare("eq", size, 0)), total


def _beside_zero(b: Builder, size: ir.Value) -> ir.Value:
    """The least normal number decides the ties in `g` as any small positive one would."""
    return b.arith("maximumf", size, float(finfo(element_of(size).numpy).tiny))


def _expansion(found: _Found, order: int, b: Builder) -> series.Expansion:
    point = alike(b, functools.partial(_beside_zero, b), found.variable.element.value)
    _, *slopes = series.coefficients(b, found.formula, found.size, {found.variable: point}, order)
    return found.x, [found.size, *slopes], functools.partial(_polynomial, b, found.is_copysign)


def expand(function: ir.Operation, active: Set[ir.Value], order: int) -> None:
    found = _find(walk.body(function), active)
    series.substitute(function, {x.value: functools.partial(_expansion, x, order) for x in found})
