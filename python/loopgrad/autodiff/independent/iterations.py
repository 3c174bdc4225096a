"""The transpose of an independent loop, which runs each iteration forward and then backward.

The backward loop keeps the forward order. It carries the forward values, the cotangents of the
disjoint tensors, and the sums for what the loop captures, so it is independent too. If its seeds
do not need the forward loop's results, it takes that loop's place.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.autodiff.bodies import Values
from loopgrad.autodiff.independent.choice import SELECTIONS, Independent
from loopgrad.autodiff.independent.hoisting import are_small, hoist_seeds
from loopgrad.autodiff.independent.outputs import PointwiseSeed, final_writes
from loopgrad.autodiff.independent.selections import add_winner
from loopgrad.dtypes import F64
from loopgrad.ir import control, generic, tensor, walk
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.loops.dependence.accesses import versions
from loopgrad.ops import elementwise

if TYPE_CHECKING:
    from loopgrad.autodiff.reverse import Reverse


class Transposition:
    def __init__(self, reverse: Reverse, loop: ir.Operation, facts: Independent) -> None:
        self._reverse, self._b, self._c = reverse, reverse.b, reverse.cotangents
        self._loop, self._facts, self._block = loop, facts, walk.body(loop)
        self._inits, self._results = walk.operands(loop)[3:], walk.results(loop)
        self._upper, self._captured = loop.operands[1], reverse.captured(loop)
        self._seeded = [k for k, x in enumerate(self._results) if x in self._c.sums]
        self._selected = [k for k in self._seeded if facts.kinds[k] in SELECTIONS]
        self._outputs = reverse.output_seeds.carried_by(loop)
        """The tensors whose seeds each iteration computes, as a loop around this one has found."""
        self._disjoint = [
            k
            for k, carry in enumerate(control.carries(loop))
            if facts.kinds[k] == "disjoint" and not reverse.active.isdisjoint(carry.targets)
            if k not in self._outputs
        ]
        self._winners: dict[int, ir.Value] = {}
        """For each selected value, the counter of the iteration that it comes from."""
        self._scale: ir.Value | None = None
        """The true seed, if the loop uses 1 in its place."""

    def run(self) -> bool:
        """Emit the transpose, unless the loop had better store its values. Says which it did."""
        b, c, facts = self._b, self._c, self._facts
        if any(facts.kinds[k] == "private" for k in self._seeded):
            return False
        states = self._states()
        aside = None if self._selected else self._hoist_seeds()
        if aside is None and self._can_scale():
            self._scale = c.take(self._results[self._seeded[0]])
            c.sums[self._results[self._seeded[0]]] = b.like(1, self._scale)
            aside = {x: c.sums.pop(x) for x in self._captured if x in c.sums}
        if aside is not None:
            with b.before(self._loop):
                seeds, sums = self._starts()
            loop = self._loop
        elif facts.can_run_again and not self._had_better_store():
            seeds, sums = self._starts()
            loop = self._repeat()
        else:
            return False
        found = self._transpose(loop, seeds, sums, states)
        c.sums.update(aside or {})
        self._finish(seeds, found)
        return True

    def _hoist_seeds(self) -> Values | None:
        """As `hoist_seeds`. Of an output's pointwise seed, only the other inputs need to move."""
        b, c, loop = self._b, self._c, self._loop
        if b.ip.block != loop.block:
            return None
        needed, outputs, independent = [], {}, self._reverse.independent
        assert independent is not None
        for k in self._seeded:
            seed = c.sums[self._results[k]]
            is_output = k in self._disjoint and k not in self._facts.read
            if is_output and self._inits[k] not in self._reverse.active:
                if (writes := final_writes(b, loop, k, independent)) is not None:
                    outputs[k] = writes, PointwiseSeed(b, self._results[k], seed)
            needed += outputs[k][1].inputs if k in outputs else [seed]
        if (aside := hoist_seeds(c, loop, needed, self._captured)) is not None:
            for k, (writes, pointwise) in outputs.items():
                for write in writes:
                    self._reverse.output_seeds.add(write, pointwise, loop)
                self._seeded.remove(k)
                self._disjoint.remove(k)
                del c.sums[self._results[k]]
        return aside

    def _can_scale(self) -> bool:
        """Whether the loop gives one sum, so that it can use a seed of 1 and be scaled afterwards.

        In float32, the cotangents could then overflow where the scaled ones would not.
        """
        has_arrays = self._disjoint or self._outputs
        if len(self._seeded) != 1 or has_arrays or self._b.ip.block != self._loop.block:
            return False
        (k,) = self._seeded
        is_sum = self._facts.kinds[k] == "add" and not is_tensor(self._results[k])
        is_wide = all(element_of(x) == F64 for x in (self._results[k], *self._captured))
        is_cheap = are_small(self._captured, self._loop)
        return is_sum and is_wide and is_cheap and not self._reverse.is_careful

    def _had_better_store(self) -> bool:
        """Small stacks beat running again, unless they order the loop or come with each lane."""
        is_parallel = not self._selected and not self._reverse.is_in_iteration
        return self._facts.has_small_stacks and is_parallel

    def _states(self) -> set[ir.Value]:
        """The states of the tensors that are updated in place. All get their extents from outside.

        A `tensor.dim` of a state would keep the updates alive, and make the seeds wait for them.
        """
        b, found = self._b, set()
        for k, start in enumerate(self._inits):
            if is_tensor(start) and (states := versions(self._loop, k)):
                found.update(states)
                for state in [*states, self._results[k]] if not info(start).is_static else ():
                    if state.type == start.type:
                        b.extents[state] = tensor.extents(b, start)
                    for user, _ in walk.uses(state):
                        if user.name == "tensor.dim" and b.known(user.operands[1]) is not None:
                            user.operands[0] = start
                            user.operands[1] = b.index.value(b.index.fold(user.operands[1]))
                            user.move_before(self._loop)
        return found

    def _starts(self) -> tuple[dict[int, ir.Value], list[ir.Value]]:
        """The cotangents of the results by number, and the sums so far for the captured values."""
        c, seeds = self._c, {}
        for k in sorted({*self._seeded, *self._disjoint}):
            element = element_of(self._inits[k]).computed_as
            if k in self._seeded:
                seeds[k] = c.take(self._results[k], element)
            else:
                seeds[k] = generic.full_like(self._b, self._inits[k], c.ZERO, element)
        return seeds, self._reverse.starts(self._loop, [], self._captured)

    def _repeat(self) -> ir.Operation:
        """Leave a copy of the loop in the forward code, and move it to the insertion point."""
        b, loop, facts = self._b, self._loop, self._facts
        lower, upper, step = control.controls(loop)
        with b.before(loop):
            copy, found = b.clone(loop, {}), {}
            for leader in dict.fromkeys(facts.leaders[k] for k in self._selected):
                copy, found[leader] = add_winner(b, copy, leader)
                found = {k: b.latest(winner) for k, winner in found.items()}
        self._winners = {k: found[facts.leaders[k]] for k in self._selected}
        is_alone = self._seeded == self._selected and not (self._disjoint or self._outputs)
        if len(found) == 1 and is_alone and "induction" not in facts.kinds:
            (lower,) = found.values()
            upper = b.select(b.compare("eq", lower, upper), lower, b.arith("addi", lower, 1))
        inits = list(self._inits)
        for k, start in enumerate(inits):
            if is_tensor(start) and k not in facts.read:  # Its content is never needed.
                inits[k] = tensor.empty(b, tensor.extents(b, start), element_of(start))
        again = control.for_op(b, (lower, upper, step), inits, self._block)
        b.replace(loop, walk.results(copy)[: len(inits)])
        return again

    def _transpose(
        self,
        loop: ir.Operation,
        seeds: dict[int, ir.Value],
        sums: list[ir.Value],
        states: set[ir.Value],
    ) -> list[ir.Value]:
        """Add the backward code. Gives the cotangents of the disjoint and the captured values."""
        b, c, block = self._b, self._c, self._block
        (counter, *carried), (*code, end) = walk.arguments(block), walk.ops(block)
        starts = [*(seeds[k] for k in self._disjoint), *sums]
        given = [block.add_argument(start.type, loop.location) for start in starts]
        count = len(self._disjoint)
        c.sums.update(zip(self._captured, given[count:], strict=True))
        c.totals |= self._facts.totals
        with b.before(end), self._reverse.in_iteration(states):
            for k, seed in (seeds | dict(zip(self._disjoint, given, strict=False))).items():
                if k in self._winners:
                    seed = b.select(b.compare("eq", counter, self._winners[k]), seed, c.ZERO)
                c.add(end.operands[k], seed)
            self._reverse.run(code)
            b.location = loop.location
            owners = [*(carried[k] for k in self._disjoint), *self._captured]
            passed = [c.take(x, element_of(t)) for x, t in zip(owners, starts, strict=True)]
        for k, value in enumerate(carried):
            c.sums.pop(value, None)
            if self._winners and self._facts.kinds[k] in SELECTIONS:
                end.operands[k] = value  # Each iteration competes with the initial value alone.
        return control.extend(b, loop, starts, [passed])[1]

    def _finish(self, seeds: dict[int, ir.Value], found: list[ir.Value]) -> None:
        b, c, count = self._b, self._c, len(self._disjoint)
        if self._scale is not None:
            seeds = dict.fromkeys(seeds, self._scale)
            found = [elementwise.alike(b, partial(b.arith, "mulf"), t, self._scale) for t in found]
        for value, total in zip(self._captured, found[count:], strict=True):
            c.add(value, total)
        for k, seed in (seeds | dict(zip(self._disjoint, found, strict=False))).items():
            if k in self._winners:
                seed = b.select(b.compare("eq", self._winners[k], self._upper), seed, c.ZERO)
            c.add(self._inits[k], seed)
