"""Whether a plan can be applied on a CPU. Sched.td says what its fields mean there."""

from __future__ import annotations

import math

from loopgrad.runtime import _native
from loopgrad.schedule.legality import malformation
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape

_CACHE_LINE = 64
MAX_PARTS = 64
"""The most tasks along a run-time extent that alone is tiled. Its tile is then a least size."""
MOST_STREAMS = 64
"""If a tile of a sum has no more rows of a matrix, the next tile's rows are prefetched."""


def problem(plan: Plan, shape: KernelShape) -> str | None:
    if found := malformation(plan, shape):
        return found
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
            parts = MAX_PARTS if extent is None else -(-extent // plan.tiles[d])
        buffers += [[shape.itemsize, parts, *spans[: shape.rank]]] * shape.sums
    if any(None in sizes for sizes in buffers):
        return "what is staged, partial sums included, must have its run-time extents tiled"
    staged = sum(math.prod(n or 0 for n in sizes) + _CACHE_LINE for sizes in buffers)
    if staged > _native.SCRATCH_BYTES:
        return f"it stages {staged:,} bytes, and a kernel can stage {_native.SCRATCH_BYTES:,}"
    return None
