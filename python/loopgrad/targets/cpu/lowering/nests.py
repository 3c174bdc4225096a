"""Lowering loop nests: their loops, threads and staging."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX
from loopgrad.ir import control, enums, memref, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, ceil_div
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info, scalar_type
from loopgrad.targets.common.views import Array
from loopgrad.targets.cpu.lowering import abi, pointers
from loopgrad.targets.cpu.lowering.groups import GroupedLoop
from loopgrad.targets.cpu.lowering.lanes import (
    Group,
    Linear,
    Replicated,
    copies,
    lanes_of,
    replicate,
    uniform,
)
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.lowering.outlining import Captures
from loopgrad.targets.cpu.lowering.pointers import pointer_type
from loopgrad.targets.cpu.lowering.scalars import ScalarLowering

_TYPICAL_TRIPS = 64  # The guess at a trip count that is known only at run time.
_COSTLY_OP = 20  # In plain operations.
_TINY_NEST = 512
_STACK_STAGE_BYTES = 512

_Values = list[ir.Value]


def _length(lower: ir.Value, upper: ir.Value) -> int:
    """About how far apart a loop's bounds are. In a tile, that is the tile's size."""
    first, last = walk.constant(lower), walk.constant(upper)
    if first is not None and last is not None:
        return int(last - first)
    if (clipped := walk.definer(upper, "arith.minsi")) is not None:
        end, extent = walk.operands(clipped)
        size = _length(lower, end)
        return min(size, _TYPICAL_TRIPS) if walk.constant(extent) is None else size
    if (moved := walk.definer(upper, "arith.addi")) is not None and moved.operands[0] == lower:
        return int(walk.constant(moved.operands[1]) or _TYPICAL_TRIPS)
    return _TYPICAL_TRIPS


def _trips(loop: ir.Operation) -> int:
    step: int = loop.attributes["step"].value
    return max(1, ceil_div(_length(*walk.operands(loop)[:2]), step))


def iterations(block: ir.Block) -> int:
    """About how many iterations the innermost loops of a nest run."""
    loops = (op for op in walk.ops(block) if op.name == "sched.loop")
    return max(1, sum(_trips(loop) * iterations(walk.body(loop)) for loop in loops))


def operations(op: ir.Operation) -> int:
    """About how many plain operations a nest, a part of one, or a scalar op is worth."""
    if not len(op.regions):
        return _COSTLY_OP if traits.is_costly(op.name) else 1
    once = sum(map(operations, walk.ops(walk.body(op))))
    return _trips(op) * once if op.name == "sched.loop" else once


class NestLowering(ScalarLowering):
    runtime: abi.Runtime | None = None
    """None inside a parallel loop, whose body cannot call the runtime."""

    def __init__(self, b: Builder, library: Library, scratch: Callable[[], ir.Value]) -> None:
        super().__init__(b, library)
        self._scratch = scratch
        self._scratch_used = 0

    def nest(self, op: ir.Operation) -> None:
        self.in_nest, self._scratch_used = True, 0
        self.accesses.avoid_masks = iterations(walk.body(op)) <= _TINY_NEST
        self._code(walk.ops(walk.body(op)))
        self.in_nest = False

    def _code(self, code: Sequence[ir.Operation]) -> None:
        handlers = {
            "memref.load": self.load,
            "memref.store": self.store,
            "sched.loop": self._loop,
            "sched.stage": self._stage,
        }
        for op in code:
            name = op.name
            if name not in handlers and not traits.is_arithmetic(name):
                raise InvalidIR(op, f"'{name}' cannot be in a loop nest")
            handlers.get(name, self.arithmetic)(op)

    def _stage(self, op: ir.Operation) -> None:
        b, described = self.b, info(op.result)
        if self.groups:
            raise InvalidIR(op, "staging cannot be inside an unrolled or vector loop")
        if described.bytes() <= _STACK_STAGE_BYTES:
            pointer = pointers.reserve(b, described.size(), described.element)
        else:
            pointer = pointers.advance(b, self._scratch(), self._scratch_used, BOOL)
            self._scratch_used += ceil_div(described.bytes(), 64) * 64
            if self._scratch_used > abi.SCRATCH_BYTES:
                raise InvalidIR(op, f"a nest can stage at most {abi.SCRATCH_BYTES:,} bytes")
        array = Array(
            pointer, described.shape, memref.row_major(b, described.shape), described.element
        )
        self.arrays[op.result] = self.arrays[walk.body(op).arguments[0]] = array
        self._code(walk.ops(walk.body(op))[:-1])

    # Loops.

    def flatten(self, values: Sequence[Replicated], groups: Sequence[Group]) -> _Values:
        lanes = lanes_of(groups)
        return [
            self.items.value(each.at(copy), lanes) for each in values for copy in copies(groups)
        ]

    def unflatten(self, values: _Values, count: int, groups: Sequence[Group]) -> list[Replicated]:
        source = iter(values)
        return [replicate(groups, lambda _: next(source)) for _ in range(count)]

    def run_body(
        self, op: ir.Operation, index: Replicated, carried: Sequence[Replicated]
    ) -> list[Replicated]:
        block = walk.body(op)
        self.values.update(zip(walk.arguments(block), (index, *carried), strict=True))
        *code, end = walk.ops(block)
        self._code(code)
        return [self.of(value) for value in walk.operands(end)]

    def repeat(
        self, bounds: Sequence[Index], inits: _Values, body: Callable[[Index, _Values], _Values]
    ) -> _Values:
        b, (lower, upper, step) = self.b, bounds
        shortest, longest = b.index.span((1, upper), (-1, lower))
        if longest <= 0:
            return inits
        if shortest > 0 and b.index.decide("le", longest, step):
            return body(lower, inits)
        block = b.block([scalar_type(INDEX), *walk.types(inits)])
        index, *carried = walk.arguments(block)
        with self.items.inside(block):
            b.op("scf.yield", body(index, carried))
        return walk.results(control.for_op(b, bounds, inits, block))

    def _loop(self, op: ir.Operation) -> None:
        mapping, step = enums.get(op, "mapping"), op.attributes["step"].value
        lower, upper = (self.single(bound, op) for bound in walk.operands(op)[:2])
        inits = [self.of(value) for value in walk.operands(op)[2:]]
        self.find_products(op)
        length = self.items.index(self.items.linear(upper).plus(self.items.linear(lower), -1))
        start = self.items.linear(lower)
        if mapping == "parallel" and not inits:
            return self._parallel(op, start, self.b.index.trip_count(0, length, step))
        if mapping in ("vector", "unrolled"):
            totals = GroupedLoop(self, op, start, length).emit(inits)
        else:
            totals = self.unflatten(
                self.in_order(op, start, length, inits), len(inits), self.groups
            )
        self.values.update(zip(walk.results(op), totals, strict=True))

    def in_order(
        self, op: ir.Operation, start: Linear, length: Index, inits: Sequence[Replicated]
    ) -> _Values:
        """Run a loop one iteration after another. Returns its flattened results."""

        def body(offset: Index, carried: _Values) -> _Values:
            index = uniform(start.plus(self.items.linear(offset)))
            given = self.unflatten(carried, len(inits), self.groups)
            return self.flatten(self.run_body(op, index, given), self.groups)

        bounds = 0, length, op.attributes["step"].value
        return self.repeat(bounds, self.flatten(inits, self.groups), body)

    def _parallel(self, op: ir.Operation, start: Linear, count: Index) -> None:
        """Move the loop's body into a function of its own, that the runtime's threads call."""
        b, captured = self.b, Captures(self, op)
        passed = [self.items.value(start), *captured.values]
        captures = pointers.pack(b, passed)

        def task(b: Builder, slots: ir.Value, iteration: ir.Value, scratch: ir.Value) -> None:
            b.location = op.location
            inner = NestLowering(b, self.library, lambda: scratch)
            inner.in_nest, inner._scratch_used = True, self._scratch_used
            given = pointers.unpack(b, slots, passed)
            first = inner.items.linear(next(given))
            captured.bind_in(inner, given)
            moved = Linear(((b.convert(iteration, INDEX), op.attributes["step"].value),))
            inner.run_body(op, uniform(moved.plus(first if start.terms else start)), [])

        inputs = [pointer_type(), scalar_type(I64), pointer_type()]
        function = self.library.define_task(inputs, task)
        assert self.runtime is not None, "a parallel loop is outermost"
        self.runtime.parallel(self.library.address_of(b, function), captures, count)
