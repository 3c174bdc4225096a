"""The versions of an array: its successive values, which can all live in one fixed buffer.

They lead from an argument of a function or of a loop's body to its final value there, through
insertions, reshapes, loops and branches. Each must be made from the latest one, or the memory would
have to hold two.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, interface, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.interface import Written
from loopgrad.ir.types import info, is_tensor, segments
from loopgrad.runtime.ports import Update


def _latest(
    block: ir.Block, versions: set[ir.Value], current: set[ir.Value]
) -> set[ir.Value] | None:
    """The versions that the memory holds at a block's end. None if an older one is updated."""
    for op in walk.ops(block):
        if op.name in control.STRUCTURED:
            carries = [
                carry for carry in control.carries(op) if not versions.isdisjoint(carry.targets)
            ]
            if not carries:
                continue
            if len(carries) != 1 + (op.name == "scf.while"):
                return None
            at = {op: current}
            for inner in walk.blocks(op):
                start = versions.intersection(walk.arguments(inner)) or current
                if (end := _latest(inner, versions, start)) is None:
                    return None
                at[walk.terminator(inner)] = end
            if any(user.operands[k] not in at[user] for x in carries for user, k in x.sources):
                return None
            current = versions.intersection(walk.results(op))
        elif op.name in (*tensor.INSERTIONS, *tensor.RESHAPES) and op.result in versions:
            if op.operands[op.name in tensor.INSERTIONS] not in current:
                return None
            current = {op.result} if op.name in tensor.INSERTIONS else current | {op.result}
    return current


def _is_carried(value: ir.Value) -> bool:
    op = walk.definer(value)
    return op is not None and op.name in control.LOOPS


def _overwrite(b: Builder, end: ir.Operation, result: int, argument: ir.Value) -> ir.Value:
    """Return a result as an insertion over the whole argument. `tensor.insert_slice` would fold."""
    groups, attributes = tensor.window_operands(tensor.whole(tensor.extents(b, argument)))
    attributes |= segments([0], [0], *groups)
    operands = [end.operands[result], argument, *(x for group in groups for x in group)]
    with b.before(end):
        made = b.value("tensor.insert_slice", operands, argument.type, attributes)
    end.operands[result] = made
    return made


def carried_versions(loop: ir.Operation, number: int) -> set[ir.Value]:
    """The versions of a tensor that a counted loop carries. Empty if it cannot stay in place."""
    block = walk.body(loop)
    first, last = block.arguments[number + 1], walk.terminator(block).operands[number]
    versions = interface.updates_between(first, last)
    return versions if versions and last in (_latest(block, versions, {first}) or ()) else set()


def find_versions(function: ir.Operation, written: list[Written]) -> dict[ir.Value, int]:
    """The versions of the arguments that can be written in place, with their arguments' numbers."""
    entry, found = walk.body(function), dict[ir.Value, int]()
    end = walk.terminator(entry)
    for each in written:
        number, update, result = each
        argument, last = entry.arguments[number], end.operands[result]
        if not (is_tensor(argument) and info(argument).size()):
            continue
        if update == Update.WHOLE:
            with Builder(entry, function.location) as b:
                found |= dict.fromkeys([argument, _overwrite(b, end, result, argument)], number)
        elif versions := interface.contents(function, each):
            if interface.is_copied(argument) and any(map(_is_carried, versions)):
                continue
            if last in (_latest(entry, versions, {argument}) or ()):
                found |= dict.fromkeys(versions, number)
    return found
