"""Output, such as `print`, in code that is copied or run again. It must happen only once.

A copy of the code is *silenced*: its output is removed. Code that a replay shares with the first
run is *muted* at run time instead. The pullback of a custom rule is not forward code, so it keeps
its output when the function around it is silenced.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from loopgrad.ir import functions, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.runtime.foreign import MUTE


def _under(op: ir.Operation, name: str) -> list[ir.Operation]:
    return [op, *(each for block in walk.blocks(op) for each in walk.find(block, name))]


def is_inside(op: ir.Operation) -> bool:
    """Whether an op, such as a function, is or contains output. Its callees do not count."""
    return any(map(foreign.is_output, _under(op, foreign.NAME)))


def is_reached(op: ir.Operation) -> bool:
    """Whether an op may give output, also through the functions that it runs."""
    calls = filter(traits.is_call, _under(op, "diff"))
    callees = [functions.callee(each, name) for each in calls for name in walk.symbols(each)]
    return any(map(is_inside, [op, *functions.reachable(callees)]))


def silence(b: Builder, op: ir.Operation) -> None:
    """Remove the output in an op, and have its calls run silenced copies of their callees."""
    for each in _under(op, "diff"):
        if foreign.is_output(each):
            b.discard(each)
        elif traits.is_call(each):
            for name in walk.symbols(each).keys() - {"pullback"}:
                each.attributes[name] = functions.symbol(silenced(functions.callee(each, name)))


def silenced(function: ir.Operation) -> ir.Operation:
    """A copy of a function that gives no output, or the function itself if that gives none."""
    copies: dict[ir.Operation, ir.Operation] = {}
    for each in functions.reachable([function]) if is_reached(function) else ():
        if is_reached(each):
            copies[each] = functions.duplicate(each, "silenced")
    for copy in copies.values():
        for op in functions.calls(copy):
            for name in walk.symbols(op).keys() - {"pullback"}:
                callee = functions.callee(op, name)
                op.attributes[name] = functions.symbol(copies.get(callee, callee))
        for op in filter(foreign.is_output, walk.find(walk.body(copy), foreign.NAME)):
            op.erase()
    return copies.get(function, function)


@contextmanager
def muted(b: Builder, is_needed: bool) -> Iterator[None]:
    """Skip, at run time, the output of the code that is emitted inside."""
    if is_needed:
        foreign.call(b, MUTE, [b.index.value(1)], effect="state")
    yield
    if is_needed:
        foreign.call(b, MUTE, [b.index.value(-1)], effect="state")
