"""f-strings, `%`, `str` and the like, on run-time values."""

from __future__ import annotations

import functools
import json
import operator
import pprint
from collections.abc import Callable, Iterator, MappingView, Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.control.iterables import IndexedIterable
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.foreign.expressions import Apply, Operands, by_name
from loopgrad.frontend.library.native import materialize
from loopgrad.frontend.tracer import objects
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, method
from loopgrad.frontend.tracer.merged_values import Merged, code_for
from loopgrad.frontend.tracer.text import STRING_METHODS, Template, Text
from loopgrad.frontend.tracer.trace import Origins, natively
from loopgrad.frontend.tracer.values import Traced, merge_origins
from loopgrad.ir import walk
from loopgrad.runtime import literals
from loopgrad.staging import is_native, native

_CONVERSIONS = {ord("r"): repr, ord("s"): str, ord("a"): ascii}
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod")
_RUN_TIME = (Traced, Merged, GrownList, objects.Object, frozenset)


def _run_time_parts(values: Any) -> Iterator[Any]:
    """What stands for something else in the trace, and so would not show as that does."""
    for each in objects.reachable([values]):
        if isinstance(each, _RUN_TIME) or hasattr(type(each), "_shown"):
            yield each
        elif isinstance(each, BaseException | MappingView):
            yield from _run_time_parts(each.args if isinstance(each, BaseException) else [*each])  # type: ignore[misc]


def text(function: Callable[..., str], /, *args: Any, **kwargs: Any) -> Any:
    """What a function that makes a string gives. It is a `Text` unless the arguments are known."""
    if not (parts := [*_run_time_parts((args, kwargs))]):
        return natively(function, *args, **kwargs)
    deciding = (x for x in parts if not isinstance(x, objects.Object))
    origins = merge_origins(*(getattr(x, "origins", None) for x in deciding))
    return _deferred(Apply(by_name(function), args, kwargs), origins)


def reading(function: Callable[..., Any], /, *args: Any) -> Text:
    """A number that Python computes from a clock's readings, where it is shown."""
    return _deferred(Apply(by_name(function), args), None, is_reading=True)


def _deferred(call: Apply, origins: Origins, *, is_reading: bool = False) -> Text:
    operands = Operands()
    outcome = operands.outcome(call)
    try:
        key: object = json.dumps(literals.encode(list(outcome)))
    except TypeError:
        key = object()
    types = tuple(walk.types(operands.outputs))
    template = Template(key, types, operands.elements, outcome, is_reading)
    return Text({template: operands.outputs}, code_for(template), origins)


def joined(parts: Sequence[Any]) -> Any:
    """An f-string, from its pieces."""
    return parts[0] if len(parts) == 1 else text(str.join, "", tuple(parts))


def formatted(value: Any, conversion: int, spec: Any) -> Any:
    """One field of an f-string."""
    convert = _CONVERSIONS.get(conversion)
    return text(format, text(convert, value) if convert else value, spec)


def is_operator(name: str, operands: Sequence[Any]) -> bool:
    """Whether an operator may give a `Text`."""
    if name not in _OPERATORS:
        return False
    left, right = operands
    if isinstance(left, Text) or isinstance(right, Text) or (name == "mod" and type(left) is str):
        return True
    return name == "mul" and str in (type(left), type(right))


def _is_string(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Text) and not value.is_reading)


def operate(name: str, left: Any, right: Any) -> Any:
    if not any(map(_is_string, (left, right))):
        return reading(getattr(operator, name), left, right)
    if name == "add" and not all(map(_is_string, (left, right))):
        raise TypeError("a string can be added only to another string")
    return text(getattr(operator, name), left, right)


@method("__string_method__")
def call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name == "join" and len(args) == 1 and isinstance(materialize(args[0]), IndexedIterable):
        args = (tuple(args[0]),)
    return text(getattr(str, name), owner, *args, **kwargs)


def is_method(function: Any) -> bool:
    return type(getattr(function, "__self__", None)) is str and function.__name__ in STRING_METHODS


def is_rounding(function: Any, args: Sequence[Any]) -> bool:
    """Whether a call converts a clock's reading to another number."""
    is_reading = args and isinstance(args[0], Text) and args[0].is_reading
    return bool(is_reading) and function in (round, int, float)


def _takes_text(function: Any) -> bool:
    if isinstance(function, type) and issubclass(function, tuple | dict | BaseException):
        return True
    is_ours = isinstance(function, functools.partial) or is_native(function)
    owner = getattr(function, "__self__", None)
    return is_ours or function in (isinstance, type) or isinstance(owner, list | dict)


def require_known(function: Any, args: Sequence[Any]) -> None:
    """Call before a library gets some arguments. Few functions can take a `Text` for a string."""
    for each in args:
        if isinstance(each, Text) and not _takes_text(function):
            each.not_known()


for _function in (
    str,
    repr,
    ascii,
    format,
    np.array2string,
    np.array_str,
    np.array_repr,
    pprint.pformat,
):
    FUNCTIONS[native(_function)] = functools.partial(text, _function)
