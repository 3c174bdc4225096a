"""Taking a tested quantity apart into a norm and its residuals, to apply that norm to tangents.

The tangent of a norm says nothing at a solution: that of `abs(r)` or of `r @ r` is zero there.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence, Set
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, exits, stand_ins
from loopgrad.ir import control, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import reduce
from loopgrad.ops.elementwise import alike

_MOVES = ("arith.extf", "arith.truncf", "tensor.extract", *tensor.VIEWS)
_ROOTS = {"math.sqrt": 1 / 2, "math.cbrt": 1 / 3}
_DEEPEST = 150


class Norm(NamedTuple):
    """A value that cannot be negative, and that vanishes with its residuals."""

    degree: float
    """The power of the residuals that it grows with."""
    steps: dict[ir.Value, Sequence[ir.Value]]
    """Each value on the way, with its inputs that are residuals or steps. The rest are scales."""

    @property
    def residuals(self) -> list[ir.Value]:
        return [x for inputs in self.steps.values() for x in inputs if x not in self.steps]


def _carry_sources(value: ir.Value) -> list[ir.Value] | None:
    """What flows to a result or a block argument of a loop or a branch."""
    op = walk.definer(value) or dataflow.owner_of(value)
    if op.name not in control.STRUCTURED:
        return None
    carries = (carry for carry in control.carries(op) if value in carry.targets)
    return [source.operands[k] for carry in carries for source, k in carry.sources]


class Recognizer:
    def __init__(self, varied: Set[ir.Value]) -> None:
        self._varied = varied
        self._open: set[ir.Value] = set()
        self._known: dict[ir.Value, Norm | None] = {}

    def norm(self, value: ir.Value) -> Norm | None:
        """None if the value may be negative."""
        self._known.clear()
        found = self._norm(value)
        return found if found is not None and found.degree > 0 else None

    def _norm(self, value: ir.Value) -> Norm | None:
        if value in self._open:  # It accumulates in a loop, whose other inputs decide.
            return Norm(0, {})
        if value not in self._varied or len(self._open) > _DEEPEST:
            return None
        if value not in self._known:
            self._open.add(value)
            self._known[value] = self._parse(value)
            self._open.remove(value)
        return self._known[value]

    def _of_norms(
        self, value: ir.Value, inputs: Sequence[ir.Value], power: float = 1
    ) -> Norm | None:
        """A sum, a maximum, a choice or a power of norms and constants."""
        parts = [self._norm(x) for x in inputs if x in self._varied]
        if not parts or None in parts:
            return None
        steps = {x: y for part in parts if part for x, y in part.steps.items()}
        return Norm(power * max(part.degree for part in parts if part), steps | {value: inputs})

    def _of_residuals(self, value: ir.Value, inputs: Sequence[ir.Value], power: float) -> Norm:
        """An absolute value, an even power or a product."""
        steps = {value: inputs}
        for product in filter(None, (walk.definer(x, "arith.mulf") for x in inputs)):
            if _is_range_scale(product.operands[1]):
                steps[product.result] = [product.operands[0]]
        return Norm(power, steps)

    def _parse(self, value: ir.Value) -> Norm | None:
        if (sources := _carry_sources(value)) is not None:
            return self._of_norms(value, sources)
        if (op := walk.definer(value)) is None:
            operand = dataflow.outside_generic(value)
            return None if operand == value else self._of_norms(value, [operand])
        name, operands = op.name, walk.operands(op)
        if name == "linalg.generic":
            return self._generic(op)
        if name in ("arith.minimumf", "arith.minnumf"):  # A bound stays a bound, and is not a term.
            return self._of_norms(value, [x for x in operands if x in self._varied])
        if name in ("arith.addf", *traits.EXTREMA):
            return self._of_norms(value, operands)
        if name == "arith.select":
            return self._of_norms(value, operands[1:])
        if name in (*_MOVES, *_ROOTS, "arith.divf"):
            return self._of_norms(value, operands[:1], _ROOTS.get(name, 1))
        if name == "arith.subf" and (spanned := _spanned(op)) is not None:
            return Norm(1, {value: [spanned]})
        if name == "math.absf":
            return self._of_residuals(value, operands, 1)
        if name == "math.powf" and (power := walk.constant(operands[1]) or 0) > 0:
            return self._power(value, operands[:1], power)
        return self._product(op) if name == "arith.mulf" else None

    def _power(self, value: ir.Value, bases: Sequence[ir.Value], power: float) -> Norm | None:
        is_even, maker = power % 2 == 0, dataflow.formula(bases[0])
        if is_even and maker is not None and maker.name == "arith.mulf":  # It may have a sign.
            return self._of_residuals(value, bases, power)
        found = self._of_norms(value, bases, power)
        return found or (self._of_residuals(value, bases, power) if is_even else None)

    def _product(self, op: ir.Operation) -> Norm | None:
        left, right = operands = walk.operands(op)
        if dataflow.outside_generic(left) == dataflow.outside_generic(right):
            return self._power(op.result, operands, 2)
        # A scale that the loop does not change has been moved out of it.
        first, second = sorted(operands, key=lambda x: -_nesting(dataflow.outside_generic(x)))
        found = self._of_norms(op.result, [first]) or self._of_norms(op.result, [second])
        if found is None and self._varied >= set(operands) and _is_weighted_square(op):
            return self._of_residuals(op.result, operands, 2)
        return found

    def _generic(self, op: ir.Operation) -> Norm | None:
        block = walk.body(op)
        found = self._of_norms(op.result, walk.operands(walk.terminator(block)))
        if found is None or walk.find(block, "tensor.extract"):
            return None
        steps = dict(found.steps)
        # A residual inside the body must be an element of an operand, or a multiple of one.
        for residual in (pending := found.residuals):
            if residual in self._varied and dataflow.owner_of(residual) == op:
                if (operand := dataflow.outside_generic(residual)) != residual:
                    steps[residual] = [operand]
                    continue
                maker = residual.owner.operation
                factors = [x for x in walk.operands(maker) if x in self._varied]
                if len(factors) > 1 or maker.name not in ("arith.mulf", "arith.extf"):
                    return None
                steps[residual] = factors
                pending += factors
        return found._replace(steps=steps)


def _spanned(difference: ir.Operation) -> ir.Value | None:
    """The array whose least element a subtraction takes from its greatest."""
    arrays = set()
    for side, name in zip(walk.operands(difference), ("arith.max", "arith.min"), strict=True):
        reduction = None if (op := walk.definer(side)) is None else exits.reduction_of(op)
        if reduction is None or not walk.ops(walk.body(reduction))[0].name.startswith(name):
            return None
        arrays.add(reduction.operands[0])
    return arrays.pop() if len(arrays) == 1 else None


def _nesting(value: ir.Value) -> int:
    owner = dataflow.owner_of(value)
    return 0 if owner.name == "func.func" else 1 + len(list(walk.enclosing(owner)))


def _is_weighted_square(product: ir.Operation) -> bool:
    """Whether one factor is made from the other, as in `r @ (w * r)` or `w * r * r`."""

    def is_made_from(value: ir.Value, source: ir.Value, depth: int) -> bool:
        op = walk.definer(value)
        if op is None or depth == 0:
            return False
        return any(x == source or is_made_from(x, source, depth - 1) for x in walk.operands(op))

    left, right = dataflow.inputs_of(product)
    return is_made_from(left, right, 2) or is_made_from(right, left, 2)


def _is_range_scale(value: ir.Value) -> bool:
    """Whether it is a choice between constants, with which `hypot` avoids overflow."""
    options = dataflow.alternatives(value)
    return len(options) > 1 and all(walk.constant(x) is not None for x in options)


def _larger(b: Builder, x: ir.Value, y: ir.Value) -> ir.Value:
    """As Python's `max`, which is one instruction in a sweep's innermost loop."""
    return b.select(b.compare("gt", y, x), y, x)


class TangentNorms:
    """Emits, beside some norms, the same norms of stand-ins for their residuals."""

    def __init__(self, b: Builder, norms: Sequence[Norm], varied: Set[ir.Value]) -> None:
        self.b, self._varied = b, set(varied)
        self._steps = {x: list(y) for norm in norms for x, y in norm.steps.items()}
        # Adding carried values renames a loop's results, so inputs are remembered by position.
        self._positions = {
            x: [k for k, operand in enumerate(walk.operands(op)) if operand in inputs]
            for x, inputs in self._steps.items()
            if (op := walk.definer(x)) is not None
        }
        self._copies: dict[ir.Value, ir.Value] = {}
        self.renamed: dict[ir.Value, ir.Value] = {}

    def of(self, value: ir.Value) -> ir.Value:
        """The copy of a step of the norm, or the magnitude of a residual's stand-in."""
        b = self.b
        if value in self._copies:
            return self._copies[value]
        if value not in self._varied:
            return generic.zeros_like(b, value)
        return self.of_residual(value)

    def of_residual(self, value: ir.Value) -> ir.Value:
        b = self.b
        return alike(b, lambda x: b.value("math.absf", [x]), stand_ins.make(b, value))

    def run(self, code: Sequence[ir.Operation]) -> None:
        for op in code:
            if op.name in control.STRUCTURED:
                self._structured(op)
            elif len(op.results) == 1 and op.result in self._steps:
                with self.b.before(op):
                    if op.name == "linalg.generic":
                        self._copies[op.result] = self._generic(op)
                    elif op.name == "arith.subf":
                        self._copies[op.result] = self._span(op)
                    else:
                        operands = walk.operands(op)
                        given = {k: self.of(operands[k]) for k in self._positions[op.result]}
                        self._copies[op.result] = self._step(op, operands, given)

    def _span(self, op: ir.Operation) -> ir.Value:
        tangent = stand_ins.make(self.b, _spanned(op))
        axes = range(len(shape_of(tangent)))
        ends = (reduce.reduce(self.b, kind, tangent, axes) for kind in ("max", "min"))
        return self.b.arith("subf", *ends)

    def _step(
        self, op: ir.Operation, operands: list[ir.Value], copies: dict[int, ir.Value]
    ) -> ir.Value:
        b = self.b
        if op.name == "arith.select" and self._picks_larger(op.operands[0]):
            return _larger(b, copies[1], copies[2])
        if op.name in ("arith.mulf", "arith.divf") and len(copies) == 1:
            ((number, tangent_norms),) = copies.items()
            if _is_range_scale(op.operands[1 - number]):
                return tangent_norms
        made = b.clone(op, {})
        for k, operand in enumerate(operands):
            made.operands[k] = copies.get(k, operand)
        return made.result

    def _picks_larger(self, condition: ir.Value) -> bool:
        """Whether a condition compares norms. It then ties at a solution, where tangents differ."""
        op = walk.definer(condition, "arith.cmpf")
        return op is not None and any(
            x in self._steps or x in self._copies for x in walk.operands(op)
        )

    def _generic(self, op: ir.Operation) -> ir.Value:
        b, parsed = self.b, generic.parse(self.b, op)
        work = parsed.generic
        measured = [
            (argument, (self.of(value), access))
            for argument, (value, access) in zip(parsed.arguments, work.inputs, strict=True)
            if argument in self._steps
        ]

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            primal = dict(zip(parsed.arguments, elements, strict=False))
            generic.evaluate(b, parsed.code, primal, at)
            local = dict(zip((x for x, _ in measured), elements[len(work.inputs) :], strict=True))
            for inner in parsed.code:
                if inner.result in self._steps:
                    operands = walk.operands(inner)
                    given = {
                        k: local.get(operands[k], b.like(0, operands[k]))
                        for k in self._positions[inner.result]
                    }
                    local[inner.result] = self._step(
                        inner, [primal.get(x, x) for x in operands], given
                    )
            return local.get(parsed.term, b.constant(0, element_of(op.result)))

        inputs = [*work.inputs, *(source for _, source in measured)]
        made = generic.emit(b, dataclasses.replace(work, inputs=inputs, body=body, init=None))
        return tensor.cast(b, made, shape_of(op.result))

    def _structured(self, op: ir.Operation) -> None:
        b, blocks, old = self.b, walk.blocks(op), walk.results(op)
        carries = [
            carry for carry in control.carries(op) if self._steps.keys() & set(carry.targets)
        ]
        for target in (target for carry in carries for target in carry.targets):
            if isinstance(target, ir.BlockArgument):
                self._copies[target] = target.owner.add_argument(target.type, op.location)
        for block in blocks:
            self.run(walk.ops(block))
        if not carries:
            return

        def passed(carry: control.Carry, source: ir.Operation, number: int) -> ir.Value:
            values = [end.operands[k] for end, k in carry.sources]
            if op.name == "scf.if" and self._picks_larger(op.operands[0]):
                if not any(walk.is_inside(x, op) for x in values):
                    copies = [self.of(x) for x in values]
                    return alike(b, functools.partial(_larger, b), *copies)
            return self.of(source.operands[number])

        def passed_by(source: ir.Operation) -> list[ir.Value]:
            with b.before(source):
                return [
                    passed(carry, x, k)
                    for carry in carries
                    for x, k in carry.sources
                    if x == source
                ]

        yields = [passed_by(walk.terminator(block)) for block in blocks]
        new, extra = control.extend(b, op, passed_by(op), yields)
        renamed = dict(zip(old, walk.results(new), strict=False))
        self.renamed |= renamed
        self._varied.update(y for x, y in renamed.items() if x in self._varied)
        leaving = [renamed[x] for carry in carries for x in carry.targets if x in renamed]
        self._copies.update(zip(leaving, extra, strict=True))
