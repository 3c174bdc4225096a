"""A CPU's part of the pipeline."""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir

from loopgrad.ir.passes import diagnosed, run_pipeline, run_upstream
from loopgrad.loops.parallel.passes import SplitParallelLoops
from loopgrad.memory.bufferize import PlanBuffers
from loopgrad.memory.journals import PlaceJournals
from loopgrad.schedule.counters import TimeKernels
from loopgrad.targets.choose import ChoosePlans
from loopgrad.targets.cpu.lowering import codegen
from loopgrad.targets.cpu.lowering.lower import CHECKS, TO_LLVM, LowerToCpu, in_parts
from loopgrad.targets.cpu.passes.nest import ApplyPlans
from loopgrad.targets.cpu.passes.packing import PackWeights
from loopgrad.targets.cpu.passes.prefetching import PrefetchRows
from loopgrad.targets.cpu.passes.short_rows import PlanShortRows
from loopgrad.targets.cpu.spmd.choose import ChooseLanes
from loopgrad.targets.cpu.target import Cpu
from loopgrad.targets.cpu.tiling.passes import TileTime
from loopgrad.targets.interface import Backend


class CpuBackend(Backend[Cpu]):
    has_lanes = True

    def preparing(self) -> list[str]:
        return [f"{SplitParallelLoops.name}{{threads={self.threads}}}"]

    def planning(self) -> list[str]:
        return [
            self.for_target(PackWeights),
            f"{PlanBuffers.name}{{by_reference=1 keep_marks=1}}",
            PlaceJournals.name,
            f"{TileTime.name}{{{self.choices_option}}}",
            self.for_target(ChoosePlans, threads=self.threads),
            self.for_target(PlanShortRows, threads=self.threads),
        ]

    def showing_plans(self) -> list[str]:
        return [ApplyPlans.name, self.for_target(ChooseLanes), self.for_target(PrefetchRows)]

    def _applying_plans(self) -> list[str]:
        return (
            [TimeKernels.name, *self.showing_plans()] if self.is_profiled else self.showing_plans()
        )

    def lowering(self) -> list[str]:
        return [*self._applying_plans(), self.for_target(LowerToCpu), *TO_LLVM]

    def _parts(self, module: ir.Operation) -> Iterator[ir.Module]:
        run_pipeline(module, self._applying_plans(), is_stock=True)
        with diagnosed():
            for part in in_parts(module, self.hardware):
                part.operation.verify()
                run_upstream(part.operation, *TO_LLVM)
                yield part

    def emit(self, module: ir.Operation, symbol: str) -> tuple[bytes, list[ir.Attribute]]:
        if self.is_exported:  # An artifact needs one object file.
            run_pipeline(module, self.lowering())
            code = codegen.emit(module, self.hardware)
        else:
            code = codegen.emit_all(self._parts(module), self.hardware)
        return code, list(module.attributes[CHECKS][symbol])
