"""What a compiled function takes and gives."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

LARGE_BYTES = 1 << 20
"""A smaller argument is copied into C order, which costs too little to compile again for."""


class Update(enum.IntEnum):
    """How the program's writes to an argument reach the caller. Artifacts store these numbers."""

    NONE = 0
    IN_PLACE = 1
    """The code makes them itself, and undoes them if it fails."""
    WHOLE = 2
    """A result has the new content, and the program writes every element."""
    CHANGES = 3
    """A result has the new content. Only the elements in which that differs may be stored."""
    INSERTIONS = 4
    """The same, and the insertions that lead to that result are exactly the program's writes."""


class Port(NamedTuple):
    """The type of an argument or a result."""

    dtype: str
    shape: Sequence[int] | None
    """None for a scalar. An extent of -1 is dynamic."""
    update: int = Update.NONE
    result: int = -1
    """The number of the result with a written argument's new content."""
    strides: Sequence[int | None] | None = None
    """In elements, if it is not in C order. One that is None can be anything."""
    is_lightly_used: bool = False
    """Whether code for another layout would be faster than a copy into this one."""
