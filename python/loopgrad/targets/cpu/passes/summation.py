"""The order in which a reduction combines its terms, where accuracy depends on that.

The error of a sum grows with the number of terms that go into one accumulator. So a long f32
sum is blocked: each block is summed from zero, and the blocks' totals are added in f64, or in
further levels of blocks. Blocks are no part of a plan: every plan gets them, and they stage
nothing.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import F32
from loopgrad.ir import affine
from loopgrad.ir.index import ceil_div, is_
from loopgrad.ir.sched.kernel import Kernel, reduction_kind
from loopgrad.ir.types import element_of, info
from loopgrad.schedule.plan import Plan
from loopgrad.targets.cpu.plans.meaning import MOST_STREAMS

# The most terms in one accumulator. NumPy's pairwise sum and PyTorch's cascade sum both have 16.
_SUM_CHAIN = 16
# The most in a matrix product, where each block ends with a whole register tile of additions.
_PRODUCT_CHAIN = 128
_FAN_IN = 16  # The most blocks whose totals are added in f32.
_UNKNOWN_EXTENT = 1 << 20  # What an extent counts as if neither the kernel nor a tile bounds it.
_MOST_WIDE_PARTIALS = 64  # These fit on the stack, so no stored plan outgrows the scratch memory.
_MOST_STREAMED_PARTIALS = 1 << 17


class Block(NamedTuple):
    """One level of blocks."""

    dimension: int
    size: int
    wide: bool
    """Whether the totals of these blocks are added in f64."""


def is_blocked(reduction: ir.Operation) -> bool:
    return reduction_kind(reduction) == "add" and element_of(reduction.result) == F32


def _has_blocked_sum(work: Kernel) -> bool:
    return any(op.name == "sched.reduce" and is_blocked(op) for op in work.code)


def _span(work: Kernel, plan: Plan, d: int) -> int:
    """The most iterations of a dimension in one tile."""
    extent = work.extents[d]
    if isinstance(extent, int):
        return min(extent, plan.tiles[d] or extent)
    grows = d >= work.rank and d in plan.parallel
    return _UNKNOWN_EXTENT if grows else plan.tiles[d] or _UNKNOWN_EXTENT


def _shared_operands(work: Kernel) -> int:
    """How many operands have elements that several results use. A matrix product has two."""
    kept = {d for d in range(work.rank) if not is_(work.extents[d], 1)}
    streams = (access for _, access in work.inputs if work.is_reduced(access))
    return sum(bool(kept - affine.dimensions(access)) for access in streams)


def _block_size(steps: int, most: int) -> int:
    """A size that gives few blocks. Equal ones are faster, since their loops have fixed counts."""
    even = ceil_div(steps, ceil_div(steps, most))
    return next((size for size in range(even, even // 2, -1) if steps % size == 0), even)


def blocks(work: Kernel, plan: Plan) -> list[Block]:
    """The levels of blocks in one tile, from the outermost. A short sum has none."""
    if not _has_blocked_sum(work):
        return []
    reduced = plan.order[work.rank :]
    groups = {d: plan.unroll[d] * (plan.lanes if d == plan.vector else 1) for d in reduced}
    steps = {d: ceil_div(_span(work, plan, d), groups[d]) for d in reduced}
    # Widening a scalar costs next to nothing, but a vector of totals would double in size.
    wide = plan.lanes == 1 or plan.vector in reduced
    # A matrix times a vector is also what `(a * w).sum(1)` gives, which NumPy sums pairwise.
    chain = _PRODUCT_CHAIN if _shared_operands(work) > wide else _SUM_CHAIN
    found = []
    while (terms := math.prod(steps.values())) > chain:
        most = chain
        while not wide and most * _FAN_IN < terms:
            most *= _FAN_IN
        d = next(d for d in reduced if steps[d] > 1)
        steps[d] = _block_size(steps[d], max(1, most // (terms // steps[d])))
        found.append(Block(d, steps[d] * groups[d], wide))
    return found


def has_wide_partials(work: Kernel, plan: Plan) -> bool:
    """Whether the staged totals that a tiled sum adds its tiles to are kept in f64."""
    results = math.prod(_span(work, plan, d) for d in range(work.rank))
    spans = [_span(work, plan, d) for d in range(work.rank, len(work.extents))]
    # Short tiles are many. With nothing else staged, there is room for more totals.
    sums = sum(op.name == "sched.reduce" for op in work.code)
    has_room = not plan.stage and results * sums <= _MOST_STREAMED_PARTIALS
    is_streamed = has_room and math.prod(spans) <= MOST_STREAMS
    return _has_blocked_sum(work) and (results <= _MOST_WIDE_PARTIALS or is_streamed)


def with_factors_in_order(work: Kernel, plan: Plan) -> Plan:
    """The plan, but multiplying the factors of a product of floats one by one, as NumPy does.

    In another order a partial product can overflow, as that of every other factor in 2, 1/2, 2, ...
    """
    reductions = (op for op in work.code if op.name == "sched.reduce")
    if not any(reduction_kind(op) == "mul" and info(op.result).is_float for op in reductions):
        return plan
    rank, count = work.rank, work.reductions
    return Plan(
        (*plan.order[:rank], *range(rank, rank + count)),
        (*plan.tiles[:rank], *[0] * count),
        (*plan.unroll[:rank], *[1] * count),
        plan.vector,
        plan.lanes if plan.vector < rank else 1,
        tuple(d for d in plan.parallel if d < rank),
    )
