"""Pickling compiled functions, and the other callables that wrap a user's function.

A decorated function goes by its name, as a plain one does. Any other goes as its program, with the
source of those functions in it that another process could not import.
"""

from __future__ import annotations

import functools
import gc
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from loopgrad.staging import Staged
from loopgrad.support import sources

_MAIN = ("__main__", "__mp_main__")  # A spawned worker knows the script by both names.
_CARRIER = "_made_carrier"
_LEFT_OUT = (_CARRIER, "__annotations__", "__annotate__", "__type_params__")
"""Annotations may not pickle, and `inspect` finds them through `__wrapped__`."""
_TRANSPARENT = (tuple, list, dict, functools.partial, types.MethodType, types.CellType, property)


class _State(NamedTuple):
    attributes: dict[str, Any]
    texts: dict[str, list[str]]


def _is_named(staged: Staged) -> bool:
    """Whether its own name leads to it, as a decorated function's does."""
    found: Any = sys.modules.get(staged.__module__)
    for name in getattr(staged, "__qualname__", "<unnamed>").split("."):
        found = getattr(found, name, None)
    return found is staged


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _global_names(inner)


def _functions_in(program: Any) -> Iterator[types.FunctionType]:
    """The functions that a program holds, and all that those of `__main__` refer to."""
    pending, visited = [program], {}
    while pending:
        if id(value := pending.pop()) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, types.FunctionType):
            yield value
            pending += value.__closure__, value.__defaults__, value.__kwdefaults__
            if (scope := value.__globals__).get("__name__") in _MAIN:
                pending += map(scope.get, _global_names(value.__code__))
        elif isinstance(value, Staged):
            pending.append(value._program)
        elif isinstance(value, staticmethod | classmethod):
            pending.append(value.__func__)
        elif isinstance(value, type):
            if value.__module__ in _MAIN:
                pending += *vars(value).values(), *value.__bases__
        elif isinstance(value, _TRANSPARENT) or type(value).__module__ in _MAIN:
            pending += filter(gc.is_tracked, gc.get_referents(value))


def _state_of(staged: Staged) -> _State:
    texts: dict[str, dict[str, None]] = {}
    for function in _functions_in(staged):
        is_main = function.__globals__.get("__name__") in _MAIN
        if is_main or not os.path.isfile(function.__code__.co_filename):
            for file, text in sources.texts_of(function):
                if text:
                    texts.setdefault(file, {})[text] = None
    attributes = {k: x for k, x in staged.__getstate__().items() if k not in _LEFT_OUT}
    return _State(attributes, {file: list(each) for file, each in texts.items()})


def carrier_of(staged: Staged) -> Callable[[], _State]:
    """A plain function that holds the state, and whose name leads to it through `staged`.

    `pickle` takes a function of `__main__` by its name, and cloudpickle by its content, since its
    workers do not run the script. `__reduce__` cannot tell which one asks, so it gives them this.
    """

    def made() -> Any:
        return vars(own)["state"]

    made.__module__ = staged.__module__
    made.__qualname__ = f"{vars(staged)['__qualname__']}._carrier"
    own: Callable[[], _State] = vars(staged).setdefault(_CARRIER, made)
    vars(own)["state"] = _state_of(staged)
    return own


def reduce(staged: Staged) -> str | tuple[Any, ...]:
    if not _is_named(staged):
        return object.__new__, (type(staged),), _state_of(staged)
    if staged.__module__ in _MAIN:
        return object.__new__, (type(staged),), carrier_of(staged)
    return str(vars(staged)["__qualname__"])


def restore(staged: Staged, state: _State | Callable[[], _State]) -> None:
    attributes, texts = state if isinstance(state, _State) else state()
    vars(staged).update(attributes)
    sources.receive(texts)
