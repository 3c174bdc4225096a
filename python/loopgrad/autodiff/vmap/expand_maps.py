"""Expanding `diff.map` into a function of the whole batch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from loopgrad.autodiff import finite
from loopgrad.autodiff.expander import EXPANSIONS, Expander, LowerComposites
from loopgrad.autodiff.vmap import costs, masks
from loopgrad.autodiff.vmap.batching import Batcher
from loopgrad.autodiff.vmap.stacks import Stacks, Values
from loopgrad.autodiff.vmap.variance import Variance
from loopgrad.dtypes import F64
from loopgrad.ir import control, functions, tensor, walk
from loopgrad.ir.builder import Builder, finish_function
from loopgrad.ir.diff import foreign, maps, output
from loopgrad.ir.index import Index, is_
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import is_tape, shape_of
from loopgrad.loops.wavefronts.skew import skew
from loopgrad.ops import elementwise
from loopgrad.targets import registry
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.simplify import simplify

_MIN_GROUP = 2


def _keep_results(function: ir.Operation, numbers: Sequence[int]) -> None:
    end = walk.terminator(walk.body(function))
    with Builder(walk.body(function), function.location) as b, b.before(end):
        finish_function(b, function, [end.operands[k] for k in numbers])
        b.discard(end)
    remove_dead_code(function)


def _callee(expander: Expander, op: ir.Operation) -> ir.Operation:
    """A copy of the callee, whose derivative ops stay unexpanded and keep their budgets."""
    function = expander.copy(expander.expanded_callee(op), op)
    simplify(function)
    return function


def _cut_to_shared(function: ir.Operation, asked: maps.Map) -> bool:
    """Make a callee compute its shared results from its unmapped inputs, and say if it can."""
    entry = walk.body(function)
    variance = Variance(entry, (entry.arguments[k] for k in asked.mapped))
    going = [op for op in variance.batched_ops(entry) if not variance.is_uniform(op)]
    # Each value that varies over the batch becomes an argument, which must turn out to be unused.
    with Builder(entry, function.location) as b:
        for op in reversed(going):
            b.replace(op, [entry.add_argument(x.type, op.location) for x in walk.results(op)])
    _keep_results(function, asked.shared)
    for k in sorted([*asked.mapped, *range(len(asked.inputs), len(entry.arguments))], reverse=True):
        if walk.uses(entry.arguments[k]):
            return False
        entry.erase_argument(k)
    return True


def _shared_part(expander: Expander, op: ir.Operation) -> ir.Operation:
    # An unexpanded derivative op's results count as depending on all its inputs, so the second
    # attempt expands those ops.
    for make in (_callee, functools.partial(Expander.prepared_callee, budgets=False)):
        function = output.silenced(make(expander, op))
        if _cut_to_shared(function, maps.parse(op)):
            return function
        function.erase()
    raise InvalidIR(
        op, "a result that is not stacked (out_axes is None) depends on a mapped argument"
    )


def _analysed(function: ir.Operation, mapped: Sequence[int]) -> Variance:
    """The variance of a function, once the branches that are worth it have been flattened."""
    entry = walk.body(function)
    while True:
        variance = Variance(entry, (entry.arguments[k] for k in mapped))
        costs.isolate_loops(variance)
        masked = [op for op in variance.batched_ops(entry) if variance.is_masked(op)]
        if not masked or finite.is_checked(function):
            return variance
        with Builder(entry, function.location) as b:
            for op in masked:
                with b.before(op):
                    masks.flatten(b, op)


@dataclass
class _Batch:
    """Emits a function's code for the whole batch, a group of elements at a time."""

    every: Stacks
    variance: Variance
    values: dict[ir.Value, ir.Value]
    has_effects: bool

    def __post_init__(self) -> None:
        *self._code, end = walk.ops(self.variance.entry)
        self._outputs = walk.operands(end)
        self._is_checked = finite.is_checked(end)
        """Whether NaN is an error. It names a batch element, and no masked branch may raise it."""
        self._mapped = [value for value in self.values if value in self.variance.varying]

    def blanks(self) -> Values:
        return [self.every.blank(value.type) for value in self._outputs]

    def emit(self) -> Values:
        if self.has_effects:  # They come in the order of a loop over the batch.
            return self.every.collect(walk.types(self._outputs), self._one)
        count, most = self.every.count, costs.group_size(self.variance)
        if is_(count, 1) or most < _MIN_GROUP or self._is_checked:
            self._hoist()
            return self.every.collect(walk.types(self._outputs), self._one)
        if most >= self.every.b.index.range(count)[1]:
            return self._group(tensor.Range(0, count), most)
        self._hoist()
        return self._in_groups(most)

    def _hoist(self) -> None:
        """Emit the code that all groups share. A tape is not shared: it can be read only once."""
        left = []
        for op in self._code:
            is_ready = op not in self.variance.affected and not any(map(is_tape, walk.results(op)))
            if is_ready and all(value in self.values for value in self.variance.reads(op)):
                self.every.b.clone(op, self.values)
            else:
                left.append(op)
        self._code = left

    def _one(self, number: Index) -> Values:
        if self._is_checked:
            self.every.b.op("diff.iteration", [number])
        own = self.values | {
            x: self.every.element(self.values[x], number, x.type) for x in self._mapped
        }
        for op in self._code:
            self.every.b.clone(op, own)
        return [own[value] for value in self._outputs]

    def _group(self, group: tensor.Range, most: int) -> Values:
        b, count = self.every.b, group.size
        assert count is not None
        last = costs.batch_axis_last(self.variance, count if isinstance(count, int) else most)
        stacks = Stacks(b, count, last)
        given = {
            x: stacks.from_leading(self.every.read(self.values[x], group)) for x in self._mapped
        }
        batcher = Batcher(stacks, self.variance, self.values | given)
        with b.at(b.ip):  # It restores the location.
            batcher.run(self._code)
        return [stacks.to_leading(batcher.stack(value)) for value in self._outputs]

    def _in_groups(self, most: int) -> Values:
        b, count = self.every.b, self.every.count

        def run(group: tensor.Range, stacks: Values) -> Values:
            pairs = zip(stacks, self._group(group, most), strict=True)
            return [self.every.write(stack, group, part) for stack, part in pairs]

        if not isinstance(count, int):
            return control.loop(
                b,
                (0, count, most),
                self.blanks(),
                lambda k, xs: run(tensor.Range(k, b.index.min(b.index.sub(count, k), most)), xs),
            )
        # Prefer a size that divides the batch, since a remainder needs a second copy of the code.
        size = next((n for n in range(most, most // 3, -1) if n > 1 and count % n == 0), most)
        end = count - count % size
        found = control.loop(
            b, (0, end, size), self.blanks(), lambda k, xs: run(tensor.Range(k, size), xs)
        )
        return found if end == count else run(tensor.Range(end, count - end), found)


def _skew_for_few(expander: Expander, function: ir.Operation, batch_size: int | None) -> None:
    """A batch that fills at most half a vector of f64 leaves the lanes to its wavefronts.

    Not under a derivative, which must first look for kinks in the loops as they were written.
    """
    vector_bytes = registry.resolve(expander.target).simd_bytes
    if batch_size is not None and 2 * batch_size * F64.itemsize <= vector_bytes:
        if not any(map(functions.differentiates, walk.functions(expander.module).values())):
            skew(function, vector_bytes, guards=False)


def _expand(expander: Expander, op: ir.Operation) -> ir.Operation:
    asked, function = maps.parse(op), _callee(expander, op)
    common = _shared_part(expander, op) if asked.shared else None
    stacked = [k for k in range(len(op.results)) if k not in asked.shared]
    _keep_results(function, stacked)
    reached = [walk.find(walk.body(x), foreign.NAME) for x in functions.reachable([function])]
    has_effects = any(foreign.has_effect(each) for found in reached for each in found)
    _skew_for_few(expander, function, shape_of(asked.inputs[asked.mapped[0]])[0])
    variance = _analysed(function, asked.mapped)

    def body(b: Builder, inputs: Values) -> Values:
        lengths = [tensor.extents(b, inputs[k])[0] for k in asked.mapped]
        count = elementwise.agree(b, lengths, "the mapped inputs differ in length")
        values = dict(zip(walk.arguments(variance.entry), inputs, strict=True))
        batch = _Batch(Stacks(b, count), variance, values, has_effects)
        found = control.branch(b, b.index.compare("gt", count, 0), batch.emit, batch.blanks)
        results = dict(zip(stacked, found, strict=True))
        if common is not None:
            others = [value for k, value in enumerate(inputs) if k not in asked.mapped]
            results.update(zip(asked.shared, functions.inline(b, common, others), strict=True))
        return [results[k] for k in range(len(results))]

    made = functions.define(op, "batched", walk.types(asked.inputs), body)
    for used in filter(None, (function, common)):
        used.erase()
    return made


EXPANSIONS["diff.map"] = _expand


class ExpandMaps(LowerComposites):
    """Expand `diff.map` into operations on the whole batch, and loops over the batch.

    A generic gets one more dimension, scalar code becomes generics, and what no mapped input
    affects runs once. Short branches of scalar code become selections. Other code whose control or
    shapes vary over the batch runs in a loop over the batch, as do the ops that have derivative
    rules of their own. A batch that would take much memory runs in groups. A callee
    with output runs whole for one batch element at a time.
    """

    name = "expand-maps"
    ops = ()
