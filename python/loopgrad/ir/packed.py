"""A function's frozen arguments, and the extra arguments that are packed copies of them."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import functions, walk
from loopgrad.ir.types import integers_attr
from loopgrad.runtime.frozen import Layout, Packing

FROZEN = "loopgrad.frozen"
"""The numbers of the arguments whose content is the same in every call."""
PACKED = "loopgrad.packed"
"""For each packed argument: its source's number, offset, sizes and strides. They come last."""


def frozen(function: ir.Operation) -> list[int]:
    return walk.integers(function, FROZEN) if FROZEN in function.attributes else []


def freeze(function: ir.Operation, number: int) -> None:
    function.attributes[FROZEN] = integers_attr([*frozen(function), number])


def thaw(function: ir.Operation) -> None:
    if FROZEN in function.attributes:
        del function.attributes[FROZEN]


def _rows(function: ir.Operation) -> list[ir.Attribute]:
    return list(function.attributes[PACKED]) if PACKED in function.attributes else []


def packings(function: ir.Operation) -> list[Packing]:
    found = []
    for number, offset, *rest in _rows(function):
        rank = len(rest) // 2
        found.append((number, Layout(tuple(rest[:rank]), tuple(rest[rank:]), offset)))
    return found


def add_argument(user: ir.Operation, type_: ir.Type, packing: Packing) -> ir.Value:
    """Add a packed argument to the function that holds `user`."""
    function = [user, *walk.enclosing(user)][-1].parent.operation
    number, (sizes, strides, offset) = packing
    row = integers_attr([number, offset, *sizes, *strides])
    function.attributes[PACKED] = ir.ArrayAttr.get([*_rows(function), row])
    return functions.add_argument(function, type_, user.location)


def carry_over(old: ir.Operation, new: ir.Operation) -> None:
    if PACKED in old.attributes:
        new.attributes[PACKED] = old.attributes[PACKED]
