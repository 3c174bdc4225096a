"""Rough costs, in cycles, of running code one iteration at a time and across lanes."""

from __future__ import annotations

import math
from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import marks, traits, walk
from loopgrad.ir.sched import journal
from loopgrad.ir.types import element_of, info
from loopgrad.targets.common import powers
from loopgrad.targets.cpu import elementary
from loopgrad.targets.cpu.spmd.analysis import patterns
from loopgrad.targets.cpu.spmd.analysis.divergence import (
    Buffer,
    Divergence,
    Step,
    accessed,
    is_data,
)
from loopgrad.targets.cpu.spmd.analysis.trips import LOOPS, static_range, typical_trips
from loopgrad.targets.cpu.target import Cpu

# For a scalar, and for one register of lanes.
_PLAIN = 0.35, 0.5
_SLOW = 4.0, 6.0
_ELEMENTARY = 12.0, 16.0
_ACCESS = 0.5, 1.0
_TAPE = 3.0, 5.0

_INTEGER = 0.2  # A scalar op on integers or flags, many of which LLVM folds.
_LIBRARY_CALL, _INTEGER_DIVISION, _DIVISION_BY_CONSTANT = 30.0, 6.0, 1.5
_MISPREDICTION = 2.0  # What a branch on data costs on average.
_LATENCIES = 2.5, 14.0, 40.0  # Of a plain op on floats, a slow one and an elementary function.
_FORWARDING = 5.0  # From a store to a load.
_ALLOCATION, _JOURNAL = 20.0, 4.0

# For each lane.
_GATHER, _SCATTER, _COLLIDING, _TRANSPOSED = 3.0, 4.0, 8.0, 0.5

_HORIZONTAL = 8.0  # Combining the lanes of a vector.
_START = 20.0
_TAKEN, _SOME_LANE = 0.5, 0.8  # How often an iteration takes an arm, and one of a group does.
_BUSY = 0.6  # The share of the lanes that are still in a divergent loop, on average.


def _division(op: ir.Operation) -> float:
    divisor = walk.constant(op.operands[1])
    if divisor is None:
        return _INTEGER_DIVISION
    return _DIVISION_BY_CONSTANT if int(divisor) & (int(divisor) - 1) else 0.0


def _arithmetic(op: ir.Operation, lanes: int) -> float:
    """For a scalar if `lanes` is zero, or else for a register of so many."""
    name, is_vector = op.name, lanes > 0
    if is_vector and patterns.divides_by_floats(op):
        return 2 * _SLOW[1] + 12 * _PLAIN[1]
    if name in traits.INTEGER_DIVISIONS:
        return 3 * _PLAIN[is_vector] + _division(op) * max(1, 1.5 * lanes)
    if name in traits.SLOW:
        return _SLOW[is_vector]
    if not traits.is_costly(name):
        if name in ("arith.constant", "arith.index_cast"):
            return 0.0
        return _PLAIN[is_vector] if is_vector or info(op.results[0]).is_float else _INTEGER
    if powers.plain_exponent(op) is not None:
        return 3 * _PLAIN[is_vector]
    if name in elementary.FUNCTIONS or name == "math.ipowi":
        return _ELEMENTARY[is_vector]
    return _LIBRARY_CALL * max(1, lanes)


def _share(branch: ir.Operation, usual: float) -> float:
    """How much of a branch's code runs. One around a while loop is mostly its first test."""
    is_first_test = any(op.name == "scf.while" for op in walk.ops(walk.body(branch)))
    return 1.0 if is_first_test else usual


def _delay(op: ir.Operation) -> float:
    if traits.is_costly(op.name) and powers.plain_exponent(op) is None:
        return _LATENCIES[2]
    if op.name in traits.SLOW or (op.name in traits.INTEGER_DIVISIONS and _division(op)):
        return _LATENCIES[1]
    return _LATENCIES[0] if any(info(x).is_float for x in walk.results(op)) else 1.0


def _latency(loop: ir.Operation) -> float:
    """The longest chain of ops by which a trip waits for the one before, also through memory."""
    if loop.name == "sched.loop":
        return 0.0
    block, is_serial = walk.body(loop), marks.INDEPENDENT not in loop.attributes
    code, carried = walk.ops(block), walk.arguments(block)[loop.name == "scf.for" :]
    ready = {value: 0.0 for value in carried if is_data(value)}
    written = {op.operands[1] for op in code if op.name == "memref.store" and is_serial}
    longest = 0.0
    for op in code:
        needed = walk.reads(op)[op.name in ("scf.if", "scf.condition") :]  # Branches are predicted.
        times = [ready[value] for value in needed if value in ready]
        if op.name == "memref.load" and op.operands[0] in written:
            ready[op.result] = _FORWARDING
        elif times and (op.name == "memref.store" or op == code[-1]):
            longest = max(longest, *times)
        elif times:
            ready.update(dict.fromkeys(walk.results(op), max(times) + _delay(op)))
    return longest


def scalar_cost(block: ir.Block, cost_of_loop: Callable[[ir.Operation], float]) -> float:
    """One run of a block. `cost_of_loop` gives the cost of a whole `scf.for` in it."""
    total = 0.0
    for op in walk.ops(block):
        name = op.name
        if traits.is_arithmetic(name):
            total += _arithmetic(op, 0)
        elif name == "scf.for":
            total += cost_of_loop(op)
        elif name in LOOPS:
            total += serial_cost(op, cost_of_loop)
        elif len(op.regions):
            inside = sum(scalar_cost(each, cost_of_loop) for each in walk.blocks(op))
            if name == "scf.if":  # One that only chooses values is a select, or merges with others.
                inside = inside * _share(op, _TAKEN) + (_MISPREDICTION if inside > 1 else _PLAIN[0])
            total += inside
        elif name in ("memref.load", "memref.store", *traits.CHECKS):
            total += _ACCESS[0]
        elif name in ("memref.copy", "diff.push", "diff.pop"):
            size = info(op.operands[0]).size(unknown=64)
            total += size / 4 + (_TAPE[0] if name != "memref.copy" else _ACCESS[0])
        else:
            total += {"memref.alloc": _ALLOCATION, journal.NAME: _JOURNAL}.get(name, 0.0)
    return total


def serial_cost(loop: ir.Operation, cost_of_loop: Callable[[ir.Operation], float]) -> float:
    """A whole loop, without lanes of its own unless it is a kernel's."""
    once = sum(scalar_cost(block, cost_of_loop) for block in walk.blocks(loop))
    trips = typical_trips(loop)
    if loop.name == "sched.loop":
        return once * math.ceil(trips / int(loop.attributes["lanes"].value))
    return trips * max(once + _PLAIN[0], _latency(loop))


def register_lanes(loop: ir.Operation, hardware: Cpu) -> int:
    """The lanes of one register, for the widest floats in a loop."""
    sizes = [each.itemsize for each in walk.elements_under(loop) if each.is_float]
    return hardware.vector_bytes // max(4, *sizes or [8])


class LaneCosts:
    """The costs of a loop whose iterations run `width` at a time."""

    def __init__(self, facts: Divergence, hardware: Cpu, width: int) -> None:
        self._facts, self._hardware, self._width = facts, hardware, width
        self._lanes = min(width, register_lanes(facts.loop, hardware))
        self._registers = width / self._lanes
        # Without registers of their own, masks are packed and unpacked.
        self._masking = 2 if hardware.has_fast_masked_stores else 4 * self._registers
        self.group = self._block(walk.body(facts.loop)) + 2
        """One group of iterations."""
        copied = sum(each.row_length for each in set(facts.buffers.values()) if each.row)
        self.group += 2 * copied * _TRANSPOSED * width
        replicated = {each for each in facts.buffers.values() if each.is_replicated}
        sums = sum(map(is_data, walk.results(facts.loop)))
        sums += sum(info(each.value).size() for each in replicated)
        self.overhead = _START + sums * (_HORIZONTAL + 2 * self._registers)

    def total(self, trips: float) -> float:
        """The last group is half empty on average, unless constants or chunks decide."""
        loop, groups = self._facts.loop, trips / self._width
        is_known = (
            static_range(loop) is not None or marks.THREADS in loop.parent.operation.attributes
        )
        groups = math.ceil(groups) if is_known else max(1, groups + 0.5)
        return self.overhead + groups * self.group

    def least_lanes(self, cost_of_loop: Callable[[ir.Operation], float]) -> float:
        """How many lanes must be active in the divergent loops to keep up with scalar code."""
        loops = [op for op in self._facts.divergent if op.name in LOOPS]
        ratios = (
            self._compound(op) * _BUSY / max(1, serial_cost(op, cost_of_loop)) for op in loops
        )
        return max(ratios, default=0)

    def _registers_for(self, *values: ir.Value) -> float:
        """AVX-512 holds a whole mask in one register."""
        is_mask = all(element_of(value) == BOOL for value in values)
        return 1 if is_mask and self._hardware.has_fast_masked_stores else self._registers

    def _block(self, block: ir.Block) -> float:
        return sum(map(self._op, walk.ops(block)))

    def _op(self, op: ir.Operation) -> float:
        name, facts, registers = op.name, self._facts, self._registers
        if traits.is_arithmetic(name):
            if facts.step(op.results[0]) is not None:
                return _arithmetic(op, 0)
            return _arithmetic(op, self._lanes) * self._registers_for(*walk.operands(op))
        if name in ("memref.load", "memref.store"):
            return self._access(op, *accessed(op))
        if name == "memref.copy":
            size = info(op.operands[0]).size(unknown=64)
            return size * sum(self._access(op, view, None) for view in walk.operands(op))
        if name in ("diff.push", "diff.pop"):
            return info(op.operands[0]).size() * _TAPE[1] * registers
        if len(op.regions):
            return self._compound(op)
        if name in traits.CHECKS:
            return (1 + _PLAIN[1] * registers) * (op in facts.failing)
        return {"memref.alloc": _ALLOCATION, journal.NAME: _JOURNAL * self._width}.get(name, 0)

    def _compound(self, op: ir.Operation) -> float:
        inside, diverges = sum(map(self._block, walk.blocks(op))), op in self._facts.divergent
        results = filter(is_data, walk.results(op))
        blends = diverges * (self._masking + _PLAIN[1] * sum(map(self._registers_for, results)))
        if op.name == "scf.if":
            return inside * _share(op, _SOME_LANE if diverges else _TAKEN) + blends + _PLAIN[0]
        if op.name not in LOOPS:
            return inside
        once = max(inside + blends + _PLAIN[0], _latency(op))
        return typical_trips(op) * once / (_BUSY if diverges else 1)

    def _row_step(self, buffer: Buffer) -> Step:
        """The step of the accesses at which all lanes use the same element of their copies."""
        rest = len(info(buffer.value).shape) - len(buffer.row)
        return self._facts.address_step(buffer.value, [*buffer.row, *[0] * rest])

    def _access(self, op: ir.Operation, view: ir.Value, indices: list[ir.Value] | None) -> float:
        facts, width, whole = self._facts, self._width, _ACCESS[1] * self._registers
        buffer, hardware = facts.buffers[view], self._hardware
        step = facts.step(view) if indices is None else facts.address_step(view, indices)
        is_store = op.name != "memref.load" and view == op.operands[1]
        scattered = (_SCATTER if is_store else _GATHER) * width
        if buffer.is_per_lane:
            return whole if step == self._row_step(buffer) else scattered
        if buffer.combiner and not is_store:
            return 0.0
        if step == 0:
            is_kept = indices is not None and patterns.has_fixed_address(facts, op)
            return whole + _HORIZONTAL * (not is_kept) if is_store else _ACCESS[0]
        if hardware.vector_bytes < 32:  # A masked access takes a branch for each lane.
            return scattered
        if indices is not None and patterns.is_mostly_consecutive(facts, op):
            step, whole = 1, 2 * whole + 1
        if step is not None and (step == -1 or 0 < step <= patterns.MAX_INTERLEAVED):
            slowness = 4 if is_store and not hardware.has_fast_masked_stores else 1
            return whole * slowness * (1 + (step != 1) + bool(buffer.combiner))
        if op.name == "memref.load" and patterns.tile_columns(facts, op, hardware):
            return whole + _TRANSPOSED * width * element_of(view).itemsize / 8
        if buffer.combiner:
            return _COLLIDING * width
        length = (info(buffer.value).shape or (0,))[-1] or 0
        is_row = not is_store and step is None and 1 < length <= patterns.MAX_INTERLEAVED
        return scattered / length if is_row else scattered
