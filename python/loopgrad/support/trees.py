"""Tuples, lists, dicts and records of values, nested to any depth."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, Self


class Field(str):
    """The key of one of a record's attributes. Any other key is for its own `__getitem__`."""

    __slots__ = ()


class Record:
    """An object that is a container of its attributes, unless it refers to itself."""

    @property
    def is_tree(self) -> bool:
        raise NotImplementedError

    def fields(self) -> list[Field]:
        raise NotImplementedError

    @classmethod
    def from_fields(cls, names: Iterable[str], children: Iterable[Any]) -> Self:
        raise NotImplementedError


def is_container(value: object) -> bool:
    kind = type(value)
    if kind in (tuple, list, dict, OrderedDict):
        return True
    if isinstance(value, tuple):
        return hasattr(kind, "_fields")
    return isinstance(value, Record) and value.is_tree


def keys(container: Any) -> list[Any]:
    if isinstance(container, Record):
        return container.fields()
    return list(container if isinstance(container, dict) else range(len(container)))


def build(kind: Any, names: Iterable[Any], children: Iterable[Any]) -> Any:
    if issubclass(kind, Record):
        return kind.from_fields(names, children)
    if issubclass(kind, dict):
        return kind(zip(names, children, strict=True))
    # A named tuple's own `__new__` may change its fields, which it must not do a second time.
    return tuple.__new__(kind, children) if issubclass(kind, tuple) else kind(children)


def refill(container: Any, content: Any) -> None:
    """Give a list or dict new content, in place."""
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(content)


def leaves(tree: Any) -> list[Any]:
    if not is_container(tree):
        return [tree]
    return [leaf for key in keys(tree) for leaf in leaves(tree[key])]


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`function` of corresponding leaves. A ValueError if `others` are not nested as `tree` is."""
    if not is_container(tree):
        return function(tree, *others)
    names = keys(tree)
    for other in others:
        if not is_container(other) or set(keys(other)) != set(names):
            raise ValueError(f"expected a {type(tree).__name__} with the entries {names}")
    children = [map_leaves(function, tree[k], *(other[k] for other in others)) for k in names]
    return build(type(tree), names, children)
