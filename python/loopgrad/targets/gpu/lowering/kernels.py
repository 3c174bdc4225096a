"""Lowering one kernel for the threads of a block."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL, F32, F64
from loopgrad.ir import control, generic, walk
from loopgrad.ir.index import Index
from loopgrad.ir.sched.kernel import reduction_kind
from loopgrad.ir.types import element_of
from loopgrad.schedule.products import any_product
from loopgrad.targets.device.bodies import Body, repeat
from loopgrad.targets.gpu.lowering import staging
from loopgrad.targets.gpu.lowering.memory import Block, lane, pack
from loopgrad.targets.gpu.lowering.points import Axis, Copy, Points, alignment_of
from loopgrad.targets.gpu.plans.meaning import RADIX, Blocking

Values = list[ir.Value]
_SLOT_BYTES = 8
_MOST_PLAIN_TERMS = 16
"""A thread that adds more terms to a float32 sum also keeps track of their rounding errors."""
_BLOCK_TERMS = 256
"""A product has no arithmetic to spare for that. It adds up blocks of this many terms instead."""


class Sum(NamedTuple):
    """One of a thread's running totals. It may be a vector of them."""

    op: ir.Operation
    copy: Copy
    is_packed: bool
    is_compensated: bool = False
    """Whether a second value, after all the totals, adds up its rounding errors."""


class KernelLowering:
    def __init__(self, body: Body, blocking: Blocking, block: Block) -> None:
        self.b, self.body, self.blocking, self.block = body.b, body, blocking, block
        self.plan, ix = body.plan, body.b.index
        # In a task with wider kernels, the spare threads must still reach this one's barriers.
        self._is_active = ix.compare("lt", block.thread, blocking.thread_count)
        is_whole = block.threads == blocking.thread_count
        self.thread = (
            block.thread if is_whole else ix.remainder(block.thread, blocking.thread_count)
        )

    # Which thread has which points.

    def _numbers(self, number: Index) -> dict[int, Index]:
        """A thread's number along each dimension. Neighbours differ along the vector dimension."""
        ix, counts, found = self.b.index, self.blocking.threads, dict[int, Index]()
        for d in sorted(reversed(self.plan.order), key=lambda d: d != self.plan.vector):
            found[d] = ix.remainder(number, counts[d]) if counts[d] > 1 else 0
            number = ix.divide(number, counts[d])
        return found

    @functools.cached_property
    def numbers(self) -> dict[int, Index]:
        return self._numbers(self.thread)

    def axis(self, d: int, start: Index) -> Axis:
        width, threads = self.blocking.widths[d], self.blocking.threads[d]
        offsets = [
            u * threads * width + k for u in range(self.plan.unroll[d]) for k in range(width)
        ]
        return Axis(start, self.b.index.mul(self.numbers[d], width), offsets, self.body.is_even(d))

    # Sums.

    def _has_long_sums(self) -> bool:
        """Whether to compensate sums."""
        shape = self.body.shape
        is_known = all(shape.extents[d] is not None for d in shape.reduced)
        is_short = shape.size(shape.reduced) <= _MOST_PLAIN_TERMS * self.blocking.partials
        return not (is_known and is_short) and any_product(shape) is None

    def sums(self, points: Points) -> list[Sum]:
        found, is_long = [], self._has_long_sums()
        for op in self.body.sums:
            moving = self.body.dimensions(op.result)
            is_packed = points.is_packed(op.operands[0]) and points.vector in moving
            is_packed &= reduction_kind(op) == "add" and element_of(op.result) in (F32, F64)
            is_compensated = (
                is_long and reduction_kind(op) == "add" and element_of(op.result) == F32
            )
            copies = points.copies(moving, by_vectors=is_packed)
            found += [Sum(op, x, is_packed, is_compensated) for x in copies]
        return found

    def _with_term(self, points: Points, total: Sum, value: ir.Value, along: Copy) -> ir.Value:
        b, term, kind = self.b, total.op.operands[0], reduction_kind(total.op)
        get, copy = points.packed if total.is_packed else points.scalar, {**total.copy, **along}
        factors = walk.definer(term, "arith.mulf") if term in self.body.code else None
        if kind == "add" and factors is not None:
            return b.value("math.fma", [*(get(x, copy) for x in walk.operands(factors)), value])
        return generic.combine(b, kind, value, get(term, copy))

    def step(self, points: Points, sums: Sequence[Sum], values: Values) -> Values:
        """Add the terms that a thread has at once.

        A rounding error is found as in Fast2Sum. The next addition does not wait for it.
        """
        b, values = self.b, values.copy()
        for along in points.copies(self.body.shape.reduced):
            errors = iter(range(len(sums), len(values)))
            for k, total in enumerate(sums):
                old = values[k]
                new = self._with_term(points, total, old, along)
                values[k] = b.select(points.is_inside(along), new, old)
                if total.is_compensated:
                    lost = self._with_term(points, total, b.value("arith.subf", [old, new]), along)
                    n = next(errors)
                    error = generic.combine(b, "add", values[n], lost)
                    values[n] = b.select(points.is_inside(along), error, values[n])
        return values

    def _corrected(self, total: ir.Value, error: ir.Value) -> ir.Value:
        """The error of a total that is not finite is not finite either, and is left out."""
        b = self.b
        is_finite = b.compare("lt", b.value("math.absf", [error]), math.inf)
        return b.select(is_finite, b.arith("addf", total, error), total)

    def _own_totals(self, points: Points) -> tuple[list[Sum], Values]:
        """The thread's share of each sum, as scalars."""
        b, neutral, running = self.b, self.body.neutral, self.sums(points)
        inits = [
            pack(b, [neutral(x.op)] * points.lanes) if x.is_packed else neutral(x.op)
            for x in (*running, *(x for x in running if x.is_compensated))
        ]
        found = self._reduce(points, running, inits)
        sums, values, errors = list[Sum](), Values(), iter(found[len(running) :])
        for total, value in zip(running, found, strict=False):
            parts = [value, next(errors)] if total.is_compensated else [value]
            for k in range(points.lanes if total.is_packed else 1):
                moved = {points.vector: total.copy[points.vector] + k} if k else {}
                sums.append(Sum(total.op, {**total.copy, **moved}, False))
                own = [lane(b, x, k) if total.is_packed else x for x in parts]
                values.append(self._corrected(*own) if total.is_compensated else own[0])
        return sums, values

    def _nest(
        self,
        dimensions: Sequence[int],
        bounds: Callable[[int], Sequence[Index]],
        values: Values,
        inside: Callable[[dict[int, Index], Values], Values],
        at: Mapping[int, Index] = {},
    ) -> Values:
        if not dimensions:
            return inside(dict(at), values)
        d, *rest = dimensions
        return repeat(
            self.b,
            bounds(d),
            values,
            lambda k, x: self._nest(rest, bounds, x, inside, {**at, d: k}),
        )

    def _reduce(self, points: Points, sums: Sequence[Sum], inits: Values) -> Values:
        ix, body, groups = self.b.index, self.body, self.blocking.groups
        reduced = self.plan.order[body.work.rank :]
        serial = [d for d in reduced if d not in self.blocking.across]
        tiles, cut = self._blocks_of_product(sums)

        def tile(starts: dict[int, Index], values: Values) -> Values:
            axes = {d: self.axis(d, starts[d]) for d in reduced}
            staging.fill(points.inner(axes), self.thread)

            def bounds(d: int) -> Sequence[Index]:
                size = tiles[d]
                is_whole = body.is_even(d) or size != self.plan.tiles[d]
                left = size if is_whole else ix.min(ix.sub(body.extents[d], starts[d]), size)
                return 0, left, groups[d]

            def terms(at: dict[int, Index], values: Values) -> Values:
                moved = {
                    d: axes[d]._replace(
                        own=ix.add(axes[d].own, k),
                        is_inside=groups[d] == 1
                        or (isinstance(n := body.extents[d], int) and not n % groups[d]),
                    )
                    for d, k in at.items()
                }
                return self.step(points.inner(axes | moved), sums, values)

            return self._nest(serial, bounds, values, terms)

        def whole(d: int) -> Sequence[Index]:
            return 0, body.extents[d], tiles[d]

        if cut is None:
            return self._nest(reduced, whole, inits, tile)
        along, size = cut
        level = reduced.index(along)

        def block(starts: dict[int, Index], totals: Values) -> Values:
            end = ix.min(ix.add(starts[along], size), body.extents[along])
            part = starts[along], end, tiles[along]
            found = self._nest(
                reduced[level:], lambda d: part if d == along else whole(d), inits, tile, starts
            )
            return [self.b.value("arith.addf", pair) for pair in zip(totals, found, strict=True)]

        blocks = 0, body.extents[along], size
        return self._nest(
            reduced[: level + 1], lambda d: blocks if d == along else whole(d), inits, block
        )

    def _blocks_of_product(
        self, sums: Sequence[Sum]
    ) -> tuple[Sequence[int], tuple[int, int] | None]:
        """The tiles to step by, and how to cut the sums of a long float32 product into blocks."""
        shape, blocking, tiles = self.body.shape, self.blocking, list(self.plan.tiles)
        kinds = {(reduction_kind(x.op), element_of(x.op.result)) for x in sums}
        if kinds != {("add", F32)} or any_product(shape) is None:
            return tiles, None
        if not blocking.staged:  # A tile is then just a range of steps, and may exceed a block.
            for d in set(shape.reduced) - set(blocking.across):
                tiles[d] = blocking.groups[d]
        terms = max(1, math.prod(tiles[d] for d in shape.reduced) // blocking.partials)
        cut = self.body.block_of_sum(tiles, max(1, _BLOCK_TERMS // terms))
        return (self.plan.tiles if cut is None else tiles), cut

    def _join(self, sums: Sequence[Sum], values: Values) -> tuple[ir.Value, Callable[[], Values]]:
        """Combine the threads' partial sums in a tree.

        Returns whether this thread has the result, and the code that gives it.
        """
        b, ix, blocking, shared = self.b, self.b.index, self.blocking, self.block.shared
        rank: Index = 0
        result: Index = 0
        for d in sorted(self.numbers, key=lambda d: d == self.plan.vector):
            if d in blocking.across:
                rank = ix.add(ix.mul(rank, blocking.threads[d]), self.numbers[d])
            else:
                result = ix.add(ix.mul(result, blocking.threads[d]), self.numbers[d])
        row, count = blocking.thread_count // blocking.partials * _SLOT_BYTES, blocking.partials
        own = ix.add(ix.add(ix.mul(rank, row), ix.mul(result, _SLOT_BYTES)), blocking.staged_bytes)

        def write(start: int, given: Values, count: int) -> None:
            for k, value in enumerate(given):
                shared.store(value, ix.add(own, start + k * count * row))

        def read(start: int, count: int, step: int) -> Values:
            def total(k: int, op: ir.Operation) -> ir.Value:
                places = (ix.add(own, start + (k * count + j) * row) for j in range(0, count, step))
                found = [shared.load(place, element_of(op.result)) for place in places]
                while len(found) > 1:
                    pairs = zip(found[::2], found[1::2], strict=True)
                    found = [generic.combine(b, reduction_kind(op), *pair) for pair in pairs]
                return found[0]

            return [total(k, each.op) for k, each in enumerate(sums)]

        start = 0
        self.block.barrier()
        write(start, values, count)
        self.block.barrier()
        while count > RADIX:
            fewer, following = count // RADIX, start + len(sums) * count * row
            control.branch(
                b,
                ix.compare("lt", rank, fewer),
                lambda: write(following, read(start, count, fewer), fewer),  # noqa: B023
            )
            self.block.barrier()
            start, count = following, fewer
        return ix.compare("eq", rank, 0), lambda: read(start, count, 1)

    # Results.

    def _finish(self, points: Points, sums: Sequence[Sum], values: Values) -> None:
        b, body, heap, kept = self.b, self.body, self.block.heap, self.body.shape.kept
        for (op, copy, *_), value in zip(sums, values, strict=True):
            start = points.scalar(op.operands[1], copy)
            points.known[points.key(op.result, copy)] = generic.combine(
                b, reduction_kind(op), start, value
            )
        # An output may share its memory with an input, so all are computed before any is written.
        writes: list[tuple[Copy, Callable[[], None]]] = []
        for value, place in body.outputs:
            is_packed = points.vector in kept and points.has_vectors(place)
            alignment = alignment_of(place, points.vector, points.lanes) if is_packed else 1
            for copy in points.copies(kept, by_vectors=is_packed):
                found = (points.packed if is_packed else points.scalar)(value, copy)
                address = place.at(b, {d: points.position(d, copy) for d in kept})
                writes.append((copy, functools.partial(heap.store, found, address, alignment)))
        for op in body.code.values():
            if op.name == "memref.atomic_rmw":
                writes += [(copy, self._scatter(points, op, copy)) for copy in points.copies(kept)]
        for copy, write in writes:
            control.branch(b, points.is_inside(copy), write)

    def _scatter(self, points: Points, op: ir.Operation, copy: Copy) -> Callable[[], None]:
        term, view, *indices = walk.operands(op)
        value, address = points.scalar(term, copy), points.address(view, indices, copy)

        def add() -> None:
            target = self.block.heap.view(address, value.type)
            self.b.op(op.name, [value, target], [value.type], {"kind": op.attributes["kind"]})

        return add

    def _tile(self, number: Index) -> None:
        b, body = self.b, self.body
        axes = {d: self.axis(d, start) for d, start in body.tile_at(number).items()}
        points = Points(body, self.blocking, self.block, axes)
        sums, values = list[Sum](), Values()
        if body.sums:
            sums, values = self._own_totals(points)
        elif not body.shape.reduced:
            staging.fill(points, self.thread)
        totals: Callable[[], Values]
        is_chosen, totals = b.constant(True, BOOL), values.copy
        if self.blocking.partials > 1:
            is_chosen, totals = self._join(sums, values)
        is_chosen = b.both(is_chosen, self._is_active) if self.blocking.has_barriers else is_chosen
        control.branch(b, is_chosen, lambda: self._finish(points.inner({}), sums, totals()))

    def run(self, number: Index | None) -> None:
        """Emit the tile with this number, or without one a loop over all tiles."""
        b, body = self.b, self.body
        _ = self.numbers  # They are computed here, where all later code can see them.

        def tiles() -> None:
            if number is not None:
                return self._tile(number)
            count = b.index.product(map(body.tile_count, body.shape.kept))
            repeat(b, (0, count, 1), [], lambda k, _: self._tile(k))

        is_all = b.constant(self.blocking.has_barriers, BOOL)
        control.branch(b, b.either(is_all, self._is_active), tiles)
