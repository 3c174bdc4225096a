"""`print`, the standard streams, `logging` and `warnings.warn`."""

from __future__ import annotations

import functools
import io
import logging
import pprint
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.boundary.outer_objects import Foreign
from loopgrad.frontend.boundary.places import Role
from loopgrad.frontend.foreign.expressions import Apply, Global, by_name, linkage, output
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.runtime.foreign import reports

_WRITING = ("write", "flush")
_LEVELS = {
    name: getattr(logging, name.upper())
    for name in "debug info warning warn error critical fatal".split()
}


def _takes_anything(original: Any, function: Callable[..., Any]) -> None:
    """Trace `original` with a function that also takes values that depend on the path."""
    FUNCTIONS[staging.native(original)] = function


class Stream(Global):
    """`sys.stdout` or `sys.stderr`, as it is when the code runs."""

    _shown, _is_plain = "a stream", True

    def __getattr__(self, name: str) -> Any:
        if name not in _WRITING:
            raise AttributeError(f"a stream has no attribute {name!r} in compiled code")
        return staging.Native(functools.partial(output, Global(f"{self.name}.{name}")))


_STREAMS = {name: Stream(f"sys:{name}") for name in ("stdout", "stderr")}


def comparable(value: Any) -> Any:
    """A value as `is` and `==` must see it. A stream is then the object that it now is."""
    if not isinstance(value, Stream):
        return value
    name = value.name.removeprefix("sys:")
    return linkage().guards.member(sys, f".{name}", getattr(sys, name))


def attribute(owner: Any, name: str) -> Any:
    """A standard stream, or a method that writes to a file. None for any other attribute."""
    if owner is sys:
        return _STREAMS.get(name)
    if name in _WRITING and isinstance(owner, Foreign) and issubclass(owner.real_class, io.IOBase):
        return staging.Native(functools.partial(output, Apply(getattr, (owner, name))))
    return None


def _print(*values: Any, **options: Any) -> None:
    if unknown := options.keys() - {"sep", "end", "file", "flush"}:
        raise TypeError(f"print() got an unexpected keyword argument {min(unknown)!r}")
    output(by_name(print), *values, **options)


class _PrintOptions:
    """What `np.printoptions` returns."""

    def __init__(self, **options: Any) -> None:
        self._number, self._options = linkage().new_resource(), options

    def __getattr__(self, name: str) -> Any:
        if name == "__enter__":
            given = by_name(reports.open_resource), self._number, reports.PrintOptions
            return staging.Native(functools.partial(output, *given, **self._options))
        if name == "__exit__":
            return staging.Native(lambda *_: output(by_name(reports.close_resource), self._number))
        raise AttributeError(name)


_takes_anything(print, _print)
FUNCTIONS[np.printoptions] = _PrintOptions
for _function in (pprint.pprint, pprint.pp, np.set_printoptions):
    _takes_anything(_function, functools.partial(output, by_name(_function)))


def _caller(stacklevel: int) -> reports.Caller:
    """The line that is `stacklevel` calls out from this one, which is 1."""
    trace, depth = current(), max(int(stacklevel), 1)
    if depth > len(trace.spans):
        return depth - len(trace.spans) - 1
    file, line = trace.spans[-depth][:2]
    nodes: list[Any] = [site[1] for site in trace.path if isinstance(site, tuple)]
    around = (node for node in reversed(nodes) if node.lineno <= line <= (node.end_lineno or 0))
    function = getattr(next(around, None), "name", "<lambda>")
    modules = (
        name
        for name, module in list(sys.modules.items())
        if getattr(module, "__dict__", {}).get("__file__") == file
    )
    return file, line, function, next(modules, "__main__")


def _warn(message: Any, category: Any = None, stacklevel: int = 1) -> None:
    output(by_name(reports.warn), message, category, _caller(stacklevel))


_takes_anything(warnings.warn, _warn)

# Logging. None stands for the module's own functions, which use the root logger.


def _real(logger: Foreign | None) -> Any:
    return logging.root if logger is None else linkage().guards.pin(logger)


def _ask(logger: Foreign | None, method: str, *args: int) -> Any:
    """The answer is a guard, so a record that is disabled leaves nothing in the code."""
    real, step = _real(logger), f".{method}({', '.join(map(str, args))})"
    return linkage().guards.member(real, step, getattr(real, method)(*args), Role.FIXED)


def _log(
    logger: Foreign | None,
    level: Any,
    msg: Any,
    *args: Any,
    exc_info: Any = None,
    stack_info: bool = False,
    stacklevel: int = 1,
    extra: Any = None,
) -> None:
    error = exc_info if isinstance(exc_info, BaseException) else None
    if stack_info or (error is None and exc_info):
        raise CompileError(
            "compiled code has no traceback for `exc_info=True`, `stack_info` or `exception`",
            "name the exception with `except ... as error`, and pass `exc_info=error`",
        )
    if _ask(logger, "isEnabledFor", level := int(level)):
        name = (real := _real(logger)).name
        is_named = logging.root.manager.loggerDict.get(name, logging.root) is real
        sink = (
            Apply(by_name(logging.getLogger), [name]) if logger is not None and is_named else logger
        )
        output(by_name(reports.log), sink, level, _caller(stacklevel), msg, args, extra, error)


def _at_level(level: int) -> Callable[..., None]:
    return lambda logger, /, *args, **kwargs: _log(logger, level, *args, **kwargs)


def _get_logger(name: str | None = None) -> Foreign:
    return linkage().guards.proxy(logging.getLogger(name))


def _register_logging() -> None:
    methods: dict[str, Callable[..., Any]] = {
        **{name: _at_level(level) for name, level in _LEVELS.items()},
        "exception": functools.partial(_at_level(logging.ERROR), exc_info=True),
        "log": _log,
        "isEnabledFor": lambda logger, level: _ask(logger, "isEnabledFor", int(level)),
        "getEffectiveLevel": lambda logger: _ask(logger, "getEffectiveLevel"),
    }
    for name, function in methods.items():
        for kind in (logging.Logger, logging.LoggerAdapter):
            if hasattr(kind, name):
                _takes_anything(getattr(kind, name), function)
        if hasattr(logging, name):
            _takes_anything(getattr(logging, name), functools.partial(function, None))
    FUNCTIONS[logging.getLogger] = _get_logger


_register_logging()
