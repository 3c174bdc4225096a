"""Reverse mode in which a value that the result does not use contributes exactly nothing.

Such a value's cotangent is a *strong zero*, whose product with anything is zero. Any other zero
came from arithmetic, and its product with an infinite slope is undecided: `sqrt(x) * sqrt(x)` at 0.

A strong zero is -0.0, and a weak one +0.0. A sum is -0.0 only if all its terms are, so additions,
tapes and loops need no change.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff import bodies
from loopgrad.autodiff.activity import Flow
from loopgrad.autodiff.transpose import Cotangents
from loopgrad.dtypes import BOOL
from loopgrad.ir import affine, functions, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import shape_of
from loopgrad.ops import elementwise, reduce, scalar

SATURATION = "diff.saturated"
"""Marks an arith.select that stops a derivative because it is too small to be represented."""

_SCALING = {
    "arith.mulf": ((0, 1), Builder.either),
    "arith.divf": ((0,), Builder.either),
    "arith.negf": ((0,), Builder.either),
    "arith.subf": ((0, 1), Builder.both),
}
"""The linear ops that can change the sign of a zero, and which operands make the result strong."""


def _is_strong(b: Builder, t: ir.Value) -> ir.Value:
    return b.both(b.compare("eq", t, 0), scalar.signbit(b, t))


# These two change only the sign of a zero. Unlike a select, they have the derivative 1 there too.
def _weak(b: Builder, t: ir.Value) -> ir.Value:
    return b.arith("addf", t, 0)


def _strong(b: Builder, t: ir.Value) -> ir.Value:
    return scalar.negative(b, b.arith("subf", 0, t))


def weakened(b: Builder, value: ir.Value) -> ir.Value:
    """A scalar or a tensor, with each zero made weak."""
    return elementwise.alike(b, lambda t: _weak(b, t), value)


def strengthened(b: Builder, value: ir.Value) -> ir.Value:
    """A scalar or a tensor, with each zero made strong."""
    return elementwise.alike(b, lambda t: _strong(b, t), value)


def _signed(b: Builder, t: ir.Value, is_strong: ir.Value) -> ir.Value:
    return b.select(is_strong, _strong(b, t), _weak(b, t))


def _without_nan(b: Builder, term: ir.Value, is_unused: ir.Value) -> ir.Value:
    """A cotangent times a slope, which is zero or NaN if `is_unused`, and then becomes zero."""
    return b.select(b.both(is_unused, scalar.isnan(b, term)), 0, term)


def respecting(pullback: ir.Operation, count: int) -> ir.Operation:
    """A copy of a custom rule, whose products keep the strong zeros of its first arguments."""
    types = walk.types(walk.arguments(walk.body(pullback)))
    function = functions.define(
        pullback, "pullback", types, lambda b, xs: functions.inline(b, pullback, xs)
    )
    entry = walk.body(function)
    moving = Flow(entry).after(walk.arguments(entry)[:count])
    found = [(op, walk.operands(op)) for op in walk.find(entry, *_SCALING) if op.result in moving]
    with Builder(entry, function.location) as b:
        for op, operands in found:
            positions, combine = _SCALING[op.name]
            users = walk.uses(op.result)
            if any(map(_is_reduction_end, (user for user, _ in users))):
                continue
            with b.at(ir.InsertionPoint.after(op)):
                b.location = op.location
                tests = [
                    _is_strong(b, op.operands[k]) if operands[k] in moving else b.constant(0, BOOL)
                    for k in positions
                ]
                is_unused = functools.reduce(functools.partial(combine, b), tests)
                term = _signed(b, _without_nan(b, op.result, is_unused), is_unused)
            for user, number in users:
                user.operands[number] = term
    return function


def _is_reduction_end(op: ir.Operation) -> bool:
    return op.name == "linalg.yield" and bool(generic.reduced_dimensions(op.parent.operation))


def is_passed_over(b: Builder, x: ir.Value, extreme: ir.Value) -> ir.Value:
    """Whether a maximum or a minimum is not this operand. If it is NaN, all operands count."""
    return b.both(b.compare("ne", x, extreme), b.compare("eq", extreme, extreme))


def spread(b: Builder, kind: str, value: ir.Value, axis: int, like: ir.Value) -> ir.Value:
    """The reduction along an axis, repeated along it to the shape of `like`."""
    extents = tensor.extents(b, like)
    others = affine.access(d for d in range(len(extents)) if d != axis)
    inputs = [(reduce.reduce(b, kind, value, [axis]), others)]
    found = generic.emit(b, generic.Generic(extents, inputs, lambda xs, _: xs[0]))
    return tensor.cast(b, found, shape_of(like))


class _Parts(NamedTuple):
    number: ir.Value
    """The cotangent, except that a zero may have either sign."""
    is_strong: ir.Value


class StrongCotangents(Cotangents):
    ZERO = -0.0

    def __init__(self, b: Builder, active: set[ir.Value]) -> None:
        super().__init__(b, active)
        # The next rule uses these, so the sign is encoded only where a cotangent is stored.
        self._parts: dict[ir.Value, _Parts] = {}

    def _split(self, t: ir.Value) -> _Parts:
        return self._parts.get(t) or _Parts(t, _is_strong(self.b, t))

    def _join(self, number: ir.Value, is_strong: ir.Value) -> ir.Value:
        t = _signed(self.b, number, is_strong)
        self._parts[t] = _Parts(number, is_strong)
        return t

    def partial(
        self, op: ir.Operation, number: int, t: ir.Value, primal: bodies.Values
    ) -> ir.Value:
        b, (plain, is_unused) = self.b, self._split(t)
        y, *xs = (primal.get(value, value) for value in (op.result, *walk.operands(op)))
        if op.name == "arith.select":
            stops = xs[0] if number == 2 else b.negate(xs[0])
            if SATURATION in op.attributes:
                # An infinite cotangent can outweigh the slope, as in the logarithm of a sigmoid.
                stops = b.both(stops, scalar.isfinite(b, plain))
            return self._join(b.select(stops, 0, plain), b.either(is_unused, stops))
        term = super().partial(op, number, plain, primal)
        if term == plain:
            return t
        if op.name in traits.EXTREMA:
            is_unused = b.either(is_unused, is_passed_over(b, xs[number], y))
        return self._join(_without_nan(b, term, is_unused), is_unused)

    def share(
        self, point: bodies.Point, t: ir.Value, elements: list[ir.Value], primal: bodies.Values
    ) -> ir.Value:
        b, term = self.b, primal.get(point.parsed.term, point.parsed.term)
        is_unused = b.either(_is_strong(b, t), is_passed_over(b, term, point.result(elements)))
        share = super().share(point, t, elements, primal)
        return self._join(_without_nan(b, share, is_unused), is_unused)

    def mixed(self, total: ir.Value, terms: list[ir.Value], axis: int) -> ir.Value:
        b = self.b

        def are_strong(*ts: ir.Value) -> ir.Value:
            return functools.reduce(b.both, (_is_strong(b, t) for t in ts))

        is_unused = spread(b, "and", elementwise.alike(b, are_strong, *terms), axis, total)
        return elementwise.alike(b, functools.partial(_signed, b), total, is_unused)

    def reduction(self, work: generic.Generic) -> ir.Value:
        """A kernel's partial sums start from +0.0, so a second reduction finds the sign."""
        b = self.b
        if work.kind is None:
            return super().reduction(work)

        def number(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            return self._split(work.body(elements, at)).number

        def counted(t: ir.Value) -> ir.Value:
            return b.select(self._split(t).is_strong, 0, b.like(1, t))

        start = work.init and elementwise.alike(b, counted, work.init)
        terms = replace(work, body=lambda xs, at: counted(work.body(xs, at)), init=start)
        total, count = generic.emit(b, replace(work, body=number)), generic.emit(b, terms)
        return elementwise.alike(b, lambda t, n: _signed(b, t, b.compare("eq", n, 0)), total, count)
