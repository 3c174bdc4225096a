"""Carrying a probe tangent, in a fixed irregular direction, to the tests of a function's loops.

The probe is the same for every mode and every seed, so the loop that it steers stays ordinary code.
It feeds only comparisons, so it is never differentiated or stored.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence, Set

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.convergence.iterations import Iteration, Test
from loopgrad.autodiff.convergence.norms import Twin
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.prepare import expand_into_loops
from loopgrad.ir import affine, control, functions, generic, requests, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.ops import reduce
from loopgrad.ops.elementwise import alike

_GOLDEN = 0.6180339887
_PERIOD = 4093
"""Positions are taken modulo this prime, so that float32 can tell them apart."""


def largest(b: Builder, value: ir.Value) -> ir.Value:
    """The largest magnitude in a scalar or a tensor."""
    sizes = alike(b, lambda x: b.value("math.absf", [x]), value)
    if not is_tensor(value):
        return sizes
    zero = b.constant(0, element_of(value))
    return reduce.reduce(b, "max", sizes, range(len(shape_of(value))), zero)


def _direction(b: Builder, value: ir.Value, number: int) -> ir.Value:
    """From 0.5 to 1.5 times each element's magnitude, or times 1 if that is more."""

    def fraction(x: ir.Value) -> ir.Value:
        return b.arith("subf", x, b.value("math.floor", [x]))

    def scaled(x: ir.Value, factor: ir.Value) -> ir.Value:
        size = b.arith("maximumf", b.value("math.absf", [b.value("diff.stop_gradient", [x])]), 1)
        return b.arith("mulf", size, b.convert(factor, element_of(x)))

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        noise = b.constant(number * _GOLDEN % 1, "f32")
        for axis in range(len(shape_of(value))):
            place = b.convert(
                b.arith("remui", b.index.value(at(axis)), b.index.value(_PERIOD)), "f32"
            )
            spread = fraction(b.arith("addf", noise, b.arith("mulf", place, _GOLDEN)))
            noise = fraction(
                b.arith("mulf", b.arith("mulf", spread, b.arith("addf", spread, 1)), 97)
            )
        return scaled(elements[0], b.arith("addf", noise, 0.5))

    if not is_tensor(value):
        return scaled(value, b.constant(0.5 + number * _GOLDEN % 1, element_of(value)))
    inputs = [(value, affine.identity(len(shape_of(value))))]
    made = generic.emit(b, generic.Generic(tensor.extents(b, value), inputs, body))
    return tensor.cast(b, made, shape_of(value))


class _Probe(Forward):
    """Forward mode that leaves every call as it is, for the real derivatives to meet."""

    def __init__(
        self, b: Builder, active: set[ir.Value], inner: Set[ir.Operation], numbers: Iterator[int]
    ) -> None:
        """`inner` has the calls in the loops. The results of the others are as good as inputs."""
        super().__init__(b, active, {})
        self._inner, self._numbers = inner, numbers

    def seed(self, values: Sequence[ir.Value]) -> None:
        for value in values:
            if value in self.active:
                with self.b.after(value):
                    self.tangents[value] = _direction(self.b, value, next(self._numbers))

    def run(self, code: Sequence[ir.Operation]) -> None:
        for op in code:
            if op in self._inner and op.name == "diff.custom_vjp":
                self._through_callee(op)
            elif traits.is_call(op) and op not in self._inner:
                self.seed(walk.results(op))
            elif op.name in control.STRUCTURED and self._has_active_code(op):
                self._structured(op)
            else:
                super().run([op])

    def _has_active_code(self, op: ir.Operation) -> bool:
        """A stand-in is wanted where it is, even if no result of the ops around it is."""
        inside = (inner for block in walk.blocks(op) for inner in walk.nested(block))
        return any(not self.active.isdisjoint(walk.results(inner)) for inner in inside)

    def _through_callee(self, op: ir.Operation) -> None:
        """For a rule that has no forward mode."""
        operands = walk.operands(op)
        given = {k: self.tangents[x] for k, x in enumerate(operands) if x in self.tangents}
        wanted = [k for k, y in enumerate(walk.results(op)) if y in self.active]
        if given and wanted:
            with self.b.before(op):
                _, found = requests.jvp(self.b, functions.callee(op), operands, given, wanted)
            self.tangents.update((op.results[k], t) for k, t in zip(wanted, found, strict=True))


def _add_gauges(b: Builder, test: Test, twin: Twin) -> None:
    comparison = test.comparison
    quantity, threshold = (
        twin.renamed.get(x, x) for x in (comparison.quantity, comparison.threshold)
    )
    with b.before(test.flag):
        if comparison.is_equality and test.norm is None:
            quantity = alike(b, lambda x, y: b.arith("subf", x, y), quantity, threshold)
            threshold = b.constant(0, element_of(quantity))
        slope = twin.of_residual(quantity) if test.norm is None else twin.of(quantity)
        test.gauges = [walk.definer(largest(b, x)) for x in (quantity, slope, threshold)]


def add_gauges(
    function: ir.Operation, iterations: Sequence[Iteration], varied: Set[ir.Value]
) -> list[ir.Operation]:
    """Give each test its gauges. Returns the stand-ins for the tangents that those need."""
    tests = [test for iteration in iterations for test in iteration.every_test]
    code = walk.ops(walk.body(function))
    with Builder(walk.body(function), function.location) as b:
        twin = Twin(b, [test.norm for test in tests if test.norm], varied)
        twin.run(code)
        for test in tests:
            _add_gauges(b, test, twin)
    return twin.stand_ins


def carry(
    function: ir.Operation,
    iterations: Sequence[Iteration],
    wrt: Set[int],
    stand_ins: list[ir.Operation],
    depth: int,
    expand: Callable[[ir.Operation], None],
) -> None:
    """Replace each stand-in by a sum of its derivatives up to the order `depth`."""
    entry, numbers = walk.body(function), itertools.count(1)
    inputs = [entry.arguments[k] for k in sorted(wrt)]

    def inner_calls() -> set[ir.Operation]:
        found = (op for each in iterations for op in walk.find(walk.body(each.loop), "diff"))
        return set(filter(traits.is_call, found))

    def active() -> set[ir.Value]:
        return active_values(entry, inputs, [op.result for op in stand_ins])

    for left in reversed(range(depth)):
        if any(op.name not in COMPOSITES or op.name in traits.REQUESTS for op in inner_calls()):
            expand(function)
        found = active()
        with Builder(entry, function.location) as b:
            is_changed = expand_into_loops(b, entry, found, gathers=False)
        found, code, inner = active() if is_changed else found, walk.ops(entry)[:-1], inner_calls()
        with Builder(entry, function.location) as b:
            probe = _Probe(b, found, inner, numbers)
            probe.seed(inputs)
            probe.run(code)
            stand_ins = [_advance(b, op, probe, is_last=not left) for op in stand_ins]


def _advance(b: Builder, stand_in: ir.Operation, probe: Forward, is_last: bool) -> ir.Operation:
    """Put a stand-in's tangent in its place, or else their sum as the next order's stand-in."""
    value = stand_in.result
    readers = walk.uses(value)
    with b.before(readers[0][0]):
        made = probe.of(value)
        if not is_last:
            made = alike(b, lambda x, t: b.arith("addf", x, t), value, made)
    for user, k in readers:
        user.operands[k] = made
    return stand_in if is_last else walk.definer(made)
