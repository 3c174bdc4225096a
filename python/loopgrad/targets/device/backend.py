"""The part of the pipeline that all accelerators share, from tensors to outlined tasks."""

from __future__ import annotations

import abc
import dataclasses
from typing import ClassVar, TypeVar

from mlir import ir

from loopgrad.ir import traits, walk
from loopgrad.ir.passes import run_pipeline
from loopgrad.ir.sched import kernel
from loopgrad.memory.bufferize import PlanBuffers
from loopgrad.runtime.device.program import Program, Task
from loopgrad.schedule.counters import TimeKernels
from loopgrad.targets.choose import ChoosePlans
from loopgrad.targets.device import host
from loopgrad.targets.device.addresses import LowerToAddresses
from loopgrad.targets.device.counters import LowerCounters
from loopgrad.targets.device.layout import Layout
from loopgrad.targets.device.loop_placement import PlaceLoops
from loopgrad.targets.device.loops import MergeLoops
from loopgrad.targets.device.ordering import ExpandOrdering
from loopgrad.targets.device.outline import OutlineTasks
from loopgrad.targets.device.splitting import SplitSums
from loopgrad.targets.device.target import Accelerator
from loopgrad.targets.device.types import CheckTypes
from loopgrad.targets.interface import Backend
from loopgrad.transforms.conditions import FlattenConditions

_T = TypeVar("_T", bound=Accelerator)

_FIXED_PLACE_BYTES = 64 << 10  # An array up to this size has a fixed address.
_AREAS = "cells", "stack", "counters", "shared"


def _is_data_independent(module: ir.Operation) -> bool:
    """Whether no scalar code reads memory, and no kernel gathers. Ask before tasks are outlined."""
    if any("memref.load" in traits.body_names(op) for op in kernel.in_module(module)):
        return False
    loads = walk.find(walk.body(module), "device.load")
    # A value that is only returned decides no branch and no address.
    return all(user.name == "func.return" for op in loads for user, _ in walk.uses(op.result))


class DeviceBackend(Backend[_T]):
    has_atomics: ClassVar[bool] = False
    """Whether kernels can add to memory atomically, so that scatters may run in parallel."""

    @abc.abstractmethod
    def lowering_tasks(self) -> list[str]:
        """The passes from outlined tasks to the stage "target"."""

    @abc.abstractmethod
    def code(self, lowered: ir.Operation) -> str:
        """The tasks' code, as the family's `Device` loads it."""

    @abc.abstractmethod
    def tasks(self, lowered: ir.Operation) -> dict[str, Task]: ...

    def checking(self) -> list[str]:
        checks = [] if self.hardware.has_f64_arrays else [self.for_target(CheckTypes)]
        return [ExpandOrdering.name, *checks]

    def preparing(self) -> list[str]:
        return [f"{ExpandOrdering.name}{{masks=1}}", FlattenConditions.name]

    def planning(self) -> list[str]:
        return [
            self.for_target(SplitSums),
            f"{PlanBuffers.name}{{small={_FIXED_PLACE_BYTES}}}",
            f"{MergeLoops.name}{{atomics={int(self.has_atomics)}}}",
            self.for_target(ChoosePlans, threads=self.threads),
            *self._placing(),
        ]

    def _placing(self) -> list[str]:
        """Lowering starts with these again, since the tuner's kernels reach it on buffers."""
        choosing = self.for_target(ChoosePlans, threads=self.threads)
        return [LowerToAddresses.name, choosing, self.for_target(PlaceLoops)]

    def _outlining(self) -> list[str]:
        counting = [TimeKernels.name, LowerCounters.name] if self.is_profiled else []
        return [*counting, self.for_target(OutlineTasks), *self.lowering_tasks()]

    def lowering(self) -> list[str]:
        return [*self._placing(), *self._outlining()]

    def emit(self, module: ir.Operation, symbol: str) -> tuple[bytes, list[ir.Attribute]]:
        run_pipeline(module, self._placing())
        is_data_independent = _is_data_independent(module)
        run_pipeline(module, self._outlining())
        tasks, code, layout = self.tasks(module), self.code(module), Layout.read(module)
        program = Program(
            dataclasses.asdict(self.hardware),
            host.source_of(module),
            code,
            tasks,
            layout.constants,
            {name: layout.areas.get(name, 0) for name in _AREAS},
            layout.tapes,
            is_data_independent,
        )
        return program.to_bytes(), layout.checks
