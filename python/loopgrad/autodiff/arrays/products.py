"""The gradient of a product: for each factor, the product of all the others.

That is the quotient of the whole product by the factor, unless the product is zero or out of range.
A quotient's own derivatives lose their digits to cancellation, though. So the test that chooses it
is marked as a shortcut, and whatever differentiates the code again makes that test fail.
"""

from __future__ import annotations

import math
from dataclasses import replace

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, static
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import elementwise

_SHORTCUT = "diff.shortcut"
"""Marks an arith.cmpf that only chooses a faster way to the same values."""
_FEW_FACTORS = 64


def is_long(work: generic.Generic, result: ir.Value) -> bool:
    """Whether quotients are worth their test. They are too coarse in 16 bits."""
    sizes = static(work.extents)
    count = math.prod(math.inf if n is None else n for n in sizes)
    return count > _FEW_FACTORS and not element_of(result).is_half


def from_one(b: Builder, work: generic.Generic) -> ir.Value:
    """A product, as its start times a product that starts from 1."""
    assert work.init is not None
    total = tensor.cast(b, generic.emit(b, replace(work, init=None)), shape_of(work.init))
    if tensor.known_element(b, work.init) == 1:
        return total
    return elementwise.alike(b, lambda x, y: b.arith("mulf", x, y), work.init, total)


def close_shortcuts(b: Builder, block: ir.Block) -> None:
    for op in walk.find(block, "arith.cmpf"):
        if _SHORTCUT in op.attributes:
            op.result.replace_all_uses_with(b.constant(False, BOOL))


def can_divide(b: Builder, totals: ir.Value) -> ir.Value:
    """Whether all of some products are normal numbers."""
    least = float(element_of(totals).finfo.smallest_normal)

    def is_normal(elements: list[ir.Value], _: generic.Position) -> ir.Value:
        size = b.value("math.absf", [elements[0]])
        is_finite = b.compare("lt", size, math.inf)
        is_finite.owner.attributes[_SHORTCUT] = ir.UnitAttr.get()
        return b.both(is_finite, b.compare("ge", size, least))

    sizes = tensor.extents(b, totals)
    inputs = [(totals, affine.identity(len(sizes)))]
    if not sizes:
        return is_normal([tensor.extract(b, totals, [])], lambda _: 0)
    return elementwise.compute(b, generic.Generic(sizes, inputs, is_normal, "and", len(sizes)))


def times_the_others(b: Builder, work: generic.Generic, t: ir.Value) -> ir.Value:
    """At each point of a product: `t` times the factors before that point and those after it."""
    sizes, rank = work.extents, work.rank
    factors = generic.emit(b, generic.Generic(sizes, work.inputs, work.body))
    count = b.index.product(sizes[rank:])
    rows = tensor.reshape(b, factors, [*sizes[:rank], count])

    def row(point: list[Index], outer: list[ir.Value]) -> list[ir.Value]:
        def rising(k: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            (found, before), place = carried, [*point, k]
            following = b.arith("mulf", before, tensor.extract(b, rows, place))
            return [tensor.insert(b, before, found, place), following]

        def falling(k: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            (found, after), place = carried, [*point, b.index.sub(b.index.sub(count, 1), k)]
            others = b.arith("mulf", after, tensor.extract(b, found, place))
            following = b.arith("mulf", after, tensor.extract(b, rows, place))
            return [tensor.insert(b, others, found, place), following]

        one = b.constant(1, element_of(factors))
        found, _ = control.loop(b, (0, count, 1), [outer[0], one], rising)
        return control.loop(b, (0, count, 1), [found, tensor.extract(b, t, point)], falling)[:1]

    start = tensor.empty(b, [*sizes[:rank], count], element_of(factors))
    (found,) = generic.over_points(b, sizes[:rank], [start], row)
    b.extents[found] = [*sizes[:rank], count]
    return tensor.reshape(b, found, sizes)
