"""What an entry function does to its array arguments, and how they lie in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir.types import Shape, integers_attr, marked, optional
from loopgrad.runtime.ports import Update

UPDATES = "loopgrad.updates"
"""For each argument that the program writes: its number, how, and the result with its content."""
STRIDES = "loopgrad.strides"
"""For each argument that the caller has in another layout than C order: its number and strides."""
LIGHTLY_USED = "loopgrad.lightly_used"
"""The large arguments that would cost more to copy than to use in any layout."""


class Written(NamedTuple):
    argument: int
    update: Update
    result: int
    """-1 for one that is written in place. These results come after all the others."""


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


def strides(function: ir.Operation) -> dict[int, Shape]:
    """In elements. One that is None is passed with each call."""
    return {number: optional(rest) for number, *rest in _rows(function, STRIDES)}


def set_strides(function: ir.Operation, layouts: Mapping[int, Shape]) -> None:
    _set_rows(function, STRIDES, ([number, *marked(each)] for number, each in layouts.items()))


def lightly_used(function: ir.Operation) -> list[int]:
    return [number for row in _rows(function, LIGHTLY_USED) for number in row]


def set_lightly_used(function: ir.Operation, numbers: Sequence[int]) -> None:
    _set_rows(function, LIGHTLY_USED, [numbers] if numbers else [])
