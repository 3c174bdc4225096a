"""diff.invoke, the one call that stays a call. Its row in `traits.TABLE` has its properties."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from mlir import ir

from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import integer_attr

NAME = "diff.invoke"


def emit(
    b: Builder, function: ir.Operation, values: Sequence[ir.Value], owned: int
) -> list[ir.Value]:
    """Call a function, which may write to the buffers of its first `owned` arguments."""
    attributes = {"callee": functions.symbol(function), "owned": integer_attr(owned)}
    return walk.results(b.op(NAME, values, functions.result_types(function), attributes))


def under(op: ir.Operation) -> list[ir.Operation]:
    """The calls inside a function, a loop or a branch."""
    return [call for block in walk.blocks(op) for call in walk.find(block, NAME)]


def owned_arguments(callers: Iterable[ir.Operation]) -> dict[str, int]:
    """For each function that these call, by name, how many of its arguments it owns."""
    owned: dict[str, int] = {}
    for function in callers:
        for op in under(function):
            name, count = op.attributes["callee"].value, op.attributes["owned"].value
            if owned.setdefault(name, count) != count:
                raise InvalidIR(op, "all calls of a function must own the same arguments")
    return owned


def passed_values(op: ir.Operation) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each operand and result of a call, with the value that it is inside the callee."""
    body = walk.body(functions.callee(op))
    inside = [*walk.arguments(body), *walk.operands(walk.terminator(body))]
    return zip([*walk.operands(op), *walk.results(op)], inside, strict=True)
