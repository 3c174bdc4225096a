"""Log records, warnings, progress bars and clocks, on behalf of a line of compiled code."""

from __future__ import annotations

import contextlib
import logging
import sys
import time
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeAlias

import numpy as np

from loopgrad.runtime.foreign import transcript

Caller: TypeAlias = "tuple[str, int, str, str] | int"
"""A file, a line, a function's name and its module's. A number counts frames outside compiled code.
"""

BAR_METHODS = frozenset(
    "update set_description set_description_str set_postfix set_postfix_str write refresh reset "
    "clear close unpause".split()
)

_registries: dict[str, dict[Any, Any]] = {}
"""The warnings that were shown, for the modules that this process has not imported."""


def _is_ours(frame: FrameType) -> bool:
    """A device's host program is generated, and belongs to no module."""
    is_generated = frame.f_code.co_filename.startswith("<loopgrad")
    return is_generated or frame.f_globals.get("__name__", "").startswith("loopgrad.")


def _locate(caller: Caller) -> tuple[str, int, str, str]:
    if not isinstance(caller, int):
        return caller
    frame = sys._getframe()
    while frame.f_back and _is_ours(frame):
        frame = frame.f_back
    for _ in range(caller):
        frame = frame.f_back or frame
    code = frame.f_code
    return code.co_filename, frame.f_lineno, code.co_name, frame.f_globals.get("__name__", "")


def log(
    logger: Any, level: int, caller: Caller, message: Any, args: Any, extra: Any, error: Any
) -> None:
    """`logger` is a `Logger`, a `LoggerAdapter`, or None for the functions of `logging` itself."""
    if logger is None:
        logging.basicConfig()  # As those do. It does nothing if there are handlers.
        logger = logging.getLogger()
    options: Any = {"extra": extra}
    while isinstance(logger, logging.LoggerAdapter):
        (message, options), logger = logger.process(message, options), logger.logger
    if logger.isEnabledFor(level):
        file, line, function, _ = _locate(caller)
        exc_info = error and (type(error), error, None)
        fields = level, file, line, message, args, exc_info, function, options.get("extra")
        logger.handle(logger.makeRecord(logger.name, *fields))


def warn(message: Any, category: type[Warning] | None, caller: Caller) -> None:
    file, line, _, module = _locate(caller)
    scope = vars(sys.modules[module]) if module in sys.modules else _registries.setdefault(file, {})
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    registry = scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, file, line, module, registry)


def clock(name: str) -> Callable[[], list[float]]:
    """The resolver for one of the clocks of `time`."""
    return lambda: [getattr(time, name)()]


def _resources() -> dict[int, Any]:
    active = transcript.active()
    assert active is not None, "there is output only in a call that is recorded"
    return active.resources


def open_resource(number: int, kind: type, /, **options: Any) -> None:
    """Make something that is closed at the latest when the call ends, such as a progress bar."""
    close_resource(number)
    _resources()[number] = kind(**options)


def resource(number: int) -> Any:
    return _resources()[number]


def close_resource(number: int) -> None:
    if number in _resources():
        _resources().pop(number).close()


class PrintOptions(contextlib.ExitStack):
    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.enter_context(np.printoptions(**options))


def call_bar(bar: Any, method: str, /, *args: Any, **kwargs: Any) -> None:
    if method not in BAR_METHODS:
        raise AttributeError(f"compiled code cannot call the method {method!r} of a progress bar")
    getattr(bar, method)(*args, **kwargs)


def advance_bar(bar: Any, initial: int, count: int) -> None:
    """Show that a loop has taken `count` items."""
    if (more := initial + count - bar.n) > 0:
        bar.update(more)
