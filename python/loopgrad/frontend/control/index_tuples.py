"""`itertools.product` and `combinations` of long ranges, as nests of loops."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from loopgrad.frontend.control import iterators
from loopgrad.frontend.control.iterables import IndexedIterable, Nested, from_range
from loopgrad.frontend.tracer.trace import MAX_UNROLL, Origins
from loopgrad.ir.index import Index, is_

_Level = Callable[[tuple[Any, ...]], tuple[Any, Any, Any]]
"""Gives the start, the stop and the step of a loop, from the indices of those around it."""


def _nest(level: _Level, depth: int, outer: tuple[Any, ...] = ()) -> IndexedIterable:
    indices, is_innermost = from_range(*level(outer)), len(outer) + 1 == depth

    def at(number: Index, origins: Origins) -> Any:
        point = *outer, indices.at(number, origins)
        return point if is_innermost else Nested(_nest(level, depth, point))

    return replace(indices, at=at, is_regular=is_innermost)


class _Tuples(IndexedIterable):
    """A loop over all the tuples is a nest. `next` takes them from a table."""

    def __init__(self, tuples: Iterator[Any], count: int, level: _Level, depth: int) -> None:
        table = functools.cache(lambda: iterators.drained(tuples))
        super().__init__(count, lambda k, origins: table().at(k, origins), is_iterator=True)
        self._level, self._depth = level, depth

    def use(self) -> IndexedIterable:
        is_fresh, rest = is_(self._taken(), 0), super().use()
        return _nest(self._level, self._depth) if is_fresh else rest


def as_nest(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> IndexedIterable | None:
    """The result of a call of `itertools`, if it has too many tuples of indices to unroll."""
    if function is itertools.product and all(type(x) is range for x in args):
        if not kwargs.keys() <= {"repeat"} or type(repeat := kwargs.get("repeat", 1)) is not int:
            return None
        ranges = [*args] * repeat
        count, depth = math.prod(map(len, ranges)), len(ranges)

        def level(outer: tuple[Any, ...]) -> tuple[Any, Any, Any]:
            return _bounds(ranges[len(outer)])

    elif function is itertools.combinations and not kwargs and [*map(type, args)] == [range, int]:
        (start, stop, step), depth = _bounds(args[0]), args[1]
        count = math.comb(len(args[0]), max(depth, 0))

        def level(outer: tuple[Any, ...]) -> tuple[Any, Any, Any]:
            return outer[-1] + step if outer else start, stop, step

    else:
        return None
    return _Tuples(function(*args, **kwargs), count, level, depth) if count > MAX_UNROLL else None


def _bounds(indices: range) -> tuple[int, int, int]:
    return indices.start, indices.stop, indices.step
