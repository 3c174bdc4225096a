"""The pass that lowers a profile's clocks and counters for a device."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR, Pass, structured_functions
from loopgrad.ir.sched import profile
from loopgrad.runtime.device.program import WORD
from loopgrad.targets.device import host_ops, ops
from loopgrad.targets.device.layout import Layout


def _lower(b: Builder, op: ir.Operation, areas: ops.Areas, layout: Layout) -> list[ir.Value]:
    is_resident = marks.is_resident(op)
    if op.name == profile.CLOCK:
        if is_resident:
            raise InvalidIR(op, "a resident loop has no clock")
        return [host_ops.clock(b)]
    number = layout.add_check(profile.counter_of(op), op.location)
    if is_resident:
        layout.areas["counters"] = WORD * (number + 1)
        address = areas.at("counters", WORD * number)
        ops.store(b, b.arith("addi", ops.load(b, address, INDEX), op.operands[0]), address)
    else:
        host_ops.count(b, number, op.operands[0])
    return []


class LowerCounters(Pass):
    """Count in the device's memory inside resident loops, and elsewhere on the host."""

    name = "lower-counters"

    def run(self, module: ir.Operation) -> None:
        layout = Layout.read(module)
        for function in structured_functions(module):
            code = list(walk.nested(walk.body(function)))
            with Builder(walk.body(function), function.location) as b:
                areas = ops.Areas(b)
                for op in code:
                    if op.name in (profile.CLOCK, *profile.COUNTS):
                        with b.before(op):
                            b.replace(op, _lower(b, op, areas, layout))
        layout.write(module)
