"""Putting a Taylor polynomial in the place of a formula, at the points where one variable is zero.

Both have the same derivatives there. But the polynomial's powers of the variable are in plain
sight, so `squares` can make them smooth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from mlir import ir

from loopgrad.autodiff.kinks.elements import Element
from loopgrad.autodiff.kinks.formulas import Term
from loopgrad.ir import affine, functions, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import output
from loopgrad.ir.diff.taylor import Taylor
from loopgrad.ir.outlining import Captured
from loopgrad.ir.types import is_tensor, shape_of
from loopgrad.ops.elementwise import alike

Polynomial = Callable[[ir.Value, list[ir.Value]], tuple[ir.Value, ir.Value]]
"""From the variable and the coefficients: where the polynomial applies, and its value."""
Expansion = tuple[Element, Sequence[ir.Value], Polynomial]
"""A variable, coefficients of the formula's type, and what is made of them."""


def terms_of(root: Term) -> list[Term]:
    """A formula's terms, each after its operands."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for operand in term.operands:
                visit(operand)
            found[term] = None

    visit(root)
    return list(found)


def depending_on(terms: Sequence[Term], variables: Iterable[Term]) -> list[Term]:
    found = dict.fromkeys(variables)
    for term in terms:
        if any(x in found for x in term.operands):
            found[term] = None
    return list(found)


def _code(value: ir.Value, terms: Sequence[Term], variables: Sequence[Term]) -> list[ir.Operation]:
    """The ops that lead from the variables to a value, in order."""
    held = {op for x in terms for op in (x.op, *x.through) if op is not None}
    held -= {x.op for x in variables}
    found: list[ir.Operation] = []

    def visit(result: ir.Value) -> None:
        op = walk.definer(result)
        if op in held and op not in found:
            for each in walk.reads(op):
                visit(each)
            found.append(op)

    visit(value)
    return found


def coefficients(
    b: Builder, root: Term, value: ir.Value, points: dict[Term, ir.Value], order: int
) -> list[ir.Value]:
    """A formula's Taylor coefficients as its variables all grow by 1, from these `points`."""
    variables = list(points)
    code = _code(value, depending_on(terms_of(root), variables), variables)
    given = [x.element.value for x in variables]
    made = {*given, *(x for op in code for x in walk.results(op))}
    captured = Captured(b, (x for op in code for x in walk.reads(op) if x not in made))

    def body(b: Builder, arguments: list[ir.Value]) -> list[ir.Value]:
        mapping = captured.receive(b, arguments[len(given) :])
        mapping.update(zip(given, arguments, strict=False))
        for op in code:
            output.silence(b, b.clone(op, mapping))
        return [mapping[value]]

    inputs = [*(b.value("diff.stop_gradient", [x]) for x in points.values()), *captured.passed]
    function = functions.define(code[-1], "formula", walk.types(inputs), body)
    curves = {k: [generic.full_like(b, x, 1)] for k, x in enumerate(given)}
    (constant,), derivatives = Taylor(function, inputs, curves, [0], order).emit(b)

    def scaled() -> Iterator[ir.Value]:
        for k, derivative in enumerate(derivatives[0], 1):
            yield alike(b, lambda x, k=k: b.arith("mulf", x, 1 / math.factorial(k)), derivative)

    return [constant, *scaled()]


def _substituted(
    b: Builder,
    value: ir.Value,
    variable: Element,
    terms: Sequence[ir.Value],
    polynomial: Polynomial,
) -> ir.Value:
    """`value` to the bit, but from the polynomial wherever that applies. `terms` are like it."""

    def choose(given: list[ir.Value], *_: object) -> ir.Value:
        x, *known, original = given
        applies, smooth = polynomial(x, known)
        is_same = b.both(applies, b.compare("eq", smooth, original))
        # The two may be zeros of different signs.
        error = b.arith("subf", b.value("diff.stop_gradient", [smooth]), smooth)
        fixed = b.value("diff.stop_gradient", [original])
        return b.select(is_same, b.arith("subf", fixed, error), original)

    if not is_tensor(value):
        return choose([variable.value, *terms, value])
    access = affine.identity(len(shape_of(value)))
    inputs = [(variable.value, variable.point), *((x, access) for x in (*terms, value))]
    made = generic.emit(b, generic.Generic(tensor.extents(b, value), inputs, choose))
    return tensor.cast(b, made, shape_of(value))


def substitute(
    function: ir.Operation,
    found: Mapping[ir.Value, Callable[[Builder], Expansion]],
) -> None:
    """Have the users of each value take it from a polynomial, wherever that applies.

    One formula may be part of another, so no use changes until all have been copied.
    """
    uses, made = [walk.uses(value) for value in found], []
    with Builder(walk.body(function), function.location) as b:
        for value, expand in found.items():
            with b.after(value):
                b.location = value.owner.location
                made.append(_substituted(b, value, *expand(b)))
        for users, new in zip(uses, made, strict=True):
            for user, operand in users:
                user.operands[operand] = new
