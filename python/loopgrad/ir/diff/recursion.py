"""Building `diff.recurse`, and finding the cycles that calls form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import recursion_limit
from loopgrad.ir.types import integer_attr, scalar_type

RECURSE = "diff.recurse"

_Vertex = TypeVar("_Vertex", bound=Hashable)


def call(
    b: Builder,
    name: str,
    operands: Sequence[ir.Value],
    types: Sequence[ir.Type],
    frames: int = 1,
    *,
    limit: int | None = None,
) -> list[ir.Value]:
    """A call that may nest `limit` deep. A traced call has Python's limit; a pass gives its own."""
    attributes = {
        "callee": ir.FlatSymbolRefAttr.get(name),
        "limit": integer_attr(limit or recursion_limit()),
        "frames": integer_attr(frames),
    }
    return walk.results(b.op(RECURSE, operands, types, attributes))


def callee_name(op: ir.Operation) -> str:
    return str(op.attributes["callee"].value)


def calls_in(block: ir.Block, name: str = RECURSE) -> list[ir.Operation]:
    return [op for op in walk.nested(block) if op.name == name]


def _calls_of(function: ir.Operation, caller: ir.Operation) -> list[ir.Operation]:
    return [op for op in walk.find(walk.body(caller), RECURSE) if functions.callee(op) == function]


def self_calls(function: ir.Operation) -> list[ir.Operation]:
    return _calls_of(function, function)


def count_depth(function: ir.Operation) -> ir.Value:
    """Give a recursive function a last argument: how many calls of itself have led to it."""
    depth = functions.add_argument(function, scalar_type(INDEX), function.location)
    for caller in walk.functions(functions.module_of(function)).values():
        with Builder(walk.body(caller), caller.location) as b:
            for op in _calls_of(function, caller):
                with b.before(op):
                    count = b.index.value(b.index.add(depth, 1) if caller == function else 0)
                    attributes = {name: op.attributes[name] for name in op.attributes}
                    types = walk.types(walk.results(op))
                    made = b.op(RECURSE, [*walk.operands(op), count], types, attributes)
                    b.replace(op, walk.results(made))
    return depth


def closure(
    starts: Iterable[_Vertex], following: Callable[[_Vertex], Iterable[_Vertex]]
) -> list[_Vertex]:
    """Some vertices of a graph, then all that they lead to."""
    found = list(seen := dict.fromkeys(starts))
    for vertex in found:
        for each in following(vertex):
            if each not in seen:
                seen[each] = None
                found.append(each)
    return found


def cycle_of(start: _Vertex, following: Callable[[_Vertex], Iterable[_Vertex]]) -> list[_Vertex]:
    """The vertices that are on a cycle with `start`, itself first. There may be none."""
    reached = closure([start], following)
    return [each for each in reached if start in closure(following(each), following)]
