"""How many chunks a loop is cut into. Only sizes decide, so no result depends on threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.loops.dependence.partials import Role
from loopgrad.loops.parallel.amounts import Amount
from loopgrad.loops.parallel.work import CHUNK_WORK, MANY_CHUNKS, Estimate

_MAX_CHUNKS = 128
_GROUP, _VECTOR = 32, 8  # The most iterations that vector lanes run at once, and those of a vector.

# What a loop whose length depends on data counts as. A chunk too many costs little, unless it has
# large sums of its own, or the loop is run again and again.
_HIGH_GUESS, _MIDDLE_GUESS, _LOW_GUESS = 1024, 16, 8
_SMALL_SUMS = 256  # In elements.

# Each element of a private sum is filled, stored and combined, so a chunk needs this much work for
# it. Beyond that the chunks grow as the work's root, and so their sums' share of the time falls.
_WORK_PER_ELEMENT = 64
_ROOT_WORK_PER_ELEMENT = 16
_STACK_BYTES, _LEAST_ROWS = 16 << 20, 4  # The sums' stacks may have this size, or this many rows.


class Chunks(NamedTuple):
    estimate: Estimate
    wanted: Amount
    """How many are worth having. The loop is better left whole if this is below 2."""
    has_large_sums: bool
    has_inner_threads: bool
    why_not: str

    def count_and_size(self, b: Builder, trips: Index) -> tuple[Index, Index]:
        """All chunks but the last have this many iterations."""
        ix, wanted = b.index, self.wanted.at_least(1).index(b)
        odd = ix.remainder(wanted, 2)
        even = ix.sub(wanted, odd) if self.has_large_sums else ix.add(wanted, odd)
        even = ix.select(ix.compare("gt", wanted, 1), even, 1)
        size = ix.max(ix.ceil_divide(trips, ix.assume(even, 1, _MAX_CHUNKS)), 1)
        if self.estimate.has_vectors:  # A long loop may get the lanes all the same.
            unit = ix.select(ix.compare("ge", trips, 2 * MANY_CHUNKS * _GROUP), _GROUP, 1)
        else:
            short = ix.select(ix.compare("gt", trips, _VECTOR), _VECTOR, 1)
            unit = ix.select(ix.compare("ge", trips, 2 * _GROUP), _GROUP, short)
        size = ix.mul(ix.ceil_divide(size, unit), unit)
        return ix.assume(ix.ceil_divide(trips, size), 0, ix.range(even)[1]), size

    def suits_kernels(self, b: Builder) -> ir.Value:
        """Whether most of the work is in kernels that could use the threads themselves."""
        excess = self.estimate.in_kernels * 2 - self.estimate.total
        if not self.estimate.in_kernels.high or excess.high < 0 or excess.low >= 0:
            return b.constant(self.estimate.in_kernels.high > 0 and excess.low >= 0, BOOL)
        return b.compare("ge", excess.value(b), 0)


def is_repeated(loop: ir.Operation) -> bool:
    """Whether one call may run a loop many times."""
    around = [loop, *walk.enclosing(loop)]
    in_loop = any(op.name in control.LOOPS for op in around[1:])
    return in_loop or walk.visibility(around[-1].parent.operation) == "private"


def choose_chunks(b: Builder, loop: ir.Operation, roles: Sequence[Role]) -> Chunks:
    pairs = zip(walk.operands(loop)[3:], roles, strict=True)
    sums = [x for x, role in pairs if role.kind != "disjoint" and is_tensor(x)]
    has_large_sums = sum(info(x).size(unknown=_SMALL_SUMS + 1) for x in sums) > _SMALL_SUMS
    guess = _LOW_GUESS if has_large_sums else _MIDDLE_GUESS if is_repeated(loop) else _HIGH_GUESS
    estimate = Estimate(b, loop, guess)
    trips, work = estimate.trips, estimate.total
    most = work / CHUNK_WORK
    # Chunks grow with the work, since it may well be less than it seems.
    wanted = most.at_most(most.root() * 2).at_most(trips).at_most(_MAX_CHUNKS)
    if not estimate.has_vectors:
        wanted = wanted.at_most(((trips + (_GROUP - 1)) / _GROUP).at_least(2))
    why_not = "it has too little work" if wanted.high < 2 else ""
    if has_large_sums:
        sizes = [(estimate.size(x), element_of(x).itemsize) for x in sums]
        ratio = work / sum((n for n, _ in sizes), start=Amount.of(0))
        rows = Amount.of(_STACK_BYTES) / sum((n * each for n, each in sizes), start=Amount.of(0))
        wanted = wanted.at_most(ratio / _WORK_PER_ELEMENT).at_most(rows.at_least(_LEAST_ROWS))
        wanted = wanted.at_most((ratio / _ROOT_WORK_PER_ELEMENT).root())
        if wanted.high < 2 and not why_not:
            why_not = "a copy of its sums for each thread would cost more than it saves"
    has_inner_threads = 2 * estimate.shared >= estimate.iteration.low > 0
    if has_inner_threads and wanted.high < MANY_CHUNKS and not why_not:
        why_not = "the threads are better used inside its iterations"
    return Chunks(estimate, wanted, has_large_sums, has_inner_threads, why_not)
