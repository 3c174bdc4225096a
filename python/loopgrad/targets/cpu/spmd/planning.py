"""Deciding which loop of a nest gets the lanes, and how many."""

from __future__ import annotations

import math
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import _compiler, control, marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import integer_attr
from loopgrad.loops import remarks
from loopgrad.loops.parallel.chunks import is_repeated
from loopgrad.targets.cpu.spmd import costs
from loopgrad.targets.cpu.spmd.analysis import buffers, patterns
from loopgrad.targets.cpu.spmd.analysis.divergence import Unsupported
from loopgrad.targets.cpu.spmd.analysis.trips import LOOPS, static_range, typical_trips
from loopgrad.targets.cpu.spmd.breaks import bypass_breaks
from loopgrad.targets.cpu.target import Cpu

_MAX_WIDTH = 32
_GAIN = 1.25  # The estimates are rough, and vector code takes longer to compile.
_SAFE_SHARE = 7 / 32  # A loop that keeps up with fewer of its lanes active need not count them.
_MAX_OPS = 3000
_LEAST_WORK = 1000  # In cycles. A call from Python takes longer than that.
_MAX_COPIED_OPS = 400  # Of a loop that keeps a scalar copy, for when lanes turn out not to pay.
# A recurrence gets this many registers of lanes if it has at most so many ops. They hide each
# other's latency, but a longer one would only spill them.
_IN_FLIGHT = (4, 160), (2, 1000)
# A body with no recurrence gets two, to overlap its roots and quotients with its other ops, if it
# has at most so many ops and the loop has at least so many groups.
_MAX_OVERLAPPED_OPS, _OVERLAPPED_GROUPS = 200, 8


class _Plan(NamedTuple):
    cost: float
    width: int = 0
    least_trips: int = 0
    """With fewer, the scalar loop is faster."""
    least_lanes: int = 0
    """The same for the lanes that are active in its inner loops, where that is a risk."""
    restarts: bool = False
    why_not: str = ""


def _size(op: ir.Operation) -> int:
    return sum(map(_compiler.count_operations, walk.blocks(op)))


def _may_be_long(loop: ir.Operation) -> bool:
    """A loop over a point's coordinates is no recurrence: it will be unrolled."""
    found = static_range(loop)
    return found is None or bool(found[patterns.MAX_UNROLLED_TRIPS :])


def _width(loop: ir.Operation, hardware: Cpu) -> int:
    loops = walk.find(walk.body(loop), *control.LOOPS)
    inner = [op for op in loops if marks.INDEPENDENT not in op.attributes or len(op.results)]
    longest = max(map(_size, inner), default=math.inf)
    scale = hardware.vector_registers / 32
    registers = next((n for n, most in _IN_FLIGHT if longest <= most * scale), 1)
    lanes, trips = costs.register_lanes(loop, hardware), typical_trips(loop)
    if not any(map(_may_be_long, inner)):
        is_slow = bool(walk.find(walk.body(loop), *traits.SLOW))
        is_light = _size(loop) <= _MAX_OVERLAPPED_OPS * scale
        registers = 2 if is_slow and is_light and trips >= _OVERLAPPED_GROUPS * 2 * lanes else 1
    width = min(_MAX_WIDTH, registers * lanes)
    most = buffers.MAX_PRIVATE_BYTES / max(1, buffers.static_bytes(loop))
    while width > 2 and (width >= 2 * trips or width > most):
        width //= 2
    return width


def _runs_once(loop: ir.Operation) -> bool:
    """Whether a loop's work in a whole call is known to be that of one static nest."""
    nest = [loop, *walk.find(walk.body(loop), *LOOPS)]
    return not is_repeated(loop) and all(static_range(op) is not None for op in nest)


def _outermost(block: ir.Block) -> list[ir.Operation]:
    """The counted loops under a block that no other there is around."""
    found = []
    for op in walk.ops(block):
        if op.name == "scf.for":
            found.append(op)
        elif op.name in control.STRUCTURED:
            found += [loop for inner in walk.blocks(op) for loop in _outermost(inner)]
    return found


def choose_lanes(function: ir.Operation, hardware: Cpu, forced: int) -> None:
    entry = walk.body(function)
    searches = [
        op
        for op in walk.find(entry, "scf.while")
        if any(marks.INDEPENDENT in outer.attributes for outer in walk.enclosing(op))
    ]
    with Builder(entry, function.location) as b:
        for op in reversed(searches):
            bypass_breaks(b, op)
    Planner(hardware, forced).mark(entry)


class Planner:
    def __init__(self, hardware: Cpu, forced: int) -> None:
        self._hardware, self._forced = hardware, forced
        self._plans: dict[ir.Operation, _Plan] = {}

    def _plan(self, loop: ir.Operation) -> _Plan:
        if loop not in self._plans:
            serial = costs.serial_cost(loop, self._cost)
            is_candidate = marks.INDEPENDENT in loop.attributes
            self._plans[loop] = self._with_lanes(loop, serial) if is_candidate else _Plan(serial)
        return self._plans[loop]

    def _cost(self, loop: ir.Operation) -> float:
        return self._plan(loop).cost

    def _with_lanes(self, loop: ir.Operation, serial: float) -> _Plan:
        trips = typical_trips(loop)
        if trips < 2 and not self._forced:
            return _Plan(serial, why_not="it has too few iterations")
        if serial < _LEAST_WORK and not self._forced and _runs_once(loop):
            return _Plan(serial, why_not="it has too little work")
        if _size(loop) > _MAX_OPS:
            return _Plan(serial, why_not="its body is too long")
        if 2 * buffers.static_bytes(loop) > buffers.MAX_PRIVATE_BYTES:
            return _Plan(serial, why_not="each iteration's arrays take too much memory")
        try:
            facts = buffers.analyze(loop)
        except Unsupported as reason:
            return _Plan(serial, why_not=str(reason))
        if self._forced:
            return _Plan(0, self._forced)
        width = _width(loop, self._hardware)
        estimate = costs.LaneCosts(facts, self._hardware, width)
        if _GAIN * estimate.total(trips) < serial:
            least = math.ceil(estimate.total(1) * trips / serial)
            busy = estimate.least_lanes(self._cost)
            needed = min(round(busy), width // 3) if busy > _SAFE_SHARE * width else 0
            return _Plan(
                estimate.total(trips), width, min(least, width), needed, buffers.restarts(facts)
            )
        if any(self._plan(inner).width for inner in walk.find(walk.body(loop), "scf.for")):
            return _Plan(serial, why_not="a loop inside it makes better use of them")
        if walk.find(walk.body(loop), "sched.loop") and estimate.group > width * serial / trips:
            return _Plan(serial, why_not="its array operations make better use of them")
        is_short = _GAIN * estimate.group < width * serial / trips
        why = "it has too few iterations" if is_short else "it would gain too little from them"
        return _Plan(serial, why_not=why)

    def _may_be_short(self, loop: ir.Operation) -> bool:
        """A chunk has many trips, unless there is other work for lanes inside it."""
        if control.static_trips(loop) is not None:
            return False
        inside = walk.find(walk.body(loop), *LOOPS)
        is_chunk = marks.THREADS in loop.parent.operation.attributes
        return not is_chunk or any(marks.INDEPENDENT in op.attributes for op in inside)

    def mark(self, block: ir.Block, *, is_copy: bool = False) -> None:
        """Mark the best loops under a block, which may be a rarely used scalar copy."""
        for loop in _outermost(block):
            nested = [loop, *walk.find(walk.body(loop), "scf.for")]
            candidates = [op for op in nested if marks.INDEPENDENT in op.attributes]
            plan = self._plan(loop) if candidates[:1] == [loop] else _Plan(0)
            if candidates[:1] == [loop] and not is_copy:
                remarks.record(loop, "vectors", plan.why_not)
            if not plan.width:
                if candidates:
                    self.mark(walk.body(loop), is_copy=is_copy)
                continue
            for inner in [] if is_copy else candidates[1:]:
                remarks.record(inner, "vectors", "a loop around it has them")
            loop.attributes[marks.LANES] = integer_attr(plan.width)
            self._allow_scalar_copy(loop, plan)

    def _allow_scalar_copy(self, loop: ir.Operation, plan: _Plan) -> None:
        """Set the limits beyond which a loop leaves its lanes, if the run may pass them."""
        is_short = plan.least_trips > 1 and self._may_be_short(loop)
        least_trips = plan.least_trips if is_short else int(bool(buffers.sized_beforehand(loop)))
        limits = {marks.LEAST_TRIPS: least_trips, marks.LEAST_LANES: plan.least_lanes}
        if plan.restarts and _size(loop) <= _MAX_COPIED_OPS:
            loop.attributes[marks.RESTARTS] = ir.UnitAttr.get()
        if any(limits.values()) and _size(loop) <= _MAX_COPIED_OPS:
            self.mark(walk.body(loop), is_copy=True)
            for name in filter(limits.get, limits):
                loop.attributes[name] = integer_attr(limits[name])
