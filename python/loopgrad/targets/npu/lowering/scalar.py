"""A kernel on the scalar unit, for a handful of points or for Python's 64-bit floats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mlir import ir

from loopgrad.dtypes import F64
from loopgrad.ir import generic, walk
from loopgrad.ir.index import Index
from loopgrad.ir.sched.kernel import reduction_kind
from loopgrad.ir.types import element_of
from loopgrad.targets.device import ops
from loopgrad.targets.device.bodies import Body, dimension_of, place_of, repeat

_MOST_POINTS = 8


def is_for_scalar_unit(body: Body) -> bool:
    shape, totals = body.shape, {op.result for op in body.sums}
    if None not in shape.extents and shape.size(range(len(shape.extents))) <= _MOST_POINTS:
        return True
    return any(
        F64 in map(element_of, [value, *walk.operands(op)])
        and (body.dimensions(value) or value in totals)
        for value, op in body.code.items()
        if op.name != "memref.load"
    )


def compute(
    body: Body, value: ir.Value, point: Mapping[int, Index], known: dict[ir.Value, ir.Value]
) -> ir.Value:
    """A value at one point. `known` must have the sums that it needs."""
    b = body.b
    if (outer := body.outer(value)) is not None:
        return outer
    if value not in known:
        op = body.code.get(value)
        if op is None:
            known[value] = ops.load(b, body.inputs[value].at(b, point), element_of(value))
        elif op.name == "sched.index":
            known[value] = b.index.value(point[dimension_of(op)] if body.dimensions(value) else 0)
        elif op.name == "memref.load":
            view, *indices = walk.operands(op)
            address = place_of(view).at(b, [compute(body, x, point, known) for x in indices])
            known[value] = ops.load(b, address, element_of(value))
        else:
            known[value] = body.apply(op, lambda x: compute(body, x, point, known))
    return known[value]


def lower(body: Body) -> None:
    b, kept = body.b, body.shape.kept

    def terms(
        rest: Sequence[int], point: dict[int, Index], totals: list[ir.Value]
    ) -> list[ir.Value]:
        if rest:
            bounds = 0, body.extents[rest[0]], 1
            return repeat(b, bounds, totals, lambda k, x: terms(rest[1:], point | {rest[0]: k}, x))
        known: dict[ir.Value, ir.Value] = {}
        return [
            generic.combine(
                b, reduction_kind(op), total, compute(body, op.operands[0], point, known)
            )
            for op, total in zip(body.sums, totals, strict=True)
        ]

    def results(point: dict[int, Index]) -> None:
        if len(point) < len(kept):
            d = len(point)
            repeat(b, (0, body.extents[d], 1), [], lambda k, _: results(point | {d: k}))
            return
        known: dict[ir.Value, ir.Value] = {}
        starts = [compute(body, op.operands[1], point, known) for op in body.sums]
        totals = terms(body.shape.reduced, point, starts) if starts else []
        known |= {op.result: total for op, total in zip(body.sums, totals, strict=True)}
        for value, place in [(compute(body, x, point, known), place) for x, place in body.outputs]:
            ops.store(b, value, place.at(b, point))

    results({})
