"""Reverse mode that runs forward code again, in place of storing all its values.

The code that is replayed becomes a function, which the first run calls too. So there is one copy
of its machine code, and no choice of a later pass can make a replay take another branch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.autodiff.careful.runtime_activity import hold_flat_values
from loopgrad.autodiff.checkpointing import budgets, limits, sweeps
from loopgrad.autodiff.checkpointing.metering import most_pushed
from loopgrad.autodiff.derive import derive
from loopgrad.autodiff.prepare import as_steps, count_steps
from loopgrad.autodiff.residuals import Level
from loopgrad.autodiff.reverse import Reverse
from loopgrad.dtypes import BOOL
from loopgrad.ir import control, functions, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops, invoke, output
from loopgrad.ir.index import Index
from loopgrad.ir.outlining import Captured
from loopgrad.ir.types import integer_attr, is_tape, scalar_type

if TYPE_CHECKING:
    from loopgrad.autodiff.expander import Expander

# An inner loop that never pushes more bytes than this is taped whole, as part of a step.
_SMALL_TAPE = 4096
# Whole tapes are used if they fit a budget this many times. --batch-products adds to them.
_MARGIN = 3


def _truth(b: Builder, block: ir.Block | None = None) -> ir.Value:
    """A new `true`, which serves as a marker until simplification merges equal constants."""
    with b.prologue() if block is None else b.at(ir.InsertionPoint.at_block_begin(block)):
        return b.value("arith.constant", [], scalar_type(BOOL), {"value": ir.BoolAttr.get(True)})


def _open_checkpoints(
    function: ir.Operation, opened: Callable[[ir.Operation], ir.Operation], has_budget: bool
) -> ir.Value:
    """Inline each checkpoint as a branch that is always taken. Gives their common condition.

    Under a budget, one with loops is just inlined: the budget decides what they recompute.
    """
    with Builder(walk.body(function), function.location) as b:
        marker = _truth(b)
    while found := [op for op in functions.calls(function) if op.name == "diff.checkpoint"]:
        for op in found:
            callee = opened(op)
            is_kept = not (has_budget and budgets.has_loops(callee))
            with Builder(walk.body(function), function.location) as b, b.before(op):
                if is_kept:
                    then, otherwise = b.block(), b.block()
                    with b.at(then):
                        b.op("scf.yield", functions.inline(b, callee, walk.operands(op)))
                    with b.at(otherwise):
                        b.op("scf.yield", [tensor.blank(b, y.type) for y in walk.results(op)])
                    b.replace(op, walk.results(control.if_op(b, marker, then, otherwise)))
                else:
                    b.replace(op, functions.inline(b, callee, walk.operands(op)))
            callee.erase()
    return marker


class _Replaying(Reverse):
    def __init__(
        self,
        b: Builder,
        active: set[ir.Value],
        is_careful: bool,
        marker: ir.Value,
        counters: dict[ir.Block, int] | None,
    ) -> None:
        """`counters` locates each while loop's step counter. It is None without a budget."""
        super().__init__(b, active, is_careful)
        self.taping = _truth(b)
        self.loops: list[sweeps.Loop] = []
        """The loops that can take checkpoints, inner ones first."""
        self.checkpoints = 0
        self.has_iterations = False
        """Whether any loop was transposed an iteration at a time."""
        self._marker, self._counters = marker, counters
        self._is_replayed = counters is not None

    def _enter(self, op: ir.Operation, forward: ir.Block, backward: ir.Block) -> Level:
        level = super()._enter(op, forward, backward)
        level.taping = self.taping if self._is_replayed else None
        return level

    @contextmanager
    def in_iteration(self, overwritten: Set[ir.Value]) -> Iterator[None]:
        """One iteration's tapes are known to fit the budget, so its loops take no checkpoints."""
        outside, first, self._is_replayed = self._is_replayed, len(self.loops), False
        self.has_iterations = True
        with super().in_iteration(overwritten):
            yield
        self._is_replayed = outside
        del self.loops[first:]

    def _while(self, op: ir.Operation) -> None:
        if self._counters is None or walk.body(op) not in self._counters:
            return super()._while(op)
        end, pairs = (
            walk.terminator(walk.body(op)),
            zip(walk.arguments(walk.body(op)), walk.results(op), strict=True),
        )
        carries = [
            control.Carry([(op, k), (end, k + 1)], list(pair)) for k, pair in enumerate(pairs)
        ]
        self._counted(op, carries, op.results[self._counters[walk.body(op)]])

    def _counted(self, op: ir.Operation, every: Sequence[control.Carry], trips: Index) -> Level:
        # A loop that carries a tape of the program's own has no state that could be saved.
        first, carries_tape = len(self.loops), any(map(is_tape, walk.results(op)))
        level = super()._counted(op, every, trips)
        if carries_tape:
            del self.loops[first:]
        elif self._counters is not None and level.stores:
            counter = self._counters.get(level.forward)
            one, other = (
                _truth(self.b, x).owner.operation for x in (level.forward, level.backward)
            )
            self.loops.append(sweeps.Loop(one, other, counter))
        if level.taping is not None and len(level.chain) == 1:
            for store in level.stores:
                self.b.value("diff.trim", [store.backward.leaving])
        return level

    def _if(self, op: ir.Operation) -> None:
        if op.operands[0] != self._marker:
            return super()._if(op)
        b, c = self.b, self.cotangents
        carries = [
            carry
            for carry in self._active_carries(control.carries(op))
            if carry.targets[0] in c.sums
        ]
        seeds, captured = [c.take(carry.targets[0]) for carry in carries], self.captured(op)
        level = Level(b, None, op, walk.body(op), b.block())
        outside, first, self._is_replayed = self._is_replayed, len(self.loops), True
        with b.at(level.backward):
            self._block(level, carries, seeds)
            touched = [value for value in captured if value in c.sums]
            b.op("scf.yield", [c.take(value, c.element(value)) for value in touched])
        self._is_replayed = outside
        del self.loops[first:]  # These loops implement single ops, such as `prod`.
        level.resolve()
        self._recompute(op, level)
        c.sums.update(zip(touched, b.splice(level.backward), strict=True))
        self.checkpoints += 1

    def _recompute(self, op: ir.Operation, level: Level) -> None:
        """Outline a checkpoint. Call it in the forward code, and again here for its residuals."""
        b, (*code, end) = self.b, walk.ops(level.forward)
        outputs = [*walk.operands(end), *(value for value, _ in level.exported)]
        # A tape lives in the frame of the function that makes it, and these must outlive the call.
        tapes = [
            each.result
            for each in walk.nested(level.forward)
            if each.name == "diff.tape" and all(x.name == "scf.if" for x in _between(each, op))
        ]
        free = walk.free_values([level.forward])
        captured = Captured(b, (value for value in free if value != self.taping))

        def body(inner: Builder, given: list[ir.Value]) -> list[ir.Value]:
            for tape, argument in zip(tapes, given[1:], strict=False):
                tape.replace_all_uses_with(argument)
            mapping = captured.receive(inner, given[1 + len(tapes) :]) | {self.taping: given[0]}
            for each in code:
                inner.clone(each, mapping)
            return [mapping.get(value, value) for value in outputs]

        types = walk.types([self.taping, *tapes, *captured.passed])
        function = functions.define(op, "checkpoint", types, body)

        def call(taping: bool) -> list[ir.Value]:
            blanks = [b.value("diff.tape", [], tape.type) for tape in tapes]
            operands = [b.constant(taping, BOOL), *blanks, *captured.passed]
            return invoke.emit(b, function, operands, owned=0)

        b.location = op.location
        with output.muted(b, output.is_reached(function)):
            again = call(True)
        level.mark(walk.definer(again[0]), marks.RECOMPUTED)
        for (_, placeholder), value in zip(level.exported, again[len(op.results) :], strict=True):
            placeholder.replace_all_uses_with(value)
        with b.before(op):
            b.replace(op, call(False)[: len(op.results)])


def _between(inner: ir.Operation, outer: ir.Operation) -> list[ir.Operation]:
    around = list(walk.enclosing(inner))
    return around[: around.index(outer)]


def _scheduled(loops: Sequence[sweeps.Loop]) -> list[sweeps.Loop]:
    """The loops that take checkpoints, outer ones first, each with its parent."""
    chosen: dict[ir.Operation, sweeps.Loop] = {}
    for loop in reversed(loops):  # They were transposed from the last, and inner ones first.
        around = [op for op in walk.enclosing(loop.op) if op.name in control.LOOPS]
        most = most_pushed(loop.op)
        if not around or (around[0] in chosen and (most is None or most > _SMALL_TAPE)):
            loop.parent = chosen[around[0]] if around else None
            chosen[loop.op] = loop
    return list(chosen.values())


def _add_tangents(
    function: ir.Operation, loops: Sequence[sweeps.Loop], jvp: ir.Operation, expander: Expander
) -> None:
    """Apply forward mode to a derivative whose loops are not yet scheduled."""
    expander.expand(function)
    derive(function, derivative_ops.parse(jvp))
    with Builder(walk.body(function), function.location) as b:
        for loop in loops:
            if loop.counter is not None:  # A tangent may enter a step and not leave it.
                with b.before(loop.op):
                    loop.counter = len(as_steps(b, loop.op).arguments) - 1


def derive_replayed(op: ir.Operation, expander: Expander, segment: int) -> ir.Operation | None:
    """Expand a derivative op with checkpointing. Returns None if whole tapes surely fit.

    `segment` is the bytes of tape that suit the cache.
    """
    forwards = []
    while op.name == "diff.jvp":
        forwards.append(op)
        (op,) = functions.calls(functions.callee(op))
    opened = functools.partial(expander.prepared_callee, checkpoints=not forwards)
    function, budget = opened(op), budgets.budget_of(op)
    marker = _open_checkpoints(function, opened, budget is not None)
    limit = limits.limit_of(function)
    hold_flat_values(function, op)
    counters = None if budget is None else count_steps(function)
    reverse = derive(
        function,
        derivative_ops.parse(op),
        functools.partial(_Replaying, marker=marker, counters=counters),
        memory=limit if budget is None else budget.bytes,
    )
    assert isinstance(reverse, _Replaying)
    if budget is None:
        limits.enforce(function, limit)
        return function
    for jvp in reversed(forwards):
        _add_tangents(function, reverse.loops, jvp, expander)
    loops = _scheduled(reverse.loops)
    inner = [
        each
        for each in budgets.reverse_ops_under([function])
        if budgets.has_loops(functions.callee(each))
    ]
    if not inner and not reverse.checkpoints:
        sizes = [most_pushed(loop.op) for loop in loops if loop.parent is None]
        if None not in sizes and _MARGIN * sum(filter(None, sizes)) <= budget.bytes:
            if not (counters and reverse.has_iterations):
                function.erase()
                return None
            loops = []  # What fits was judged on while loops as steps, so that form must stay.
    if loops and inner:  # Inner gradients run while these loops hold their checkpoints.
        budget = budget._replace(shares=2 * budget.shares)
    for each in inner:
        budgets.tighten(each, budget)
    if loops:
        settings = budget.attributes | {"segment": integer_attr(segment)}
        sweeps.schedule(function, loops, reverse.taping, settings)
    limits.enforce(function, limit)
    return function
