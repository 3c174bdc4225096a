"""Lowering a function's buffers, tapes, checks and control flow."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.ir import control, marks, memref, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign, invoke
from loopgrad.ir.index import Index, is_, mixed
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.sched import journal, profile
from loopgrad.ir.types import (
    info,
    scalar_type,
    shape_of,
)
from loopgrad.targets.common.checks import report_of
from loopgrad.targets.common.views import Array, Views, passed_types
from loopgrad.targets.cpu.lowering import abi, accesses, pointers, subscripts, tapes, tasks
from loopgrad.targets.cpu.lowering.lanes import uniform
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.lowering.nests import NestLowering, iterations, operations
from loopgrad.targets.cpu.lowering.outlining import Captures
from loopgrad.targets.cpu.lowering.pointers import pointer_type

# A small nest is lowered in place, where its arrays can stay in registers. Others become functions,
# and equal ones share theirs. LLVM's time grows faster than a function's size, hence the limits.
_INLINED_ITERATIONS = 64
_MAX_INLINED = {False: 32, True: 256}  # Outside loops, and inside.
_FOREIGN_WORK = 256  # The operations that a foreign call counts as, towards a poll for Ctrl-C.

_Handler = Callable[[ir.Operation], None]


def _is_in_loop(op: ir.Operation) -> bool:
    return any(outer.name in control.LOOPS for outer in walk.enclosing(op))


def _is_innermost(loop: ir.Operation) -> bool:
    return not walk.find(walk.body(loop), *control.LOOPS, "sched.nest", "diff")


def _scans_data(loop: ir.Operation) -> bool:
    """Whether a counted loop is scalar code over an array of run-time size, or over a chunk."""
    block = walk.body(loop)
    if control.static_trips(loop) is not None or walk.constant(loop.operands[2]) != 1:
        return False
    accesses = walk.find(block, "memref.load", "memref.store")
    arrays = (op.operands[op.name == "memref.store"] for op in accesses)
    is_chunk = marks.THREADS in loop.parent.operation.attributes
    return (is_chunk or any(None in shape_of(array) for array in arrays)) and _is_innermost(loop)


def _is_strided(type_: ir.Type) -> bool:
    return isinstance(type_.layout, ir.StridedLayoutAttr) and memref.layout(type_)[1] == 0


def _parts(op: ir.Operation, types: Sequence[ir.Type]) -> list[ir.Type]:
    return passed_types(op, types, pointer_type())


def _changing(op: ir.Operation, values: list[ir.Value]) -> list[ir.Value]:
    """Those that an op must really pass. A parallel loop's body uses its buffers directly."""
    return [x for x in values if info(x).kind != "memref"] if marks.is_parallel(op) else values


class FunctionLowering(NestLowering, Views):
    runtime: abi.Runtime

    def __init__(
        self, b: Builder, library: Library, call: ir.Value, checks: list[ir.Attribute]
    ) -> None:
        self.runtime = abi.Runtime(b, library, call)
        super().__init__(b, library, self.runtime.scratch)
        self.call, self._checks = call, checks
        self._inlined = dict.fromkeys(_MAX_INLINED, 0)
        self.work = 0
        """Operations emitted in the current loop body that have not been counted towards a poll."""
        self.deferral: Callable[[ir.Operation, _Handler], None] | None = None
        """Inside a loop that is tiled in time, this gets each op and its usual lowering."""
        self._handlers: dict[str, _Handler] = {
            **dict.fromkeys(traits.CHECKS, self._assert),
            profile.CLOCK: self._clock,
            **dict.fromkeys(profile.COUNTS, self._count),
            journal.NAME: self._journal,
            "scf.for": self._for,
            "scf.while": self._while,
            "scf.if": self._if,
            "sched.nest": self._nest,
            "memref.load": self.load,
            "memref.store": self.store,
            "memref.alloc": self._alloc,
            "memref.alloca": self._alloca,
            "memref.dealloc": self._dealloc,
            "memref.get_global": self._get_global,
            "memref.copy": self._copy,
            **self.view_handlers(),
            invoke.NAME: self._invoke,
            foreign.NAME: self._foreign,
            **{name: functools.partial(lower, self) for name, lower in tapes.LOWERINGS.items()},
        }

    def run(self, function: ir.Operation, arguments: ir.Value, results: ir.Value) -> None:
        b, entry = self.b, walk.body(function)
        slots = itertools.count()

        def take(type_: ir.Type) -> ir.Value:
            return pointers.load_slot(b, arguments, next(slots), type_)

        for value in walk.arguments(entry):
            described = info(value)
            if described.kind == "memref" and described.is_static and _is_strided(value.type):
                pointer, steps = take(pointer_type()), memref.layout(value.type)[0]
                strides = [take(scalar_type(INDEX)) if n is None else n for n in steps]
                self.arrays[value] = Array(pointer, described.shape, strides, described.element)
            else:
                self.receive([value], map(take, _parts(function, [value.type])))
        for number, value in enumerate(self.block(entry)):
            pointers.store_slot(b, results, number, value)

    def in_function(self, b: Builder, library: Library, call: ir.Value) -> FunctionLowering:
        """The lowering of a function that is outlined from this one."""
        return FunctionLowering(b, library, call, self._checks)

    def scalar(self, value: ir.Value) -> ir.Value:
        return self.items.value(self.of(value).items[()])

    def define(self, value: ir.Value, new: ir.Value) -> None:
        self.values[value] = uniform(new)

    def advance(self, pointer: ir.Value, offset: Index, element: DType) -> ir.Value:
        return pointers.advance(self.b, pointer, offset, element)

    def lower(self, op: ir.Operation) -> None:
        name = op.name
        if name not in self._handlers and not traits.is_arithmetic(name):
            raise InvalidIR(op, f"'{name}' cannot be lowered; run the earlier passes first")
        self.b.location = op.location
        self.work += 1 if name in control.STRUCTURED else operations(op)
        handler = self._handlers.get(name, self.arithmetic)
        if name in control.LOOPS and marks.TILED in op.attributes:
            from loopgrad.targets.cpu.tiling import lowering

            lowering.lower(self, op, handler)
        elif self.deferral is not None:
            self.deferral(op, handler)
        else:
            handler(op)

    def block(self, block: ir.Block) -> list[ir.Value]:
        """Lower a block's code. Returns what its terminator passes."""
        *code, end = walk.ops(block)
        done: set[ir.Operation] = set()
        for op in code:
            if op.name == "arith.select" and (bound := subscripts.wrap_and_check(self, op)):
                done.add(bound)
            elif op not in done:
                self.lower(op)
        passed = _changing(block.owner.operation, walk.operands(end))
        _parts(end, walk.types(passed))
        return self.parts_of(passed)

    # Control flow.

    def _assert(self, op: ir.Operation) -> None:
        message, notes = report_of(op)
        number = self.add_check(message, op.location)
        self.runtime.check(self.scalar(op.operands[0]), number, [*map(self.scalar, notes)])

    def add_check(self, message: str, location: ir.Location) -> int:
        """The number of a new check or counter, by which the runtime finds its text and line."""
        self._checks.append(ir.Location.name(message, location).attr)
        return len(self._checks) - 1

    def _clock(self, op: ir.Operation) -> None:
        self.values[op.result] = uniform(self.b.convert(self.runtime.clock(), INDEX))

    def _count(self, op: ir.Operation) -> None:
        number = self.add_check(profile.counter_of(op), op.location)
        self.runtime.count(number, self.scalar(op.operands[0]))

    def _invoke(self, op: ir.Operation) -> None:
        b, given = self.b, self.parts_of(walk.operands(op))
        types = _parts(op, walk.types(walk.results(op)))
        arguments, results = (pointers.reserve(b, len(each) + 1, I64) for each in (given, types))
        for number, value in enumerate(given):
            pointers.store_slot(b, arguments, number, value)
        b.op("func.call", [self.call, arguments, results], [], {"callee": op.attributes["callee"]})
        self.work += abi.POLL_PERIOD // 64  # The callee starts a count of its own.
        found = [pointers.load_slot(b, results, k, type_) for k, type_ in enumerate(types)]
        self.receive(walk.results(op), iter(found))

    def _foreign(self, op: ir.Operation) -> None:
        number, results = (
            self.add_check(foreign.site_of(op).message(), op.location),
            walk.results(op),
        )
        found = self.runtime.foreign(number, self.frame_of(op), walk.types(results))
        self.receive(results, iter(found))
        self.work += _FOREIGN_WORK + sum(info(x).size() for x in walk.operands(op))
        self._count_dynamic_work(op)

    def _nest(self, op: ir.Operation) -> None:
        size, in_loop = iterations(walk.body(op)), _is_in_loop(op)
        self._count_dynamic_work(op)
        if size <= _INLINED_ITERATIONS and self._inlined[in_loop] < _MAX_INLINED[in_loop]:
            self._inlined[in_loop] += 1
            return self.nest(op)
        captured = Captures(self, op)

        def define(library: Library, b: Builder, call: ir.Value, *given: ir.Value) -> None:
            b.location = op.location
            inner = self.in_function(b, library, call)
            captured.bind_in(inner, iter(given))
            inner.nest(op)

        operands = [self.call, *captured.values]
        self.library.call_nest(self.b, captured.fingerprint(), operands, define)

    def _count_dynamic_work(self, op: ir.Operation) -> None:
        """Count the elements of the arrays that an op touches, where their sizes are dynamic."""
        arrays = (x for x in walk.reads(op) if x in self.arrays and not info(x).is_static)
        sizes = {tuple(self.arrays[x].extents): None for x in arrays}
        if sizes and _is_in_loop(op):
            self.runtime.count_work(self.b.index.sum(map(self.b.index.product, sizes)))

    def count_copy(self, op: ir.Operation, array: ir.Value) -> None:
        self.work += info(array).size()
        self._count_dynamic_work(op)

    def _region(self, op: ir.Operation, old: ir.Block, trips: int | None) -> ir.Block:
        """A lowered block that runs `trips` times. If that may take long, it polls for Ctrl-C."""
        b, outside, arguments = self.b, self.work, _changing(op, walk.arguments(old))
        block, self.work = b.block(_parts(op, walk.types(arguments))), 1
        with self.items.inside(block):
            self.receive(arguments, iter(walk.arguments(block)))
            passed = self.block(old)
            if trips is None or (trips > 1 and trips * self.work > abi.POLL_PERIOD):
                self.runtime.count_work(min(self.work, 2 * abi.POLL_PERIOD))
                trips = 0
            b.op(walk.terminator(old).name, passed)
        self.work = outside + trips * self.work
        return block

    def _for(self, op: ir.Operation) -> None:
        if marks.THREADS in op.attributes:
            return tasks.lower(self, op)
        if marks.LANES in op.attributes:
            from loopgrad.targets.cpu.spmd.lowering.groups import across_lanes

            results = across_lanes(self, op)
        else:
            results = self.serial_loop(op, self.parts_of(_changing(op, walk.operands(op))))
        self.receive(_changing(op, walk.results(op)), iter(results))

    def serial_loop(self, op: ir.Operation, given: list[ir.Value]) -> list[ir.Value]:
        """A counted loop as scalar code, given its bounds and then its initial values."""
        if subscripts.is_segment(op) and _is_innermost(op):
            return self._segment(op, given)
        if _scans_data(op):
            return self._in_strips(op, given)
        block = self._region(op, walk.body(op), control.static_trips(op))
        return walk.results(control.for_op(self.b, given[:3], given[3:], block))

    def _unpolled_body(self, op: ir.Operation) -> tuple[ir.Block, int]:
        """A loop's lowered body, and the work of one iteration, which the caller must count."""
        outside = self.work
        block = self._region(op, walk.body(op), 1)
        work, self.work = self.work - outside, outside
        return block, work

    def _segment(self, op: ir.Operation, given: list[ir.Value]) -> list[ir.Value]:
        """A loop over a segment of an array, which polls only when it ends."""
        ix, (block, work) = self.b.index, self._unpolled_body(op)
        with self.b.at(ir.InsertionPoint.at_block_begin(block)):
            subscripts.prefetch_segments(self, op, block.arguments[0])
        made = control.for_op(self.b, given[:3], given[3:], block)
        span = ix.max(ix.sub(given[1], given[0], exact=False), 0)
        self.runtime.count_work(ix.mul(span, work, exact=False))
        return walk.results(made)

    def _in_strips(self, op: ir.Operation, given: list[ir.Value]) -> list[ir.Value]:
        """A loop that polls only between long runs of iterations.

        A poll is a call, which keeps LLVM from vectorizing and from forwarding stores to loads.
        """
        b, ix, (block, work) = self.b, self.b.index, self._unpolled_body(op)
        (first, end, _), length = given[:3], max(1, abi.POLL_PERIOD // work)

        def strip(start: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            trips = ix.min(ix.sub(end, start, exact=False), length)
            made = control.for_op(b, (start, ix.add(start, trips, exact=False), 1), carried, block)
            self.runtime.count_work(ix.mul(trips, work, exact=False))
            return walk.results(made)

        return control.loop(b, (first, end, length), given[3:], strip)

    def _while(self, op: ir.Operation) -> None:
        given = self.parts_of(walk.operands(op))
        first, second = walk.blocks(op)
        test = self._region(op, first, None)
        body = self._region(op, second, None if len(second.operations) > 2 else 1)
        made = control.while_op(self.b, given, test, body)
        self.receive(walk.results(op), iter(walk.results(made)))

    def _if(self, op: ir.Operation) -> None:
        blocks = [self._region(op, old, 1) for old in walk.blocks(op)]
        if len(blocks) == 1:
            blocks.append(self.b.block())
            control.close(self.b, blocks[1], [])
        made = control.if_op(self.b, self.scalar(op.operands[0]), *blocks)
        self.receive(walk.results(op), iter(walk.results(made)))

    # Buffers.

    def size_or_failure(self, unit: int, factors: Sequence[Index]) -> ir.Value:
        """A size that overflows becomes -1, which the runtime reports as too much."""
        b = self.b
        size = b.constant(unit if unit < 2**62 else -1, I64)
        for factor in factors:
            both = [size, b.convert(b.index.value(factor), I64)]
            low, high = walk.results(b.op("arith.mului_extended", both, [size.type] * 2))
            size = b.select(b.compare("eq", high, 0), low, -1)
        return size

    def allocate(self, unit: int, factors: Sequence[Index]) -> ir.Value:
        """Heap memory."""
        return self.runtime.allocate(self.size_or_failure(unit, factors))

    def _alloc(self, op: ir.Operation) -> None:
        described, sizes = info(op.result), [*map(self.index, walk.operands(op))]
        _parts(op, [op.result.type])
        pointer = self.allocate(described.bytes(), sizes)
        self.bind_dense(pointer, mixed(described.shape, sizes), op.result)

    def _alloca(self, op: ir.Operation) -> None:
        described = info(op.result)
        if not described.is_static or described.bytes() > 1 << 16:
            raise InvalidIR(op, "memory on the stack must have a static size of at most 64 KiB")
        pointer = pointers.reserve(self.b, described.size(), described.element)
        self.bind_dense(pointer, described.shape, op.result)

    def _dealloc(self, op: ir.Operation) -> None:
        self.runtime.release(self.arrays[op.operands[0]].pointer)

    def _journal(self, op: ir.Operation) -> None:
        value, old = journal.parse(op)
        array, window = self.arrays[value], [[*map(self.index, axis)] for axis in old]
        if journal.CHECKED in op.attributes and all(is_(length, 1) for _, length, _ in window):
            self.runtime.journal_element(array, [start for start, _, _ in window])
        else:
            axes = zip(array.extents, array.strides, window, strict=True)
            fields = [(extent, stride, *axis) for extent, stride, axis in axes]
            self.runtime.journal(array.pointer, array.element, fields)

    def _get_global(self, op: ir.Operation) -> None:
        name = {"global_name": op.attributes["name"]}
        pointer = self.b.value("llvm.mlir.addressof", [], pointer_type(), name)
        self.bind_dense(pointer, shape_of(op.result), op.result)

    def _copy(self, op: ir.Operation) -> None:
        if not all(memref.is_dense(value.type) for value in walk.operands(op)):
            raise InvalidIR(op, "only dense buffers can be copied this way; use a kernel")
        source, target = (self.arrays[value] for value in walk.operands(op))
        self.count_copy(op, op.operands[0])
        if not accesses.copy_shifted(self.b, source, target, self.library.hardware.vector_bytes):
            size = self.bytes_of(source.extents, source.element)
            pointers.copy_bytes(self.b, source.pointer, target.pointer, size)
