"""What an entry function does to its array arguments, and how they lie in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad import dtypes
from loopgrad.dtypes import DType
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.types import Shape, info, integers_attr, marked, optional
from loopgrad.runtime.ports import Update

UPDATES = "loopgrad.updates"
"""A row of integers, as in `Written`, for each argument that the program writes."""
STRIDES = "loopgrad.strides"
"""For each argument that the caller has in another layout than C order: its number and strides."""
LIGHTLY_USED = "loopgrad.lightly_used"
"""The large arguments that would cost more to copy than to use in any layout."""
SYMBOLS = "loopgrad.symbols"
"""For each symbolic extent, a row of its least and its greatest value, and then a pair of integers
for each place that has it: an argument's number and axis. An integer argument has the axis -1."""
ELEMENTS = "loopgrad.elements"
"""On the module: the names of the element types of the arguments, and of the results.

It is there only if one of them is not what its signless IR type reads as.
"""

_COPIED_BYTES = 64 << 10


class Written(NamedTuple):
    argument: int
    update: Update
    result: int
    """The result that holds the argument's last content, or -1 if it is written in place.

    Such results come after all the others.
    """


class Symbol(NamedTuple):
    least: int
    most: int
    places: list[tuple[int, int | None]]


def _rows(function: ir.Operation, name: str) -> list[list[int]]:
    return [list(row) for row in function.attributes[name]] if name in function.attributes else []


def _set_rows(function: ir.Operation, name: str, rows: Iterable[Sequence[int]]) -> None:
    if listed := [integers_attr([*map(int, row)]) for row in rows]:
        function.attributes[name] = ir.ArrayAttr.get(listed)
    elif name in function.attributes:
        del function.attributes[name]


def written(function: ir.Operation) -> list[Written]:
    return [Written(k, Update(how), result) for k, how, result in _rows(function, UPDATES)]


def set_written(function: ir.Operation, every: Iterable[Written]) -> None:
    _set_rows(function, UPDATES, every)


def is_copied(argument: ir.Value) -> bool:
    """Whether a loop that writes an argument works on a copy of it.

    That takes a few microseconds, and the copy needs no journal and can stay in registers.
    """
    return info(argument).is_static and info(argument).bytes() <= _COPIED_BYTES


def _sources(value: ir.Value) -> list[ir.Value] | None:
    """The tensors that a value is, or is an update of. None if it is made afresh."""
    op = walk.definer(value) or value.owner.owner.operation
    if op.name in control.STRUCTURED:
        carry = next(carry for carry in control.carries(op) if value in carry.targets)
        return [*(user.operands[number] for user, number in carry.sources), *carry.targets]
    if op.name in tensor.INSERTIONS:
        return [op.operands[1]]
    return [op.operands[0]] if op.name in tensor.RESHAPES else None


def contents(function: ir.Operation, written: Written) -> set[ir.Value]:
    """The tensors on the way from an argument to its last content, if only insertions lead there.

    A pass must not widen those insertions, since they may be made in the caller's memory.
    """
    if written.update != Update.INSERTIONS:
        return set()
    entry = walk.body(function)
    last = walk.terminator(entry).operands[written.result]
    return updates_between(entry.arguments[written.argument], last)


def updates_between(argument: ir.Value, last: ir.Value) -> set[ir.Value]:
    """The tensors on the way from a block's argument to `last`, if only insertions lead there."""
    found, is_static, pending = {argument}, info(argument).is_static, [last]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            # Only an array of static shape can be reshaped in its memory.
            fits = info(value).is_static if is_static else value.type == argument.type
            if not fits or (sources := _sources(value)) is None:
                return set()
            pending += sources
    return found


def strides(function: ir.Operation) -> dict[int, Shape]:
    """The strides of each strided argument, in elements. A stride of None is passed at run time."""
    return {number: optional(rest) for number, *rest in _rows(function, STRIDES)}


def set_strides(function: ir.Operation, layouts: Mapping[int, Shape]) -> None:
    _set_rows(function, STRIDES, ([number, *marked(each)] for number, each in layouts.items()))


def symbols(function: ir.Operation) -> list[Symbol]:
    def places(flat: list[int]) -> list[tuple[int, int | None]]:
        pairs = zip(flat[::2], flat[1::2], strict=True)
        return [(number, None if axis < 0 else axis) for number, axis in pairs]

    return [Symbol(least, most, places(rest)) for least, most, *rest in _rows(function, SYMBOLS)]


def set_symbols(function: ir.Operation, every: Iterable[Symbol]) -> None:
    def row(symbol: Symbol) -> list[int]:
        flat = (n for number, axis in symbol.places for n in (number, -1 if axis is None else axis))
        return [symbol.least, symbol.most, *flat]

    _set_rows(function, SYMBOLS, map(row, every))


def elements(module: ir.Operation) -> list[list[DType]]:
    """The element types of the arguments and of the results, or two empty lists."""
    sides = module.attributes[ELEMENTS] if ELEMENTS in module.attributes else ((), ())
    return [[dtypes.named(name.value) for name in side] for side in sides]


def set_elements(module: ir.Operation, *sides: Sequence[DType]) -> None:
    if any(each.signless != each for side in sides for each in side):
        names = ([ir.StringAttr.get(each.name) for each in side] for side in sides)
        module.attributes[ELEMENTS] = ir.ArrayAttr.get([*map(ir.ArrayAttr.get, names)])


def lightly_used(function: ir.Operation) -> list[int]:
    return [number for row in _rows(function, LIGHTLY_USED) for number in row]


def set_lightly_used(function: ir.Operation, numbers: Sequence[int]) -> None:
    _set_rows(function, LIGHTLY_USED, [numbers] if numbers else [])
