"""The order in which a reduction combines its terms, where accuracy depends on that.

The error of a sum grows with the number of terms that go into one accumulator. So a long f32
sum is blocked: each block is summed from zero, and the blocks' totals are added in f64, or in
further levels of blocks. Blocks are no part of a plan: every plan gets them, and they stage
nothing.

Lanes and unrolled copies take every so-many-th term, so terms that cancel in a loop's order may
not cancel there. A sum that was written as a loop therefore keeps its rounding errors instead.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import F32, F64
from loopgrad.ir import affine, marks, traits, walk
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
_SHORT = 64  # With fewer terms, a lane has too few for its partial sum to grow.
_NEVER_NEGATIVE = ("math.absf", "math.exp", "math.exp2", "math.sqrt", "arith.uitofp")
_KEEP_SIGNS = ("arith.addf", "arith.mulf", "arith.divf", "arith.select", "arith.extf")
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


def _is_never_negative(value: ir.Value, fuel: int = 8) -> bool:
    op, known = walk.definer(value), walk.constant(value)
    if known is not None or op is None or not fuel:
        return known is not None and known >= 0
    operands = walk.operands(op)[op.name == "arith.select" :]
    if op.name in _NEVER_NEGATIVE or (op.name == "arith.mulf" and operands[0] == operands[1]):
        return True
    return op.name in _KEEP_SIGNS and all(_is_never_negative(x, fuel - 1) for x in operands)


def compensated(work: Kernel, plan: Plan) -> list[int]:
    """The numbers of the reductions that keep their rounding errors."""
    sums = [op for op in work.code if op.name == "sched.reduce"]
    if not any(marks.LOOP_SUM in op.attributes for op in sums):
        return []
    reduced = plan.order[work.rank :]
    is_reordered = any(plan.unroll[d] > 1 or (plan.lanes > 1 and d == plan.vector) for d in reduced)
    # A product runs at the rate of the additions, which would be four times as many.
    is_product = _shared_operands(work) and not any(traits.is_costly(op.name) for op in work.code)
    if not is_reordered or is_product or math.prod(_span(work, plan, d) for d in reduced) < _SHORT:
        return []
    return [
        k
        for k, op in enumerate(sums)
        if marks.LOOP_SUM in op.attributes
        and reduction_kind(op) == "add"
        and element_of(op.result) in (F32, F64)
        and not _is_never_negative(op.operands[0])
    ]


def _block_size(steps: int, most: int) -> int:
    """A size that gives few blocks. Equal ones are faster, since their loops have fixed counts."""
    even = ceil_div(steps, ceil_div(steps, most))
    return next((size for size in range(even, even // 2, -1) if steps % size == 0), even)


def blocks(work: Kernel, plan: Plan) -> list[Block]:
    """The levels of blocks in one tile, from the outermost. A short sum has none."""
    sums, exact = (op for op in work.code if op.name == "sched.reduce"), compensated(work, plan)
    if not any(is_blocked(op) and k not in exact for k, op in enumerate(sums)):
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
