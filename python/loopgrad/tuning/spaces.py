"""The plans of a kernel on a machine, with the features that a model sees of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from loopgrad.costmodel.model import Features
from loopgrad.hardware.description import Cpu
from loopgrad.hardware.devices import Accelerator, Gpu
from loopgrad.hardware.machine import Machine, Rates
from loopgrad.schedule.batch import Batch, Integers, rows_of
from loopgrad.schedule.knobs import KnobSpace
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.cpu.plans import features
from loopgrad.targets.cpu.plans.space import PlanSpace
from loopgrad.targets.device import features as devices
from loopgrad.targets.gpu.plans import space as gpu
from loopgrad.targets.npu.plans import space as npu
from loopgrad.tuning.tasks import Task

_MOST_ESTIMATED, _SCOUTS = 1.5, 1000
_LEAST_KEPT = 0.03  # One outstanding scout must not make the others too rare to draw.


class CpuSpace(PlanSpace):
    """It leaves out the plans whose estimated time is far above the least of a fixed sample."""

    def __init__(self, shape: KernelShape, hardware: Cpu, threads: int, rates: Rates) -> None:
        super().__init__(shape, hardware, threads)
        self._machine, self._rates = Machine.of(hardware, threads), rates

    def _estimates(self, points: Integers) -> NDArray[np.float64]:
        return features.estimates(self.decode(points), self.shape, self._machine)

    @cached_property
    def _bound(self) -> float:
        if not len(scouts := self.scatter(np.random.default_rng(0), _SCOUTS)):
            return np.inf
        least, low = np.quantile(self._estimates(scouts), [0, _LEAST_KEPT])
        return float(max(_MOST_ESTIMATED * least, low))

    def contains(self, points: Integers) -> NDArray[np.bool_]:
        found = self._obeys_rules(points)
        if found.any():
            found[found] = self._estimates(points[found]) <= self._bound
        return found

    def features(self, rows: Integers) -> Features:
        return features.plan_features(rows, self.shape, self._machine, self._rates)

    def rows(self, plans: Sequence[Plan]) -> Integers:
        return rows_of(plans, self.shape)

    def plans(self, rows: Integers) -> list[Plan]:
        return Batch.plans_of(rows, self.shape)


class DeviceSpace(KnobSpace):
    def __init__(self, shape: KernelShape, hardware: Accelerator) -> None:
        super().__init__(
            shape,
            gpu.knobs(shape, hardware) if isinstance(hardware, Gpu) else npu.knobs(shape, hardware),
        )
        self._hardware = hardware

    def features(self, rows: Integers) -> Features:
        return devices.plan_features(self.plans(rows), self.shape, self._hardware)


def space_for(task: Task, rates: Rates) -> CpuSpace | DeviceSpace:
    if isinstance(task.hardware, Cpu):
        return CpuSpace(task.shape, task.hardware, task.threads, rates)
    return DeviceSpace(task.shape, task.hardware)
