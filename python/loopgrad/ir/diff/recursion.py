"""Building `diff.recurse`, and finding the cycles that calls form."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import recursion_limit
from loopgrad.ir.types import integer_attr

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
