"""Lowering the branches, loops and checks in a group of iterations that run in step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import control, traits, walk
from loopgrad.ir.index import LOWEST, Index
from loopgrad.ir.types import element_of, info, scalar_type, shape_of, vector_type
from loopgrad.targets.common.checks import report_of
from loopgrad.targets.cpu.lowering import abi
from loopgrad.targets.cpu.lowering.lanes import Item, Linear, is_irregular
from loopgrad.targets.cpu.spmd.analysis import patterns
from loopgrad.targets.cpu.spmd.analysis.divergence import Divergence, is_data
from loopgrad.targets.cpu.spmd.analysis.trips import LOOPS, counted_parts, step_of
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.spmd.lowering.arrays import ArrayLowering
from loopgrad.targets.cpu.spmd.lowering.failures import Failures
from loopgrad.targets.cpu.spmd.lowering.occupancy import Occupancy

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering

_Values = list[ir.Value]


def data_in(values: Sequence[ir.Value]) -> _Values:
    return [value for value in values if is_data(value)]


def _split(values: _Values, *counts: int) -> list[_Values]:
    """Parts of these lengths, and the rest."""
    parts = []
    for count in counts:
        parts.append(values[:count])
        values = values[count:]
    return [*parts, values]


class ControlLowering(ArrayLowering):
    def __init__(self, outer: FunctionLowering, facts: Divergence, width: int) -> None:
        super().__init__(outer, facts, width)
        notes = [len(report_of(op)[1]) for op in facts.failing if op.name in traits.CHECKS]
        self.failures = Failures(self.items, width, max(notes, default=0))
        self.occupancy: Occupancy | None = None
        self.work = 0
        """Operations emitted in the current loop body that have not been counted towards a poll."""
        self.handlers |= {
            **dict.fromkeys(traits.CHECKS, lambda _: None),  # Those that cannot fail.
            "scf.if": self._if,
            **dict.fromkeys(LOOPS, self._loop),
            "sched.nest": lambda op: self._in_line(walk.ops(walk.body(op))),
            "sched.stage": self._stage,
        }

    # Blocks.

    def _like(self, sources: Sequence[ir.Value], targets: Sequence[ir.Value]) -> _Values:
        """The scalars that flow to some values, as vectors where those vary."""
        return [
            self.vector(source) if self.facts.varies(target) else self.scalar(source)
            for source, target in zip(sources, targets, strict=True)
            if is_data(target)
        ]

    def bind(self, values: Sequence[ir.Value], given: Sequence[ir.Value]) -> None:
        for value, new in zip(data_in(values), given, strict=True):
            self.define(value, new)

    def _lower(self, op: ir.Operation) -> None:
        self.b.location = op.location
        self.work += self.width
        self.handlers.get(op.name, self.arithmetic)(op)

    def _in_line(self, code: Sequence[ir.Operation]) -> None:
        for op in code:
            self._lower(op)

    def _stage(self, op: ir.Operation) -> None:
        self.bind_small(op.result)
        self._in_line(walk.ops(walk.body(op))[:-1])

    def _code(self, code: Sequence[ir.Operation], outputs: Callable[[], _Values]) -> _Values:
        """After a failure there may be no lane left. The code that needs one is then skipped."""
        for number, op in enumerate(code):
            if op not in self.facts.failing:
                self._lower(op)
                continue
            self.mask, has_lanes = self._lower_failing(op)
            if not all(map(patterns.is_harmless, rest := code[number + 1 :])):
                return self._guarded(has_lanes, lambda: self._code(rest, outputs))
        return outputs()

    def _lower_failing(self, op: ir.Operation) -> _Values:
        if op.name not in traits.CHECKS:
            self._lower(op)
            return self.failures.survivors(self.mask)
        self.b.location, (message, notes) = op.location, report_of(op)
        number = self.outer.add_check(message, op.location)
        condition, *words = (
            self.vector(x) if self.facts.varies(x) else self.scalar(x)
            for x in (op.operands[0], *notes)
        )
        return self.failures.check(self.mask, condition, number, words)

    def body(
        self, block: ir.Block, mask: ir.Value, targets: Sequence[ir.Value], *, diverges: bool
    ) -> _Values:
        """Lower a block under a mask. Returns what its terminator passes to `targets`."""
        *code, end = walk.ops(block)
        saved = self.mask, self.is_converged, self.allocated
        self.mask, self.is_converged, self.allocated = mask, self.is_converged and not diverges, []

        def outputs() -> _Values:
            for pointer in self.allocated:
                self.outer.runtime.release(pointer)
            return self._like(walk.operands(end), targets)

        found = self._code(code, outputs)
        self.mask, self.is_converged, self.allocated = saved
        return found

    def _guarded(
        self, condition: ir.Value, code: Callable[[], _Values], otherwise: _Values | None = None
    ) -> _Values:
        """Without `otherwise`, the results are zeros if the code is skipped."""
        b, blocks = self.b, (self.b.block(), self.b.block())
        with self.inside(blocks[0]):
            self.leave(found := code())
        control.close(b, blocks[1], otherwise or [b.like(0, value) for value in found])
        return walk.results(control.if_op(b, condition, *blocks))

    # Branches.

    def _if(self, op: ir.Operation) -> None:
        b, results, arms = self.b, walk.results(op), walk.blocks(op)
        if op not in self.facts.divergent:
            blocks = b.block(), b.block()
            for number, block in enumerate(blocks):
                with self.inside(block):
                    taken = arms[number : number + 1]
                    found = [self.body(x, self.mask, results, diverges=False) for x in taken]
                    self.leave(found[0] if found else [])
            made = control.if_op(b, self.scalar(op.operands[0]), *blocks)
            return self.bind(results, walk.results(made))
        condition, merged = self.vector(op.operands[0]), None
        sides = zip(arms, (condition, b.negate(condition)), strict=False)
        for arm, holds in sorted(sides, key=lambda side: len(side[0].operations)):
            merged = self._arm(arm, holds, results, merged)
        self.bind(results, merged or [])

    def _arm(
        self, arm: ir.Block, holds: ir.Value, results: _Values, others: _Values | None
    ) -> _Values:
        """The results of a divergent branch, given those of the lanes in its other arm."""
        mask = masks.within(self.b, self.mask, holds)

        def run() -> _Values:
            found = self.body(arm, mask, results, diverges=True)
            return self.blend(holds, found, others) if others else found

        if not patterns.is_guarded(arm):
            return run()
        return self._guarded(masks.any_of(self.b, mask), run, others)

    def blend(self, mask: ir.Value, new: _Values, old: _Values) -> _Values:
        """The new values in the lanes of a mask, and the old ones elsewhere. A scalar is new."""
        return [
            self.b.select(mask, self.items.value(x, self.width), y) if shape_of(y) else x
            for x, y in zip(new, old, strict=True)
        ]

    # Loops.

    @contextmanager
    def _polling(self, trips: int | None) -> Iterator[None]:
        """Around a loop's body. If that may run for long, it polls for Ctrl-C."""
        outside, self.work = self.work, 1
        yield
        if trips is None or (trips > 1 and trips * self.work > abi.POLL_PERIOD):
            self.outer.runtime.count_work(min(self.work, 2 * abi.POLL_PERIOD))
            trips = 0
        self.work = outside + trips * self.work

    def for_loop(
        self, bounds: Sequence[Index], inits: _Values, step: Callable[[ir.Value, _Values], _Values]
    ) -> _Values:
        b = self.b
        block = b.block([scalar_type(INDEX), *walk.types(inits)])
        (counter, *carried), known = walk.arguments(block), [*map(b.index.fold, bounds)]
        is_static = all(isinstance(n, int) for n in known)
        with self.inside(block):
            with self._polling(int(b.index.trip_count(*known)) if is_static else None):
                found = step(counter, carried)
            self.leave(found)
        return walk.results(control.for_op(b, bounds, inits, block))

    def while_loop(
        self,
        inits: _Values,
        test: Callable[[_Values], _Values],
        step: Callable[[_Values], _Values],
    ) -> _Values:
        """`test` gives a condition, and then the values for `step` or for the loop's results."""
        b = self.b
        before = b.block(walk.types(inits))
        with self.inside(before):
            outside, self.work = self.work, 0
            self.leave(passed := test(walk.arguments(before)), "scf.condition")
            tested, self.work = self.work, outside
        after = b.block(walk.types(passed[1:]))
        with self.inside(after):
            with self._polling(None):
                self.work += tested
                found = step(walk.arguments(after))
            self.leave(found)
        return walk.results(control.while_op(b, inits, before, after))

    def repeat(self, count: Index, code: Callable[[Item], None]) -> None:
        def step(k: ir.Value, _: _Values) -> _Values:
            code(k)
            return []

        self.for_loop((0, count, 1), [], step)

    def _note_step(self, loop: ir.Operation, mask: ir.Value) -> None:
        if self.occupancy and loop in self.facts.divergent:
            self.occupancy.note_step(mask)

    def _survivors(self, op: ir.Operation, mask: ir.Value) -> _Values:
        if op in self.facts.failing:
            return self.failures.survivors(mask)
        return [mask, self.b.constant(True, BOOL)]

    def _loop(self, op: ir.Operation) -> None:
        is_unrolled = patterns.unrolled(self.facts, op) is not None
        with nullcontext() if is_unrolled else self.hoisting.loop(self.mask):
            (self._while if op.name == "scf.while" else self._counted)(op)

    def _counted(self, op: ir.Operation) -> None:
        (lower, upper, *_), inits = counted_parts(op)
        block, step = walk.body(op), step_of(op)
        counter, *carried = walk.arguments(block)
        diverges = op in self.facts.divergent
        if op.name == "sched.loop":
            self.find_products(op)

        def trip(number: Item, mask: ir.Value, given: _Values) -> _Values:
            self.define(counter, number)
            self.bind(carried, given)
            self._note_step(op, mask)
            found = self.body(block, mask, carried, diverges=diverges)
            return self.blend(mask, found, given) if diverges else found

        found = self._like(inits, carried)
        if (numbers := patterns.unrolled(self.facts, op)) is not None:
            for number in numbers:
                found = trip(Linear(offset=number), self.mask, found)
        elif op in self.facts.aligned:
            found = self._counting_down(op, found, trip)
        elif diverges or op in self.facts.failing:
            found = self._counting_up(op, found, trip)
        else:
            bounds = [x if isinstance(x, int) else self.scalar(x) for x in (lower, upper, step)]
            found = self.for_loop(bounds, found, lambda k, given: trip(k, self.mask, given))
        self.bind(walk.results(op), found)

    def _counting_up(
        self, op: ir.Operation, inits: _Values, trip: Callable[[Item, ir.Value, _Values], _Values]
    ) -> _Values:
        """A counted loop that ends when no lane is left in it."""
        b, items, width = self.b, self.items, self.width
        (lower, upper, *_), step = counted_parts(op)[0], b.index.value(step_of(op))
        (stride,) = self._like([step], [step])
        start = self.item(lower)

        def counter(moved: ir.Value) -> Item:
            if shape_of(moved) or is_irregular(start):
                return b.arith("addi", items.value(start, width), items.value(moved, width))
            return items.linear(start).plus(items.linear(moved))

        def test(state: _Values) -> _Values:
            moved, mask, *carried = state
            mask, goes_on = self._survivors(op, mask)
            if op in self.facts.divergent:
                below = b.compare("lt", items.value(counter(moved), width), self.vector(upper))
                mask = masks.within(b, mask, below)
                return [masks.any_of(b, mask), moved, mask, *carried]
            below = b.compare("lt", items.value(counter(moved)), self.scalar(upper))
            return [b.both(goes_on, below), moved, mask, *carried]

        def advance(state: _Values) -> _Values:
            moved, mask, *carried = state
            return [b.arith("addi", moved, stride), mask, *trip(counter(moved), mask, carried)]

        return self.while_loop([b.like(0, stride), self.mask, *inits], test, advance)[2:]

    def _counting_down(
        self, op: ir.Operation, inits: _Values, trip: Callable[[Item, ir.Value, _Values], _Values]
    ) -> _Values:
        """A counted loop that each lane joins when the trips that are left are just its own."""
        b, trips = self.b, self.vector(op.operands[1])

        def test(state: _Values) -> _Values:
            left, mask, *carried = state
            mask, has_lanes = self._survivors(op, mask)
            return [b.both(has_lanes, b.compare("gt", left, 0)), left, mask, *carried]

        def advance(state: _Values) -> _Values:
            left, mask, *carried = state
            counter = b.arith("subi", trips, self.items.value(left, self.width))
            active = masks.within(
                b, mask, b.compare("ge", trips, self.items.value(left, self.width))
            )
            left = b.arith("subi", left, 1)
            for value in self.facts.aligned[op]:
                self.define(value, left)
            if op in self.facts.failing:
                has_lanes = masks.any_of(b, active)
                carried = self._guarded(has_lanes, lambda: trip(counter, active, carried), carried)
            else:
                carried = trip(counter, active, carried)
            return [left, mask, *carried]

        most = masks.reduce(b, "max", b.index.value(0), trips, self.mask)
        return self.while_loop([most, self.mask, *inits], test, advance)[2:]

    def arithmetic(self, op: ir.Operation) -> None:
        countdowns = self.facts.aligned.get(op.parent.operation, ()) if self.facts.aligned else ()
        if op.results[0] not in countdowns:
            super().arithmetic(op)

    def _while(self, op: ir.Operation) -> None:
        b, results, carried = self.b, data_in(walk.results(op)), walk.arguments(walk.body(op))
        kept = [b.constant(0, vector_type(self.width, element_of(x))) for x in results]
        if op not in self.facts.aligned:
            inits = self._like(walk.operands(op), carried)
            found = self._run_while(
                op, inits, kept if op in self.facts.divergent else [], self.mask
            )
            return self.bind(results, found[1:])
        number = carried.index(self.facts.aligned[op][0])
        given = walk.operands(op)
        starts = self.vector(given[number])

        def wave(state: _Values) -> _Values:
            """Run the lanes with the highest counts, and those that can join them on the way."""
            waiting, *kept = state
            top = masks.reduce(b, "max", b.index.value(LOWEST), starts, waiting)
            self.define(carried[number], top)
            inits = self._like([*given[:number], carried[number], *given[number + 1 :]], carried)
            waiting, *kept = self._run_while(op, inits, kept, waiting, starts)
            waiting, _ = self._survivors(op, waiting)
            return [masks.any_of(b, waiting), waiting, *kept]

        self.bind(results, self.while_loop([self.mask, *kept], wave, list)[1:])

    def _run_while(
        self,
        op: ir.Operation,
        inits: _Values,
        kept: _Values,
        lanes: ir.Value,
        starts: ir.Value | None = None,
    ) -> _Values:
        """Returns the lanes that have not started, and then the results.

        In a divergent loop, `kept` holds the results of the lanes that have left. With `starts`, a
        lane waits until the countdown has reached its own.
        """
        b, (before, after), diverges = self.b, walk.blocks(op), op in self.facts.divergent
        carried, entering = walk.arguments(before), walk.arguments(after)
        targets = [walk.terminator(before).operands[0], *entering]
        counts = len(inits), len(kept)

        def test(state: _Values) -> _Values:
            (has_lanes, mask, waiting), given, kept = _split(state, 3, len(inits))
            self.bind(carried, given)
            if starts is not None:
                is_due = b.compare("eq", starts, self.vector(self.facts.aligned[op][0]))
                joining = masks.within(b, waiting, is_due)
                mask, waiting = b.either(mask, joining), b.arith("xori", waiting, joining)

            self._note_step(op, mask)

            def run() -> _Values:
                return self.body(before, mask, targets, diverges=diverges)

            may_be_empty = not self.facts.failing.isdisjoint(walk.ops(after))
            holds, *passed = self._guarded(has_lanes, run) if may_be_empty else run()
            going = mask
            if diverges:
                kept = self.blend(mask, passed, kept)
                going = masks.within(b, mask, self.items.value(holds, self.width))
            going, has_lanes = self._survivors(op, going)
            goes_on = masks.any_of(b, going) if diverges else b.both(has_lanes, holds)
            return [goes_on, mask, going, waiting, *given, *kept, *passed]

        def advance(state: _Values) -> _Values:
            (mask, going, waiting), given, kept, passed = _split(state, 3, *counts)
            self.bind(entering, passed)
            found = self.body(after, going, carried, diverges=diverges)
            # A lane that has left keeps its floats, or they might drift into slow numbers. The
            # older mask does that a step late, but is off the critical path.
            for k, old in enumerate(given if diverges else []):
                if starts is not None or info(old).is_float:
                    (found[k],) = self.blend(mask, [found[k]], [old])
            has_lanes = b.constant(True, BOOL)
            if not self.facts.failing.isdisjoint(walk.ops(after)):
                going, has_lanes = self.failures.survivors(going)
            return [has_lanes, going, waiting, *found, *kept]

        none = b.like(False, lanes)
        first = [b.constant(True, BOOL), *((lanes, none) if starts is None else (none, lanes))]
        found = self.while_loop([*first, *inits, *kept], test, advance)
        (_, _, waiting), _, kept, passed = _split(found, 3, *counts)
        return [waiting, *(kept if diverges else passed)]
