"""The calls of `fixed_point` and `reversible`."""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad._programs import Program


@Program.register
class FixedPoint(NamedTuple):
    """Takes the first guess, a tuple of parameters, the tolerance or None, and the step limit."""

    function: Any


@Program.register
class Reversible(NamedTuple):
    """Takes the state, a tuple of parameters, the tolerance or None, and the number of steps."""

    function: Any
    inverse: Any
