"""The values that a variable holds where run-time paths meet, other than numbers and arrays."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from mlir import ir

from loopgrad.errors import CompileError
from loopgrad.frontend.tracer.storage import AliasToken, StackedToken
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.ir.index import Index

if TYPE_CHECKING:
    from loopgrad.frontend.tracer.abstract_values import AbstractValue, Conflict


class Marker(enum.Enum):
    UNBOUND = "a variable that has no value"
    ANY = "a value that nothing will read"
    SAME = "the abstract value of what does not change"


UNBOUND, ANY, SAME = Marker


Label: TypeAlias = str | enum.Enum


def is_label(value: object) -> bool:
    """Whether it is a string, or a member of an enum that equals nothing but itself."""
    is_member = isinstance(value, enum.Enum) and type(value).__eq__ is object.__eq__
    return type(value) is str or (is_member and not isinstance(value, Marker))


class Merged:
    """A value that depends on the path taken. Python's own code must not compare or print it."""

    def _refuse(self, *_: object) -> NoReturn:
        raise CompileError(
            "this compares, hashes or prints an item that depends on the path taken at run time",
            "take the item out into a variable, and compare that",
        )

    __eq__ = __hash__ = __str__ = _refuse


@dataclass(frozen=True, eq=False)
class Choice(Merged):
    """One of several labels, such as strings, chosen at run time."""

    options: frozenset[Label]
    code: ir.Value
    """The `code_for` of the label that was chosen."""
    origins: Origins


def code_for(option: Hashable) -> int:
    """The integer that stands for a label, or for another of some options, in this trace."""
    codes = current().label_codes
    return codes.setdefault(option, len(codes))


@dataclass(frozen=True, eq=False)
class Optional(Merged):
    """A value that is None, or unbound, on some paths."""

    present: ir.Value
    value: Any
    absent: Any


@dataclass(frozen=True, eq=False)
class Poison(Merged):
    """A variable whose values on different paths conflict. It is an error only if it is read."""

    conflict: Conflict
    origins: Origins


@dataclass(frozen=True, eq=False)
class Exit:
    """How a block was left, such as by `break`. If there are several ways, `code` says which."""

    ways: frozenset[int]
    code: ir.Value | None = None


@dataclass(frozen=True, eq=False)
class TensorList(Merged):
    """The items of a list, kept in tensors. The Python list holds this object as its only item."""

    item: AbstractValue
    buffers: list[ir.Value]
    """For each leaf of an element, a tensor whose first axis has room for at least `count`."""
    count: Index
    token: AliasToken

    @property
    def is_full(self) -> bool:
        """Whether it is certain to have no spare capacity, as a stacked list has none."""
        return isinstance(self.token, StackedToken) and self.count == self.token.count


def tensor_list_of(value: object) -> TensorList | None:
    """The tensor list that a Python list holds, if it holds one."""
    return (
        value[0]
        if type(value) is list and len(value) == 1 and type(value[0]) is TensorList
        else None
    )


def length_of(items: Any) -> Index:
    tensors = tensor_list_of(items)
    return len(items) if tensors is None else tensors.count
