"""Reverse mode: each loop and branch gets one of the same kind, that runs its transpose."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager

from mlir import ir

from loopgrad.autodiff import accumulators, dispatch, residuals
from loopgrad.autodiff.careful.strong_zeros import StrongCotangents
from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.dispatch import Rule
from loopgrad.autodiff.independent.branches import feeding
from loopgrad.autodiff.independent.choice import Chooser
from loopgrad.autodiff.independent.hoisting import hoist_seeds
from loopgrad.autodiff.independent.iterations import Transposition
from loopgrad.autodiff.independent.outputs import OutputSeeds
from loopgrad.autodiff.residuals import Level
from loopgrad.autodiff.transpose import TRANSPOSES, Cotangents
from loopgrad.dtypes import INDEX
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tape, scalar_type
from loopgrad.loops import remarks


class Reverse:
    def __init__(self, b: Builder, active: set[ir.Value], is_careful: bool) -> None:
        self.b, self.active, self.is_careful = b, active, is_careful
        self.cotangents = (StrongCotangents if is_careful else Cotangents)(b, active)
        self._level: Level | None = None
        self._reads = walk.Reads()
        self.locate: Callable[[ir.Location], ir.Location] = lambda location: location
        """Gives the location of an op's transpose from the op's own."""
        self.independent: Chooser | None = None
        """Finds the loops that are transposed an iteration at a time, if any may be."""
        self.output_seeds = OutputSeeds()
        self._overwritten: Set[ir.Value] = frozenset()
        self._iterations = 0

    @property
    def is_in_iteration(self) -> bool:
        """Whether the code being transposed is in an independent loop, and in no other within."""
        return bool(self._iterations) and not (self._level and self._level.chain)

    @contextmanager
    def in_iteration(self, overwritten: Set[ir.Value]) -> Iterator[None]:
        """Transpose the body of an independent loop. Its tapes and stacks are made inside it."""
        outer = self._level, self._overwritten, self._iterations
        self._level, self._overwritten = None, self._overwritten | overwritten
        self._iterations += 1
        yield
        self._level, self._overwritten, self._iterations = outer

    def run(self, code: Sequence[ir.Operation]) -> None:
        """Emit the transpose of some code at the insertion point."""
        b, c = self.b, self.cotangents
        structured = {"scf.for": self._for, "scf.while": self._while, "scf.if": self._if}
        for op in reversed(code):
            results = walk.results(op)
            if op.name == "diff.iteration":
                b.clone(op, {})
            # A pop is always undone by a push, whether or not anything was added to its results.
            pops = op.name in ("diff.pop", "diff.trim") or (
                op.name in structured and any(map(is_tape, results))
            )
            if (seed := self.output_seeds.take(op)) is not None:
                c.add(op.operands[0], seed)
            has_outputs = op.name == "scf.for" and self.output_seeds.carried_by(op)
            is_needed = has_outputs or (pops and self.active & set(results))
            if c.sums.keys().isdisjoint(results) and not is_needed:
                continue
            b.location = self.locate(op.location)
            if op.name in control.LOOPS and remarks.are_wanted(op):
                b.location = remarks.as_backward(b.location)
            rule = dispatch.rule_for(op)
            if rule is Rule.CONTROL_FLOW:
                structured[op.name](op)
            elif rule is Rule.SCALAR:
                c.pass_on(op, c.sums, {})
            elif rule is Rule.COMPOSITE:
                self._composite(op)
            elif op.name in TRANSPOSES:
                TRANSPOSES[op.name](c, op)
            else:
                raise dispatch.missing(op, "reverse mode")

    def _composite(self, op: ir.Operation) -> None:
        c, rule, operands = self.cotangents, COMPOSITES[op.name], walk.operands(op)
        given = {k: c.take(y) for k, y in enumerate(walk.results(op)) if y in c.sums}
        moving = {x for x, _ in rule.flows(op)} & self.active
        if wanted := [k for k, x in enumerate(operands) if x in moving]:
            for k, t in rule.reverse(self.b, op, given, wanted).items():
                c.add(operands[k], t)

    def captured(self, op: ir.Operation, before: Sequence[ir.Operation] = ()) -> list[ir.Value]:
        """The active values that a structured op reads from outside, ready to be added to.

        The ops `before` it count as its own.
        """
        read = [*self._reads[op][len(op.operands) :], *(x for y in before for x in walk.reads(y))]
        own = {each.result for each in before}
        found = [x for x in dict.fromkeys(read) if x in self.active and x not in own]
        for value in found:
            self.cotangents.claim(value, op.block)
        return found

    def starts(
        self, loop: ir.Operation, ends: Sequence[ir.Value], captured: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """A backward loop's initial values: the cotangents of some results, then of `captured`."""
        c, found = self.cotangents, [self._take_carried(value) for value in ends]
        for value in captured:
            element = accumulators.widest(c.element(value), accumulators.for_captured(value, loop))
            found.append(c.take(value, element))
        return found

    def _take_carried(self, value: ir.Value) -> ir.Value:
        return self.cotangents.take(value, element_of(value).computed_as)

    def _active_carries(self, carries: Sequence[control.Carry]) -> list[control.Carry]:
        return [carry for carry in carries if not self.active.isdisjoint(carry.targets)]

    def _seed(
        self, block: ir.Block, carries: Sequence[control.Carry], seeds: Sequence[ir.Value]
    ) -> None:
        end = walk.terminator(block)
        for carry, seed in zip(carries, seeds, strict=True):
            self.cotangents.add(end.operands[dict(carry.sources)[end]], seed)

    def _block(
        self, level: Level, carries: Sequence[control.Carry], seeds: Sequence[ir.Value]
    ) -> None:
        """Transpose a block, given the cotangent of each value that it yields."""
        code = walk.ops(level.forward)[:-1]
        self._seed(level.forward, carries, seeds)
        outer, self._level = self._level, level
        self.run(code)
        self._level = outer

    def _loop_block(
        self,
        level: Level,
        leaving: Sequence[control.Carry],
        entering: Sequence[control.Carry],
        captured: Sequence[ir.Value],
    ) -> list[ir.Value]:
        """Transpose a block of a loop. Gives the cotangents of its arguments, then of `captured`.

        The backward block's arguments are a counter, a cotangent for each value that the forward
        block yields, and the sums for the captured values.
        """
        c, given = self.cotangents, walk.arguments(level.backward)[1:]
        totals = dict(zip(captured, given[len(leaving) :], strict=True))
        c.sums.update(totals)
        self._block(level, leaving, given[: len(leaving)])
        carried = [self._take_carried(carry.targets[0]) for carry in entering]
        return carried + [c.take(value, element_of(total)) for value, total in totals.items()]

    def _finish(
        self, levels: list[Level], backward: ir.Operation, skip: int, owners: Sequence[ir.Value]
    ) -> None:
        """Connect a backward op. After `skip` results, each is a cotangent of one of `owners`."""
        results = walk.results(residuals.connect(self.b, levels, backward))[skip:]
        # Captured values come last and are taken first, so a sum passes on without an addition.
        for value, t in reversed(list(zip(owners, results, strict=False))):
            self.cotangents.add(value, t)

    def _enter(self, op: ir.Operation, forward: ir.Block, backward: ir.Block) -> Level:
        return Level(self.b, self._level, op, forward, backward, overwritten=self._overwritten)

    def _for(self, op: ir.Operation) -> None:
        facts = None if self.independent is None else self.independent[op]
        if facts is None or not Transposition(self, op, facts).run():
            self._counted(op, control.carries(op), self.b.index.trip_count(*control.controls(op)))

    def _counted(self, op: ir.Operation, every: Sequence[control.Carry], trips: Index) -> Level:
        """Transpose a loop whose first block runs `trips` times, and yields its next arguments."""
        b, carries, captured = self.b, self._active_carries(every), self.captured(op)
        inits = self.starts(op, [carry.targets[1] for carry in carries], captured)
        block = b.block([scalar_type(INDEX), *walk.types(inits)])
        level, last = self._enter(op, walk.body(op), block), b.index.sub(trips, 1)
        with b.at(block):
            level.iteration = b.index.sub(last, block.arguments[0])
            if op.name == "scf.for":
                lower, _, step = control.controls(op)
                index = b.index.add(lower, b.index.mul(level.iteration, step))
                level.renamed[level.forward.arguments[0]] = b.index.value(index)
            level.preamble = next(reversed(walk.ops(block)), None)
            b.op("scf.yield", self._loop_block(level, carries, carries, captured))
        starts = [op.operands[dict(carry.sources)[op]] for carry in carries]
        self._finish([level], control.for_op(b, (0, trips, 1), inits, block), 0, starts + captured)
        return level

    def _while(self, op: ir.Operation) -> None:
        b, captured, count = self.b, self.captured(op), len(op.operands)
        ends = [carry.targets[1] for carry in self._active_carries(control.carries(op)[count:])]
        numbers = [end.result_number for end in ends]
        inits = self.starts(op, ends, captured)
        _, op = control.count_trips(b, op)
        trips = op.results[-1]
        every = control.carries(op)
        inputs, outputs = (
            self._active_carries(every[:count]),
            [every[count + 1 + k] for k in numbers],
        )
        starts = [op.operands[dict(carry.sources)[op]] for carry in inputs]

        test = b.block(walk.types([trips, *inits]))
        carried = map(accumulators.carried_type, starts)
        body = b.block([trips.type, *carried, *walk.types(inits[len(ends) :])])
        levels = [
            self._enter(op, forward, backward)
            for forward, backward in zip(walk.blocks(op), (test, body), strict=True)
        ]
        with b.at(test):
            passed, left = self._loop_block(levels[0], outputs, inputs, captured), test.arguments[0]
            b.op("scf.condition", [b.compare("gt", left, 0), left, *passed])
        with b.at(body):
            passed = self._loop_block(levels[1], inputs, outputs, captured)
            b.op("scf.yield", [b.arith("subi", body.arguments[0], 1), *passed])
        self._finish(levels, control.while_op(b, [trips, *inits], test, body), 1, starts + captured)

    def _if(self, op: ir.Operation) -> None:
        b, c, arms = self.b, self.cotangents, walk.blocks(op)
        carries = [
            carry
            for carry in self._active_carries(control.carries(op))
            if carry.targets[0] in c.sums or is_tape(carry.targets[0])
        ]
        before = [feeding(arm, self.active, c.sums) if self._iterations else [] for arm in arms]
        captured = self.captured(op, [each for code in before for each in code])
        is_free = self.is_in_iteration and not any(map(is_tape, [*walk.results(op), *captured]))
        known = (c.sums[x] for x in walk.results(op) if x in c.sums)
        if is_free and (aside := hoist_seeds(c, op, known, captured)) is not None:
            return self._if_in_place(op, carries, captured, before, aside)
        seeds = [c.take_unrounded(carry.targets[0]) for carry in carries]
        levels = [self._enter(op, arm, b.block()) for arm in arms]

        def transpose(k: int) -> None:
            self._block(levels[k], carries, seeds)
            self.run(before[k])

        blocks = [level.backward for level in levels]
        touched, yields = self._arms(list(map(ir.InsertionPoint, blocks)), captured, transpose)
        for block, values in zip(blocks, yields, strict=True):
            control.close(b, block, values)
        self._finish(levels, control.if_op(b, op.operands[0], *blocks), 0, touched)

    def _if_in_place(
        self,
        op: ir.Operation,
        carries: Sequence[control.Carry],
        captured: Sequence[ir.Value],
        before: Sequence[Sequence[ir.Operation]],
        aside: dict[ir.Value, ir.Value],
    ) -> None:
        """Add to each arm its own transpose, in a branch whose seeds are known before it."""
        b, c, arms = self.b, self.cotangents, walk.blocks(op)
        with b.before(op):
            seeds = [c.take_unrounded(carry.targets[0]) for carry in carries]

        def transpose(k: int) -> None:
            code = [*before[k], *walk.ops(arms[k])[:-1]]
            self._seed(arms[k], carries, seeds)
            self.run(code)

        places = [ir.InsertionPoint(walk.terminator(arm)) for arm in arms]
        touched, yields = self._arms(places, captured, transpose)
        c.sums.update(aside)
        for value, t in zip(touched, control.extend(b, op, [], yields)[1], strict=True):
            c.add(value, t)

    def _arms(
        self,
        places: Sequence[ir.InsertionPoint],
        captured: Sequence[ir.Value],
        transpose: Callable[[int], None],
    ) -> tuple[list[ir.Value], list[list[ir.Value]]]:
        """Transpose each arm at its place. Gives the values that any adds to, and each's sums."""
        b, c, outcomes, yields = self.b, self.cotangents, [], []
        before = {value: c.sums.pop(value) for value in captured if value in c.sums}
        for k, place in enumerate(places):
            c.sums.update(before)
            with b.at(place):
                transpose(k)
            outcomes.append({value: c.sums.pop(value) for value in captured if value in c.sums})
        touched = [value for value in captured if any(value in sums for sums in outcomes)]
        elements = [
            accumulators.widest(*(element_of(sums.get(value, value)) for sums in outcomes))
            for value in touched
        ]
        for place, sums in zip(places, outcomes, strict=True):
            c.sums.update(sums)
            with b.at(place):
                yields.append(list(map(c.take, touched, elements)))
        return touched, yields
