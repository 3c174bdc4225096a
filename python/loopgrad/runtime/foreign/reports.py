"""Log records, warnings and progress bars, made on behalf of a line of compiled code."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any, TypeAlias

from loopgrad.runtime.foreign import transcript

Caller: TypeAlias = "tuple[str, int, str, str] | int"
"""A file, a line, a function's name and its module's. A number counts frames outside compiled code.
"""

_registries: dict[str, dict[Any, Any]] = {}
"""The warnings that were shown, for the modules that this process has not imported."""


def _locate(caller: Caller) -> tuple[str, int, str, str]:
    if not isinstance(caller, int):
        return caller
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("loopgrad."):
        frame = frame.f_back
    for _ in range(caller):
        frame = frame.f_back or frame
    code = frame.f_code
    return code.co_filename, frame.f_lineno, code.co_name, frame.f_globals.get("__name__", "")


def log(
    logger: Any, level: int, caller: Caller, message: Any, args: tuple[Any, ...], extra: Any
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
        fields = level, file, line, message, args, None, function, options.get("extra")
        logger.handle(logger.makeRecord(logger.name, *fields))


def warn(message: Any, category: type[Warning] | None, caller: Caller) -> None:
    file, line, _, module = _locate(caller)
    scope = vars(sys.modules[module]) if module in sys.modules else _registries.setdefault(file, {})
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    registry = scope.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, file, line, module, registry)


def _bars() -> dict[int, Any]:
    active = transcript.active()
    assert active is not None, "there is output only in a call that is recorded"
    return active.bars


def open_bar(number: int, kind: type, /, **options: Any) -> None:
    if number in _bars():
        _bars().pop(number).close()
    _bars()[number] = kind(**options)


def bar(number: int) -> Any:
    return _bars()[number]


def advance_bar(number: int, initial: int, count: int) -> None:
    """Show that a loop has taken `count` items."""
    shown = bar(number)
    shown.update(max(0, initial + count - shown.n))
