"""The default plan for any family of hardware."""

from __future__ import annotations

from loopgrad.hardware.description import Description
from loopgrad.hardware.devices import Gpu, Npu
from loopgrad.plans.plan import Plan
from loopgrad.plans.shape import KernelShape
from loopgrad.schedule import defaults
from loopgrad.schedule.devices import gpu, npu


def default_plan(shape: KernelShape, hardware: Description, threads: int) -> Plan:
    if isinstance(hardware, Gpu):
        return gpu.default_plan(shape, hardware)
    if isinstance(hardware, Npu):
        return npu.default_plan(shape, hardware)
    return defaults.default_plan(shape, hardware, threads)
