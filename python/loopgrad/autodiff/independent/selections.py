"""Scalar reductions other than sums, whose cotangent is not the same for all iterations."""

from __future__ import annotations

from collections.abc import Set

from mlir import ir

from loopgrad.autodiff.forward import Forward
from loopgrad.dtypes import INDEX
from loopgrad.ir import control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tensor, scalar_type
from loopgrad.loops.dependence import selections
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.reductions import Accumulation
from loopgrad.loops.dependence.roles import analyze


class _Origins(Forward):
    """Passes the counter at which a scalar was last replaced along with it, like a tangent."""

    def __init__(self, b: Builder, states: set[ir.Value], counter: ir.Value) -> None:
        super().__init__(b, states, {})
        self._counter = counter

    def of(self, value: ir.Value) -> ir.Value:
        return self.tangents.get(value, self._counter)

    def tangent_type(self, value: ir.Value) -> ir.Type:
        return scalar_type(INDEX)

    def _scalar(self, op: ir.Operation) -> ir.Value:
        condition, *choices = walk.operands(op)
        return self.b.select(condition, *map(self.of, choices))


def add_winner(b: Builder, loop: ir.Operation, number: int) -> tuple[ir.Operation, ir.Value]:
    """Make a loop also give the counter of the iteration that a selected scalar comes from.

    If the scalar keeps its initial value, that is the upper bound. Returns the new loop too.
    """
    block, kept = walk.body(loop), selections.kept(loop, number)
    assert kept is not None
    origins = _Origins(b, kept.states, block.arguments[0])
    start = block.add_argument(scalar_type(INDEX), loop.location)
    origins.tangents[block.arguments[number + 1]] = start
    origins.run(walk.ops(block))
    last = origins.of(walk.terminator(block).operands[number])
    loop, (winner,) = control.extend(b, loop, [loop.operands[1]], [[last]])
    return loop, winner


def _fold_afterwards(b: Builder, loop: ir.Operation, number: int, kind: str) -> ir.Operation:
    block, start = walk.body(loop), loop.operands[number + 3]
    (lower, upper, step), element = control.controls(loop), element_of(start)
    with b.before(loop):
        trips = b.index.trip_count(lower, upper, step)
        blank = tensor.empty(b, [trips], element)
    carried, stack = block.arguments[number + 1], block.add_argument(blank.type, loop.location)
    carried.replace_all_uses_with(b.constant(generic.neutral(kind, element), element))
    end = walk.terminator(block)
    with b.before(end):
        position = b.index.divide(b.index.sub(block.arguments[0], lower), step)
        written = tensor.insert(b, end.operands[number], stack, [position])
    end.operands[number] = start
    loop, (parts,) = control.extend(b, loop, [blank], [[written]])

    def fold(k: ir.Value, total: list[ir.Value]) -> list[ir.Value]:
        return [generic.combine(b, kind, total[0], tensor.extract(b, parts, [k]))]

    with b.after(parts):
        b.location = loop.location
        (total,) = control.loop(b, (0, trips, 1), [start], fold)
    loop.results[number].replace_all_uses_with(total)
    return loop


def fold_afterwards(b: Builder, block: ir.Block, active: Set[ir.Value]) -> bool:
    """Split the active maxima, minima and products off independent nests. Says if there were any.

    Each iteration then gives its own part, and a second loop combines those. Only that one stores
    anything, and only scalars.
    """
    changed = False
    for loop in reversed(walk.find(block, "scf.for")):
        scalars = [k for k, x in enumerate(walk.results(loop)) if x in active and not is_tensor(x)]
        if scalars and walk.find(walk.body(loop), *control.LOOPS):
            forms = Forms()
            kinds = {k: Accumulation(forms, loop, k).kind for k in scalars}
            folded = {k: kind for k, kind in kinds.items() if kind and kind != "add"}
            if folded and analyze(loop, forms).is_independent:
                for number, kind in folded.items():
                    loop, changed = _fold_afterwards(b, loop, number, kind), True
    return changed
