"""Building the ops of the device dialect, and the words that scalars travel as."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import I64, DType
from loopgrad.ir import enums, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, integer_attr, scalar_type
from loopgrad.targets.device import host_ops

TASK = "device.task"
"""Marks a function that the device runs: on a "grid" of tiles, or as a "single" block or core."""


def set_task_kind(function: ir.Operation, *, is_grid: bool) -> None:
    function.attributes[TASK] = enums.attribute("device.task_kind", "grid" if is_grid else "single")


def is_grid(task: ir.Operation) -> bool:
    return enums.get(task, TASK) == "grid"


class Areas(dict[str, ir.Value]):
    """The address of each area of memory that a function has asked for."""

    def __init__(self, b: Builder) -> None:
        self._b = b

    def __missing__(self, name: str) -> ir.Value:
        with self._b.prologue():
            self[name] = host_ops.area(self._b, name)
        return self[name]

    def at(self, name: str, offset: int) -> ir.Value:
        return self._b.index.value(self._b.index.add(self[name], offset))


def load(b: Builder, address: Index, element: DType) -> ir.Value:
    return b.value("device.load", [b.index.value(address)], scalar_type(element))


def store(b: Builder, value: ir.Value, address: Index) -> None:
    b.op("device.store", [value, b.index.value(address)])


def check(b: Builder, condition: ir.Value, number: int, notes: Sequence[ir.Value] = ()) -> None:
    b.op("device.check", [condition, *notes], [], {"number": integer_attr(number)})


def to_word(b: Builder, value: ir.Value) -> ir.Value:
    value = b.convert(value, element_of(value).computed_as)
    if (element := element_of(value)).is_float:
        value = b.value("arith.bitcast", [value], scalar_type(element.with_kind("i")))
    return b.convert(value, I64)


def from_word(b: Builder, word: ir.Value, element: DType) -> ir.Value:
    carrier = element.computed_as
    if carrier.is_float:
        word = b.value(
            "arith.bitcast", [b.convert(word, carrier.with_kind("i"))], scalar_type(carrier)
        )
    return b.convert(word, element)


def tasks_in(module: ir.Operation) -> dict[str, ir.Operation]:
    return {name: op for name, op in walk.functions(module).items() if TASK in op.attributes}


def require_tasks(module: ir.Operation) -> dict[str, ir.Operation]:
    for function in walk.functions(module).values():
        if TASK not in function.attributes:
            for op in walk.nested(walk.body(function)):
                if op.name in ("sched.kernel", "device.load", "device.store"):
                    raise InvalidIR(op, "run --outline-tasks first")
    return tasks_in(module)
