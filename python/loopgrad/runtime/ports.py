"""What a compiled function takes and gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Port(NamedTuple):
    """The type of an argument or a result."""

    dtype: str
    shape: Sequence[int] | None
    """None for a scalar. An extent of -1 is dynamic."""
