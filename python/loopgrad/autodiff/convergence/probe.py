"""Carrying a probe tangent, in a fixed irregular direction, to the tests of a function's loops.

The probe is the same for every cotangent and every column of a Jacobian. It feeds only comparisons,
so it is never differentiated or stored.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence, Set

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.bodies import Values
from loopgrad.autodiff.careful.nesting import is_careful
from loopgrad.autodiff.convergence import stand_ins
from loopgrad.autodiff.convergence.iterations import Iteration
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.prepare import expand_into_loops
from loopgrad.dtypes import F32, I32
from loopgrad.ir import affine, functions, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops
from loopgrad.ir.types import element_of, info, is_tensor, shape_of
from loopgrad.ops import reduce, scalar
from loopgrad.ops.elementwise import alike

_GOLDEN = 0.6180339887
_PERIOD = 4096
"""Positions are taken modulo this, so that float32 can tell them apart."""
_LARGE = 4096
"""The elements of a matrix whose probe would slow down the products that read it."""


def _direction(b: Builder, value: ir.Value, number: int) -> ir.Value:
    """From 0.5 to 1.5 times each element's magnitude, or times 1 if that is more."""

    def fraction(x: ir.Value) -> ir.Value:
        return b.arith("subf", x, b.value("math.floor", [x]))

    def scaled(x: ir.Value, factor: ir.Value) -> ir.Value:
        size = b.arith("maximumf", b.value("math.absf", [b.value("diff.stop_gradient", [x])]), 1)
        return b.arith("mulf", size, b.convert(factor, element_of(x)))

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        noise = b.constant(number * _GOLDEN % 1, F32)
        for axis in range(len(shape_of(value))):
            position = b.arith("andi", b.convert(b.index.value(at(axis)), I32), _PERIOD - 1)
            place = b.convert(position, F32)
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


def _is_factor(user: ir.Operation, number: int) -> bool:
    """Whether a user of a matrix multiplies by it, summing along one axis and keeping the other."""
    if user.name != "linalg.generic" or len(set(walk.operands(user))) != 3 or number > 1:
        return False
    code, summed = walk.ops(walk.body(user)), generic.reduced_dimensions(user)
    if [op.name for op in code[:-1]] != ["arith.mulf", "arith.addf"] or len(summed) != 1:
        return False
    accesses = affine.from_attribute(user.attributes["indexing_maps"])
    assert accesses is not None, "normalize leaves only linear maps"
    dimensions = {index.plain for index in accesses[number]}
    kept, others = dimensions - {summed[0]}, {None, *affine.dimensions(accesses[1 - number])}
    is_product = set(walk.operands(code[0])) == set(walk.arguments(walk.body(user))[:2])
    return is_product and summed[0] in dimensions and len(kept) == 1 and kept.isdisjoint(others)


def _plus_rank_one(
    b: Builder, total: ir.Value, work: generic.Generic, number: int, factors: Sequence[ir.Value]
) -> ir.Value:
    """Add a product in which input `number` is the outer product of two vectors."""
    dimensions = [index.plain for index in work.inputs[number][1]]
    axis = dimensions.index(work.rank)
    kept = dimensions[1 - axis]
    assert kept is not None
    extents = [1 if d == kept else n for d, n in enumerate(work.extents)]
    inputs = [(factors[axis], affine.access([work.rank])), work.inputs[1 - number]]
    sums = generic.emit(
        b, generic.Generic(extents, inputs, lambda xs, _: b.arith("mulf", *xs), "add", 1)
    )
    whole = affine.identity(work.rank)
    pinned = tuple(affine.Expr() if d == kept else index for d, index in enumerate(whole))
    inputs = [(total, whole), (factors[1 - axis], affine.access([kept])), (sums, pinned)]
    made = generic.Generic(
        work.extents[:-1], inputs, lambda xs, _: b.arith("addf", xs[0], b.arith("mulf", *xs[1:]))
    )
    return tensor.cast(b, generic.emit(b, made), shape_of(total))


class _Probe(Forward):
    """Forward mode that leaves every call as it is, for the real derivatives to meet."""

    def __init__(
        self,
        b: Builder,
        active: set[ir.Value],
        inner: Set[ir.Block],
        numbers: Iterator[int],
        is_careful: bool,
    ) -> None:
        """`inner` has the blocks in the loops. The results of other calls are as good as inputs."""
        super().__init__(b, active, {})
        self._inner, self._numbers, self._is_careful = inner, numbers, is_careful
        self._factors: dict[ir.Value, list[ir.Value]] = {}
        """For a large matrix that is only a factor, the two vectors that make its probe."""

    def seed(self, values: Sequence[ir.Value]) -> None:
        b = self.b
        for value in filter(self.active.__contains__, values):
            is_large = not info(value).is_static or info(value).size() >= _LARGE
            uses = (x for x in walk.uses(value) if x[0].name != "tensor.dim")
            is_factor = len(shape_of(value)) == 2 and is_large and all(_is_factor(*x) for x in uses)
            with b.after(value):
                if is_factor:
                    fixed = b.value("diff.stop_gradient", [value])
                    sizes = alike(b, lambda x: b.value("math.absf", [x]), fixed)
                    zero = b.constant(0, element_of(value))
                    rows = reduce.reduce(b, "max", sizes, [1], zero)
                    ones = generic.fill(b, b.like(1, zero), tensor.extents(b, value)[1:])
                    self._factors[value] = [
                        _direction(b, x, next(self._numbers)) for x in (rows, ones)
                    ]
                else:
                    self.tangents[value] = _direction(b, value, next(self._numbers))

    def run(self, code: Sequence[ir.Operation]) -> None:
        for op in code:
            if op.block in self._inner and op.name == "diff.custom_vjp":
                self._through_callee(op)
            elif traits.is_call(op) and op.block not in self._inner:
                self.seed(walk.results(op))
            else:
                super().run([op])

    def _by_rule(self, op: ir.Operation, tangents: Values, primal: Values) -> ir.Value:
        """Divisions are most of the time of a Newton step, so a quotient's tangent has only one."""
        b, operands = self.b, walk.operands(op)
        if op.name != "arith.divf" or not all(x in tangents for x in operands):
            return super()._by_rule(op, tangents, primal)
        quotient, divisor = (primal.get(x, x) for x in (op.result, operands[1]))
        above, below = (tangents[x] for x in operands)
        return b.arith("divf", b.arith("subf", above, b.arith("mulf", below, quotient)), divisor)

    def _scalar(self, op: ir.Operation) -> ir.Value:
        return self._finite(op, super()._scalar(op))

    def _generic(self, op: ir.Operation) -> ir.Value:
        total = super()._generic(op)
        for number, value in enumerate(walk.operands(op)):
            if value in self._factors:
                work = generic.parse(self.b, op).generic
                total = _plus_rank_one(self.b, total, work, number, self._factors[value])
        return self._finite(op, total)

    def _finite(self, op: ir.Operation, tangent: ir.Value) -> ir.Value:
        """Careful derivatives get past a 0 * inf on the way to a loop, so the probe must too."""
        b = self.b
        if not self._is_careful or op.block in self._inner:
            return tangent
        return alike(b, lambda t: b.select(scalar.isfinite(b, t), t, 0), tangent)

    def _through_callee(self, op: ir.Operation) -> None:
        """For a rule that has no forward mode."""
        operands = walk.operands(op)
        given = {k: self.tangents[x] for k, x in enumerate(operands) if x in self.tangents}
        wanted = [k for k, y in enumerate(walk.results(op)) if y in self.active]
        if given and wanted:
            with self.b.before(op):
                _, found = derivative_ops.jvp(self.b, functions.callee(op), operands, given, wanted)
            self.tangents.update((op.results[k], t) for k, t in zip(wanted, found, strict=True))


def carry(
    function: ir.Operation,
    iterations: Sequence[Iteration],
    wrt: Set[int],
    depth: int,
    expand: Callable[[ir.Operation], None],
) -> None:
    """Replace each stand-in by a sum of derivatives up to the order `depth`."""
    entry, numbers = walk.body(function), itertools.count(1)
    inputs = [entry.arguments[k] for k in sorted(wrt)]

    def in_loops() -> list[ir.Operation]:
        return [op for each in iterations for op in walk.nested(walk.body(each.loop))]

    def active() -> set[ir.Value]:
        return active_values(entry, inputs, stand_ins.sources(stand_ins.find(entry)))

    for left in reversed(range(depth)):
        if any(
            op.name in (*traits.DIFFERENTIATING, "diff.map", "diff.recurse") for op in in_loops()
        ):
            expand(function)
        found = active()
        with Builder(entry, function.location) as b:
            is_changed = expand_into_loops(b, entry, found)
        found, code = active() if is_changed else found, walk.ops(entry)[:-1]
        watched, inner = stand_ins.find(entry), {op.block for op in in_loops()}
        with Builder(entry, function.location) as b:
            probe = _Probe(b, found, inner, numbers, is_careful(function))
            probe.seed(inputs)
            stand_ins.announce(probe, watched)
            probe.run(code)
            if not left:
                stand_ins.resolve(probe, watched)
                return
            for op in watched:  # The tangent of this sum has a first and a second derivative.
                with b.before(op):
                    value = op.operands[0]
                    add = functools.partial(b.arith, "addf")
                    op.operands[0] = alike(b, add, value, probe.of(value))
