"""Turning a small product in each iteration of a loop into one large product outside it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.fusion import sums
from loopgrad.fusion.buffering import buffer_sums
from loopgrad.ir import control, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.ops import layout
from loopgrad.transforms.normalize import require_normal_form

_MAX_BYTES = 256 << 20  # The most extra memory that batching one product may take.
_MAX_GROWTH = 8  # If only the run knows the trips: how many times the memory of the rows it reads.


class _Loop:
    """A counted loop with a constant start and step, and its values stacked over the iterations.

    Where `backward` is true, the last iteration comes first in a stack.
    """

    def __init__(self, b: Builder, op: ir.Operation, trips: Index) -> None:
        self.b, self.op, self.trips, self.block = b, op, trips, walk.body(op)
        self._first, _, self._step = (int(b.known(n) or 0) for n in control.controls(op))
        self._batchable: dict[ir.Value, bool] = {}
        self._stacked: dict[tuple[ir.Value, bool], sums.Stacked] = {}
        self._recorded: list[tuple[ir.Value, ir.Value, ir.Value]] = []

    def varies(self, value: Index) -> bool:
        return not isinstance(value, int) and walk.block_of(value) == self.block

    def _linear(self, value: Index) -> tuple[int, Index] | None:
        """An index as `slope * iteration + start`."""
        ix = self.b.index
        value = ix.fold(value)
        if isinstance(value, int) or not (isinstance(self.trips, int) or self.varies(value)):
            return 0, value
        if value == self.block.arguments[0]:
            return self._step, self._first
        op = walk.definer(value)
        if op is None or op.name not in ("arith.addi", "arith.subi", "arith.muli"):
            return None
        left, right = map(self._linear, walk.operands(op))
        if left is None or right is None:
            return None
        with self.b.before(self.op):
            if op.name == "arith.muli":
                (slope, start), (other, factor) = (right, left) if right[0] else (left, right)
                if other or not isinstance(factor, int):
                    return None
                return slope * factor, ix.mul(start, factor, exact=False)
            if op.name == "arith.addi":
                return left[0] + right[0], ix.add(left[1], right[1], exact=False)
            return left[0] - right[0], ix.sub(left[1], right[1], exact=False)

    def _is_unchecked(self, op: ir.Operation) -> bool:
        """Whether no check comes before an op, so that it is valid in every iteration."""
        earlier = itertools.takewhile(lambda each: each != op, walk.ops(self.block))
        return not any(map(traits.may_raise, earlier))

    def _row_bytes(self, value: ir.Value) -> int:
        """The bytes of the rows that a batchable value is computed from, in each iteration."""
        if self._row_slice(value):
            return info(value).bytes()
        moving = filter(self.varies, walk.operands(walk.definer(value)))
        return sum(self._row_bytes(x) for x in moving if self.is_batchable(x))

    def can_keep(self, size: int, sources: Sequence[ir.Value]) -> bool:
        """Whether to spend so many bytes on each iteration, for a product of these values."""
        if isinstance(self.trips, int):
            return self.trips * size <= _MAX_BYTES
        return size <= _MAX_GROWTH * sum(map(self._row_bytes, filter(self.is_batchable, sources)))

    def _row_slice(self, value: ir.Value) -> tuple[ir.Operation, int, int, Index] | None:
        """For a slice that takes one row of an invariant tensor per iteration.

        Returns its op, the axis, and the row's index as a slope and a start.
        """
        op = walk.definer(value, "tensor.extract_slice")
        if op is None or self.varies(op.operands[0]) or not info(value).is_static:
            return None
        window = tensor.window_of(op)
        moving = [k for k, part in enumerate(window) if not isinstance(part.start, int)]
        if len(moving) != 1 or len(op.operands) != 2 or window[moving[0]].size is not None:
            return None
        line, size = self._linear(window[moving[0]].start), info(op.operands[0]).shape[moving[0]]
        if not line or not line[0]:
            return None
        if not isinstance(self.trips, int):
            inside = self._is_unchecked(op)
        elif size is None or not isinstance(line[1], int):
            inside = False
        else:
            inside = all(0 <= line[0] * k + line[1] < size for k in (0, self.trips - 1))
        return (op, moving[0], *line) if inside else None

    def is_batchable(self, value: ir.Value) -> bool:
        """Whether a varying value can be computed for all iterations before the loop."""
        if value not in self._batchable:
            op = walk.definer(value, "linalg.generic")
            found = self._row_slice(value) is not None
            if op is not None and all(info(x).is_static for x in walk.operands(op)):
                parsed = generic.parse(self.b, op)
                work = parsed.generic
                moving = [x for x, _ in work.inputs if self.varies(x)]
                found = (
                    bool(moving)
                    and not parsed.gathers
                    and (work.init is None or tensor.known_element(self.b, work.init) == 0)
                    and work.kind in (None, "add")
                    and all(map(self.is_batchable, moving))
                    and self.can_keep(info(value).bytes(), moving)
                )
            self._batchable[value] = found
        return self._batchable[value]

    def runs_backward(self, values: Sequence[ir.Value]) -> bool:
        """Whether the first tensor that one of these values comes from is read last row first."""
        for value in filter(self.varies, values):
            if rows := self._row_slice(value):
                return rows[2] < 0
            if self.is_batchable(value):
                return self.runs_backward(walk.operands(walk.definer(value))[:-1])
        return False

    def position(self, backward: bool) -> Index:
        ix = self.b.index
        count = ix.divide(ix.sub(self.block.arguments[0], self._first), self._step)
        return ix.sub(ix.sub(self.trips, 1), count) if backward else count

    def stacked(self, value: ir.Value, backward: bool) -> sums.Stacked:
        """A value at all iterations. If it is not batchable, the loop records it; see `finish`."""
        if (value, backward) not in self._stacked:
            make = self._compute if self.is_batchable(value) else self._record
            self._stacked[value, backward] = make(value, backward)
        return self._stacked[value, backward]

    def _compute(self, value: ir.Value, backward: bool) -> sums.Stacked:
        b, rows = self.b, self._row_slice(value)
        if rows is None:
            op = value.owner.operation
            work = self.batch(generic.parse(b, op).generic, 0, backward)
            with b.at(ir.InsertionPoint(self.op)):
                b.location = op.location
                return generic.emit(b, replace(work, init=None)), 0
        op, axis, slope, start = rows
        window, ix = tensor.window_of(op), b.index
        with b.before(self.op):
            if backward:
                slope, start = -slope, ix.add(start, ix.mul(ix.sub(self.trips, 1), slope))
            every = tensor.replace_axis(window, axis, tensor.Range(start, self.trips, slope))
            found = tensor.extract_slice(b, op.operands[0], every)
        return found, len(tensor.window_extents(window[:axis]))

    def _record(self, value: ir.Value, backward: bool) -> sums.Stacked:
        b, sizes = self.b, tensor.extents(self.b, value)
        with b.before(self.op):
            start = tensor.empty(b, [self.trips, *sizes], element_of(value))
        stack = self.block.add_argument(start.type, b.location)
        with b.after(value):
            window = (tensor.Range(self.position(backward)), *tensor.whole(sizes))
            written = layout.write(b, stack, window, value)
        self._recorded.append((start, written, b.placeholder(start.type)))
        return self._recorded[-1][2], 0

    def batch(self, work: generic.Generic, at: int, backward: bool) -> generic.Generic:
        """A generic over all iterations, which become its dimension `at`."""
        return sums.batched(
            work, at, self.trips, lambda x: self.stacked(x, backward) if self.varies(x) else None
        )

    def finish(self) -> None:
        """Make the loop carry the stacks that it records."""
        if self._recorded:
            starts, written, placeholders = zip(*self._recorded, strict=True)
            self.op, results = control.extend(self.b, self.op, starts, [written])
            for placeholder, result in zip(placeholders, results, strict=True):
                placeholder.replace_all_uses_with(result)


def _hoist_products(loop: _Loop) -> None:
    """Compute before the loop each product of an invariant matrix and a batchable value."""
    b = loop.b
    for op in walk.ops(loop.block):
        if op.name != "linalg.generic" or not generic.reduced_dimensions(op):
            continue
        *values, _ = walk.operands(op)
        matrix = any(not loop.varies(x) and info(x).size() >= sums.MIN_ELEMENTS for x in values)
        if matrix and info(op.result).shape and loop.is_batchable(op.result):
            backward = loop.runs_backward(values)
            every, _ = loop.stacked(op.result, backward)
            with b.before(op):
                sizes = tensor.extents(b, op.result)
                window = (tensor.Range(loop.position(backward)), *tensor.whole(sizes))
                b.replace(op, [tensor.extract_slice(b, every, window)])


def _additions(loop: _Loop, number: int) -> list[tuple[ir.Operation, int]]:
    """The generics that a carried sum passes through, each with the operand that is the sum.

    Empty unless nothing else in the loop reads the sum.
    """
    chain: list[tuple[ir.Operation, int]] = []
    total = loop.block.arguments[number + 1]
    while len(users := walk.uses(total)) == 1:
        op, position = users[0]
        if op == walk.terminator(loop.block):
            return chain if position == number else []
        if op.block != loop.block or not sums.adds_to(loop.b, op, total):
            break
        chain.append((op, position))
        total = op.result
    return []


def _term(loop: _Loop, op: ir.Operation, position: int) -> generic.Generic | None:
    """What a generic adds to a sum, if that is a product whose factors are worth stacking."""
    if (work := sums.term(loop.b, op, position, loop.varies)) is None:
        return None
    moving = [value for value, _ in work.inputs if loop.varies(value)]
    return work if loop.can_keep(sum(info(x).bytes() for x in moving), moving) else None


def _sink_sums(loop: _Loop) -> None:
    """Compute after the loop each sum of products that the loop only adds to."""
    b, sunk = loop.b, []
    for number, result in enumerate(walk.results(loop.op)):
        for op, position in _additions(loop, number) if is_tensor(result) else ():
            if work := _term(loop, op, position):
                backward = loop.runs_backward([value for value, _ in work.inputs])
                batched = loop.batch(work, work.rank, backward)
                sunk.append((number, op.location, replace(batched, reductions=work.reductions + 1)))
                # The op stays, dead: the product's body is still to be copied from it.
                op.result.replace_all_uses_with(op.operands[position])
    # The products read the recorded stacks through placeholders, so they come before `finish`.
    for number, location, work in sunk:
        total = loop.op.results[number]
        users = walk.uses(total)
        with b.after(total):
            b.location = location
            added = generic.emit(b, replace(work, kind="add", init=total))
        for user, position in users:
            user.operands[position] = added
    loop.finish()


def _loops(block: ir.Block) -> list[ir.Operation]:
    """The counted loops under a block, inner ones first."""
    return [op for op in walk.find(block, "scf.for")[::-1] if not marks.is_over_tiles(op)]


def _follows_arguments(value: ir.Value) -> bool:
    """Whether an integer is computed from constants and the extents of arguments alone."""
    if (op := walk.definer(value)) is None:
        return False
    if op.name == "tensor.dim":
        source = op.operands[0]
        return walk.definer(source) is None and source.owner.owner.operation.name == "func.func"
    return traits.is_arithmetic(op.name) and all(map(_follows_arguments, walk.operands(op)))


def _trips(b: Builder, op: ir.Operation) -> Index | None:
    """The trip count of a loop over a constant range, or along an argument.

    Any other count may be one that a budget has chosen, with no room for more stacks.
    """
    if (trips := control.static_trips(op)) is not None:
        return trips if trips > 1 else None
    first, end, step = control.controls(op)
    if b.known(first) is None or b.known(step) != 1 or not _follows_arguments(end):
        return None
    with b.before(op):
        return b.index.trip_count(first, end, 1)


class BatchProducts(Pass):
    """Replace a matrix product in each iteration of a counted loop by one product outside it.

    A product of an invariant matrix and rows that do not depend on the carry, such as an input
    projection, moves in front of the loop. A sum of products that the loop only adds to, such as a
    weight gradient, moves behind it. Where the factors of all iterations cannot be kept, as under a
    budget or in a while loop, those of a few iterations wait in buffers for one product.
    """

    name = "batch-products"

    def run(self, module: ir.Operation) -> None:
        require_normal_form(module)
        super().run(module)
        for function in structured_functions(module):
            every = walk.find(walk.body(function), *control.LOOPS)
            loops = [op for op in every if not marks.is_over_tiles(op)]
            with Builder(walk.body(function), function.location) as b:
                for block in [block for op in loops for block in walk.blocks(op)]:
                    buffer_sums(b, block)

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        for op in _loops(walk.body(function)):
            if (trips := _trips(b, op)) is not None:
                loop = _Loop(b, op, trips)
                _hoist_products(loop)
                _sink_sums(loop)
