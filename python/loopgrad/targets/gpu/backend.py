"""A GPU's part of the pipeline."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import walk
from loopgrad.runtime.device.program import Task
from loopgrad.targets.device.backend import DeviceBackend
from loopgrad.targets.gpu.lowering.lower import LowerToGpu, functions_in
from loopgrad.targets.gpu.lowering.ptx import ptx_of
from loopgrad.targets.gpu.lowering.source import source_of
from loopgrad.targets.gpu.target import Gpu


class GpuBackend(DeviceBackend[Gpu]):
    has_atomics = True

    def lowering_tasks(self) -> list[str]:
        return [self.for_target(LowerToGpu)]

    def code(self, lowered: ir.Operation) -> str:
        if self.hardware.api == "cuda":
            return ptx_of(lowered, self.hardware)
        return self.source(lowered, "opencl")

    def tasks(self, lowered: ir.Operation) -> dict[str, Task]:
        return {
            op.attributes["sym_name"].value: Task(
                len(op.attributes["function_type"].value.inputs) - 1,
                walk.integers(op, "known_block_size")[0],
            )
            for op in functions_in(lowered)
        }

    def text(self, lowered: ir.Operation) -> str:
        return self.code(lowered)

    def source(self, lowered: ir.Operation, language: str) -> str:
        return source_of(lowered, language, self.hardware)
