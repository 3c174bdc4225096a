"""The passes that share tiles among cores, double buffers, and give them addresses."""

from __future__ import annotations

from collections import Counter

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass
from loopgrad.ir.types import integer_attr, scalar_type
from loopgrad.targets.npu import ops
from loopgrad.targets.npu.target import ALIGNMENTS


class SplitCores(Pass):
    """Deal the iterations of the loops that are marked `npu.shared` to the cores, round-robin."""

    name = "split-cores"

    def run(self, module: ir.Operation) -> None:
        for program in ops.programs_in(module):
            loops = [op for op in ops.named_ops(program, "scf.for") if ops.SHARED in op.attributes]
            with Builder(walk.body(program)) as b:
                for loop in loops:
                    del loop.attributes[ops.SHARED]
                    if program.attributes["cores"].value > 1:
                        with b.before(loop):
                            number, count = walk.results(
                                b.op("npu.core", [], [scalar_type(INDEX)] * 2)
                            )
                            lower, _, step = walk.operands(loop)[:3]
                            loop.operands[0] = b.index.value(
                                b.index.add(lower, b.index.mul(number, step))
                            )
                            loop.operands[2] = b.index.value(b.index.mul(count, step))


class DoubleBuffer(Pass):
    """Give each buffer that is marked `npu.staged` two copies, which a loop uses by turns.

    One pipe can then fill a copy while another still works on the other.
    """

    name = "double-buffer"

    def run(self, module: ir.Operation) -> None:
        for program in ops.programs_in(module):
            found = [
                op for op in ops.named_ops(program, "npu.buffer") if ops.STAGED in op.attributes
            ]
            turns: dict[ir.Block, ir.Value] = {}
            with Builder(walk.body(program)) as b:
                for op in found:
                    with b.before(op):
                        if op.block not in turns:
                            turns[op.block] = b.value("npu.turn", [], scalar_type(INDEX))
                        b.replace(op, [b.value(op.name, [turns[op.block]], op.result.type)])


class AssignAddresses(Pass):
    """Place the buffers of each section one after another, aligned, in their scratchpads."""

    name = "assign-addresses"

    def run(self, module: ir.Operation) -> None:
        for program in ops.programs_in(module):
            for section in ops.named_ops(program, "npu.section"):
                buffers, ends = ops.named_ops(section, "npu.buffer"), Counter[str]()
                for op in sorted(buffers, key=lambda op: "address" not in op.attributes):
                    space = ops.space_of(op.result)
                    if "address" not in op.attributes:
                        op.attributes["address"] = integer_attr(
                            ends[space] + -ends[space] % ALIGNMENTS[space]
                        )
                    end = op.attributes["address"].value + ops.buffer_bytes(op) * (
                        1 + len(op.operands)
                    )
                    ends[space] = max(ends[space], end)
