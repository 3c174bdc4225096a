"""Builtins over iterables, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def sum_(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


def any_(iterable: Iterable[Any], /) -> bool:
    for item in iterable:
        if item:
            return True
    return False


def all_(iterable: Iterable[Any], /) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


def prod(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def extreme(iterable: Iterable[Any], largest: bool, key: Any) -> Any:
    """None if there are no items."""
    best = score = None
    for item in iterable:
        value = item if key is None else key(item)
        if score is None or (value > score if largest else value < score):
            best, score = item, value
    return best


def reduce(function: Any, iterable: Iterable[Any], *initial: Any) -> Any:
    total = initial[0] if initial else None
    for item in iterable:
        total = item if total is None else function(total, item)
    return total


def list_(iterable: Iterable[Any]) -> list[Any]:
    return [item for item in iterable]
