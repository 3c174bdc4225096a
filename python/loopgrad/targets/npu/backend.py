"""An NPU's part of the pipeline."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import enums, walk
from loopgrad.runtime.device.program import Task
from loopgrad.targets.device.backend import DeviceBackend
from loopgrad.targets.npu.lowering import assembly
from loopgrad.targets.npu.lowering.lower import LowerToNpu
from loopgrad.targets.npu.ops import programs_in
from loopgrad.targets.npu.passes.buffers import AssignAddresses, DoubleBuffer, SplitCores
from loopgrad.targets.npu.passes.flags import InsertFlags
from loopgrad.targets.npu.passes.products import IsolateProducts
from loopgrad.targets.npu.target import Npu
from loopgrad.transforms.sigmoids import ShortenSigmoids


class NpuBackend(DeviceBackend[Npu]):
    adds_halves = True

    def checking(self) -> list[str]:
        # Each op is a pass over a tile here, so their number decides an element-wise kernel's time.
        return [*super().checking(), ShortenSigmoids.name]

    def planning(self) -> list[str]:
        return [IsolateProducts.name, *super().planning()]

    def lowering_tasks(self) -> list[str]:
        passes = SplitCores, DoubleBuffer, InsertFlags, AssignAddresses
        return [self.for_target(LowerToNpu), *(each.name for each in passes)]

    def code(self, lowered: ir.Operation) -> str:
        return assembly.assemble(lowered)

    def tasks(self, lowered: ir.Operation) -> dict[str, Task]:
        return {
            op.attributes["sym_name"].value: Task(
                len(walk.body(op).arguments),
                1,
                enums.get(op, "unit"),
                op.attributes["cores"].value,
            )
            for op in programs_in(lowered)
        }
