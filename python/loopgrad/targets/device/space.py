"""An accelerator's space of plans, and the features that a cost model sees of them.

Most features are ratios to what the hardware has, so what is learned on one chip holds on another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from loopgrad.costmodel.model import Features
from loopgrad.schedule.batch import Integers
from loopgrad.schedule.knobs import KnobSpace
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape, Operand
from loopgrad.schedule.traffic import flops, moved_bytes
from loopgrad.targets.device.target import Accelerator


class Tiles:
    """How a plan cuts a kernel into tiles, and the features that follow on any accelerator."""

    def __init__(self, plan: Plan, shape: KernelShape, cores: int) -> None:
        self.shape, self.every = shape, range(len(shape.extents))
        extents = [max(1, shape.size([d])) for d in self.every]
        self.spans = [*map(min, plan.tiles, extents)]
        self.counts = [-(-n // span) for n, span in zip(extents, self.spans, strict=True)]
        self.tasks, self.steps = (
            math.prod(self.counts[d] for d in x) for x in (shape.kept, shape.reduced)
        )
        self.waves = -(-self.tasks // cores)
        self.common = {
            "points": math.prod(extents),
            "terms": shape.size(shape.reduced),
            "intensity": flops(shape) / max(1, moved_bytes(shape)),
            "tile": math.prod(self.spans),
            "steps": self.steps,
            "waves": self.waves,
            "balance": self.tasks / (self.waves * cores),
            "filling": math.prod(extents)
            / math.prod(x * y for x, y in zip(self.spans, self.counts, strict=True)),
            "traffic": sum(map(self.traffic, shape.operands)) / max(1, moved_bytes(shape)),
            "staged": 1 + len(plan.stage),
        }

    def tile_bytes(self, operand: Operand) -> int:
        return operand.itemsize * math.prod(
            self.spans[d] for d in self.every if operand.moves_along(d)
        )

    def traffic(self, operand: Operand) -> int:
        return (
            self.tile_bytes(operand)
            * self.tasks
            * (self.steps if self.shape.is_inner(operand) else 1)
        )


def plan_features(plans: Sequence[Plan], shape: KernelShape, hardware: Accelerator) -> Features:
    """There must be a plan. Each feature is the logarithm of a positive number."""
    rows = [hardware.plan_features(plan, shape) for plan in plans]
    values = np.log2(np.maximum([[*row.values()] for row in rows], 2.0**-12))
    return Features(
        tuple(f"{hardware.family}_{name}" for name in rows[0]), values.astype(np.float32)
    )


class DeviceSpace(KnobSpace):
    def __init__(self, shape: KernelShape, hardware: Accelerator) -> None:
        super().__init__(shape, hardware.knobs(shape))
        self._hardware = hardware

    def features(self, rows: Integers) -> Features:
        return plan_features(self.plans(rows), self.shape, self._hardware)
