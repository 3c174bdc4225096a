"""Following values through generics, branches and loops."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.activity import Graph
from loopgrad.ir import generic, walk

Decisions = frozenset[tuple[ir.Value, bool]]
"""Conditions of branches and selections, each with the side that is taken."""


def owner_of(value: ir.Value) -> ir.Operation:
    """The op in whose region a value is defined."""
    owner: ir.Operation = walk.block_of(value).owner.operation
    return owner


def holder(value: ir.Value) -> ir.Value:
    """A value itself, or the result of the generic whose body defines it."""
    owner = owner_of(value)
    return owner.result if owner.name == "linalg.generic" else value


def outside_generic(value: ir.Value) -> ir.Value:
    """For an argument of a generic's body, the operand that it is an element of."""
    if isinstance(value, ir.BlockArgument) and owner_of(value).name == "linalg.generic":
        return owner_of(value).operands[value.arg_number]
    return value


def formula(value: ir.Value) -> ir.Operation | None:
    """The op that computes a value, or each of its elements if an element-wise generic gives it."""
    op = walk.definer(outside_generic(value))
    if op is not None and op.name == "linalg.generic" and not generic.reduced_dimensions(op):
        return formula(walk.terminator(walk.body(op)).operands[0])
    return op


def inputs_of(op: ir.Operation) -> list[ir.Value]:
    """The operands of a `formula`, as they are known outside its generic."""
    return [outside_generic(value) for value in walk.operands(op)]


def scaling(value: ir.Value) -> tuple[ir.Value, float]:
    """What one op multiplies or divides by a constant to give a value, and the factor."""
    op = formula(value)
    if op is None or op.name not in ("arith.mulf", "arith.divf", "arith.negf"):
        return value, 1.0
    first, *others = inputs_of(op)
    if op.name == "arith.mulf" and walk.constant(first) is not None:
        first, others = others[0], [first]
    if not (known := walk.constant(others[0]) if others else -1):
        return value, 1.0
    return first, 1 / known if op.name == "arith.divf" else known


def choice(value: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value] | None:
    """If a branch or a selection gives a value: the condition, and the value on either side."""
    op = formula(value)
    if op is not None and op.name == "arith.select":
        condition, chosen, otherwise = inputs_of(op)
        return condition, chosen, otherwise
    if op is not None and op.name == "scf.if" and value in walk.results(op):
        chosen, otherwise = (
            walk.terminator(x).operands[value.result_number] for x in walk.blocks(op)
        )
        return op.operands[0], chosen, otherwise
    return None


def alternatives(value: ir.Value, stops: Set[ir.Value] = frozenset()) -> dict[ir.Value, Decisions]:
    """What branches and selections choose a value from, with the decisions that lead to each.

    The choices that give `stops` are not looked into.
    """
    found: dict[ir.Value, Decisions] = {}
    seen, pending = set(), [(value, Decisions())]
    while pending:
        value, path = pending.pop()
        if value in stops or (parts := choice(value)) is None:
            found[value] = found.get(value, Decisions()) | path
        elif value not in seen:
            seen.add(value)
            pending += [
                (parts[1], path | {(parts[0], True)}),
                (parts[2], path | {(parts[0], False)}),
            ]
    return found


class Carried(NamedTuple):
    """A loop-carried value."""

    first: ir.Value
    current: ir.Value
    """The block argument."""
    next: ir.Value
    result: ir.Value


def updates(each: Carried) -> list[ir.Value]:
    """What may replace a carried value. On a path that leaves, that is a constant."""
    return [x for x in alternatives(each.next) if x != each.current and walk.constant(x) is None]


def is_bottom_tested(loop: ir.Operation) -> bool:
    """Whether a `while` has all its code in its first block. `check_finite` counts in the other."""
    return all(op.name == "arith.addi" for op in walk.ops(walk.body(loop, 1))[:-1])


def carried_values(loop: ir.Operation) -> list[Carried]:
    """The carried values of a `for`, or of a `while` with all its code in the first block."""
    block, results = walk.body(loop), walk.results(loop)
    arguments, passed = walk.arguments(block), walk.operands(walk.terminator(block))
    if loop.name == "scf.for":
        return list(map(Carried, walk.operands(loop)[3:], arguments[1:], passed, results))
    second = walk.body(loop, 1)
    numbers = {argument: k for k, argument in enumerate(walk.arguments(second))}
    returned = walk.operands(walk.terminator(second))
    if not is_bottom_tested(loop):
        return []
    return [
        Carried(first, current, passed[numbers[x] + 1], results[numbers[x]])
        for first, current, x in zip(walk.operands(loop), arguments, returned, strict=True)
        if x in numbers
    ]


def feeding(step: Graph, carried: Sequence[Carried], values: Sequence[ir.Value]) -> list[Carried]:
    """The carried values that reach some values of a body, in this step or in a later one."""
    found: list[Carried] = []
    while True:
        sources = step.before([*values, *(each.next for each in found)])
        more = [each for each in carried if each.current in sources]
        if len(more) == len(found):
            return found
        found = more
