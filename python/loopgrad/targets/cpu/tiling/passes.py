"""The pass that tiles loops in time. It loads the rest only for a loop over large arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.ir import control, marks, walk
from loopgrad.ir.passes import Pass, option, structured_functions
from loopgrad.ir.types import optional
from loopgrad.loops.time_loops import KIND, LEAST_POINTS

if TYPE_CHECKING:
    from loopgrad.choices.chooser import Chooser


def _has_large_kernel(loop: ir.Operation, least: int, *, may_be_dynamic: bool) -> bool:
    for op in (op for block in walk.blocks(loop) for op in walk.find(block, "sched.kernel")):
        points = 1
        for extent in optional(walk.integers(op, "static_extents")):
            points *= least * may_be_dynamic if extent is None else extent
        if points >= least and not op.attributes["reductions"].value:
            return True
    return False


def _outermost_loops(op: ir.Operation) -> Iterator[ir.Operation]:
    for block in walk.blocks(op):
        for inner in walk.find(block, *control.STRUCTURED):
            if inner.parent.operation == op:
                yield from _outermost_loops(inner) if inner.name == "scf.if" else [inner]


class TileTime(Pass):
    """Let several steps of a loop over large arrays run on one tile of them, and then on the next.

    The loop gets `loop.tiled`. Each of its kernels goes in a loop over blocks of rows that has
    `loop.deferred`, as do copies and what is computed from single elements. Without the marks, the
    code means what it did. With them, the runtime collects the deferred loops of several steps, and
    interleaves their iterations as far as the addresses that they touch allow.

    A sum over all rows is split into one for each block. Every other element keeps its bits. Run
    this after `--plan-buffers`.
    """

    name = "tile-time"
    choices: str = option("", "The chip, and the choices that are stored or forced")

    def run(self, module: ir.Operation) -> None:
        loops = [op for each in structured_functions(module) for op in _outermost_loops(each)]
        if any(walk.find(block, "sched.kernel") for op in loops for block in walk.blocks(op)):
            from loopgrad.choices.chooser import Chooser

            if not (chooser := Chooser(module, self.choices)).is_off(KIND):
                for loop in loops:
                    _visit(loop, chooser, may_be_dynamic=marks.LARGE_INPUTS in module.attributes)


def _visit(loop: ir.Operation, chooser: Chooser, *, may_be_dynamic: bool) -> None:
    is_forced = chooser.is_forced(KIND)
    least, dynamic = (2, True) if is_forced else (LEAST_POINTS, may_be_dynamic)
    if marks.is_fallback(loop) or marks.is_skewed(loop):
        return
    if not _has_large_kernel(loop, least, may_be_dynamic=dynamic):
        return
    from loopgrad.targets.cpu.tiling.tile import tile

    if marks.is_parallel(loop) or not tile(loop, chooser):
        for inner in list(_outermost_loops(loop)):
            _visit(inner, chooser, may_be_dynamic=may_be_dynamic)
