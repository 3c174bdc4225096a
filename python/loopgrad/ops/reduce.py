"""Reductions along axes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, DType, Kind
from loopgrad.errors import CompileError
from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import HIGHEST, is_
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import creation, elementwise, layout, scalar

_SPECIAL_KINDS: dict[Kind, dict[str, str]] = {
    "b": {"add": "or", "max": "or", "mul": "and", "min": "and"},
    "i": {},
    "u": {},
    "f": {},
}
"""For each `DType.kind`, the reductions that another kind of `generic.KINDS` carries out."""


def kind_for(kind: str, element: DType) -> str:
    """The kind of reduction that carries out NumPy's for a type: `or` adds booleans, say."""
    return _SPECIAL_KINDS[element.kind].get(kind, kind)


def toggle_order(b: Builder, kind: str, value: ir.Value, element: DType) -> ir.Value:
    """Apply this to what goes into a reduction of some kind, and again to its result.

    The kinds "max" and "min" are signed. Flipping the top bit gives unsigned integers that order.
    """
    if element.kind != "u" or kind not in ("max", "min"):
        return value
    return elementwise.apply(b, lambda x: b.arith("xori", x, element.signless.lowest), value)


def require_elements(b: Builder, value: ir.Value, axes: Sequence[int], name: str) -> None:
    """Check that no axis is empty, for a reduction that has no value to start from."""
    extents, problem = tensor.extents(b, value), f"a zero-size array has no {name}"
    for axis in axes:
        if is_(extents[axis], 0):
            raise CompileError(problem, "check the size first, or pass `initial`")
        b.check(b.index.compare("gt", extents[axis], 0), ValueError, problem)


def reduce(
    b: Builder, kind: str, value: ir.Value, axes: Sequence[int], start: ir.Value | None = None
) -> ir.Value:
    """Combine along distinct, non-negative axes, which the result lacks, and with scalar `start`.

    Along an empty axis, the result is the kind's neutral value.
    """
    kind = kind_for(kind, element_of(value))
    if start is not None:
        combine = functools.partial(generic.combine, b, kind)
        return elementwise.apply(b, combine, start, reduce(b, kind, value, axes))
    if not axes:
        return value
    extents = tensor.extents(b, value)
    rank = len(shape_of(value))
    order = [*(axis for axis in range(rank) if axis not in axes), *sorted(axes)]
    work = generic.Generic(
        [extents[axis] for axis in order],
        [(value, affine.renumbering(order, rank))],
        lambda elements, _: elements[0],
        kind,
        len(axes),
    )
    return elementwise.compute(b, work)


def keep_axes(b: Builder, reduced: ir.Value, axes: Sequence[int]) -> ir.Value:
    """The result of a reduction, with a unit axis in place of each that was reduced."""
    kept = iter(range(len(shape_of(reduced))))
    rank = len(shape_of(reduced)) + len(axes)
    return layout.rearrange(b, reduced, [None if k in axes else next(kept) for k in range(rank)])


def position_of(b: Builder, kind: str, value: ir.Value, element: DType, axis: int) -> ir.Value:
    """Where the "max" or "min" along an axis first occurs. A NaN beats every number."""

    def candidate(x: ir.Value, best: ir.Value, place: ir.Value) -> ir.Value:
        return b.select(b.either(b.compare("eq", x, best), scalar.isnan(b, x)), place, HIGHEST)

    require_elements(b, value, [axis], f"{kind}imum")
    places = creation.iota(b, tensor.extents(b, value), axis)
    if element == BOOL:  # One pass finds the first that is true, or false. If none is, all tie.
        marked = elementwise.apply(b, candidate, value, b.constant(kind == "max", BOOL), places)
        first = reduce(b, "min", marked, [axis])
        return elementwise.apply(b, lambda k: b.select(b.compare("eq", k, HIGHEST), 0, k), first)
    value = toggle_order(b, kind, value, element)
    best = keep_axes(b, reduce(b, kind_for(kind, element), value, [axis]), [axis])
    return reduce(b, "min", elementwise.apply(b, candidate, value, best, places), [axis])
