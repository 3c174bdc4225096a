"""Builtins over iterables, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np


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


def _is_or_equals(item: Any, wanted: Any) -> Any:
    is_data = isinstance(wanted, (int, float, str, tuple, np.generic))
    return (not is_data and item is wanted) or item == wanted


def contains_object(items: Sequence[Any], wanted: Any) -> bool:
    return any(_is_or_equals(item, wanted) for item in items)


def compare(holds: Any, left: Sequence[Any], right: Sequence[Any]) -> Any:
    for one, other in zip(left, right, strict=False):
        if one != other:
            return bool(holds(one, other))
    return holds(len(left), len(right))


def in_order(items: Sequence[Any], keys: Sequence[Any], reverse: bool) -> list[Any]:
    """The items, sorted stably by numbers that are known only at run time."""
    numbers = np.array(keys[::-1] if reverse else keys)
    order = np.argsort(numbers, kind="stable")
    order = len(items) - 1 - order[::-1] if reverse else order
    return [items[k] for k in order]


def index(items: list[Any], wanted: Any, /) -> int:
    for number, item in enumerate(items):
        if _is_or_equals(item, wanted):
            return number
    raise ValueError("the item is not in the list")


def pop(items: list[Any], number: int, /) -> Any:
    found, place = items[number], number % len(items)
    items[:] = [items[k] if k < place else items[k + 1] for k in range(len(items) - 1)]
    return found


def remove(items: list[Any], wanted: Any, /) -> None:
    pop(items, index(items, wanted))


def sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


def sort_grown(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    for place, item in enumerate(sorted(items, key=key, reverse=reverse)):
        items[place] = item


def keys_of(items: list[Any], key: Any) -> list[Any]:
    return items if key is None else [key(item) for item in items]


def attribute_getter(*names: str) -> Any:
    def follow(owner: Any, name: str) -> Any:
        for part in name.split("."):
            owner = getattr(owner, part)
        return owner

    if len(names) == 1:
        return lambda owner: follow(owner, names[0])
    return lambda owner: tuple(follow(owner, name) for name in names)


def method_caller(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return lambda owner: getattr(owner, name)(*args, **kwargs)


def gcd(one: int, other: int) -> int:
    while other:
        one, other = other, one % other
    return abs(one)


def unchanged(function: Any) -> Any:
    """Stands for `functools.wraps(f)`. Compiled code reads none of the attributes that it sets."""
    return function


# Generators, and what is made from them. A generator may be endless, so these must be lazy.


def resumed(resume: Any) -> Iterator[Any]:
    while True:
        found = resume()
        if found is None:
            return
        yield found[0]


def step_object(iterator: Any) -> tuple[Any] | None:
    try:
        return (iterator.__next__(),)
    except StopIteration:
        return None


def by_index(sequence: Any) -> Iterator[Any]:
    """The items of an object that has `__getitem__` but no `__iter__`."""
    for number in itertools.count():
        try:
            item = sequence[number]
        except IndexError:
            return
        yield item


def _one_of_each(step: Any, iterators: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if not iterators:
        return ()
    found = step(iterators[0])
    if found is None:
        return None
    others = _one_of_each(step, iterators[1:])
    return None if others is None else (found[0], *others)


def zip_(step: Any, before: tuple[Any, ...], source: Any, after: tuple[Any, ...]) -> Iterator[Any]:
    heads = _one_of_each(step, before)
    if heads is None:
        return
    for item in source:
        tails = _one_of_each(step, after)
        if tails is None:
            return
        yield (*heads, item, *tails)
        heads = _one_of_each(step, before)
        if heads is None:
            return


def islice(iterable: Iterable[Any], start: int, stop: int | None, step: int) -> Iterator[Any]:
    if start < 0 or step < 1 or (stop is not None and stop < 0):
        raise ValueError("islice() needs indices of at least 0, and a step of at least 1")
    end = None if stop is None else max(start, stop)
    if end == 0:
        return
    for number, item in enumerate(iterable):
        if (start == 0 or number >= start) and (step == 1 or (number - start) % step == 0):
            yield item
        if end is not None and number + 1 >= end:
            return


def filter_(test: Any, iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if item if test is None else test(item):
            yield item


def takewhile(test: Any, iterable: Iterable[Any], /) -> Iterator[Any]:
    for item in iterable:
        if not test(item):
            return
        yield item


def dropwhile(test: Any, iterable: Iterable[Any], /) -> Iterator[Any]:
    has_begun = False
    for item in iterable:
        if has_begun or not test(item):
            has_begun = True
            yield item


def chain(*iterables: Iterable[Any]) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


def starmap(function: Any, iterable: Iterable[Any], /) -> Iterator[Any]:
    for items in iterable:
        yield function(*items)


def pairwise(iterable: Iterable[Any], /) -> Iterator[Any]:
    earlier = None
    for item in iterable:
        if earlier is not None:
            yield earlier[0], item
        earlier = (item,)


def accumulate(iterable: Iterable[Any], func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    total = initial
    if initial is not None:
        yield total
    for item in iterable:
        if total is None:
            total = item
        else:
            total = total + item if func is None else func(total, item)
        yield total
