"""Making functions of the blocks that recursive calls were traced into."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.frontend.recursive_calls import Recursion
from loopgrad.frontend.trace import current
from loopgrad.ir import recursion, walk
from loopgrad.ir.builder import Builder, add_function, finish_function, remap

_Calls = dict[Recursion, list[tuple[ir.Operation, Recursion]]]


def _is_constant(value: ir.Value) -> bool:
    return walk.definer(value, "arith.constant") is not None


def _captured(calls: _Calls) -> dict[Recursion, list[ir.Value]]:
    """What each needs from outside itself, also for those that it calls."""
    found = {
        member: dict.fromkeys(x for x in walk.free_values([member.block]) if not _is_constant(x))
        for member in calls
    }
    for _ in calls:
        for member, own in calls.items():
            inside = {member.block}.union(*map(walk.blocks, walk.nested(member.block)))
            wanted = [value for _, callee in own for value in found[callee]]
            found[member] |= {x: None for x in wanted if walk.block_of(x) not in inside}
    return {member: list(values) for member, values in found.items()}


def _define(member: Recursion, captured: Sequence[ir.Value]) -> None:
    trace, block = current(), member.block
    outside = [*walk.arguments(block)[: member.count], *captured]
    function = add_function(trace.module, member.name, walk.types(outside), private=True)
    mapping = dict(zip(outside, walk.arguments(walk.body(function)), strict=True))
    with Builder(walk.body(function), trace.b.location) as b:
        for value in filter(_is_constant, walk.free_values([block])):
            b.clone(walk.definer(value), mapping)
        *code, end = walk.ops(block)
        for op in code:
            remap(op, mapping)
            b.move(op)
        finish_function(b, function, [mapping.get(x, x) for x in walk.operands(end)])


def lift(
    first: Recursion, waiting: dict[str, Recursion], unfinished: Sequence[Recursion]
) -> list[ir.Value]:
    """Define a function, and those among `waiting` that it calls. Returns what it captures.

    If it calls an unfinished one, whose captures are not known yet, all is left to that one.
    """

    @functools.cache
    def calls_of(member: Recursion) -> list[tuple[ir.Operation, Recursion]]:
        ops = [] if member in unfinished else recursion.calls_in(member.block)
        return [(op, waiting[name]) for op in ops if (name := recursion.callee_name(op)) in waiting]

    members = recursion.closure([first], lambda member: (each for _, each in calls_of(member)))
    if any(member in unfinished for member in members):
        return []
    read = {storage for member in members for storage in member.read}
    for member in members:
        for site in member.sites:
            site.check(read, member.changed)
    b, calls = current().b, {member: calls_of(member) for member in members}
    captured = _captured(calls)
    for op, callee in (pair for own in calls.values() for pair in own):
        with b.before(op):
            operands, frames = (
                [*walk.operands(op), *captured[callee]],
                op.attributes["frames"].value,
            )
            types = walk.types(walk.results(op))
            b.replace(op, recursion.call(b, callee.name, operands, types, frames))
    for member in members:
        _define(member, captured[member])
        del waiting[member.name]
    return captured[first]
