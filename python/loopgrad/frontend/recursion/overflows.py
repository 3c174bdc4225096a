"""Calls with a run-time recursion, in which a result did not fit a 64-bit integer.

Inlined, that recursion may work on constants, which have Python's range: `x**n / factorial(n)`.
So such a call is compiled and run again that way, before the error is believed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad.errors import UnitExtent
from loopgrad.frontend.tracer.scalars import NEGATIVE_POWER
from loopgrad.frontend.tracer.values import TOO_WIDE


def _integers(inputs: list[Any]) -> tuple[int, ...]:
    return tuple(each for each in inputs if type(each) is int)


class Overflows:
    """Those of one program, by the integers among their inputs."""

    def __init__(self) -> None:
        self._may_inline: dict[tuple[int, ...], bool] = {}

    def allows(self, inputs: list[Any]) -> bool:
        """Whether the run-time recursion should take a call."""
        return not (self._may_inline and self._may_inline.get(_integers(inputs)))

    def give_up(self, inputs: list[Any]) -> None:
        self._may_inline[_integers(inputs)] = False

    def noting(self, call: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        def run(inputs: list[Any]) -> Any:
            try:
                return call(inputs)
            except (OverflowError, ValueError) as error:
                is_ours = str(error).startswith((TOO_WIDE, NEGATIVE_POWER))
                if is_ours and self._may_inline.setdefault(_integers(inputs), True):
                    raise UnitExtent from None  # The caller's cue to look for other code.
                raise

        return run
