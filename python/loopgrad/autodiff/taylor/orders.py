"""The code for one op's derivative of one order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff import bodies, dispatch
from loopgrad.autodiff.dispatch import Rule
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.taylor.recurrences import Recurrence
from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Generic, Input
from loopgrad.ir.types import element_of, is_tensor, shape_of


class Linear(Forward):
    """For ops without a recurrence, any order is forward mode. `tangents` has that order."""

    def derive(self, op: ir.Operation) -> None:
        rule = dispatch.rule_for(op)
        if rule is Rule.SCALAR:
            found = [bodies.scalar_tangent(self.b, op, self.tangents, {})]
        elif rule is Rule.GENERIC:
            gathered = [x for x in walk.reads(op)[len(op.operands) :] if x in self.active]
            self.tangents.update({x: self.of(x) for x in gathered})
            found = [self._generic(op)]
        else:
            found = self._linear(op)
        self.tangents.update(zip(walk.results(op), found, strict=True))


class Term(NamedTuple):
    weight: ir.Value
    left: Input
    right: Input


def _whole(value: ir.Value) -> Input:
    return value, affine.identity(len(shape_of(value)))


class Nonlinear:
    """An op that has a recurrence. None stands for zero throughout."""

    def __init__(self, b: Builder, op: ir.Operation, recurrence: Recurrence) -> None:
        self.b, self.result, self.recurrence = b, op.result, recurrence
        self.shift = int(recurrence.kind == "chain")
        """The recurrence uses the binomial `C(k - shift, j - shift)`."""
        self._work = generic.parse(b, op).generic if is_tensor(op.result) else None

    def _emit(self, work: Generic) -> ir.Value:
        return tensor.cast(self.b, generic.emit(self.b, work), shape_of(self.result))

    def _each(self, inputs: Sequence[Input], body: Callable[..., ir.Value]) -> ir.Value:
        if self._work is None:
            return body(*(value for value, _ in inputs))
        extents = self._work.extents[: self._work.rank]
        return self._emit(Generic(extents, inputs, lambda xs, _: body(*xs)))

    def _product(self, weight: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        scaled = left if self.b.known(weight) == 1 else self.b.arith("mulf", weight, left)
        return self.b.arith("mulf", scaled, right)

    def plus(self, start: ir.Value | None, terms: Sequence[Term]) -> ir.Value | None:
        factors = [[(term.weight, ()), term.left, term.right] for term in terms]
        if self._work is not None and self._work.kind:
            for inputs in factors:  # One product in each reduction makes the fastest kernels.
                work = replace(self._work, inputs=inputs, body=lambda xs, _: self._product(*xs))
                start = self._emit(replace(work, init=start))
            return start

        def body(*xs: ir.Value) -> ir.Value:
            total = None if start is None else xs[-1]
            for k in range(len(terms)):
                total = bodies.add(self.b, total, self._product(*xs[3 * k : 3 * k + 3]))
            return total

        every = [x for inputs in factors for x in inputs]
        return (
            self._each(every + ([] if start is None else [_whole(start)]), body) if terms else start
        )

    def derivative(
        self, current: bodies.Values, middle: Sequence[Term], start: ir.Value | None = None
    ) -> ir.Value | None:
        """The derivative of the order that `current` has for each operand.

        The terms that have only lower derivatives are in `middle`, or summed in `start`.
        """
        b, (kind, pairs, extra) = self.b, self.recurrence
        zero, one = (b.constant(n, element_of(self.result)) for n in (0, 1))
        ends = [*pairs, *((q, p) for p, q in pairs if kind == "product")]
        terms = [Term(one, (current[p], access), q) for (p, access), q in ends if p in current]
        total = self.plus(start, [*middle, *terms])
        other = (current[extra[0]], extra[1]) if extra and extra[0] in current else None
        if other is None and (total is None or kind != "quotient"):
            return total
        inputs = [other or _whole(zero), _whole(zero if total is None else total)]
        if kind != "quotient":
            return self._each(inputs, lambda x, y: b.arith("addf", x, y))
        divisor = pairs[0][0]
        return self._each(
            [*inputs, divisor], lambda x, y, p: b.arith("divf", b.arith("subf", x, y), p)
        )
