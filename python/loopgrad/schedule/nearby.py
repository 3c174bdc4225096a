"""Using a kernel's tuned plan for a kernel that differs from it only a little in size."""

from __future__ import annotations

import math
from dataclasses import replace

from loopgrad.ir.types import Shape
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape

LEAST_SPEEDUP = 1.05
"""A plan that gains less at its own size is as likely to lose at another."""
_RATIO = 1.5
_SHORT = 32  # A register tile is fitted to a shorter extent, so that must be the same.
_FEW_TASKS = 16


def distance(ours: Shape, tuned: Shape) -> float:
    """Infinite unless the extents are near. A run-time extent is nearest to the largest."""
    total = 0.0
    for n, m in zip(ours, tuned, strict=True):
        if n == m:
            continue
        if m is None or m < _SHORT or not (n is None or max(_SHORT, m / _RATIO) <= n <= m * _RATIO):
            return math.inf
        total += 1 / math.log(m) if n is None else abs(math.log(n / m))
    return total


def _pattern(shape: KernelShape) -> object:
    operands = [
        ([n if n in (-1, 0, 1) else None for n in x.strides], x.itemsize, x.is_output, x.array)
        for x in shape.operands
    ]
    return operands, replace(shape, extents=(), operands=(), typical=(), is_open_ended=False)


def are_alike(ours: KernelShape, tuned: KernelShape) -> bool:
    """Whether two kernels do as much at each point, and step through memory in the same way."""
    return _pattern(ours) == _pattern(tuned)


def resized(plan: Plan, tuned: KernelShape, ours: KernelShape) -> Plan:
    """A CPU's plan with as many tasks as it had, if those are few enough to need balancing."""
    tiles = list(plan.tiles)
    for d, (n, m) in enumerate(zip(ours.extents, tuned.extents, strict=True)):
        if n == m or m is None:
            continue
        group = plan.unroll[d] * (plan.lanes if d == plan.vector else 1)
        if n is None and plan.stage and not tiles[d]:  # A buffer needs a bound on each extent.
            tiles[d] = math.ceil(m / group) * group
        elif n is not None and d in plan.parallel and m <= _FEW_TASKS * tiles[d]:
            tiles[d] = math.ceil(n / math.ceil(m / tiles[d]) / group) * group
    return replace(plan, tiles=tuple(tiles))
