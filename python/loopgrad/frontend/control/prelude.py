"""Builtins over iterables, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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


def first(iterable: Iterable[Any]) -> tuple[Any] | None:
    for item in iterable:
        return (item,)
    return None


def found_or(found: tuple[Any] | None, *default: Any) -> Any:
    """The result of `next`, given that of `first`."""
    if found is not None:
        return found[0]
    if not default:
        raise StopIteration
    return default[0]


def prod(iterable: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def extreme(iterable: Iterable[Any], largest: bool, key: Any) -> Any:
    """The result of `min` or `max`, or None if there are no items."""
    best = score = None
    for item in iterable:
        value = item if key is None else key(item)
        if score is None or (value > score if largest else value < score):
            best, score = item, value
    return best


def reduce(function: Any, iterable: Iterable[Any], *initial: Any) -> Any:
    total = initial[0] if initial else None
    for item in iterable:
        total = item if total is None and not initial else function(total, item)
    if total is None and not initial:
        raise TypeError("reduce() of empty iterable with no initial value")
    return total


def list_(iterable: Iterable[Any]) -> list[Any]:
    return [item for item in iterable]


def extend(target: list[Any], iterable: Iterable[Any]) -> None:
    for item in [item for item in iterable]:
        target.append(item)


def extend_lazily(target: list[Any], iterator: Iterable[Any]) -> None:
    """As `extend`, but computing an item can read the earlier ones from the list."""
    for item in iterator:
        target.append(item)


def contains(iterable: Iterable[Any], wanted: Any) -> bool:
    return any(item == wanted for item in iterable)


def contains_object(items: Sequence[Any], wanted: Any) -> bool:
    return any(item is wanted or item == wanted for item in items)


def compare(holds: Any, left: Sequence[Any], right: Sequence[Any]) -> Any:
    for one, other in zip(left, right, strict=False):
        if one != other:
            return bool(holds(one, other))
    return holds(len(left), len(right))


def gcd(one: int, other: int) -> int:
    while other:
        one, other = other, one % other
    return abs(one)


def unchanged(function: Any) -> Any:
    """Stands for `functools.wraps(f)`. Compiled code reads none of the attributes that it sets."""
    return function
