"""The rules that a plan must obey on every family of chips."""

from __future__ import annotations

import math

from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape

_LANES = 1, 2, 4, 8, 16, 32, 64
_MAX_UNROLL, _MAX_COPIES, _MAX_TILE = 64, 1024, 1 << 40


def _is_subset(numbers: tuple[int, ...], limit: int) -> bool:
    return len(set(numbers)) == len(numbers) and all(0 <= n < limit for n in numbers)


def malformation(plan: Plan, shape: KernelShape) -> str | None:
    """What is wrong with a plan on any hardware. Each family has further rules."""
    count = len(shape.extents)
    inputs = sum(not operand.is_output for operand in shape.operands)
    if any(len(each) != count for each in (plan.order, plan.tiles, plan.unroll)):
        return f"order, tiles and unroll must each have {count} entries"
    if not _is_subset(plan.order, count):
        return "order must be a permutation of the dimensions"
    if not _is_subset(plan.order[: shape.rank], shape.rank):
        return f"order must end with the reduced dimensions, {list(shape.reduced)}"
    if not all(0 <= size <= _MAX_TILE for size in plan.tiles):
        return "a tile size is out of range"
    if not all(1 <= n <= _MAX_UNROLL for n in plan.unroll):
        return f"unroll factors must be from 1 to {_MAX_UNROLL}"
    if math.prod(plan.unroll) > _MAX_COPIES:
        return f"the unroll factors must multiply to at most {_MAX_COPIES}"
    if plan.lanes not in _LANES:
        return f"lanes must be a power of two, at most {_LANES[-1]}"
    if not 0 <= plan.vector < max(1, count):
        return "the vector dimension is out of range"
    if not _is_subset(plan.parallel, count) or not all(plan.tiles[d] for d in plan.parallel):
        return "parallel must list distinct, tiled dimensions"
    if not _is_subset(plan.stage, inputs):
        return f"stage must list distinct inputs, of which there are {inputs}"
    return None
