"""The pass that gives independent loops vector lanes. It loads the rest only for such a loop."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import marks, walk
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.targets import registry
from loopgrad.targets.cpu.target import Cpu


class ChooseLanes(Pass):
    """Choose the loops with `loop.independent` whose iterations will run across SIMD lanes.

    Such a loop gets `loop.lanes`, the number of iterations in a group, and `--lower-to-cpu` then
    masks whatever branches and loops are inside. An estimate of the cycles decides which loop of a
    nest that is, if any. Where only the run shows whether there are enough iterations, the loop
    also gets `loop.least_trips`, and runs as scalar code if it has fewer, or if its arrays are
    huge. With `loop.least_lanes` it changes to scalar code for a while if its iterations' lengths
    turn out to be too uneven. With `loop.restarts` it starts again as scalar code if a sum
    overflows in its lanes.
    """

    name = "choose-lanes"
    target: str = option("cpu", "The hardware description to choose for")
    lanes: int = option(0, "Give each outermost loop that can have lanes this many, at any cost")

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            loops = walk.find(walk.body(function), "scf.for")
            if any(marks.INDEPENDENT in op.attributes for op in loops):
                from loopgrad.targets.cpu.spmd.planning import choose_lanes

                choose_lanes(function, registry.resolve_as(Cpu, self.target), self.lanes)
