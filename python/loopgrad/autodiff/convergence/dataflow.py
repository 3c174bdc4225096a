"""Following values through generics, branches and loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.activity import flows
from loopgrad.ir import control, generic, walk
from loopgrad.ir.types import info

_Edges = dict[ir.Value, list[ir.Value]]
_Pair = tuple[ir.Value, ir.Value]
Decisions = frozenset[tuple[ir.Value, bool]]
"""Conditions of branches and selections, each with the side that is taken."""


class Graph:
    """A dependence relation between values."""

    def __init__(self, pairs: Iterable[_Pair]) -> None:
        self._later: _Edges = defaultdict(list)
        self._earlier: _Edges = defaultdict(list)
        for x, y in pairs:
            self._later[x].append(y)
            self._earlier[y].append(x)

    def after(
        self, values: Iterable[ir.Value], stops: Set[ir.Value] = frozenset()
    ) -> set[ir.Value]:
        """These values and those that depend on them, other than through one of `stops`."""
        return _reached(self._later, values, stops)

    def before(
        self, values: Iterable[ir.Value], stops: Set[ir.Value] = frozenset()
    ) -> set[ir.Value]:
        """These values and those that they depend on, other than through one of `stops`."""
        return _reached(self._earlier, values, stops)


def _reached(edges: _Edges, starts: Iterable[ir.Value], stops: Set[ir.Value]) -> set[ir.Value]:
    found = set(pending := list(starts))
    while pending:
        if (source := pending.pop()) not in stops:
            new = [value for value in edges.get(source, ()) if value not in found]
            found.update(new)
            pending += new
    return found


def derivative_graph(block: ir.Block) -> Graph:
    """Where tangents flow. For the body of a loop, that is within one iteration."""
    pairs = (pair for op in walk.nested(block) for pair in flows(op))
    return Graph(
        (x, y) for x, y in pairs if info(x).is_differentiable and info(y).is_differentiable
    )


def data_graph(block: ir.Block, *, conditions: bool) -> Graph:
    """Where values of any type flow. With `conditions`, also through comparisons and branches."""

    def pairs(op: ir.Operation) -> Iterator[_Pair]:
        if op.name in control.STRUCTURED:
            yield from flows(op)
            if conditions:
                yield from ((x, y) for x in control.controls(op) for y in walk.results(op))
        elif op.name == "linalg.generic":
            yield from flows(op)
        elif op.name != "tensor.dim" and (conditions or not op.name.startswith("arith.cmp")):
            yield from ((x, y) for x in walk.operands(op) for y in walk.results(op))

    return Graph(pair for op in walk.nested(block) for pair in pairs(op))


def owner_of(value: ir.Value) -> ir.Operation:
    """The op in whose region a value is defined."""
    owner: ir.Operation = walk.block_of(value).owner.operation
    return owner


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


def alternatives(value: ir.Value) -> dict[ir.Value, Decisions]:
    """What branches and selections choose a value from, with the decisions that lead to each."""
    found: dict[ir.Value, Decisions] = {}
    seen, pending = set(), [(value, Decisions())]
    while pending:
        value, path = pending.pop()
        if (parts := choice(value)) is None:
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
