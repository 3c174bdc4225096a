"""The assumption that a run-time recursion's integers fit in 64 bits.

If the recursion were inlined, it might work on constants, which have Python's unlimited range:
`x**n / factorial(n)`. So a call that overflows is compiled that way and run again, before the
error is reported.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from loopgrad.errors import Span
from loopgrad.frontend.tracer.scalars import NEGATIVE_POWER
from loopgrad.frontend.tracer.values import TOO_WIDE
from loopgrad.staging.assumptions import Assumption, Condition, Failure, History, Retry


def _integers(inputs: list[Any]) -> tuple[int, ...]:
    return tuple(each for each in inputs if type(each) is int)


class Overflows:
    """The calls of one function that have overflowed, identified by their integer inputs."""

    def __init__(self, history: History) -> None:
        self._failures = history.overflows

    def allows(self, inputs: list[Any]) -> bool:
        """Whether the run-time recursion should take a call."""
        return not (self._failures and self._failures.get(_integers(inputs)))

    def condition(self) -> Condition:
        return Condition(self.allows, lambda x: self._failures[_integers(x)] or _failure(None))

    def give_up(self, inputs: list[Any]) -> None:
        """Record that inlining was refused, so the next overflow of such a call is reported."""
        self._failures[_integers(inputs)] = None

    def watch(
        self, call: Callable[[list[Any]], Any], span: Span | None
    ) -> Callable[[list[Any]], Any]:
        """Wrap a call so that it records an overflow of the recursion at `span`, and retries."""

        def run(inputs: list[Any]) -> Any:
            try:
                return call(inputs)
            except (OverflowError, ValueError) as error:
                is_overflow = str(error).startswith((TOO_WIDE, NEGATIVE_POWER))
                if is_overflow and self._failures.setdefault(_integers(inputs), _failure(span)):
                    raise Retry from None
                raise

        return run


def _failure(span: Span | None) -> Failure:
    detail = "a result is not a 64-bit integer, so the recursion is inlined for these arguments"
    return Failure(Assumption.INT64_RECURSION, detail, span)
