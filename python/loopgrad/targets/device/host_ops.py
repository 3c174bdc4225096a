"""The ops of the device dialect that call the runtime: how to build each, and what it calls.

dialects/device/Host.td defines them, and `runtime.device.call.Call` has their methods.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.ir import enums, walk
from loopgrad.ir.builder import Attributes, Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, integer_attr, integers_attr, scalar_type

LAUNCH, FOREIGN = "device.launch", "device.foreign"

_FLAGS = "soft", "alone"
_SETTINGS = "check", "memory", "shares", "soft", "segment", "alone"
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "device.allocate": (),
    "device.release": (),
    "device.area": (),
    "device.tape": ("number",),
    "device.fetch": ("offsets",),
    "device.fail": ("number",),
    FOREIGN: ("number",),
    "device.clock": (),
    "device.count": ("counter",),
    "device.budget": (*_SETTINGS, "parents"),
    "device.budget.enter": ("loop",),
    "device.budget.task": (),
    "device.budget.report": ("loop",),
    "device.budget.rewind": ("loop",),
    "device.budget.save": (),
    "device.budget.save_integer": (),
    "device.budget.restore": (),
}
"""The attributes that each op passes to its method, in order."""

SERVICES = frozenset(_ATTRIBUTES)
"""All the host's ops but `LAUNCH`."""
AFTER_QUEUED_WORK = (FOREIGN, "device.clock", "device.budget.report", "device.budget.rewind")
"""These read, measure or reuse what earlier tasks work on, so those must have been launched."""


class RuntimeCall(NamedTuple):
    method: str
    arguments: list[Index]


def _numbers(op: ir.Operation, attribute: str) -> list[int]:
    if attribute in _FLAGS:
        return [int(attribute in op.attributes)]
    if isinstance(op.attributes[attribute], ir.DenseI64ArrayAttr):
        return walk.integers(op, attribute)
    return [op.attributes[attribute].value]


def runtime_call(op: ir.Operation) -> RuntimeCall:
    """What one of `SERVICES` does. Artifacts hold these calls, so they must stay as they are.

    The method has the last part of the op's name, or its area's name. It takes the budget if the
    op is on one, then the attributes, then the other operands.
    """
    operands = walk.operands(op)
    first = 1 if op.name.startswith("device.budget.") else 0
    numbers = [number for name in _ATTRIBUTES[op.name] for number in _numbers(op, name)]
    method = area_of(op) or op.name.rpartition(".")[2]
    return RuntimeCall(method, [*operands[:first], *numbers, *operands[first:]])


def _emit(
    b: Builder,
    name: str,
    operands: Sequence[Index] = (),
    results: Sequence[DType] = (),
    attributes: Attributes | None = None,
) -> list[ir.Value]:
    given, types = [*map(b.index.value, operands)], [*map(scalar_type, results)]
    return walk.results(b.op(name, given, types, attributes))


# Memory.


def allocate(b: Builder, factors: Sequence[Index]) -> ir.Value:
    return _emit(b, "device.allocate", factors, [INDEX])[0]


def release(b: Builder, address: ir.Value) -> None:
    _emit(b, "device.release", [address])


def area(b: Builder, name: str) -> ir.Value:
    return _emit(b, "device.area", [], [INDEX], {"area": enums.attribute("device.area", name)})[0]


def area_of(op: ir.Operation | None) -> str | None:
    """The area whose address an op gives, if it gives one."""
    return enums.get(op, "area") if op is not None and op.name == "device.area" else None


def tape(b: Builder, number: int) -> list[ir.Value]:
    return _emit(b, "device.tape", [], [INDEX, INDEX], {"number": integer_attr(number)})


# Tasks and their results.


def launch(b: Builder, task: str, tiles: Index, words: Sequence[ir.Value]) -> None:
    _emit(b, LAUNCH, [tiles, *words], [], {"task": ir.FlatSymbolRefAttr.get(task)})


def launched(op: ir.Operation) -> str:
    """The name of the task that a launch starts, wherever that task now is."""
    task = op.attributes["task"]
    return str(task.value if isinstance(task, ir.FlatSymbolRefAttr) else task.value[-1])


def move_tasks(module: ir.Operation, container: str) -> None:
    """Make the launches name their tasks inside a nested symbol table."""
    for op in walk.find(walk.body(module), LAUNCH):
        op.attributes["task"] = ir.SymbolRefAttr.get([container, launched(op)])


def fetch(b: Builder, offsets: Sequence[int]) -> list[ir.Value]:
    return _emit(b, "device.fetch", [], [I64] * len(offsets), {"offsets": integers_attr(offsets)})


def fail(b: Builder, number: int, notes: Sequence[ir.Value]) -> None:
    _emit(b, "device.fail", notes, [], {"number": integer_attr(number)})


def foreign(
    b: Builder, number: int, frame: Sequence[ir.Value], scalars: Sequence[DType]
) -> list[ir.Value]:
    return _emit(b, FOREIGN, frame, scalars, {"number": integer_attr(number)})


# Profiles.


def clock(b: Builder) -> ir.Value:
    return _emit(b, "device.clock", [], [INDEX])[0]


def count(b: Builder, counter: int, amount: ir.Value) -> None:
    _emit(b, "device.count", [amount], [], {"counter": integer_attr(counter)})


# Budgets.


def open_budget(b: Builder, settings: Sequence[int], parents: Sequence[int]) -> ir.Value:
    """`settings` are as `budgets.settings_of` gives them."""
    attributes = {"parents": integers_attr(parents)}
    for name, setting in zip(_SETTINGS, settings, strict=True):
        if name not in _FLAGS:
            attributes[name] = integer_attr(setting)
        elif setting:
            attributes[name] = ir.UnitAttr.get()
    return _emit(b, "device.budget", [], [INDEX], attributes)[0]


def budget_event(b: Builder, event: ir.Operation, operands: Sequence[ir.Value]) -> list[ir.Value]:
    """The lowered form of a `diff.enter`, `diff.task`, `diff.report` or `diff.rewind`."""
    name = "device.budget." + event.name.removeprefix("diff.")
    attributes = {"loop": event.attributes["loop"]} if "loop" in event.attributes else None
    return _emit(b, name, operands, [*map(element_of, walk.results(event))], attributes)


def save(b: Builder, budget: ir.Value, size: Index) -> ir.Value:
    return _emit(b, "device.budget.save", [budget, size], [INDEX])[0]


def save_integer(b: Builder, budget: ir.Value, value: ir.Value) -> None:
    _emit(b, "device.budget.save_integer", [budget, value])


def restore(b: Builder, budget: ir.Value, element: DType) -> ir.Value:
    return _emit(b, "device.budget.restore", [budget], [element])[0]
