"""Reductions along axes."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import is_
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import elementwise

_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def kind_for(kind: str, element: str) -> str:
    """On booleans, NumPy's sums and maxima are `or`; its products and minima are `and`."""
    return _ON_BOOLEANS.get(kind, kind) if element == "i1" else kind


def reduce(b: Builder, kind: str, value: ir.Value, axes: Sequence[int]) -> ir.Value:
    """Combine along distinct, non-negative axes, which the result lacks."""
    if not axes:
        return value
    extents = tensor.extents(b, value)
    if kind in ("max", "min"):
        problem = f"a zero-size array has no {kind}imum"
        if any(is_(extents[axis], 0) for axis in axes):
            raise CompileError(problem, "check the size first, or pass `initial`")
        for axis in axes:
            b.check(b.index.compare("gt", extents[axis], 0), ValueError, problem)
    rank = len(shape_of(value))
    order = [*(axis for axis in range(rank) if axis not in axes), *sorted(axes)]
    work = generic.Generic(
        [extents[axis] for axis in order],
        [(value, affine.renumbering(order, rank))],
        lambda elements, _: elements[0],
        kind_for(kind, element_of(value)),
        len(axes),
    )
    return elementwise.compute(b, work)
