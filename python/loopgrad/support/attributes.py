"""The attributes of real objects, whose classes are the user's."""

from __future__ import annotations

import abc
import contextlib
import sys
import types
import typing
from collections.abc import Iterable
from typing import Any

from loopgrad.support import trees

_NAMESPACE = types.SimpleNamespace
_PLAIN_BASES = (object, abc.ABC, typing.Generic, typing.Protocol, _NAMESPACE)
_NOT_THE_USERS = sys.stdlib_module_names | {"numpy", "scipy", "loopgrad"}
_HEAP_TYPE = 1 << 9


class Model:
    """A class that is traced in place of a library's collection, as if it were the user's."""

    ORIGINAL: typing.ClassVar[type]
    _items: Any
    """A list or a dict with the same content."""


def _is_users(kind: type) -> bool:
    if issubclass(kind, Model):
        return True
    if kind.__module__ == "builtins":  # Or it was defined under `exec`, with no `__name__`.
        return bool(kind.__flags__ & _HEAP_TYPE)
    package = str(kind.__module__).partition(".")[0]
    is_namespace = package == "argparse" and kind.__name__ in ("Namespace", "_AttributeHolder")
    return package not in _NOT_THE_USERS or is_namespace or kind.__module__ == "collections.abc"


def is_plain_class(kind: Any) -> bool:
    """Whether all the state of an instance is in its attributes, and only `__init__` sets it up."""
    return isinstance(kind, type) and _has_plain_state(kind)


def _has_plain_state(kind: Any) -> bool:
    return (
        kind is not object
        and all(base in _PLAIN_BASES or _is_users(base) for base in kind.__mro__)
        and kind.__new__ in (object.__new__, _NAMESPACE.__new__)
        and kind.__getattribute__ in (object.__getattribute__, _NAMESPACE.__getattribute__)
        and type(kind).__call__ is type.__call__
        and not hasattr(kind, "__del__")
    )


def own_names(real: Any) -> list[str]:
    """The attributes that an object holds itself, in slots or in its dict."""
    slots = [
        name
        for base in reversed(type(real).__mro__)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and name != "__dict__"
        if hasattr(real, name)
    ]
    return [*slots, *getattr(real, "__dict__", ())]


def build(kind: Any, names: Iterable[str], values: Iterable[Any]) -> Any:
    """An instance with these attributes. None of the class's own code runs."""
    made = kind.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(made, name, value)
    return made


def discard(real: Any, name: str) -> None:
    with contextlib.suppress(AttributeError):
        object.__delattr__(real, name)


def as_dicts(tree: Any, outer: tuple[int, ...] = ()) -> Any:
    """A tree in which each plain object has become the dict of its attributes."""

    def visit(leaf: Any) -> Any:
        if not is_plain_class(type(leaf)) or id(leaf) in outer:
            return leaf
        return as_dicts({x: getattr(leaf, x) for x in own_names(leaf)}, (*outer, id(leaf)))

    return trees.map_leaves(visit, tree)
