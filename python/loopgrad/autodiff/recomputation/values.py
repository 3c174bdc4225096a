"""Storing fewer values of each step, by a minimum cut whose weights are times.

Reverse mode's own cut counts only bytes, and stores the results of costly functions. Here such a
function has a price too. Only element-wise code runs again, which gives the same bits.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff import residuals
from loopgrad.autodiff.mincut import cheapest_cut
from loopgrad.autodiff.recomputation import costs
from loopgrad.autodiff.recomputation.pairs import Pair, Stack, window_of
from loopgrad.autodiff.recomputation.plan_tapes import VALUES
from loopgrad.choices.candidates import Candidate, Traffic
from loopgrad.choices.chooser import Chooser
from loopgrad.ir import control, generic, marks, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.ops import layout
from loopgrad.support.sizes import show_bytes

_PRICES = (0, 1, 2, 3, 4)  # Of a costly function, in quarters of a stored element.
_FUNCTION_OPS = 16
_FEW_TRIPS = 16  # For a run-time count. What pays for these pays for more.
_NEVER = 1 << 60


class _Cut(NamedTuple):
    kept: list[ir.Value]
    recomputed: list[ir.Operation]


def _row(stack: Stack, position: Index) -> tensor.Window:
    return stack.with_steps(tensor.whole(stack.extents), tensor.Range(position))


def _is_recipe(op: ir.Operation) -> bool:
    if op.name == "linalg.generic":
        # A kernel may keep a 16-bit float unrounded, so it depends on what is fused.
        is_wide = not any(element.is_half for element in walk.elements_under(op))
        return is_wide and residuals.is_elementwise(op)
    return residuals.can_recompute(op) and op.name not in tensor.INSERTIONS


def _feeds_product(value: ir.Value) -> bool:
    """`--batch-products` reads all rows of such a stack at once."""
    return any(
        _feeds_product(user.result)
        if user.name in tensor.VIEWS
        else user.name == "linalg.generic"
        and len(user.operands) > 2
        and len(walk.body(user).operations) == 3
        and len(generic.reduced_dimensions(user)) > 0
        and len(info(user.result).shape) > 1
        for user, _ in walk.uses(value)
    )


class _Graph:
    """The values of a step that its stacks hold, and all that they can be computed from."""

    def __init__(self, b: Builder, pair: Pair) -> None:
        self.b, self.pair, self.block = b, pair, walk.body(pair.forward)
        plain = [stack for stack in pair.stacks if self._is_plain(stack)]
        self.stacks = {stack.writes[0].operands[0]: stack for stack in plain}
        code = walk.ops(self.block)[:-1]
        results = (value for op in code for value in walk.results(op))
        self.order = [*walk.arguments(self.block)[1:], *results]
        fixed = {x for x, stack in self.stacks.items() if _feeds_product(stack.reads[0].result)}
        self.recipes = {op.result: op for op in code if _is_recipe(op) and op.result not in fixed}
        self.free = fixed

    def _is_plain(self, stack: Stack) -> bool:
        """Whether each step writes one value as a whole row, and its transpose reads that."""
        if len(stack.writes) != 1 or len(stack.versions) != 2 or len(stack.reads) != 1:
            return False
        part = stack.writes[0].operands[0]
        if walk.block_of(part) != self.block or part == self.block.arguments[0]:
            return False
        return stack.reads[0].block == walk.body(self.pair.backward) and all(
            tensor.same_window(self.b, window, _row(stack, window[stack.axis].start))
            for window in map(window_of, (*stack.writes, *stack.reads))
        )

    def extents(self, value: ir.Value) -> list[Index] | None:
        """Those of a value that a stack can hold."""
        if value in self.stacks:
            return self.stacks[value].extents
        if info(value).kind == "scalar":
            return []
        if not (is_tensor(value) and info(value).shape):
            return None
        return self.pair.fixed_extents(self.b, value)

    def cut(self, price: int) -> _Cut:
        weights: dict[Hashable, int] = {}
        parents: dict[Hashable, list[Hashable]] = {}
        local, pending = set(self.order), list(self.stacks)
        while pending:
            if (value := pending.pop()) in weights:
                continue
            size = costs.bytes_of([value])
            can_keep = self.extents(value) is not None
            weights[value] = 0 if value in self.free else 4 * size if can_keep else _NEVER
            if (op := self.recipes.get(value)) is not None:
                reads = [x for x in walk.reads(op) if x in local]
                pending += reads
                # To cut this further source is to pay for the op.
                code = walk.ops(walk.body(op)) if op.regions else [op]
                flops, functions = costs.operations(code)
                weights[value, "again"] = price * size * (flops + _FUNCTION_OPS * functions)
                weights[value, "again"] //= _FUNCTION_OPS
                parents[value] = [*reads, (value, "again")]
        kept = cheapest_cut(weights, parents, list(self.stacks)) & local
        wanted = residuals.sources_of(self.order, list(self.stacks), kept, self.recipes)
        order = [value for value in self.order if value in wanted]
        return _Cut(
            [x for x in order if x in kept], [self.recipes[x] for x in order if x not in kept]
        )


def _candidates(graph: _Graph) -> list[tuple[Candidate, _Cut | None]]:
    pair, itemsize = graph.pair, costs.itemsize_of(graph.pair)
    trips = control.static_trips(pair.forward) or _FEW_TRIPS
    forward, backward = costs.steps_of(pair)
    now = costs.row_bytes(pair)
    is_static = all(row.is_static for row in pair.rows)  # If not, a call may be small.
    others = now - costs.bytes_of(graph.stacks)

    def candidate(knobs: tuple[int, ...], words: str, row: int, undo: costs.Step) -> Candidate:
        tape = trips * row
        writes, reads = (Traffic(n * tape, tape) for n in (2, 1))
        work = [forward.work(trips, itemsize, [writes]), undo.work(trips, itemsize, [reads])]
        return Candidate(knobs, words, work, needs_tuning=bool(knobs) and not is_static)

    first = candidate((), "store the results of costly functions", now, backward)
    found: list[tuple[Candidate, _Cut | None]] = [(first, None)]
    for price in _PRICES:
        cut = graph.cut(price)
        row = others + costs.bytes_of(cut.kept)
        if row < now and all(cut != other for _, other in found):
            again = replace(
                backward, rows=set(cut.kept), loaded={*backward.loaded}, touched={*backward.touched}
            )
            again.add(cut.recomputed)
            again.launches = backward.launches  # They are computed where they are read.
            words = f"store {show_bytes(row)} of a step's {show_bytes(now)}, and recompute the rest"
            found.append((candidate((price,), words, row, again), cut))
    return found


def _mark(op: ir.Operation, name: str, like: ir.Operation) -> None:
    if marks.STORED in like.attributes:  # Then the module is profiled.
        op.attributes[name] = ir.UnitAttr.get()


def _apply(b: Builder, graph: _Graph, cut: _Cut) -> None:
    pair, block, ix = graph.pair, graph.block, b.index
    trips, lower = pair.trips(b), pair.forward.operands[0]
    model, undoing = pair.stacks[0].writes[0], walk.body(pair.backward)
    added = {x: graph.extents(x) or [] for x in cut.kept if x not in graph.stacks}
    starts, written = [], []
    with b.after(block.arguments[0]):
        position = ix.value(ix.sub(block.arguments[0], lower))
    for value, extents in added.items():
        with b.before(pair.forward):
            starts.append(tensor.empty(b, [trips, *extents], element_of(value)))
        rows = block.add_argument(starts[-1].type, value.location)
        is_early = walk.block_of(position) == block
        with b.after(walk.later(value, position) if is_early else value):
            b.location = value.location
            written.append(
                layout.write(b, rows, (tensor.Range(position), *tensor.whole(extents)), value)
            )
        _mark(written[-1].owner.operation, marks.STORED, model)
    loop, results = control.extend(b, pair.forward, starts, [written])
    filled = dict(zip(added, results, strict=True))
    filled |= {x: loop.results[stack.number] for x, stack in graph.stacks.items()}
    with b.after(undoing.arguments[0]):
        b.location = pair.backward.location
        iteration = ix.sub(ix.sub(pair.backward.operands[1], 1), undoing.arguments[0])
        mapping = {block.arguments[0]: ix.value(ix.add(lower, iteration))}
        for value in cut.kept:
            if value in added:
                window = (tensor.Range(iteration), *tensor.whole(added[value]))
            else:
                window = _row(graph.stacks[value], iteration)
            part = layout.read(b, filled[value], window)
            mapping[value] = tensor.cast(b, part, info(value).shape) if is_tensor(part) else part
        for op in cut.recomputed:
            copy = b.clone(op, mapping)
            if not copy.name.startswith("tensor."):
                _mark(copy, marks.RECOMPUTED, model)
    for value, stack in graph.stacks.items():
        b.replace(stack.reads[0], [mapping[value]])


def plan(b: Builder, pair: Pair, chooser: Chooser) -> bool:
    """Make the choice `recompute` for a pair of loops. Returns whether that has changed them."""
    names = {op.name for op in walk.find(walk.body(pair.forward), "math")}
    if chooser.is_off(VALUES) or not any(map(traits.is_costly, names)):
        return False
    trips = control.static_trips(pair.forward) or _FEW_TRIPS
    is_small = 2 * trips * costs.row_bytes(pair) <= chooser.chip.last_bytes
    if is_small and not chooser.is_forced(VALUES):
        return False
    graph = _Graph(b, pair)
    candidates, cuts = zip(*_candidates(graph), strict=True)
    taken = chooser.choose(VALUES, *costs.signature(pair), pair.forward.location, candidates)
    if (cut := cuts[candidates.index(taken)]) is not None:
        _apply(b, graph, cut)
    return cut is not None
