"""Lambda lifting: turning the blocks that recursive calls were traced into, into functions."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.frontend.recursion.recursive_calls import Recursion
from loopgrad.frontend.tracer.trace import current
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, add_function, finish_function, remap
from loopgrad.ir.diff import recursion

_Calls = dict[Recursion, list[tuple[ir.Operation, Recursion]]]


def _is_constant(value: ir.Value) -> bool:
    return walk.definer(value, "arith.constant") is not None


def _captured(calls: _Calls) -> dict[Recursion, list[ir.Value]]:
    """The free values of each function, including those of the functions that it calls."""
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


def _with_captures(op: ir.Operation, captured: Sequence[ir.Value]) -> list[ir.Value]:
    """Emit a copy of a call that also passes its callee's captured values. Returns its results."""
    b, frames = current().b, op.attributes["frames"].value
    operands, types = [*walk.operands(op), *captured], walk.types(walk.results(op))
    with b.before(op):
        return recursion.call(b, recursion.callee_name(op), operands, types, frames)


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
    first: Recursion, pending: dict[str, Recursion], unfinished: Sequence[Recursion]
) -> list[ir.Value]:
    """Define a function and the `pending` ones that it calls. Returns the values it captures.

    If it calls an unfinished function, whose captures are not known yet, nothing is defined until
    that one is lifted.
    """

    @functools.cache
    def calls_of(member: Recursion) -> list[tuple[ir.Operation, Recursion]]:
        ops = [] if member in unfinished else recursion.calls_in(member.block)
        return [(op, pending[name]) for op in ops if (name := recursion.callee_name(op)) in pending]

    members = recursion.closure([first], lambda member: (each for _, each in calls_of(member)))
    if any(member in unfinished for member in members):
        return []
    read = {storage for member in members for storage in member.read}
    for member in members:
        for site in member.sites:
            site.check(read, member.changed)
    b, calls = current().b, {member: calls_of(member) for member in members}
    captured = _captured(calls)
    completed = {op: _with_captures(op, captured[to]) for own in calls.values() for op, to in own}
    renamed: dict[ir.Value, ir.Value] = {}
    for op, results in completed.items():
        renamed.update(zip(walk.results(op), results, strict=True))
        b.replace(op, results)
    for member in members:
        _define(member, [renamed.get(value, value) for value in captured[member]])
        del pending[member.name]
    return captured[first]
