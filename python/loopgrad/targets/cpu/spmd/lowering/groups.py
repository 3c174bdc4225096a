"""Lowering an independent loop to groups of iterations that run in step, with masks.

There is one copy of the body. Its vectors may be several registers wide, which keeps so many
independent chains of operations in flight. The last group is masked.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.dtypes import BOOL, F32, F64
from loopgrad.ir import control, marks, walk
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, info, integers_attr, scalar_type, vector_type
from loopgrad.loops.dependence import partials
from loopgrad.targets.common.compensation import Compensated
from loopgrad.targets.cpu.lowering import subscripts
from loopgrad.targets.cpu.lowering.accesses import shuffle
from loopgrad.targets.cpu.lowering.lanes import Linear
from loopgrad.targets.cpu.spmd.analysis import buffers
from loopgrad.targets.cpu.spmd.analysis.divergence import Divergence, Unsupported, is_data
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.spmd.lowering.control import ControlLowering, data_in
from loopgrad.targets.cpu.spmd.lowering.occupancy import Occupancy
from loopgrad.targets.cpu.spmd.lowering.sums import may_overflow

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering

_Values = list[ir.Value]

_BACK_OFF = 4  # Each stretch of scalar code is so many times as long as the one before.


def _scalar_roles(facts: Divergence) -> list[partials.Role]:
    """The roles of the carried scalars, numbered among themselves."""
    numbers = [k for k, value in enumerate(walk.results(facts.loop)) if is_data(value)]
    roles = (facts.roles[k] for k in numbers)
    return [x if x.leader is None else x._replace(leader=numbers.index(x.leader)) for x in roles]


class _Groups(ControlLowering):
    def _across_lanes(self, roles: list[partials.Role], vectors: _Values) -> _Values:
        """Combine the lanes' partial results, by halves."""
        b, width = self.b, self.width
        while vectors and (width := width // 2):
            halves = ([shuffle(b, x, x, range(k, k + width)) for x in vectors] for k in (0, width))
            vectors = partials.combine(b, roles, *halves)
        first = {"static_position": integers_attr([0])}
        return [b.value("vector.extract", [x], scalar_type(element_of(x)), first) for x in vectors]

    def _run_group(self, first: Linear, totals: _Values) -> _Values:
        """One group, under `mask`. `first` is its counter."""
        block = walk.body(loop := self.facts.loop)
        counter, *carried = walk.arguments(block)
        self.define(counter, first)
        self.bind(carried, totals)
        if subscripts.is_segment(loop):
            start = self.items.index(first._replace(per_lane=0))
            subscripts.prefetch_segments(self.outer, loop, start)
        for rows in self.own_rows:
            rows.read([*map(self.early, rows.copy.buffer.row)], self.mask)
        found = self.body(block, self.mask, carried, diverges=False)
        self.memory.flush()
        if loop in self.facts.failing:
            self.failures.report(self.outer.runtime)
        for rows in self.own_rows:  # After a failure, the copies may hold anything.
            rows.write()
        return self.blend(self.mask, found, totals)

    def run(self, lower: Index, trips: Index, step: int, inits: _Values) -> _Values:
        """Returns the number of iterations that have run, and then the scalar results.

        If a sum may have overflowed in the lanes, and the loop can start again, none has run.
        """
        b, items, width, roles = self.b, self.items, self.width, _scalar_roles(self.facts)
        starts = [items.value(partials.start(b, *x), width) for x in zip(roles, inits, strict=True)]
        # Terms that cancel in the loop's order may not within a lane, so sums keep their errors.
        # Those are carried after the totals.
        sums = [
            k for k, x in enumerate(inits) if roles[k].kind == "add" and element_of(x) in (F32, F64)
        ]

        def group(done: ir.Value, totals: _Values) -> _Values:
            if isinstance(trips, int) and trips % width == 0:
                self.mask = b.constant(True, vector_type(width, BOOL))
            elif self.library.hardware.vector_bytes == 64:  # Masks have registers of their own.
                self.mask = masks.leading(b, b.index.value(b.index.sub(trips, done)), width)
            else:
                left = items.value(b.index.value(b.index.sub(trips, done)), width)
                self.mask = b.compare("lt", items.lane_numbers(width), left)
            first = items.linear(lower).plus(items.linear(done), step)
            given = [starts[k] if k in sums else x for k, x in enumerate(totals[: len(starts)])]
            found, errors = self._run_group(first._replace(per_lane=step), given), []
            for k, error in zip(sums, totals[len(starts) :], strict=True):
                found[k], error = Compensated(totals[k], error).plus(b, found[k])
                errors.append(error)
            return found + errors

        def test(state: _Values) -> _Values:
            assert self.occupancy is not None
            goes_on = b.both(b.index.compare("lt", state[0], trips), self.occupancy.is_enough())
            return [goes_on, *state]

        def advance(state: _Values) -> _Values:
            return [b.arith("addi", state[0], width), *group(state[0], state[1:])]

        firsts = [*starts, *(starts[k] for k in sums)]
        if self.occupancy:
            done, *totals = self.while_loop([b.index.value(0), *firsts], test, advance)
        else:
            done, totals = b.index.value(trips), self.for_loop((0, trips, width), firsts, group)
        self.outer.work += self.work

        def results() -> _Values:
            self.memory.sums.finish()
            joined = self._across_lanes(roles, totals[: len(starts)])
            found = partials.combine(b, roles, inits, joined)
            for k, error in zip(sums, totals[len(starts) :], strict=True):
                exact = Compensated(totals[k], error).across_lanes(b)
                found[k] = exact.plus(b, inits[k]).rounded(b)
            return [done, *found]

        is_unsafe = b.constant(False, BOOL)
        if marks.RESTARTS in self.facts.loop.attributes:
            tests = (may_overflow(b, totals[k]) for k in sums)
            is_unsafe = functools.reduce(b.either, tests, self.memory.sums.may_overflow())
        found = control.branch(b, is_unsafe, lambda: [b.index.value(0), *inits], results)
        self.finish()
        return found


def _setting(loop: ir.Operation, name: str) -> int:
    return int(loop.attributes[name].value) if name in loop.attributes else 0


def _fits_in_memory(outer: FunctionLowering, loop: ir.Operation, width: int) -> ir.Value:
    b, fits = outer.b, outer.b.constant(True, BOOL)
    for op in buffers.sized_beforehand(loop):
        size = b.constant(info(op.result).bytes() * width, F64)
        for extent in walk.operands(op):
            size = b.arith("mulf", size, b.convert(outer.scalar(extent), F64))
        fits = b.both(fits, b.compare("le", size, buffers.MAX_PRIVATE_BYTES))
    return fits


def across_lanes(outer: FunctionLowering, loop: ir.Operation) -> _Values:
    """Emit a loop that has the mark `loop.lanes`. Returns its scalar results."""
    b, width = outer.b, _setting(loop, marks.LANES)
    if width not in (2, 4, 8, 16, 32):
        raise InvalidIR(loop, "a loop can have 2, 4, 8, 16 or 32 lanes")
    try:
        facts = buffers.analyze(loop)
    except Unsupported as reason:
        raise InvalidIR(loop, f"this loop cannot run across lanes: {reason}") from None
    lower, upper, step = map(outer.index, control.controls(loop))
    assert isinstance(step, int)
    inits = [outer.scalar(x) for x in data_in(walk.operands(loop)[3:])]
    least_trips, least_lanes = (_setting(loop, x) for x in (marks.LEAST_TRIPS, marks.LEAST_LANES))
    ix = b.index

    def in_groups(start: Index, given: _Values) -> _Values:
        groups = _Groups(outer, facts, width)
        groups.occupancy = Occupancy(b, least_lanes) if least_lanes else None
        return groups.run(start, ix.trip_count(start, upper, step), step, given)

    def after(start: Index, trips: Index) -> ir.Value:
        """The counter so many trips later, or the upper bound."""
        is_before = ix.compare("lt", trips, ix.trip_count(start, upper, step))
        later = ix.add(start, ix.mul(trips, step, exact=False), exact=False)
        return b.select(is_before, ix.value(later), ix.value(upper))

    def turn(start: Index, length: Index | None, given: _Values) -> _Values:
        """Groups while they pay, and then scalar code: for `length` trips, or to the end."""
        blocks = b.block(), b.block()
        with outer.items.inside(blocks[0]):
            b.op("scf.yield", in_groups(start, given))
        control.close(b, blocks[1], [ix.value(0), *given])
        is_long = ix.compare("ge", ix.trip_count(start, upper, step), least_trips)
        is_worth = b.both(is_long, _fits_in_memory(outer, loop, width))
        done, *totals = walk.results(control.if_op(b, is_worth, *blocks))
        first = after(start, done)
        end = ix.value(upper) if length is None else after(first, length)
        return [end, *outer.serial_loop(loop, [first, end, ix.value(step), *totals])]

    if not least_lanes:
        has_copy = least_trips or marks.RESTARTS in loop.attributes
        return (turn(lower, None, inits) if has_copy else in_groups(lower, inits))[1:]

    def again(state: _Values) -> tuple[ir.Value, _Values]:
        start, length, *given = state
        with outer.items.inside(b.ip.block):
            end, *totals = turn(start, length, given)
        return ix.compare("lt", end, upper), [end, b.arith("muli", length, _BACK_OFF), *totals]

    return control.repeat(b, [ix.value(lower), ix.value(width), *inits], again)[2:]
