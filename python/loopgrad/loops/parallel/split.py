"""Cutting the best independent loop of each nest into chunks, for threads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, interface, marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import element_of, scalar_type
from loopgrad.loops import remarks
from loopgrad.loops.dependence.partials import Role, roles_of
from loopgrad.loops.parallel.chunks import Chunks, choose_chunks, is_repeated
from loopgrad.loops.parallel.segments import Segments, find_segments
from loopgrad.loops.parallel.sums import PrivateSums
from loopgrad.loops.parallel.work import MANY_CHUNKS
from loopgrad.runtime.foreign import lapack, ordering

# Python would need the GIL, and could not raise from another thread.
_NATIVE_TARGETS = {lapack.RESOLVER, ordering.RESOLVER}
_CHUNKS_PER_THREAD = 4  # With fewer, some threads are idle for much of the time.


def _obstacle(loop: ir.Operation, roles: Sequence[Role]) -> str:
    """Why an independent loop cannot have threads, if it cannot."""
    block = walk.body(loop)
    for value, role in zip(walk.results(loop), roles, strict=True):
        if role.kind == "mul" and element_of(value).is_float:
            return "in another order, its product could overflow"
    if _is_list(loop):
        return "its length is read from an array, so it is likely to be short"
    targets = {op.attributes["target"].value for op in walk.find(block, foreign.NAME)}
    if not targets <= _NATIVE_TARGETS:
        return "it calls a function that is not known to be safe on threads"
    if any(marks.LIMIT in op.attributes for op in walk.find(block, "cf.assert")):
        return "a tape for each thread would outgrow the budget"
    return ""


def _is_list(loop: ir.Operation) -> bool:
    """Whether the loop around a loop reads its bounds from an array, as for a row's entries."""
    outer = next((op for op in walk.enclosing(loop) if op.name == "scf.for"), None)

    def is_read(value: ir.Value, depth: int = 4) -> bool:
        op = walk.definer(value)
        if op is None or not depth or not walk.is_inside(value, outer):
            return False
        if op.name == "tensor.extract":
            return not walk.is_inside(op.operands[0], outer)
        return traits.is_arithmetic(op.name) and any(
            is_read(x, depth - 1) for x in walk.operands(op)
        )

    return outer is not None and any(map(is_read, control.controls(loop)))


def _tasks(
    b: Builder,
    first: Index,
    end: Index,
    inits: Sequence[ir.Value],
    step: Callable[[ir.Value, list[ir.Value]], list[ir.Value]],
) -> list[ir.Value]:
    block = b.block([scalar_type(INDEX), *walk.types(inits)])
    chunk, *carried = walk.arguments(block)
    with b.at(block):
        b.op("scf.yield", step(chunk, carried))
    loop = control.for_op(b, (first, end, 1), inits, block)
    loop.attributes[marks.THREADS] = ir.UnitAttr.get()
    return walk.results(loop)


class _Splitter:
    def __init__(self, b: Builder, function: ir.Operation, threads: int) -> None:
        self._b, self._threads = b, threads
        contents = (interface.contents(function, each) for each in interface.written(function))
        self._in_arguments = {x for each in contents for x in each if not interface.is_copied(x)}

    def visit(self, code: Sequence[ir.Operation]) -> None:
        for op in code:
            if op.name not in control.STRUCTURED or marks.is_fallback(op):
                continue
            if op.name != "scf.for" or not self._split(op):
                self._visit_inside(op)

    def _visit_inside(self, op: ir.Operation) -> None:
        for block in walk.blocks(op):
            self.visit(walk.ops(block))

    def _split(self, loop: ir.Operation) -> bool:
        b, roles = self._b, roles_of(loop)
        if segments := find_segments(loop, roles):
            roles = segments.roles
        if roles is None:
            return False
        if why_not := _obstacle(loop, roles):
            remarks.record(loop, "threads", why_not)
            return False
        chunks = choose_chunks(b, loop, roles)
        remarks.record(loop, "threads", chunks.why_not)
        if chunks.why_not:
            return False
        least = MANY_CHUNKS if chunks.has_inner_threads else 2
        # A single chunk costs a call and its sums. Where that could show, the loop stays as well.
        may_show = chunks.has_large_sums or chunks.has_inner_threads or is_repeated(loop)
        whole: list[ir.Operation] = []
        in_chunks = functools.partial(self._in_chunks, loop, roles, chunks, segments)

        def unchanged() -> list[ir.Value]:
            whole.append(b.clone(loop, {}))
            return walk.results(whole[0])

        with b.before(loop):
            if chunks.wanted.low >= least or not may_show:
                results = in_chunks()
            else:
                pays = b.compare("ge", chunks.wanted.value(b), least)
                results = control.branch(b, pays, in_chunks, unchanged)
        for copy in whole if chunks.has_inner_threads else ():
            pairs = zip(*(walk.find(walk.body(x), "scf.for") for x in (loop, copy)), strict=True)
            for old, new in pairs:
                same = zip(walk.results(old), walk.results(new), strict=True)
                self._in_arguments.update([y for x, y in same if x in self._in_arguments])
            self._visit_inside(copy)
        b.replace(loop, results)
        return True

    def _in_chunks(
        self, loop: ir.Operation, roles: Sequence[Role], chunks: Chunks, segments: Segments | None
    ) -> list[ir.Value]:
        b, ix = self._b, self._b.index
        lower, upper, step = map(ix.fold, control.controls(loop))
        trips = ix.trip_count(lower, upper, step)
        count, size = chunks.count_and_size(b, trips)
        if segments:
            may_split = segments.are_disjoint(b, lower, trips)
            count = ix.select(may_split, count, ix.min(count, 1))
            size = ix.select(may_split, size, trips)
        sums = PrivateSums(b, roles, walk.operands(loop)[3:])

        def run_chunk(chunk: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            done = ix.mul(chunk, size)
            divides = isinstance(trips, int) and isinstance(size, int) and not trips % size
            length = size if divides or is_(size, 1) else ix.min(size, ix.sub(trips, done))
            first = ix.add(lower, ix.mul(done, step, exact=False), exact=False)
            end = ix.add(first, ix.mul(length, step, exact=False), exact=False)
            given = [ix.value(first), ix.value(end), ix.value(step), *sums.starts(carried)]
            inner = b.clone(loop, {})
            for number, value in enumerate(given):
                inner.operands[number] = value
            return sums.store(chunk, walk.results(inner), carried)

        stacks, suits_kernels = sums.stacks(count), chunks.suits_kernels(b)
        if b.known(suits_kernels) in (None, True):
            # A task that runs alone has the threads for its kernels. The chunks stay the same.
            are_few = ix.compare("lt", count, _CHUNKS_PER_THREAD * self._threads)
            at_once = ix.select(b.both(suits_kernels, are_few), 1, ix.max(count, 1))
            stacks = control.loop(
                b,
                (0, count, at_once),
                stacks,
                lambda k, carried: _tasks(b, k, ix.add(k, at_once), carried, run_chunk),
            )
        else:
            stacks = _tasks(b, 0, count, stacks, run_chunk)
        in_arguments = [k for k, x in enumerate(walk.results(loop)) if x in self._in_arguments]
        return sums.join(count, stacks, in_arguments)


def split_loops(function: ir.Operation, threads: int) -> None:
    code = walk.ops(walk.body(function))
    with Builder(walk.body(function), function.location) as b:
        _Splitter(b, function, threads).visit(code)
