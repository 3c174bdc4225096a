"""Loop placement: which work gets a launch of its own, and which loops run inside a task."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, marks, walk
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import TypeInfo, optional
from loopgrad.schedule import plan
from loopgrad.schedule.shape import SMALL_POINTS, TINY_POINTS, TYPICAL_EXTENT
from loopgrad.targets.device import host_ops
from loopgrad.targets.device.target import Accelerator, accelerator_named

_ON_HOST = {*host_ops.SERVICES, "func.call"}


def _box(op: ir.Operation) -> TypeInfo:
    return TypeInfo("tensor", BOOL, optional(walk.integers(op, "static_extents")))


def _is_large(op: ir.Operation, hardware: Accelerator) -> bool:
    chosen = plan.from_attribute(op.attributes["plan"])
    if hardware.needs_own_task(chosen):
        return True
    return kernel.scatters(op) or _box(op).size(TYPICAL_EXTENT) > SMALL_POINTS


def needs_grid(op: ir.Operation, hardware: Accelerator) -> bool:
    """Whether a kernel that the host reaches gets a launch of its own."""
    return _is_large(op, hardware) or not _box(op).is_static


def is_small(op: ir.Operation, hardware: Accelerator) -> bool:
    """Whether one block or core can run all of a loop or a branch."""
    if op.name == "sched.kernel":
        return not _is_large(op, hardware)
    inner = (each for block in walk.blocks(op) for each in walk.ops(block))
    return op.name not in _ON_HOST and all(is_small(each, hardware) for each in inner)


def inside(op: ir.Operation) -> list[ir.Operation]:
    """Every op that is nested in a loop or a branch."""
    blocks = walk.blocks(op) if op.name in control.STRUCTURED else ()
    return [each for block in blocks for each in walk.nested(block)]


def is_wide(op: ir.Operation) -> bool:
    """Whether it has work for more than one thread."""
    found = (each for each in (op, *inside(op)) if each.name == "sched.kernel")
    return any(_box(each).size(TYPICAL_EXTENT) > TINY_POINTS for each in found)


class PlaceLoops(Pass):
    """Mark each loop of small steps as `device.resident`, to run inside one task.

    A step is small if it allocates nothing and its kernels have at most 65,536 points each. The
    host drives the other loops.
    """

    name = "place-loops"
    target: str = option("opencl-generic", "The accelerator's description")

    def run(self, module: ir.Operation) -> None:
        hardware = accelerator_named(self.target)

        def place(block: ir.Block) -> None:
            for op in walk.ops(block):
                if op.name in control.LOOPS and is_small(op, hardware):
                    op.attributes[marks.RESIDENT] = ir.UnitAttr.get()
                elif op.name in control.STRUCTURED:
                    for inner in walk.blocks(op):
                        place(inner)

        kernel.require_plans(module)
        for function in structured_functions(module):
            place(walk.body(function))
