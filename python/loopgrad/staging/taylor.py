"""The program of `lg.taylor`."""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad.staging import Program


@Program.register
class Taylor(NamedTuple):
    """Takes the point and the direction, which may be None."""

    function: Any
    order: int
