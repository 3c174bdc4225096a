"""The pass that lowers a program's tasks to the `npu` dialect."""

from __future__ import annotations

from dataclasses import replace

from mlir import ir

from loopgrad.ir import enums, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR, Pass, option
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import integer_attr
from loopgrad.targets import registry
from loopgrad.targets.device import ops as device
from loopgrad.targets.device.bodies import Body
from loopgrad.targets.npu import ops
from loopgrad.targets.npu.lowering import scalar
from loopgrad.targets.npu.lowering.cube import CubeLowering
from loopgrad.targets.npu.lowering.vector import VectorLowering
from loopgrad.targets.npu.plans import meaning as meaning
from loopgrad.targets.npu.target import Npu
from loopgrad.transforms.dead_code import remove_dead_code


def _vector_section(body: Body, npu: Npu) -> ir.Block:
    """Lower a kernel with its plan's tiles, and halve them until its live values fit in `ub`."""
    while True:
        with body.b.at(section := body.b.block()):
            VectorLowering(body, section).run()
        buffers = walk.find(section, "npu.buffer")
        if ops.total_bytes(buffers) <= npu.ub_bytes:
            return section
        tiles, vector = list(body.plan.tiles), body.plan.vector
        d = max(range(len(tiles)), key=lambda d: (tiles[d] > 1, d != vector))
        if tiles[d] == 1:
            raise InvalidIR(
                body.op, f"this kernel has too many arrays for {npu.ub_bytes:,} bytes of ub"
            )
        tiles[d] = -(-tiles[d] // 2)
        body.plan = replace(body.plan, tiles=tuple(tiles))


def _lower_kernel(b: Builder, op: ir.Operation, npu: Npu) -> str:
    """Returns the unit that runs it."""
    body = Body(b, op)
    if problem := meaning.problem(body.plan, body.shape, npu):
        raise InvalidIR(op, f"this plan does not suit {npu.name}: {problem}")
    if meaning.uses_cube(body.plan) and (product := meaning.cube_product(body.shape)):
        with b.at(section := b.block()):
            CubeLowering(body, product, npu).run()
        b.adopt("npu.section", [], [], [section])
        return "cube"
    if scalar.is_for_scalar_unit(body):
        scalar.lower(body)
        return "scalar"
    b.adopt("npu.section", [], [], [_vector_section(body, npu)])
    return "vector"


def _lower(function: ir.Operation, npu: Npu) -> None:
    entry, units = walk.body(function), set()
    found = kernel.kernels(entry)
    with Builder(entry, function.location) as b:
        for op in found:
            with b.before(op):
                units.add(_lower_kernel(b, op, npu))
            b.discard(op)
    remove_dead_code(function)
    unit = "cube" if "cube" in units else "vector"
    is_shared = device.is_grid(function) and "scalar" not in units
    spaces = {
        x: integer_attr(n) for x, n in npu.capacities.items() if (x == "ub") == (unit == "vector")
    }
    attributes = {
        "sym_name": function.attributes["sym_name"],
        "unit": enums.attribute("npu.core_kind", unit),
        "cores": integer_attr(getattr(npu, f"{unit}_cores") if is_shared else 1),
        "capacities": ir.DictAttr.get(spaces),
    }
    walk.terminator(entry).erase()
    made = ir.Operation.create(
        "npu.program", attributes=attributes, regions=1, ip=ir.InsertionPoint(function)
    )
    entry.append_to(made.regions[0])
    function.erase()


class LowerToNpu(Pass):
    """Lower each task to an `npu.program`, with tiles that fit and padding for the cube.

    It is for one core and has no flags or addresses yet. The other passes for NPUs add those.
    """

    name = "lower-to-npu"
    target: str = option("npu", "The NPU's description")

    def run(self, module: ir.Operation) -> None:
        npu = registry.resolve_as(Npu, self.target)
        for function in device.require_tasks(module).values():
            _lower(function, npu)
