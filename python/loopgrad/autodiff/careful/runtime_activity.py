"""Activity analysis at run time, for each element.

`sqrt(D * t)` does not depend on `D` where `t` is zero, nor `1 / (1 + exp(x))` on `x` where the
exponential overflows. Each active value gets a *level* that says so, which travels as a tangent
does. Where its level shows a value to be flat, the value is *held*: replaced by its
`stop_gradient`. Any mode of differentiation can then follow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from mlir import ir

from loopgrad.autodiff import bodies, dispatch, rules
from loopgrad.autodiff.activity import Flow, flows
from loopgrad.autodiff.careful import levels, nesting
from loopgrad.autodiff.careful.levels import CONSTANT, SATURATED, VARYING
from loopgrad.autodiff.careful.strong_zeros import SATURATION, is_passed_over, spread
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.prepare import expand_into_loops
from loopgrad.dtypes import F32
from loopgrad.ir import affine, functions, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import fft, foreign
from loopgrad.ir.types import shape_of
from loopgrad.ops import elementwise, scalar

_MOST_TAYLOR_TERMS = 1 << 20
"""Taylor mode stores each term of a product whose factors are held, so a larger one is not held."""


def _held(b: Builder, y: ir.Value, level: ir.Value) -> ir.Value:
    """`y`, with no derivative where it is flat. An overflow keeps its infinite derivative."""
    fixed = b.value("diff.stop_gradient", [y])
    is_saturated = b.both(b.compare("eq", level, SATURATED), scalar.isfinite(b, y))
    y = b.value("arith.select", [is_saturated, fixed, y], None, {SATURATION: ir.UnitAttr.get()})
    return b.select(b.compare("eq", level, CONSTANT), fixed, y)


class _Levels(Forward):
    """`tangents` has the levels. Each op that needs holding is replaced by a copy that is held."""

    most_terms = math.inf
    """The size of the largest product whose factors are held."""

    def _step(self, op: ir.Operation, primal: bodies.Values, known: bodies.Values) -> None:
        """Copy a scalar op through `primal`, which gets its held result. `known` gets its level."""
        b, operands = self.b, walk.operands(op)
        copy = b.clone(op, primal)
        if op.result not in self.active:
            return
        y, xs = copy.result, walk.operands(copy)
        if op.name == "tensor.extract":
            known[op.result] = tensor.extract(b, self.of(operands[0]), xs[1:])
            return
        if op.name == "diff.stop_gradient":
            # The shift in a logsumexp is no fixed infinity if the elements only pass through one.
            def kept(x: ir.Value, level: ir.Value) -> ir.Value:
                return b.select(scalar.isinf(b, x), level, CONSTANT)

            known[op.result] = elementwise.alike(b, kept, xs[0], known[operands[0]])
            return
        if op.name not in rules.RULES:
            raise dispatch.missing(op)
        pairs = enumerate(zip(operands, rules.RULES[op.name], strict=True))
        given = {k: known[x] for k, (x, rule) in pairs if rule and x in known}
        level = known[op.result] = levels.of_scalar(b, op, y, xs, given) if given else b.like(0, y)
        if op.name == "math.powf" and 1 in given:
            # The slope by the exponent is NaN for a negative base, even if its tangent is zero.
            fixed = b.value(op.name, [xs[0], b.value("diff.stop_gradient", [xs[1]])])
            y = b.select(b.compare("eq", given[1], CONSTANT), fixed, y)
        if not traits.is_linear(op.name):
            primal[op.result] = _held(b, y, level)

    def _linear(self, op: ir.Operation) -> list[ir.Value]:
        """Levels move as elements do. A transform mixes elements, so it takes their highest."""
        if op.name != fft.NAME:
            return super()._linear(op)
        b, given = self.b, [self.of(part) for part in walk.operands(op)]
        highest = elementwise.alike(b, partial(scalar.maximum, b), given[0], given[-1])
        found = spread(b, "max", highest, fft.parse(op).axis, op.results[0])
        return [found] * len(op.results)

    def _scalar(self, op: ir.Operation) -> ir.Value:
        primal: bodies.Values = {}
        self._step(op, primal, self.tangents)
        self._replaced.append((op, [primal[op.result]]))
        return self.tangents[op.result]

    def _generic(self, op: ir.Operation) -> ir.Value:
        b = self.b
        parsed = generic.parse(b, op)
        work, count = parsed.generic, len(parsed.arguments)
        given = {
            argument: (self.tangents[value], access)
            for argument, (value, access) in zip(parsed.arguments, work.inputs, strict=True)
            if argument in self.active and value in self.tangents
        }
        if given and bodies.is_product(parsed):
            return self._product(op, work)

        def point(elements: list[ir.Value], at: generic.Position) -> tuple[ir.Value, ir.Value]:
            primal = dict(zip(parsed.arguments, elements, strict=False))
            known = dict(zip(given, elements[count:], strict=False))
            for inner in parsed.code:
                if inner.name == "linalg.index":
                    generic.evaluate(b, [inner], primal, at)
                else:
                    self._step(inner, primal, known)
            term = primal.get(parsed.term, parsed.term)
            return term, known.get(parsed.term, b.like(CONSTANT, term))

        def of_term(x: ir.Value, level: ir.Value, total: ir.Value) -> ir.Value:
            if work.kind in ("max", "min"):
                level = b.select(is_passed_over(b, x, total), CONSTANT, level)
            return levels.of_term(b, x, level)

        work = replace(work, inputs=[*work.inputs, *given.values()])
        result = self._replace(op, replace(work, body=lambda xs, at: point(xs, at)[0]))
        if work.kind is None:
            found = generic.emit(b, replace(work, body=lambda xs, at: point(xs, at)[1]))
            return tensor.cast(b, found, shape_of(result))
        highest = replace(
            work,
            inputs=[*work.inputs, (result, affine.identity(work.rank))],
            body=lambda xs, at: of_term(*point(xs, at), xs[-1]),
            kind="max",
            init=elementwise.alike(b, of_term, work.init, self.of(work.init), result),
        )
        return elementwise.alike(b, partial(levels.of_total, b), result, generic.emit(b, highest))

    def _product(self, op: ir.Operation, work: generic.Generic) -> ir.Value:
        """Each factor is held where the other is a constant zero."""
        b, result = self.b, op.result
        given = [self.of(value) for value, _ in work.inputs]

        def held(elements: list[ir.Value], _: generic.Position) -> ir.Value:
            xs, stops = elements[:2], elements[:1:-1]
            fixed = [b.value("diff.stop_gradient", [x]) for x in xs]
            return b.arith("mulf", *map(b.select, stops, fixed, xs))

        def of_total(total: ir.Value, highest: ir.Value, x: ir.Value, level: ir.Value) -> ir.Value:
            highest = scalar.maximum(b, highest, levels.of_term(b, x, level))
            return levels.of_total(b, total, highest)

        if math.prod(n if isinstance(n, int) else 1 for n in work.extents) <= self.most_terms:
            zeros = [
                (elementwise.alike(b, partial(levels.is_constant_zero, b), x, level), access)
                for (x, access), level in zip(work.inputs, given, strict=True)
            ]
            result = self._replace(op, replace(work, inputs=[*work.inputs, *zeros], body=held))
        active = [k for k, (value, _) in enumerate(work.inputs) if value in self.tangents]
        highest = levels.highest_of_products(b, work, given, active)
        return elementwise.alike(b, of_total, result, highest, work.init, self.of(work.init))

    def _replace(self, op: ir.Operation, work: generic.Generic) -> ir.Value:
        result = tensor.cast(self.b, generic.emit(self.b, work), shape_of(op.result))
        self._replaced.append((op, [result]))
        return result

    def _composite(self, op: ir.Operation) -> None:
        """Its rules are not looked into, so all its results count as varying."""
        b = self.b
        with b.at(ir.InsertionPoint.after(op)):
            b.location = op.location
            for y in filter(self.active.__contains__, walk.results(op)):
                self.tangents[y] = generic.full_like(b, y, VARYING)


def _tracked(entry: ir.Block, inputs: Iterable[ir.Value]) -> set[ir.Value]:
    """The values that get levels: those that would be active if no gradient were stopped.

    What a foreign call makes of stopped values is a constant.
    """
    flow = Flow(entry, lambda op: () if op.name == foreign.NAME else flows(op))
    for op in walk.find(entry, "diff.stop_gradient"):
        flow.connect(op.operands[0], op.result)
    return flow.after(inputs) & flow.before(walk.operands(walk.terminator(entry)))


def hold_flat_values(
    function: ir.Operation, op: ir.Operation, seeds: Sequence[ir.Value] = ()
) -> None:
    """Prepare a copy of the callee of a derivative op or a diff.taylor for careful derivatives.

    `seeds` are the tangents of a diff.jvp, as arguments of `function`. In a module that does not
    ask for careful derivatives, this does nothing.
    """
    if not nesting.is_careful(function):
        return
    entry, wrt = walk.body(function), walk.integers(op, "wrt")
    outer = nesting.varied(functions.callee(op))
    fixed = dict(zip(wrt, seeds, strict=False)) if nesting.FIXED_SEEDS in op.attributes else {}
    inputs = {k: entry.arguments[k] for k in (*wrt, *outer)}
    active = _tracked(entry, inputs.values())
    with Builder(entry, function.location) as b:
        expanded = expand_into_loops(b, entry, active)
    active, code = _tracked(entry, inputs.values()) if expanded else active, walk.ops(entry)
    with Builder(entry, function.location) as b:

        def of_input(x: ir.Value, tangent: ir.Value) -> ir.Value:
            return b.select(b.compare("eq", tangent, 0), CONSTANT, levels.of_input(b, x))

        analysis = _Levels(b, active, {})
        if op.name == "diff.taylor":
            analysis.most_terms = _MOST_TAYLOR_TERMS
        with b.before(code[0]):
            for k, x in inputs.items():
                if x in active:
                    seed = fixed[k] if k in fixed and k not in outer else b.constant(1, F32)
                    analysis.tangents[x] = elementwise.alike(b, of_input, x, seed)
        analysis.run(code[:-1])
        analysis.finish()
