"""What each family of hardware adds to the pipeline. Importing this registers their passes."""

from __future__ import annotations

import abc
from collections.abc import Iterator

from mlir import ir

from loopgrad.driver.options import CompileOptions
from loopgrad.hardware.description import Cpu
from loopgrad.hardware.devices import Accelerator, Gpu, Npu
from loopgrad.ir import walk
from loopgrad.ir.passes import diagnosed, run_pipeline, run_upstream
from loopgrad.memory.bufferize import PlanBuffers
from loopgrad.memory.journals import PlaceJournals
from loopgrad.runtime.device.program import Task
from loopgrad.schedule.counters import TimeKernels
from loopgrad.targets.choose import ChoosePlans
from loopgrad.targets.cpu.lowering import codegen
from loopgrad.targets.cpu.lowering.lower import CHECKS, TO_LLVM, LowerToCpu, in_parts
from loopgrad.targets.cpu.passes.nest import ApplyPlans
from loopgrad.targets.cpu.passes.packing import PackWeights
from loopgrad.targets.device import program
from loopgrad.targets.device.addresses import LowerToAddresses
from loopgrad.targets.device.counters import LowerCounters
from loopgrad.targets.device.layout import Layout
from loopgrad.targets.device.loop_placement import PlaceLoops
from loopgrad.targets.device.loops import MergeLoops
from loopgrad.targets.device.outline import OutlineTasks
from loopgrad.targets.device.splitting import IsolateProducts, SplitSums
from loopgrad.targets.device.types import CheckTypes
from loopgrad.targets.gpu.lowering import ptx, source
from loopgrad.targets.gpu.lowering.lower import LowerToGpu, functions_in
from loopgrad.targets.npu.lowering import assembly
from loopgrad.targets.npu.lowering.lower import LowerToNpu
from loopgrad.targets.npu.ops import programs_in
from loopgrad.targets.npu.passes.buffers import AssignAddresses, DoubleBuffer, SplitCores
from loopgrad.targets.npu.passes.flags import InsertFlags
from loopgrad.transforms.conditions import FlattenConditions
from loopgrad.transforms.sigmoids import ShortenSigmoids

_SLOT_BYTES = 64 << 10  # On an accelerator, a smaller array has a fixed place.


class Backend(abc.ABC):
    adds_halves = False

    def __init__(self, target: CompileOptions) -> None:
        self.target = target

    def _for_target(self, name: str) -> str:
        return f"{name}{{{self.target.option}}}"

    @property
    def _choosing(self) -> str:
        return f"{ChoosePlans.name}{{{self.target.option} threads={self.target.threads}}}"

    def checking(self) -> list[str]:
        """The passes that see the input."""
        return []

    def preparing(self) -> list[str]:
        """The passes just before fusion."""
        return []

    @abc.abstractmethod
    def planning(self) -> list[str]:
        """The passes from fused kernels on tensors to kernels with plans."""

    def showing_plans(self) -> list[str]:
        """The passes from there to the stage "scheduled"."""
        return []

    @abc.abstractmethod
    def text(self, module: ir.Operation) -> str:
        """The stage "target" of a module whose kernels have plans."""

    @abc.abstractmethod
    def emit(self, module: ir.Operation, symbol: str) -> tuple[bytes, list[ir.Attribute]]:
        """The code of such a module, and its checks as named locations."""


class _Cpu(Backend):
    def __init__(self, target: CompileOptions, hardware: Cpu) -> None:
        self.target, self._hardware = target, hardware

    def planning(self) -> list[str]:
        buffers = f"{PlanBuffers.name}{{by_reference=1}}"
        return [self._for_target(PackWeights.name), buffers, PlaceJournals.name, self._choosing]

    def showing_plans(self) -> list[str]:
        return [ApplyPlans.name]

    def _apply_plans(self, module: ir.Operation) -> None:
        run_pipeline(module, [*[TimeKernels.name] * self.target.is_profiled, ApplyPlans.name])

    def _lower(self, module: ir.Operation) -> None:
        self._apply_plans(module)
        run_pipeline(module, [self._for_target(LowerToCpu.name), *TO_LLVM])

    def _parts(self, module: ir.Operation) -> Iterator[ir.Module]:
        self._apply_plans(module)
        with diagnosed():
            for part in in_parts(module, self._hardware):
                part.operation.verify()
                run_upstream(part.operation, *TO_LLVM)
                yield part

    def text(self, module: ir.Operation) -> str:
        self._lower(module)
        return str(module)

    def emit(self, module: ir.Operation, symbol: str) -> tuple[bytes, list[ir.Attribute]]:
        if self.target.is_exported:
            self._lower(module)
            code = codegen.emit(module, self._hardware)
        else:
            code = codegen.emit_all(self._parts(module), self._hardware)
        return code, list(module.attributes[CHECKS][symbol])


class _Device(Backend):
    hardware: Accelerator

    def checking(self) -> list[str]:
        return [self._for_target(CheckTypes.name)] * (not self.hardware.has_f64)

    def preparing(self) -> list[str]:
        return [FlattenConditions.name]

    def _planning(self, on_tensors: list[str], atomics: int) -> list[str]:
        buffers = f"{PlanBuffers.name}{{small={_SLOT_BYTES}}}"
        splitting = [*on_tensors, self._for_target(SplitSums.name)]
        return [
            *splitting,
            buffers,
            f"{MergeLoops.name}{{atomics={atomics}}}",
            self._choosing,
            *self._placing(),
        ]

    def _placing(self) -> list[str]:
        return [LowerToAddresses.name, self._choosing, self._for_target(PlaceLoops.name)]

    @abc.abstractmethod
    def _lowering(self) -> list[str]: ...

    @abc.abstractmethod
    def _code(self, module: ir.Operation) -> tuple[str, dict[str, Task]]: ...

    def lower(self, module: ir.Operation) -> bool:
        """Returns whether the program is oblivious. The tuner's kernels come here on buffers."""
        run_pipeline(module, self._placing())
        is_oblivious = program.is_oblivious(module)
        counting = [TimeKernels.name, LowerCounters.name] * self.target.is_profiled
        run_pipeline(module, [*counting, self._for_target(OutlineTasks.name), *self._lowering()])
        return is_oblivious

    def emit(self, module: ir.Operation, symbol: str) -> tuple[bytes, list[ir.Attribute]]:
        is_oblivious = self.lower(module)
        made = program.program_of(
            module, self.hardware, *self._code(module), oblivious=is_oblivious
        )
        return made.to_bytes(), Layout.read(module).checks


class GpuBackend(_Device):
    hardware: Gpu

    def __init__(self, target: CompileOptions, hardware: Gpu) -> None:
        self.target, self.hardware = target, hardware

    def planning(self) -> list[str]:
        return self._planning([], atomics=1)

    def _lowering(self) -> list[str]:
        return [self._for_target(LowerToGpu.name)]

    def _code(self, module: ir.Operation) -> tuple[str, dict[str, Task]]:
        tasks = {
            op.attributes["sym_name"].value: Task(
                len(op.attributes["function_type"].value.inputs) - 1,
                walk.integers(op, "known_block_size")[0],
            )
            for op in functions_in(module)
        }
        if self.hardware.api == "cuda":
            return ptx.ptx_of(module, self.hardware), tasks
        return source.source_of(module, "opencl", self.hardware), tasks

    def text(self, module: ir.Operation) -> str:
        self.lower(module)
        return self._code(module)[0]

    def source(self, module: ir.Operation, language: str) -> str:
        self.lower(module)
        return source.source_of(module, language, self.hardware)


class _Npu(_Device):
    adds_halves = True

    def __init__(self, target: CompileOptions, hardware: Npu) -> None:
        self.target, self.hardware = target, hardware

    def checking(self) -> list[str]:
        # Each op is a pass over a tile here, so their number decides an element-wise kernel's time.
        return [*super().checking(), ShortenSigmoids.name]

    def planning(self) -> list[str]:
        return self._planning([IsolateProducts.name], atomics=0)

    def _lowering(self) -> list[str]:
        passes = SplitCores, DoubleBuffer, InsertFlags, AssignAddresses
        return [self._for_target(LowerToNpu.name), *(each.name for each in passes)]

    def _code(self, module: ir.Operation) -> tuple[str, dict[str, Task]]:
        tasks = {
            op.attributes["name"].value: Task(
                len(walk.body(op).arguments),
                1,
                op.attributes["unit"].value,
                op.attributes["cores"].value,
            )
            for op in programs_in(module)
        }
        return assembly.assemble(module), tasks

    def text(self, module: ir.Operation) -> str:
        self.lower(module)
        return str(module)


def backend_for(target: CompileOptions) -> Backend:
    hardware = target.hardware
    if isinstance(hardware, Cpu):
        return _Cpu(target, hardware)
    return GpuBackend(target, hardware) if isinstance(hardware, Gpu) else _Npu(target, hardware)
