"""Activity analysis at run time, for each element.

`sqrt(D * t)` does not depend on `D` where `t` is zero, nor `1 / (1 + exp(x))` on `x` where the
exponential overflows. Each active value gets a *level* that says so, which travels as a tangent
does. Where its level shows a value to be flat, the value is *held*: replaced by its
`stop_gradient`. Any mode of differentiation can then follow.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff import bodies, rules
from loopgrad.autodiff.activity import Flow
from loopgrad.autodiff.careful import nesting
from loopgrad.autodiff.careful.strong_zeros import EXTREMA, SATURATED, is_passed_over
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.prepare import expand_into_loops
from loopgrad.ir import affine, functions, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, shape_of
from loopgrad.ops import elementwise, scalar

_CONSTANT = 0
"""The value is the same for all inputs near these."""
_SATURATED = 1
"""So it is as computed, because something overflowed, underflowed, or met a fixed infinity."""
_VARYING = 2
_POLE = 3
"""Only within a sum: a term that varies and is infinite, as `1 / x` at 0."""

_SUMS = ("arith.addf", "arith.subf", "arith.truncf")
_PRODUCTS = ("arith.mulf", "arith.divf", "math.powf")
_EXPONENTIALS = tuple(f"math.{name}" for name in "exp exp2 expm1 sinh cosh erfc".split())
_LINEAR = (*_SUMS, "arith.negf", "arith.extf", "arith.select")


def _any(b: Builder, conditions: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(b.either, conditions, b.constant(False, "i1"))


def _is_extreme(b: Builder, x: ir.Value) -> ir.Value:
    return b.either(b.compare("eq", x, 0), scalar.isinf(b, x))


def _saturates(
    b: Builder, name: str, y: ir.Value, xs: Sequence[ir.Value], levels: Sequence[ir.Value]
) -> ir.Value:
    """Whether an op's result is at a limit, where it stays while its operands vary."""
    if name == "math.tanh":
        is_special, at_limit = scalar.isinf, b.compare("eq", scalar.absolute(b, y), 1)
    elif name in _SUMS:
        is_special, at_limit = scalar.isinf, scalar.isinf(b, y)
    elif name in _EXPONENTIALS:
        is_special, at_limit = _is_extreme, _is_extreme(b, y)
    elif name in _PRODUCTS:
        # A product that underflows may have a slope that does not, as `x * x` has.
        is_zero = b.both(b.compare("eq", y, 0), _any(b, [_is_extreme(b, x) for x in xs]))
        is_special, at_limit = _is_extreme, b.either(is_zero, scalar.isinf(b, y))
    else:
        return b.constant(False, "i1")
    # An operand that varies only passes through 0 or infinity. One that does not holds `y` there.
    pairs = [
        (is_special(b, x), b.compare("eq", level, _VARYING))
        for x, level in zip(xs, levels, strict=True)
    ]
    passes = _any(b, [b.both(special, varies) for special, varies in pairs])
    holds = _any(b, [b.both(special, b.negate(varies)) for special, varies in pairs])
    return b.both(at_limit, b.either(holds, b.negate(passes)))


def _level(
    b: Builder, op: ir.Operation, y: ir.Value, xs: list[ir.Value], given: Mapping[int, ir.Value]
) -> ir.Value:
    """The level of a scalar op's result `y`, given those of its active operands."""
    element = element_of(y)
    levels = [b.convert(given[k], element) if k in given else b.like(0, y) for k in range(len(xs))]
    if op.name == "arith.select":
        return levels[2] if SATURATED in op.attributes else b.select(xs[0], *levels[1:])
    if op.name in EXTREMA:
        levels = [b.select(is_passed_over(b, x, y), 0, n) for x, n in zip(xs, levels, strict=True)]
    level = functools.reduce(functools.partial(scalar.maximum, b), [levels[k] for k in given])
    saturates = _saturates(b, op.name, y, xs, levels)
    level = b.select(saturates, b.arith("minimumf", level, _SATURATED), level)
    factors = {"arith.mulf": (0, 1), "arith.divf": (0,)}.get(op.name, ())
    zeros = [b.both(b.compare("eq", xs[k], 0), b.compare("eq", levels[k], 0)) for k in factors]
    return b.select(_any(b, zeros), _CONSTANT, level)


def _held(b: Builder, y: ir.Value, level: ir.Value) -> ir.Value:
    """`y`, with no derivative where it is flat. An overflow keeps its infinite derivative."""
    fixed = b.value("diff.stop_gradient", [y])
    is_saturated = b.both(b.compare("eq", level, _SATURATED), scalar.isfinite(b, y))
    y = b.value("arith.select", [is_saturated, fixed, y], None, {SATURATED: ir.UnitAttr.get()})
    return b.select(b.compare("eq", level, _CONSTANT), fixed, y)


def _varying(b: Builder, value: ir.Value) -> ir.Value:
    """The level of an input. No small change moves an infinite one."""

    def level(x: ir.Value) -> ir.Value:
        return b.select(scalar.isinf(b, x), _SATURATED, b.like(_VARYING, x))

    return elementwise.alike(b, level, value)


class _Levels(Forward):
    """`tangents` has the levels. Each op that needs holding is replaced by a copy that is held."""

    def _step(self, op: ir.Operation, primal: bodies.Values, levels: bodies.Values) -> None:
        """Copy a scalar op through `primal`, which gets its held result, and find its level."""
        b, operands = self.b, walk.operands(op)
        copy = b.clone(op, primal)
        if op.result not in self.active:
            return
        y, xs = copy.result, walk.operands(copy)
        if op.name == "tensor.extract":
            levels[op.result] = tensor.extract(b, self.of(operands[0]), xs[1:])
            return
        if op.name == "diff.stop_gradient":
            # The shift in a logsumexp is no fixed infinity if the elements only pass through one.
            def kept(x: ir.Value, level: ir.Value) -> ir.Value:
                return b.select(scalar.isinf(b, x), level, _CONSTANT)

            levels[op.result] = elementwise.alike(b, kept, xs[0], levels[operands[0]])
            return
        pairs = enumerate(zip(operands, rules.RULES[op.name], strict=True))
        given = {k: levels[x] for k, (x, rule) in pairs if rule and x in levels}
        level = levels[op.result] = _level(b, op, y, xs, given) if given else b.like(0, y)
        if op.name == "math.powf" and 1 in given:
            # The slope by the exponent is NaN for a negative base, even if its tangent is zero.
            fixed = b.value(op.name, [xs[0], b.value("diff.stop_gradient", [xs[1]])])
            y = b.select(b.compare("eq", given[1], _CONSTANT), fixed, y)
        if op.name not in _LINEAR:
            primal[op.result] = _held(b, y, level)

    def _scalar(self, op: ir.Operation) -> ir.Value:
        primal: bodies.Values = {}
        self._step(op, primal, self.tangents)
        self._replaced.append((op, [primal[op.result]]))
        return self.tangents[op.result]

    def _generic(self, op: ir.Operation) -> ir.Value:
        b = self.b
        parsed = generic.parse(b, op)
        work, count = parsed.generic, len(parsed.arguments)
        moving = {
            argument: (self.tangents[value], access)
            for argument, (value, access) in zip(parsed.arguments, work.inputs, strict=True)
            if argument in self.active and value in self.tangents
        }

        def point(elements: list[ir.Value], at: generic.Position) -> tuple[ir.Value, ir.Value]:
            primal = dict(zip(parsed.arguments, elements, strict=False))
            levels = dict(zip(moving, elements[count:], strict=False))
            for inner in parsed.code:
                if inner.name == "linalg.index":
                    generic.evaluate(b, [inner], primal, at)
                else:
                    self._step(inner, primal, levels)
            term = primal.get(parsed.term, parsed.term)
            return term, levels.get(parsed.term, b.like(0, term))

        inputs, own = [*work.inputs, *moving.values()], affine.identity(work.rank)
        held = replace(work, inputs=inputs, body=lambda xs, at: point(xs, at)[0])
        result = tensor.cast(b, generic.emit(b, held), shape_of(op.result))
        self._replaced.append((op, [result]))
        if work.init is None:
            found = generic.emit(b, replace(held, body=lambda xs, at: point(xs, at)[1]))
            return tensor.cast(b, found, shape_of(result))

        def of_term(x: ir.Value, level: ir.Value, total: ir.Value) -> ir.Value:
            if work.kind in ("max", "min"):
                level = b.select(is_passed_over(b, x, total), _CONSTANT, level)
            is_pole = b.both(b.compare("eq", level, _VARYING), scalar.isinf(b, x))
            return b.select(is_pole, _POLE, level)

        def of_total(level: ir.Value, total: ir.Value) -> ir.Value:
            stays = b.both(scalar.isinf(b, total), b.compare("ne", level, _POLE))
            return b.arith("minimumf", level, b.select(stays, _SATURATED, b.like(_VARYING, level)))

        highest = replace(
            work,
            inputs=[*inputs, (result, own)],
            body=lambda xs, at: of_term(*point(xs, at), xs[-1]),
            kind="max",
            init=elementwise.alike(b, of_term, work.init, self.of(work.init), result),
        )
        return elementwise.alike(b, of_total, generic.emit(b, highest), result)

    def _composite(self, op: ir.Operation) -> None:
        """Its rules are not looked into, so all its results count as varying."""
        b = self.b
        with b.at(ir.InsertionPoint.after(op)):
            b.location = op.location
            for y in filter(self.active.__contains__, walk.results(op)):
                self.tangents[y] = generic.full_like(b, y, _VARYING)


def _tracked(entry: ir.Block, inputs: Iterable[ir.Value]) -> set[ir.Value]:
    """The values that get levels: those that would be active if no gradient were stopped."""
    flow = Flow(entry)
    for op in walk.find(entry, "diff.stop_gradient"):
        flow.connect(op.operands[0], op.result)
    return flow.after(inputs) & flow.before(walk.operands(walk.terminator(entry)))


def hold_flat_values(
    function: ir.Operation, op: ir.Operation, seeds: Sequence[ir.Value] = ()
) -> None:
    """Prepare a copy of the callee of `op`, a request or a diff.taylor, for careful derivatives.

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
        expanded = expand_into_loops(b, entry, active, gathers=False)
    active, code = _tracked(entry, inputs.values()) if expanded else active, walk.ops(entry)
    with Builder(entry, function.location) as b:
        levels: bodies.Values = {}
        with b.before(code[0]):
            for k, x in inputs.items():
                if x in active:
                    levels[x] = _varying(b, x)
                if x in active and k in fixed and k not in outer:
                    levels[x] = elementwise.alike(
                        b, lambda t, n: b.select(b.compare("eq", t, 0), 0, n), fixed[k], levels[x]
                    )
        analysis = _Levels(b, active, levels)
        analysis.run(code[:-1])
        analysis.finish()
