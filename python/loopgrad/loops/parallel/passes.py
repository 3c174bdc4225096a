"""The pass that gives independent loops threads. It loads the rest only for such a loop."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import marks, walk
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import is_tensor


def _may_have_segments(loop: ir.Operation) -> bool:
    has_tensors = any(map(is_tensor, walk.results(loop)))
    return has_tensors and len(walk.find(walk.body(loop), "arith.index_cast")) > 1


class SplitParallelLoops(Pass):
    """Cut the outermost loop with `loop.independent` that has enough work into chunks.

    The new loop over chunks has `loop.threads`. Each chunk reduces into values of its own, which
    are then combined in order. The number of chunks follows from the trip counts and the sizes, so
    no result depends on the number of threads. Where only the run shows whether chunks pay, a
    branch chooses between them and the loop as it was.

    A loop whose iterations write segments of an array, between bounds that they read, needs no mark
    and no copies of that array. It has several chunks if the run finds those bounds in order.
    """

    name = "split-parallel-loops"
    threads: int = option(1, "With too few chunks for so many, large kernels get the threads")

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            loops = walk.find(walk.body(function), "scf.for")
            if any(marks.INDEPENDENT in op.attributes or _may_have_segments(op) for op in loops):
                from loopgrad.loops.parallel.split import split_loops

                split_loops(function, self.threads)
