"""Getting the values of a forward block to its backward block, by storing or recomputing them.

Backward code is first built as if it could see the forward values. `Level.resolve` then finds the
ones that it uses, and chooses by minimum cut which of them to store.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from functools import cached_property

from mlir import ir

from loopgrad.autodiff.mincut import cheapest_cut
from loopgrad.ir import control, functions, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, dynamic, static
from loopgrad.ir.types import element_of, info, is_tape, is_tensor, tape_type, tensor_type
from loopgrad.ops import layout

# For weighing costs, the guess at an extent or a trip count that is known only at run time.
_TYPICAL_EXTENT, _TYPICAL_TRIPS = 256, 16
# An exp in vectors takes about as long as a trip to main memory and back. So it is recomputed where
# a value and its stack have at least these bytes, if the block then stores so many times less.
_LARGE_VALUE, _LARGE_STACK, _SAVING = 4 << 10, 128 << 20, 4


@dataclass
class Threaded:
    """A tape or a stack that is being threaded through the loops and branches around a block."""

    entering: ir.Value
    """A placeholder for its state before the block."""
    leaving: ir.Value


@dataclass
class Store:
    """Where one forward value goes: a tensor indexed by the iteration, or else a tape."""

    extents: list[Index] | None
    forward: Threaded
    backward: Threaded


def is_elementwise(op: ir.Operation) -> bool:
    return not generic.reduced_dimensions(op) and "tensor.extract" not in traits.body_names(op)


def _costly_calls(op: ir.Operation) -> int:
    return sum(traits.is_costly(inner.name) for inner in walk.ops(walk.body(op)))


def sources_of(
    order: list[ir.Value],
    needed: list[ir.Value],
    kept: set[ir.Value],
    recipes: dict[ir.Value, ir.Operation],
) -> set[ir.Value]:
    """The needed values, and all that they are recomputed from."""
    wanted = set(needed)
    for value in reversed(order):
        if value in wanted and value not in kept and value in recipes:
            wanted.update(walk.reads(recipes[value]))
    return wanted


def can_recompute(op: ir.Operation) -> bool:
    """Whether an operation is cheap, and gives the same bits when it runs again."""
    if op.name == "linalg.generic":
        return is_elementwise(op) and not _costly_calls(op)
    cheap = traits.is_arithmetic(op.name) and not traits.is_costly(op.name)
    return cheap or op.name.startswith("tensor.") or op.name == "diff.stop_gradient"


def invariant_extents(
    b: Builder, value: ir.Value, outer: ir.Operation, is_local: Callable[[ir.Value], object]
) -> list[Index] | None:
    """A value's extents, if they are known before a loop starts. Local values are followed."""
    if info(value).is_static:
        return tensor.extents(b, value)
    found: list[list[Index]] = []
    pending, visited = [value], {value}
    while pending:
        each = pending.pop()
        maker = walk.definer(each)
        owner = maker or each.owner.owner.operation
        if is_local(each) and owner.name in control.STRUCTURED:
            carries = (x for x in control.carries(owner) if each in x.targets)
            sources = {user.operands[k] for x in carries for user, k in x.sources}
        elif is_local(each) and owner.name in tensor.INSERTIONS:
            sources = {owner.operands[1]}
        else:
            found.append(tensor.extents(b, each))
            continue
        pending += sources - visited
        visited |= sources
    first = found[0]
    is_invariant = not any(walk.is_inside(n, outer) for x in found for n in dynamic(x))
    return first if is_invariant and all(b.index.equal(x, first) for x in found) else None


@dataclass
class Level:
    """A block of a structured op, and the backward block that is being built for it."""

    b: Builder
    parent: Level | None
    op: ir.Operation
    forward: ir.Block
    backward: ir.Block
    taping: ir.Value | None = None
    """If the block will be replayed, the condition of its stores. They then all go to tapes."""
    tapes_only: bool = False
    overwritten: Set[ir.Value] = frozenset()
    """Tensors from outside the chain that a loop around it updates. Keeping one takes a copy."""
    iteration: Index = 0
    """In a counted loop, the forward iteration that the backward block is undoing."""
    renamed: dict[ir.Value, ir.Value] = field(default_factory=dict)
    """Forward values that the backward block has its own version of."""
    preamble: ir.Operation | None = None
    """The last of the backward block's ops that compute `iteration` and `renamed`."""
    stores: list[Store] = field(default_factory=list)
    """The stores of this block and of its inner blocks."""
    exported: list[tuple[ir.Value, ir.Value]] = field(default_factory=list)
    """In a branch, the values that leave as results, each with its placeholder."""

    @cached_property
    def chain(self) -> list[Level]:
        """The levels from the outermost loop down to this one; empty outside all loops."""
        above = self.parent.chain if self.parent else []
        return [*above, self] if above or self.op.name in control.LOOPS else []

    @cached_property
    def _is_profiled(self) -> bool:
        if self.parent is not None:
            return self.parent._is_profiled
        return marks.PROFILED in functions.module_of(self.op).attributes

    def mark(self, op: ir.Operation | None, name: str) -> None:
        if self._is_profiled and op is not None:
            op.attributes[name] = ir.UnitAttr.get()

    def _depth(self, value: ir.Value) -> int:
        """How many levels of the chain are around the value's definition."""
        block = walk.block_of(value)
        return next((k + 1 for k, level in enumerate(self.chain) if level.forward == block), 0)

    @cached_property
    def _box(self) -> list[Index] | None:
        """The trip count of each level of the chain, if all are known before the first starts."""
        b, counts = self.b, []
        for level in self.chain:
            if level.op.name != "scf.for":
                return None
            bounds = [b.index.fold(bound) for bound in control.controls(level.op)]
            if any(not isinstance(n, int) and self._depth(n) for n in bounds):
                return None
            lower, upper, step = bounds
            with b.before(self.chain[0].op):
                # The step of a loop that is never reached can be zero.
                counts.append(b.index.trip_count(lower, upper, b.index.max(step, 1)))
        return counts

    @cached_property
    def _position(self) -> Index:
        """In the forward block of a counted loop, the number of the iteration."""
        lower, _, step = control.controls(self.op)
        with self.b.after(self.forward.arguments[0]):
            return self.b.index.divide(self.b.index.sub(self.forward.arguments[0], lower), step)

    def _cost(self, value: ir.Value) -> int:
        """The bytes that keeping a value takes, for each run of this block."""
        depth = self._depth(value)
        if not depth:
            is_exported = not self.chain and walk.block_of(value).owner.operation.name == "scf.if"
            is_kept = is_exported or value in self.overwritten
            return info(value).bytes(_TYPICAL_EXTENT) if is_kept else 0
        size = info(value).bytes(_TYPICAL_EXTENT)
        for level in self.chain[depth:]:
            if level.op.name in control.LOOPS:
                size //= control.static_trips(level.op) or _TYPICAL_TRIPS
        return size

    def _choose(
        self, needed: list[ir.Value], recipes: dict[ir.Value, ir.Operation]
    ) -> set[ir.Value]:
        """The values to keep, so that the needed ones follow from them by the recipes."""
        kept = {value for value in needed if value not in recipes}
        sinks = [value for value in needed if value in recipes]
        costs: dict[ir.Value, int] = {}
        parents: dict[ir.Value, list[ir.Value]] = {}
        pending = list(sinks)
        while pending:
            value = pending.pop()
            if value not in costs:
                costs[value] = self._cost(value)
                if value in recipes:
                    reads = walk.reads(recipes[value])
                    parents[value] = [x for x in reads if x not in kept and x not in self.renamed]
                    pending += parents[value]
        return kept | cheapest_cut(costs, parents, sinks)

    def _large_and_costly(self, code: list[ir.Operation]) -> dict[ir.Value, ir.Operation]:
        """The costly element-wise results whose stacks would be very large."""
        loops = [level.op for level in self.chain if level.op.name in control.LOOPS]
        if not loops:
            return {}
        runs = math.prod(control.static_trips(op) or _TYPICAL_EXTENT for op in loops)
        runs = runs if self.taping is None else _TYPICAL_EXTENT  # A budget holds only a segment.
        least = max(_LARGE_VALUE, _LARGE_STACK // runs)
        found = (op for op in code if op.name == "linalg.generic" and is_elementwise(op))
        return {
            op.result: op for op in found if self._cost(op.result) >= least and _costly_calls(op)
        }

    def resolve(self) -> None:
        """Make the finished backward block independent of the forward block's values."""
        b, code = self.b, walk.ops(self.forward)[:-1]
        order = [*walk.arguments(self.forward), *(x for op in code for x in walk.results(op))]
        local = set(order) - self.renamed.keys()
        # Outside loops only scalars are recomputed, so that they need not leave each branch.
        cheap = (op for op in code if self.chain or traits.is_arithmetic(op.name))
        recipes = {op.result: op for op in cheap if can_recompute(op)}
        uses = {value: self._backward_uses(value) for value in order}
        needed = [value for value in order if value in local and uses[value]]
        kept = self._choose(needed, recipes)
        if costly := self._large_and_costly(code):
            fewer = self._choose(needed, recipes | costly)
            again = (sources_of(order, needed, fewer, recipes | costly) - fewer) & costly.keys()
            before, after = (sum(map(self._cost, each)) for each in (kept, fewer))
            work = sum(self._cost(x) * _costly_calls(costly[x]) for x in again)
            if _SAVING * after <= before and work <= before:
                kept, recipes = fewer, recipes | costly
        wanted = sources_of(order, needed, kept, recipes)

        users, mapping = walk.ops(self.backward), dict(self.renamed)
        with b.before(users[0 if self.preamble is None else users.index(self.preamble) + 1]):
            for value in order:
                if value in wanted and value in local:
                    if value in kept:
                        mapping[value] = self._save(value)
                    else:
                        copy = b.clone(recipes[value], mapping)
                        if not copy.name.startswith("tensor."):
                            self.mark(copy, marks.RECOMPUTED)
        for value, new in mapping.items():
            for user, number in uses[value]:
                user.operands[number] = new

    def _backward_uses(self, value: ir.Value) -> list[tuple[ir.Operation, int]]:
        def is_backward(user: ir.Operation) -> bool:
            around = (op.block for op in itertools.chain([user], walk.enclosing(user)))
            ends = (block for block in around if block in (self.forward, self.backward))
            return bool(next(ends, None) == self.backward)

        return [(user, number) for user, number in walk.uses(value) if is_backward(user)]

    def _save(self, value: ir.Value) -> ir.Value:
        """Store a value just after it is made, and give it back at the insertion point."""
        b, described = self.b, info(value)
        b.location = value.location
        if self.op.name == "scf.if" and not (self.chain and is_tensor(value)):
            self.exported.append((value, b.placeholder(value.type)))
            return self.exported[-1][1]
        needs_tape = self.tapes_only or self.taping is not None
        sizes = None if needs_tape else invariant_extents(b, value, self.chain[0].op, self._depth)
        if sizes is None or self._box is None:
            tape, entering = (b.placeholder(tape_type(value.type)) for _ in range(2))
            with b.after(value):
                condition = [] if self.taping is None else [self.taping]
                pushed = b.value("diff.push", [tape, value, *condition], tape.type)
            rest, entry = walk.results(b.op("diff.pop", [entering], [tape.type, value.type]))
            self.stores.append(Store(None, Threaded(tape, pushed), Threaded(entering, rest)))
            return entry

        def window(position: list[Index]) -> tensor.Window:
            return (*map(tensor.Range, position), *tensor.whole(sizes))

        extents = [*self._box, *sizes]
        stack, filled = (
            b.placeholder(tensor_type(static(extents), described.element)) for _ in range(2)
        )
        place = window([level._position for level in self.chain])
        with b.after(walk.later(value, b.index.value(self._position))):
            part = tensor.extract(b, value, []) if is_tensor(value) and not sizes else value
            written = layout.write(b, stack, place, part)
        self.mark(walk.definer(written), marks.STORED)
        self.stores.append(Store(extents, Threaded(stack, written), Threaded(filled, filled)))
        found = layout.read(b, filled, window([level.iteration for level in self.chain]))
        return found if found.type == value.type else generic.fill(b, found, [])


def _thread(b: Builder, op: ir.Operation, by_block: list[list[Threaded]]) -> ir.Operation:
    """Thread each block's tapes and stacks through an scf op, out to the block around it."""
    every = [threaded for own in by_block for threaded in own]
    if not every:
        return op
    yields = []
    for number, block in enumerate(walk.blocks(op)):
        own = by_block[number] if number < len(by_block) else []
        passed, mine = [], set(map(id, own))
        for threaded in every:
            state = threaded.entering
            if op.name in control.LOOPS:
                state = block.add_argument(state.type, op.location)
                if id(threaded) in mine:
                    threaded.entering.replace_all_uses_with(state)
            passed.append(threaded.leaving if id(threaded) in mine else state)
        yields.append(passed)
    inits = [threaded.entering for threaded in every if op.name in control.LOOPS]
    op, results = control.extend(b, op, inits, yields)
    for threaded, result in zip(every, results, strict=True):
        threaded.leaving = result
    return op


def _blank(b: Builder, value: ir.Value) -> ir.Value:
    """A placeholder of the value's type, for the branch that does not define it."""
    return b.value("diff.tape", [], value.type) if is_tape(value) else tensor.blank(b, value.type)


def _export(b: Builder, op: ir.Operation, levels: list[Level]) -> ir.Operation:
    every = [(level, *pair) for level in levels for pair in level.exported]
    if not every:
        return op
    yields = []
    for level in levels:
        with b.before(walk.terminator(level.forward)):
            yields.append([x if owner is level else _blank(b, x) for owner, x, _ in every])
    op, results = control.extend(b, op, [], yields)
    for (_, _, placeholder), result in zip(every, results, strict=True):
        placeholder.replace_all_uses_with(result)
    return op


def connect(b: Builder, levels: list[Level], backward: ir.Operation) -> ir.Operation:
    """Pass an scf op's residuals to its backward op. Returns the op that replaces that one."""
    for level in levels:
        level.resolve()
    forward = _export(b, levels[0].op, levels)
    forward = _thread(b, forward, [[s.forward for s in level.stores] for level in levels])
    tapes = [[s.backward for s in level.stores if s.extents is None] for level in levels]
    backward = _thread(b, backward, tapes)
    stores, parent = [store for level in levels for store in level.stores], levels[0].parent
    if parent is not None and parent.chain:
        parent.stores += stores
        return backward
    for store in stores:
        start = store.forward.entering
        with b.before(forward):
            if store.extents is None:
                start.replace_all_uses_with(b.value("diff.tape", [], start.type))
            else:
                start.replace_all_uses_with(tensor.empty(b, store.extents, element_of(start)))
        store.backward.entering.replace_all_uses_with(store.forward.leaving)
    return backward
