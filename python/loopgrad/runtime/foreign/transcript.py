"""Giving each output of a call once, although the driver may run the call's code again.

Each attempt gives the same sequence of outputs until it fails. So a later attempt skips as many as
the earlier ones have given.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from loopgrad.staging.assumptions import Retry

_Run = Callable[[list[Any]], Any]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Transcript:
    """The output of one call."""

    def __init__(self) -> None:
        self._position = self._given = 0
        self.resources: dict[int, Any] = {}
        """What the call has opened, such as progress bars, by the numbers that the trace gave."""

    def give(self, output: Callable[..., Any], operands: Sequence[Any]) -> None:
        """Give this attempt's next output, unless an earlier one has. One that raised has not."""
        self._position += 1
        if self._position > self._given:
            output(*operands)
            self._given = self._position

    def resume(self, run: _Run, inputs: list[Any]) -> Any:
        """Go on with the call in other code, after a `Retry`."""
        _thread.resumed = self
        try:
            return run(inputs)
        finally:
            _thread.resumed = None

    def close(self) -> None:
        for each in reversed(self.resources.values()):
            each.close()


class _Thread(threading.local):
    active: Transcript | None = None
    resumed: Transcript | None = None


_thread = _Thread()


def active() -> Transcript | None:
    """None outside `recording`, as when the tuner runs code. There is no output then."""
    return _thread.active


def attempt(run: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Wrap one run of code that has output."""

    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if _thread.active is not None:
            _thread.active._position = 0
        return run(*args, **kwargs)

    return call


def recording(run: _Run) -> _Run:
    """Wrap a whole call of code that has output."""

    def call(inputs: list[Any]) -> Any:
        outer, own, goes_on = _thread.active, _thread.resumed or Transcript(), False
        _thread.active, _thread.resumed = own, None
        try:
            return run(inputs)
        except Retry as retry:
            retry.transcript, goes_on = own, True
            raise
        finally:
            _thread.active = outer
            if not goes_on:
                own.close()

    return call
