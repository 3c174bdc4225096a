"""From a lowered module to the program that the runtime loads."""

from __future__ import annotations

import dataclasses

from mlir import ir

from loopgrad.hardware.devices import Accelerator
from loopgrad.ir import traits, walk
from loopgrad.ir.sched import kernel
from loopgrad.runtime.device.program import Program, Task
from loopgrad.targets.device import host
from loopgrad.targets.device.layout import Layout

_AREAS = "cells", "stack", "counters", "shared"


def is_oblivious(module: ir.Operation) -> bool:
    """Whether no scalar code reads memory, and no kernel gathers. Ask before tasks are outlined."""
    if any("memref.load" in traits.body_names(op) for op in kernel.in_module(module)):
        return False
    loads = walk.find(walk.body(module), "device.load")
    # A value that is only returned steers nothing.
    return all(user.name == "func.return" for op in loads for user, _ in walk.uses(op.result))


def program_of(
    module: ir.Operation,
    hardware: Accelerator,
    code: str,
    tasks: dict[str, Task],
    *,
    oblivious: bool,
) -> Program:
    layout = Layout.read(module)
    areas = {name: layout.areas.get(name, 0) for name in _AREAS}
    parts = host.source_of(module), code, tasks, layout.constants, areas, layout.tapes
    return Program(dataclasses.asdict(hardware), *parts, oblivious)
