"""The rules for a function `f` whose Jacobian is symmetric, which `ir.diff.symmetric` emits.

A cotangent passes back through `f` as a tangent passes forward, so nothing inside `f` is taped.
The map from `(p, v)` to `(f'(p) v, f(p))` has a symmetric Jacobian too, which gives every order.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff.careful.nesting import is_careful
from loopgrad.autodiff.composites import Derivatives
from loopgrad.autodiff.solvers import steps
from loopgrad.autodiff.solvers.steps import Values
from loopgrad.ir import functions, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import derivative_ops, symmetric


def applies(op: ir.Operation) -> bool:
    """Careful code must see which elements are unused, so it takes the rules of any root."""
    return marks.SYMMETRIC in op.attributes and not is_careful(op)


def along(b: Builder, op: ir.Operation, direction: Derivatives) -> tuple[Values, Values]:
    """`f'(p) v` and `f(p)`. The parts of `v` are numbered as the op's results are."""
    residual, leaves, operands = functions.callee(op), range(len(op.results)), walk.operands(op)
    point, integers = operands[len(leaves) : 2 * len(leaves)], operands[2 * len(leaves) :]
    pair = [*point, *steps.filled(b, direction, point, leaves)]

    def wider(b: Builder, x: Values, pair: Values, integers: Values) -> Values:
        (slope, value), (p, v) = steps.split(x, leaves, leaves), steps.split(pair, leaves, leaves)
        moving = dict(enumerate(v, len(leaves)))
        found, moved = derivative_ops.jvp(b, residual, [*value, *p, *integers], moving, leaves)
        return [*steps.combine(b, "subf", moved, slope), *found]

    made = steps.define(op, "frechet", [pair, pair, integers], wider)
    negation = steps.define(
        op, "negation", [pair, pair, pair, integers], lambda b, x, *_: steps.combine(b, "negf", x)
    )
    found = symmetric.emit(b, made, negation, pair, integers)
    return found[: len(leaves)], found[len(leaves) :]
