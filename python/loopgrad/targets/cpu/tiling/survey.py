"""What becomes of each op in a loop, if that is tiled in time."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import control, marks, walk
from loopgrad.ir.index import static
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import shape_of
from loopgrad.loops.time_loops import can_defer_in
from loopgrad.targets.cpu.tiling import rows
from loopgrad.targets.cpu.tiling.flow import DESCRIPTIONS, Flow, code_of, is_buffer
from loopgrad.targets.cpu.tiling.rows import Cut, Sizes

_MOST_STAGES = 8  # An inner loop over large arrays with more trips is itself the time loop.
_MOST_POINTS = 4096  # The trips of a loop, or the points of a gather, that may each be deferred.
_WITHOUT_MEMORY = (*DESCRIPTIONS, "memref.alloc", "memref.alloca", "memref.dealloc", "diff.pop")


class Fate(enum.Enum):
    ROWS = enum.auto()
    """A kernel is deferred in blocks of rows."""
    WHOLE = enum.auto()
    """An op is deferred in one piece."""
    GATHER = enum.auto()
    """A kernel's loads of single elements are deferred one by one, and then it is."""
    AT_ONCE = enum.auto()
    """An op runs where it stands, once all that it depends on has."""


class Item(NamedTuple):
    op: ir.Operation
    fate: Fate
    times: int
    """How often it runs in a step."""
    is_conditional: bool
    cut: Cut | None = None


def _kernels(op: ir.Operation) -> list[Kernel]:
    return [kernel.parse(each) for block in walk.blocks(op) for each in kernel.kernels(block)]


def gathered(work: Kernel, flow: Flow) -> list[ir.Operation]:
    """A kernel's loads from anywhere in an array that the loop computes."""
    return [op for op in work.code if op.name == "memref.load" and flow.is_pending(op.operands[0])]


class Survey:
    def __init__(self, loop: ir.Operation) -> None:
        self.loop, self.sizes = loop, Sizes(_kernels(loop))
        self.flow = Flow(loop, self.sizes.is_large)

    def _has_large_kernels(self, op: ir.Operation) -> bool:
        targets = (target for work in _kernels(op) for target, _ in work.outputs)
        return any(4 * self.sizes.count(shape_of(x)) > self.sizes.largest for x in targets)

    def is_time_loop(self) -> bool:
        """Whether its steps can be tiled, and those of no inner loop are better to tile."""
        for op in code_of(self.loop):
            if op.name in control.LOOPS and not marks.is_fallback(op):
                trips = control.static_trips(op)
                if (trips is None or trips > _MOST_STAGES) and self._has_large_kernels(op):
                    return False
        return can_defer_in(self.loop)

    def enters(self, op: ir.Operation) -> bool:
        """Whether the ops inside a structured op are deferred one by one."""
        if op.name == "scf.if":
            return True
        nest = [op, *(each for each in code_of(op) if each.name in control.LOOPS)]
        points = 1
        for each in nest:
            trips = control.static_trips(each)
            if trips is None or marks.THREADS in each.attributes or marks.is_fallback(each):
                return False
            points *= trips
        return points <= _MOST_POINTS and self.flow.touches_pending(op)

    def fate_of(self, work: Kernel) -> tuple[Fate, Cut | None]:
        is_narrow = rows.is_narrow(work, self.sizes)
        if gathered(work, self.flow):
            is_few = None not in static(work.extents)
            is_few = is_few and self.sizes.count(work.extents) <= _MOST_POINTS
            return Fate.GATHER if is_few else Fate.AT_ONCE, None
        if is_narrow:
            return Fate.WHOLE, None
        if (cut := rows.cut_of(work, self.sizes)) is None:
            return Fate.AT_ONCE, None
        # If each row needs what comes from all rows, nothing is left to interleave.
        inputs = zip(work.inputs, cut.parts, strict=False)
        if any(is_buffer(x) and self.flow.is_pending(x) for (x, _), part in inputs if not part):
            return Fate.AT_ONCE, None
        return Fate.ROWS, cut

    def items(self) -> list[Item]:
        """The ops that touch memory, in order. Inner loops that it enters are not among them."""
        return list(self._items(self.loop, self.flow.demanded(self.enters), 1, False))

    def _items(
        self, outer: ir.Operation, demanded: set[ir.Value], times: int, is_conditional: bool
    ) -> Iterator[Item]:
        for op in (op for block in walk.blocks(outer) for op in walk.ops(block)[:-1]):
            name, cut = op.name, None
            if name in control.STRUCTURED and self.enters(op):
                trips = 1 if name == "scf.if" else control.static_trips(op) or 0
                yield from self._items(
                    op, demanded, times * trips, is_conditional or name == "scf.if"
                )
                continue
            if name in _WITHOUT_MEMORY or not any(map(is_buffer, walk.reads(op))):
                continue
            if name == "sched.kernel":
                fate, cut = self.fate_of(kernel.parse(op))
            elif name in ("memref.load", "memref.store") and self.flow.touches_pending(op):
                fate = Fate.WHOLE if demanded.isdisjoint(walk.results(op)) else Fate.AT_ONCE
            else:
                fate = Fate.WHOLE if name in ("memref.copy", "diff.push") else Fate.AT_ONCE
            yield Item(op, fate, times, is_conditional, cut)
