"""Putting a taped loop and its backward loop under a budget's schedule.

The loop becomes a function that runs a range of its steps. The runtime decides which ranges, and
when to save and restore the state. dialects/diff/Replay.td has the protocol.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.autodiff.checkpointing.metering import count_pushed, is_replayed_push, saved_bytes
from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import control, functions, tensor, traits, walk
from loopgrad.ir.builder import Attributes, Builder
from loopgrad.ir.diff import invoke, output
from loopgrad.ir.index import Index
from loopgrad.ir.outlining import Captured, is_in_loop
from loopgrad.ir.types import (
    info,
    integer_attr,
    integers_attr,
    is_tape,
    is_tensor,
    named,
    scalar_type,
)

_Values = list[ir.Value]


@dataclass(eq=False)
class Loop:
    """A loop and its backward loop, found from ops inside them, since rewrites replace loops."""

    in_forward: ir.Operation
    in_backward: ir.Operation
    counter: int | None
    """In a while loop, the position of the carried value that counts the steps."""
    parent: Loop | None = None
    saved: list[int] = field(default_factory=list)
    """The positions of the carried values that a checkpoint holds."""

    @property
    def op(self) -> ir.Operation:
        return self.in_forward.parent.operation

    @property
    def forward(self) -> ir.Block:
        return self.in_forward.block

    @property
    def backward(self) -> ir.Block:
        return self.in_backward.block

    @property
    def carried(self) -> _Values:
        return walk.arguments(self.forward)[self.counter is None :]


def _carries_to_save(loop: Loop) -> list[int]:
    """The carried values that decide what is pushed, what fails, and which memory is touched.

    The rest, such as an array of outputs, may be uninitialized in a replay.
    """
    sources: dict[ir.Value, _Values] = {}
    pending = [x for x in loop.carried if is_tensor(x) and not info(x).is_static]
    for op in (loop.op, *walk.nested(loop.forward)):
        if op.name in control.STRUCTURED:
            for carry in control.carries(op):
                given = [source.operands[k] for source, k in carry.sources]
                sources.update(dict.fromkeys(carry.targets, given))
        elif len(op.results) and traits.is_effect_free(op) and not is_replayed_push(op):
            sources.update(dict.fromkeys(walk.results(op), walk.reads(op)))
            if op.name == "linalg.generic" and traits.body_can_trap(op):
                pending += walk.reads(op)
        elif op.name not in ("scf.yield", "scf.condition"):
            pending += walk.operands(op)
    pending += [
        x
        for x in sources
        if info(x).kind == "scalar" and not info(x).is_float and not _is_in_generic(x)
    ]
    needed = set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += sources.get(value, ())
    state = ((k, x) for k, x in enumerate(loop.carried) if not is_tape(x))
    return [k for k, x in state if x in needed or not is_tensor(x)]


def _is_in_generic(value: ir.Value) -> bool:
    return bool(walk.block_of(value).owner.operation.name == "linalg.generic")


def _out_of_branches(b: Builder, op: ir.Operation, values: _Values) -> _Values:
    """Yield values out of the branches around an op, so that the whole function can use them."""
    for inner in [op, *walk.enclosing(op)]:
        branch = inner.parent.operation
        own = [x for x in values if walk.block_of(x) == inner.block]
        if own and branch.name == "scf.if":
            yields = []
            for block in walk.blocks(branch):
                with b.before(walk.terminator(block)):
                    yields.append([tensor.blank(b, x.type) for x in own])
            yields[walk.blocks(branch).index(inner.block)] = own
            outside = dict(zip(own, control.extend(b, branch, [], yields)[1], strict=True))
            return _out_of_branches(b, op, [outside.get(x, x) for x in values])
    return values


def _tapes(carries: Sequence[ir.Value]) -> _Values:
    """A loop and its backward loop carry the same tapes, in the same order."""
    return list(filter(is_tape, carries))


def _with_tapes(carries: Sequence[ir.Value], tapes: Sequence[ir.Value]) -> _Values:
    source = iter(tapes)
    return [next(source) if is_tape(value) else value for value in carries]


class _Rewriter:
    def __init__(
        self, b: Builder, loop: Loop, number: int, budget: ir.Value, taping: ir.Value
    ) -> None:
        self.b, self.loop, self.budget, self.taping = b, loop, budget, taping
        self.attributes = {"loop": integer_attr(number)}
        self.pushed = count_pushed(b, loop.forward)
        end = walk.terminator(loop.forward)
        with b.before(end):
            passed = walk.operands(end)[loop.counter is not None :]
            self.state_bytes = saved_bytes(b, (passed[k] for k in loop.saved))
        bounds = control.controls(loop.op)[::2] if loop.counter is None else []
        sizes = [b.index.value(n) for n in (self.pushed, self.state_bytes)]
        free = [
            *walk.free_values([loop.forward]),
            *bounds,
            *(x for x in sizes if not walk.is_inside(x, loop.op)),
        ]
        self.captured = Captured(b, (value for value in free if value != taping))
        self.fixed = [value for value in self.captured.passed if is_in_loop(value)]
        """The captured values that an outer loop defines. They are saved once, for all replays."""
        self.sizes = sizes
        types = [
            *walk.types(loop.carried),
            scalar_type(INDEX),
            scalar_type(INDEX),
            scalar_type(BOOL),
        ]
        types += walk.types(self.captured.passed)
        self.steps = functions.define(loop.op, "steps", types, self._define_steps)

    def _define_steps(self, b: Builder, given: _Values) -> _Values:
        """Takes the carried values, a task and the captures. Gives the first and a report."""
        loop, count = self.loop, len(self.loop.carried)
        first, last, taping = given[count : count + 3]
        outer = self.captured.receive(b, given[count + 3 :]) | {self.taping: taping}
        *code, end = walk.ops(loop.forward)

        def step(arguments: _Values, meters: Sequence[ir.Value]) -> tuple[_Values, _Values]:
            mapping = outer | dict(zip(walk.arguments(loop.forward), arguments, strict=True))
            for op in code:
                b.clone(op, mapping)
            pushed, state = (mapping[size] for size in self.sizes)
            updates = zip(("addi", "maxsi", "maxsi"), meters, (pushed, pushed, state), strict=True)
            return [mapping[x] for x in walk.operands(end)], [b.arith(*each) for each in updates]

        inits, running = [*given[:count], *[b.index.value(0)] * 3], b.constant(True, BOOL)
        if loop.counter is None:
            lower, stride = (outer[bound] for bound in control.controls(loop.op)[::2])

            def counted(number: ir.Value, carried: _Values) -> _Values:
                index = b.index.value(b.index.add(lower, b.index.mul(number, stride)))
                passed, meters = step([index, *carried[:count]], carried[count:])
                return [*passed, *meters]

            found = control.loop(b, (first, last, 1), inits, counted)
            return [*found[:count], last, running, *found[count:]]

        def tested(carried: _Values) -> tuple[ir.Value, _Values]:
            (goes_on, *passed), meters = step(carried[:count], carried[count:-1])
            within = b.compare("lt", passed[loop.counter or 0], last)
            return b.both(goes_on, within), [*passed, *meters, goes_on]

        *found, running = control.repeat(b, [*inits, running], tested)
        return [*found[:count], found[loop.counter], running, *found[count:]]

    def _event(self, name: str, *numbers: Index) -> ir.Value:
        operands = [self.budget, *map(self.b.index.value, numbers)]
        return self.b.value(name, operands, scalar_type(BOOL), self.attributes)

    def _save_if(self, condition: ir.Value, values: Sequence[ir.Value]) -> None:
        def save() -> None:
            for value in values:
                self.b.op("diff.save", [self.budget, value])

        if values:
            control.branch(self.b, condition, save)

    def _sweep(
        self, carries: Sequence[ir.Value], captured: Sequence[ir.Value]
    ) -> tuple[ir.Value, _Values]:
        """Run all tasks. Returns the last task's first step, and the carried values."""
        b, count = self.b, len(carries)

        def task(carried: _Values) -> tuple[ir.Value, _Values]:
            types = [scalar_type(each) for each in (BOOL, INDEX, INDEX, BOOL)]
            save, *todo = walk.results(b.op("diff.task", [self.budget], types))
            self._save_if(save, [carried[k] for k in self.loop.saved])
            found = invoke.emit(b, self.steps, [*carried[:count], *todo, *captured], count)
            return self._event("diff.report", *found[count:]), [*found[:count], todo[0]]

        *passed, first = control.repeat(b, [*carries, b.index.value(0)], task)
        return first, passed

    def forward(self) -> None:
        b, op = self.b, self.loop.op
        inits = walk.operands(op)[-len(op.results) :]
        with b.before(op):
            trips = b.index.trip_count(*control.controls(op)) if self.loop.counter is None else -1
            state = saved_bytes(b, (inits[k] for k in self.loop.saved))
            saves = self._event("diff.enter", trips, saved_bytes(b, self.fixed), state)
            self._save_if(saves, self.fixed)
            b.replace(op, self._sweep(inits, self.captured.passed)[1])

    def backward(self) -> None:
        b, loop = self.b, self.loop
        op = loop.backward.owner.operation
        outermost = [x for x in self.captured.passed if x not in self.fixed]
        visible = dict(zip(outermost, _out_of_branches(b, loop.op, outermost), strict=True))
        trips, inits = op.operands[1], walk.operands(op)[3:]

        def restore(like: ir.Value) -> ir.Value:
            return b.value("diff.restore", [self.budget], like.type)

        def replay(tapes: _Values) -> _Values:
            values = visible | {value: restore(value) for value in self.fixed}
            state = [
                restore(x) if k in loop.saved else x if is_tape(x) else tensor.blank(b, x.type)
                for k, x in enumerate(loop.carried)
            ]
            captured = [values[x] for x in self.captured.passed]
            with output.muted(b, output.is_reached(self.steps)):
                first, carries = self._sweep(_with_tapes(state, tapes), captured)
            return [first, *_tapes(carries)]

        def segment(carried: _Values) -> tuple[ir.Value, _Values]:
            done, _, *carries = carried
            tapes, replays = _tapes(carries), self._event("diff.rewind")
            first, *tapes = control.branch(
                b, replays, lambda: replay(tapes), lambda: [b.index.value(0), *tapes]
            )
            upto = b.arith("subi", trips, first)
            undone = control.for_op(b, (done, upto, 1), _with_tapes(carries, tapes), loop.backward)
            return b.compare("gt", first, 0), [upto, replays, *walk.results(undone)]

        with b.before(op):
            start = [b.index.value(0), b.constant(False, BOOL), *inits]
            _, replayed, *carries = control.repeat(b, start, segment)
            tapes = _tapes(carries)
            if loop.parent is not None:
                tapes = control.branch(
                    b, replayed, lambda: [b.value("diff.trim", [t]) for t in tapes], lambda: tapes
                )
            b.replace(op, _with_tapes(carries, tapes))


def schedule(
    function: ir.Operation, loops: Sequence[Loop], taping: ir.Value, settings: Attributes
) -> None:
    """Rewrite some loops, given in the order of the program, outer ones first.

    `taping` is the condition of their pushes, and `settings` the attributes of the budget.
    """
    for loop in loops:
        loop.saved = _carries_to_save(loop)
    parents = [-1 if loop.parent is None else loops.index(loop.parent) for loop in loops]
    lines = ir.ArrayAttr.get([loop.op.location.attr for loop in loops])
    attributes = {**settings, "parents": integers_attr(parents), "lines": lines}
    with Builder(walk.body(function), loops[0].op.location) as b, b.prologue():
        budget = b.value("diff.budget", [], named("!diff.budget"), attributes)
    for number, loop in reversed(list(enumerate(loops))):
        with Builder(walk.body(function), function.location) as b:
            rewriter = _Rewriter(b, loop, number, budget, taping)
            rewriter.backward()
            rewriter.forward()
