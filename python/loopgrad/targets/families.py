"""The default plan for any family of hardware."""

from __future__ import annotations

from loopgrad.hardware.description import Description
from loopgrad.hardware.devices import Gpu, Npu
from loopgrad.schedule.plan import Plan
from loopgrad.schedule.shape import KernelShape
from loopgrad.targets.cpu.plans import defaults
from loopgrad.targets.gpu.plans import space as gpu
from loopgrad.targets.npu.plans import space as npu


def default_plan(shape: KernelShape, hardware: Description, threads: int) -> Plan:
    if isinstance(hardware, Gpu):
        return gpu.default_plan(shape, hardware)
    if isinstance(hardware, Npu):
        return npu.default_plan(shape, hardware)
    return defaults.default_plan(shape, hardware, threads)
