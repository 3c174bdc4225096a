"""Ports: the types and calling conventions of a compiled function's arguments and results."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from loopgrad import dtypes
from loopgrad.dtypes import DType

LARGE_BYTES = 1 << 20
"""A smaller argument is always copied into C order, which is too cheap to recompile for."""


class Update(enum.IntEnum):
    """How the program's writes to an argument reach the caller. Artifacts store these numbers."""

    NONE = 0
    IN_PLACE = 1
    """The code writes the caller's memory itself, and undoes that if it fails."""
    WHOLE = 2
    """A result has the new content, and the program writes every element."""
    CHANGES = 3
    """A result has the new content. Only the elements in which that differs may be stored."""
    INSERTIONS = 4
    """As CHANGES, and the insertions that lead to the result are exactly the program's writes."""


class Port(NamedTuple):
    """The type of an argument or a result."""

    element: DType
    shape: Sequence[int] | None
    """None for a scalar. An extent of -1 is dynamic."""
    update: int = Update.NONE
    result: int = -1
    """The number of the result with a written argument's new content."""
    strides: Sequence[int | None] | None = None
    """The strides in elements, or None for C order. A stride of None is a run-time value."""
    is_lightly_used: bool = False
    """Whether code for another layout would be faster than a copy into this one."""

    def to_json(self) -> list[Any]:
        return [self.element.name, *self[1:]]

    @staticmethod
    def from_json(fields: Sequence[Any]) -> Port:
        name, *rest = fields
        return Port(dtypes.named(name), *rest)
