"""Lowering tapes and budgets for a device.

A tape is one block of memory. Its cursor is an ordinary value, which is on the host or on the
device as the loops that move it are. An array is stored as its elements and then its dynamic
extents.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX, DType
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import invoke
from loopgrad.ir.index import Index, mixed
from loopgrad.ir.types import TypeInfo, info, is_tape
from loopgrad.runtime.device.program import WORD
from loopgrad.targets.common import budgets
from loopgrad.targets.device import host_ops, ops
from loopgrad.targets.device.layout import ALIGNMENT, padded

if TYPE_CHECKING:
    from loopgrad.targets.device.addresses import AddressLowering

_GUESSED_EXTENT = 16


class Tape(NamedTuple):
    cursor: ir.Value
    start: ir.Value
    end: ir.Value


def growth_groups(listed: Sequence[ir.Operation]) -> dict[ir.Value, int]:
    """Number the tape values by group, with union-find.

    Tapes that one block pushes on fill up together, so they are in one group and grow together.
    """
    leaders: dict[object, object] = {}

    def leader(x: object) -> object:
        """Members are compared by identity, since a value cannot be compared with a block."""
        x = leaders.setdefault(x, x)
        while leaders[x] is not x:
            x = leaders[x]
        return x

    def join(values: Sequence[ir.Value], *others: object) -> None:
        first, *rest = [*filter(is_tape, values), *others] or [None]
        for other in rest:
            leaders[leader(other)] = leader(first)

    tapes: list[ir.Value] = []
    for op in (op for each in listed for op in walk.nested(walk.body(each))):
        values = [*walk.operands(op), *walk.results(op)]
        if not any(map(is_tape, values)):
            continue
        tapes += filter(is_tape, values)
        if op.name in control.STRUCTURED:
            for carry in control.carries(op):
                join([*(source.operands[k] for source, k in carry.sources), *carry.targets])
        elif op.name == invoke.NAME:
            for pair in invoke.passed_values(op):
                join(pair)
        elif op.name == "diff.push":
            join(values, op.block)
        elif op.name.startswith("diff."):
            join(values)
    numbers: dict[object, int] = {}
    return {value: numbers.setdefault(leader(value), len(numbers)) for value in tapes}


def _padded(b: Builder, size: Index) -> Index:
    return b.index.mul(b.index.max(b.index.ceil_divide(size, ALIGNMENT), 1), ALIGNMENT)


def _trailer_bytes(entry: TypeInfo) -> int:
    return padded(WORD * entry.shape.count(None))


def _is_array(tape: ir.Value) -> bool:
    return "memref" in str(tape.type)


def _tape(f: AddressLowering, op: ir.Operation) -> None:
    entry = info(op.result)
    size = entry.bytes(_GUESSED_EXTENT)
    size = padded(max(1, size)) + _trailer_bytes(entry) if _is_array(op.result) else size
    f.layout.tapes.append((f.growth_groups[op.result], size))
    with f.b.prologue():
        start, end = host_ops.tape(f.b, len(f.layout.tapes) - 1)
    f.tapes[op.result] = Tape(start, start, end)


def _push(f: AddressLowering, op: ir.Operation) -> None:
    b, ix, (old, entry, *condition) = f.b, f.b.index, walk.operands(op)
    tape, described = f.tapes[old], info(entry)

    def reserve(size: Index) -> ir.Value:
        cursor = ix.value(ix.add(tape.cursor, size))
        ops.check(b, b.compare("le", cursor, tape.end), -1 - f.growth_groups[old])
        return cursor

    def push() -> list[ir.Value]:
        if entry not in f.arrays:
            cursor = reserve(described.bytes())
            ops.store(b, f.scalar(entry), tape.cursor)
            return [cursor]
        array = f.dense(op, entry)
        size = _padded(b, f.bytes_of(array.extents, array.element))
        cursor = reserve(ix.add(size, _trailer_bytes(described)))
        f.factors[tape.cursor] = ALIGNMENT
        f.copy(array, tape.cursor)
        for k, extent in enumerate(f.parts_of([entry])[1:]):
            ops.store(b, extent, ix.sub(cursor, WORD * (k + 1)))
        return [cursor]

    is_pushed = f.scalar(condition[0]) if condition else b.constant(True, BOOL)
    (cursor,) = control.branch(b, is_pushed, push, lambda: [tape.cursor])
    f.tapes[op.result] = tape._replace(cursor=cursor)


def _pop(f: AddressLowering, op: ir.Operation) -> None:
    b, ix, tape, (rest, entry) = f.b, f.b.index, f.tapes[op.operands[0]], walk.results(op)
    described = info(entry)
    empty = f.layout.add_check("IndexError: pop from an empty tape", op.location)
    ops.check(b, b.compare("gt", tape.cursor, tape.start), empty)
    if described.kind == "scalar":
        cursor = ix.value(ix.sub(tape.cursor, described.bytes()))
        f.define(entry, ops.load(b, cursor, described.element))
    else:
        places = (ix.sub(tape.cursor, WORD * (k + 1)) for k in range(len(described.shape)))
        extents = mixed(described.shape, (ops.load(b, place, INDEX) for place in places))
        size = _padded(b, f.bytes_of(extents, described.element))
        cursor = ix.value(ix.sub(tape.cursor, ix.add(size, _trailer_bytes(described))))
        f.bind_whole(cursor, extents, entry)
    f.tapes[rest] = tape._replace(cursor=cursor)


def _trim(f: AddressLowering, op: ir.Operation) -> None:
    f.tapes[op.result] = f.tapes[op.operands[0]]


def _budget(f: AddressLowering, op: ir.Operation) -> None:
    settings, parents = budgets.settings_of(op, f.layout.add_check)
    f.define(op.result, host_ops.open_budget(f.b, settings, parents))


def _event(f: AddressLowering, op: ir.Operation) -> None:
    found = host_ops.budget_event(f.b, op, [*map(f.scalar, walk.operands(op))])
    f.receive(walk.results(op), iter(found))


def _save(f: AddressLowering, op: ir.Operation) -> None:
    b, budget, value = f.b, f.scalar(op.operands[0]), op.operands[1]
    for scalar in f.scalar_parts(value):
        if info(scalar).is_float:
            ops.store(b, scalar, host_ops.save(b, budget, WORD))
        else:
            host_ops.save_integer(b, budget, scalar)
    if value in f.arrays:
        array = f.dense(op, value)
        size = b.index.in_words(f.bytes_of(array.extents, array.element))
        address = host_ops.save(b, budget, size)
        f.factors[address] = ALIGNMENT
        f.copy(array, address)


def _restore(f: AddressLowering, op: ir.Operation) -> None:
    def restore(element: DType = INDEX) -> ir.Value:
        return host_ops.restore(f.b, f.scalar(op.operands[0]), element)

    described = info(op.result)
    if described.kind == "memref":
        extents = [restore() if n is None else n for n in described.shape]
        f.bind_whole(restore(), extents, op.result)
    elif described.is_float:
        f.define(op.result, ops.load(f.b, restore(), described.element))
    else:
        f.define(op.result, restore(described.element))


LOWERINGS: dict[str, Callable[[AddressLowering, ir.Operation], None]] = {
    "diff.tape": _tape,
    "diff.push": _push,
    "diff.pop": _pop,
    "diff.trim": _trim,
    "diff.budget": _budget,
    **dict.fromkeys(("diff.enter", "diff.report", "diff.rewind", "diff.task"), _event),
    "diff.save": _save,
    "diff.restore": _restore,
}
