"""How a value depends on the inputs, as a *level*: a number of the value's own type and shape."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff.careful.strong_zeros import SATURATION, is_passed_over
from loopgrad.dtypes import BOOL, F32
from loopgrad.ir import generic, marks, traits
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of
from loopgrad.ops import elementwise, scalar

CONSTANT = 0
"""The value is the same for all inputs near these."""
SATURATED = 1
"""The value is constant in floating point, after an overflow, an underflow or a fixed infinity."""
VARYING = 2
_POLE = 3
"""Only within a sum: a term that varies and is infinite, as `1 / x` at 0."""

_SUMS = ("arith.addf", "arith.subf", "arith.truncf")
_PRODUCTS = ("arith.mulf", "arith.divf", "math.powf")
_EXPONENTIALS = tuple(f"math.{name}" for name in "exp exp2 expm1 sinh cosh erfc".split())

_WEIGHTS = {SATURATED: 2.0**-40, VARYING: 1.0, _POLE: 2.0**80}
"""No sum of the weights of one level reaches the next weight, so a sum shows its highest level."""


def _any(b: Builder, conditions: Sequence[ir.Value]) -> ir.Value:
    return functools.reduce(b.either, conditions, b.constant(False, BOOL))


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
        return b.constant(False, BOOL)
    # An operand that varies only passes through 0 or infinity. One that does not holds `y` there.
    pairs = [
        (is_special(b, x), b.compare("eq", level, VARYING))
        for x, level in zip(xs, levels, strict=True)
    ]
    passes = _any(b, [b.both(special, varies) for special, varies in pairs])
    holds = _any(b, [b.both(special, b.negate(varies)) for special, varies in pairs])
    return b.both(at_limit, b.either(holds, b.negate(passes)))


def of_scalar(
    b: Builder, op: ir.Operation, y: ir.Value, xs: list[ir.Value], given: Mapping[int, ir.Value]
) -> ir.Value:
    """The level of a scalar op's result `y`, given those of its active operands."""
    element = element_of(y)
    levels = [b.convert(given[k], element) if k in given else b.like(0, y) for k in range(len(xs))]
    if op.name == "arith.select":
        is_guard = SATURATION in op.attributes or marks.GUARD in op.attributes
        return levels[2] if is_guard else b.select(xs[0], *levels[1:])
    if op.name in traits.EXTREMA:
        levels = [b.select(is_passed_over(b, x, y), 0, n) for x, n in zip(xs, levels, strict=True)]
    level = functools.reduce(functools.partial(scalar.maximum, b), [levels[k] for k in given])
    saturates = _saturates(b, op.name, y, xs, levels)
    level = b.select(saturates, b.arith("minimumf", level, SATURATED), level)
    factors = {"arith.mulf": (0, 1), "arith.divf": (0,)}.get(op.name, ())
    zeros = [is_constant_zero(b, xs[k], levels[k]) for k in factors]
    return b.select(_any(b, zeros), CONSTANT, level)


def is_constant_zero(b: Builder, x: ir.Value, level: ir.Value) -> ir.Value:
    return b.both(b.compare("eq", x, 0), b.compare("eq", level, CONSTANT))


def of_input(b: Builder, x: ir.Value) -> ir.Value:
    """No small change moves an infinite input."""
    return b.select(scalar.isinf(b, x), SATURATED, b.like(VARYING, x))


def of_term(b: Builder, x: ir.Value, level: ir.Value) -> ir.Value:
    """The level of a term within a reduction, which takes the highest one."""
    return b.select(b.both(b.compare("eq", level, VARYING), scalar.isinf(b, x)), _POLE, level)


def of_total(b: Builder, total: ir.Value, highest: ir.Value) -> ir.Value:
    """The level of a reduction's result. An infinite one stays so, unless it has a pole."""
    stays = b.both(scalar.isinf(b, total), b.compare("ne", highest, _POLE))
    return b.arith("minimumf", highest, b.select(stays, SATURATED, b.like(VARYING, total)))


def highest_of_products(
    b: Builder, work: generic.Generic, levels: Sequence[ir.Value], active: Sequence[int]
) -> ir.Value:
    """The highest level among the terms of a sum of products of two factors.

    It is itself found by sums of products, which are many times faster than any other reduction.
    """

    def weight(level: ir.Value) -> ir.Value:
        found = b.constant(0, F32)
        for number, each in _WEIGHTS.items():
            found = b.select(b.compare("eq", level, number), each, found)
        return found

    def moving(x: ir.Value, level: ir.Value) -> ir.Value:
        return weight(of_term(b, x, level))

    def scaling(x: ir.Value, level: ir.Value) -> ir.Value:
        return b.select(b.compare("eq", x, 0), weight(level), 1)

    def highest(total: ir.Value) -> ir.Value:
        found = b.constant(CONSTANT, element_of(levels[0]))
        for number, each in _WEIGHTS.items():
            least = 0 if number == SATURATED else each / 2
            found = b.select(b.compare("gt", total, least), number, found)
        return found

    sums = None
    for chosen in active:
        inputs = [
            (elementwise.alike(b, moving if k == chosen else scaling, x, levels[k]), access)
            for k, (x, access) in enumerate(work.inputs)
        ]
        sums = generic.emit(
            b, replace(work, inputs=inputs, body=lambda xs, _: b.arith("mulf", *xs), init=sums)
        )
    assert sums is not None
    return elementwise.alike(b, highest, sums)
