"""Lowering tapes, and the checkpoints and schedule of a budget.

An array is stored as its elements, padded to whole words, and a word for each dynamic extent.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX, DType
from loopgrad.ir import control, memref, walk
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, info, scalar_type
from loopgrad.targets.common import budgets
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.lanes import uniform

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering

_Place = Callable[[Index], ir.Value]
"""Gives the address of the next bytes to write or read."""
_Copy = Callable[[ir.Value, ir.Value], None]
"""Copies an array of the input to an address."""


def _write_array(
    f: FunctionLowering, op: ir.Operation, value: ir.Value, place: _Place, copy: _Copy | None = None
) -> None:
    array = f.arrays[value]
    if not memref.is_dense(value.type):
        raise InvalidIR(op, "only a dense buffer can be recorded")
    f.count_copy(op, value)
    size = f.bytes_of(array.extents, array.element)
    target = place(f.b.index.in_words(size))
    if copy is None:
        pointers.copy_bytes(f.b, array.pointer, target, size)
    else:
        copy(value, target)


def _read(
    f: FunctionLowering, value: ir.Value, scalar: Callable[[DType], ir.Value], place: _Place
) -> None:
    described = info(value)
    if described.kind == "scalar":
        f.values[value] = uniform(scalar(described.element))
    else:
        extents = [scalar(INDEX) if n is None else n for n in described.shape]
        size = f.b.index.in_words(f.bytes_of(extents, described.element))
        f.bind_dense(place(size), extents, value)


def _tape(f: FunctionLowering, op: ir.Operation) -> None:
    f.values[op.result] = uniform(f.runtime.new_tape())


def push(f: FunctionLowering, op: ir.Operation, copy: _Copy | None = None) -> None:
    b, tape, (entry, *condition) = f.b, f.scalar(op.operands[0]), walk.operands(op)[1:]
    scalars = f.scalar_parts(entry)

    def record() -> None:
        if entry in f.arrays:
            _write_array(f, op, entry, lambda size: f.runtime.push(tape, size), copy)
        for scalar in reversed(scalars):
            pointers.store(b, scalar, f.runtime.push(tape, element_of(scalar).itemsize))

    control.branch(b, f.scalar(condition[0]) if condition else b.constant(True, BOOL), record)
    f.values[op.result] = uniform(tape)


def _pop(f: FunctionLowering, op: ir.Operation) -> None:
    tape, (rest, entry) = f.scalar(op.operands[0]), walk.results(op)

    def scalar(element: DType) -> ir.Value:
        return pointers.load(f.b, f.runtime.pop(tape, element.itemsize), element)

    _read(f, entry, scalar, lambda size: f.runtime.pop(tape, size))
    f.values[rest] = uniform(tape)


def _trim(f: FunctionLowering, op: ir.Operation) -> None:
    f.runtime.trim(f.scalar(op.operands[0]))
    f.values[op.result] = f.of(op.operands[0])


def _budget(f: FunctionLowering, op: ir.Operation) -> None:
    settings, parents = budgets.settings_of(op, f.add_check)
    f.values[op.result] = uniform(f.runtime.open_budget([*settings, len(parents), *parents]))


def _event(f: FunctionLowering, op: ir.Operation) -> None:
    budget, *numbers = map(f.scalar, walk.operands(op))
    name = op.name.removeprefix("diff.")
    answer = f.runtime.call_budget(name, budget, op.attributes["loop"].value, *numbers)
    f.values[op.result] = uniform(f.b.convert(answer, BOOL))


def _task(f: FunctionLowering, op: ir.Operation) -> None:
    for slot, value in enumerate(walk.results(op)):
        found = pointers.load_slot(f.b, f.scalar(op.operands[0]), slot, scalar_type(I64))
        f.values[value] = uniform(f.b.convert(found, element_of(value)))


def _save(f: FunctionLowering, op: ir.Operation) -> None:
    budget, value = f.scalar(op.operands[0]), op.operands[1]
    for scalar in f.scalar_parts(value):
        pointers.store(f.b, scalar, f.runtime.call_budget("save", budget, 8))
    if value in f.arrays:
        _write_array(f, op, value, lambda size: f.runtime.call_budget("save", budget, size))


def _restore(f: FunctionLowering, op: ir.Operation) -> None:
    def place(size: Index) -> ir.Value:
        return f.runtime.call_budget("restore", f.scalar(op.operands[0]), size)

    _read(f, op.result, lambda element: pointers.load(f.b, place(8), element), place)


LOWERINGS: dict[str, Callable[[FunctionLowering, ir.Operation], None]] = {
    "diff.tape": _tape,
    "diff.push": push,
    "diff.pop": _pop,
    "diff.trim": _trim,
    "diff.budget": _budget,
    **dict.fromkeys(("diff.enter", "diff.report", "diff.rewind"), _event),
    "diff.task": _task,
    "diff.save": _save,
    "diff.restore": _restore,
}
