"""Whether a plan can be applied to a kernel. Any plan that can gives the right numbers."""

from __future__ import annotations

import math

from loopgrad.hardware.devices import Accelerator, Gpu
from loopgrad.runtime import _native
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.gpu.plans import meaning as gpu
from loopgrad.targets.npu.plans import meaning as npu

_LANES = 1, 2, 4, 8, 16, 32, 64
_MAX_UNROLL, _MAX_COPIES, _MAX_TILE = 64, 1024, 1 << 40
_LINE = 64


def _is_subset(numbers: tuple[int, ...], limit: int) -> bool:
    return len(set(numbers)) == len(numbers) and all(0 <= n < limit for n in numbers)


def _malformed(plan: Plan, shape: KernelShape) -> str | None:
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


def problem(plan: Plan, shape: KernelShape, accelerator: Accelerator | None = None) -> str | None:
    """What is wrong with a plan, if anything."""
    if found := _malformed(plan, shape):
        return found
    if isinstance(accelerator, Gpu):
        return gpu.problem(plan, shape, accelerator)
    if accelerator is not None:
        return npu.problem(plan, shape, accelerator)
    every = range(len(shape.extents))
    tiled = {d for d in every if 0 < plan.tiles[d] < (shape.extents[d] or math.inf)}
    spans = [plan.tiles[d] if d in tiled else shape.extents[d] for d in every]
    buffers = [
        [operand.itemsize, *(spans[d] for d in every if operand.moves_along(d))]
        for operand in map(shape.operands.__getitem__, plan.stage)
    ]
    if split := tiled.intersection(shape.reduced):
        parts: int | None = 1
        if not split.isdisjoint(plan.parallel):
            if len(tiled) > 1:
                return "a parallel reduced dimension must be the only tiled one"
            (d,) = split
            extent = shape.extents[d]
            parts = extent and -(-extent // plan.tiles[d])
        buffers += [[shape.itemsize, parts, *spans[: shape.rank]]] * shape.sums
    if any(None in sizes for sizes in buffers):
        return "what is staged, partial sums included, must have its run-time extents tiled"
    staged = sum(math.prod(n or 0 for n in sizes) + _LINE for sizes in buffers)
    if staged > _native.SCRATCH_BYTES:
        return f"it stages {staged:,} bytes, and a kernel can stage {_native.SCRATCH_BYTES:,}"
    return None
