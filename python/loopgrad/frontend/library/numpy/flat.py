"""Iterating over an array's elements in C order: `.flat`, `ndindex` and `ndenumerate`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.control.iterables import IndexedIterable
from loopgrad.frontend.library.arguments import count_of, items_of
from loopgrad.frontend.library.numpy.creation import arange
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.dispatch import PROPERTIES, implements
from loopgrad.frontend.tracer.trace import Origins, current
from loopgrad.frontend.tracer.values import asarray, from_index, is_scalar, origins_of
from loopgrad.ir.index import Index
from loopgrad.ops import indexing


def _point(number: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    """The multi-index for a flat index in C order, or for an array of flat indices."""
    places = []
    for size in reversed(shape[1:]):
        divisor = from_index(current().b.index.max(to_index(size), 1), origins_of(size))
        places.append(number % divisor)
        number = number // divisor
    return (number, *reversed(places)) if shape else ()


class _Flat(IndexedIterable):
    def __init__(self, array: Any) -> None:
        self._array = asarray(array)
        size = self._array.size
        super().__init__(to_index(size), self._at, origins_of(size), is_iterator=True)

    def __len__(self) -> int:
        return self.unrolled_length()

    def _at(self, number: Index, _: Origins) -> Any:
        return self._array[_point(from_index(number), self._array.shape)]

    def _subscript(self, key: Any) -> tuple[Any, ...]:
        if is_scalar(key):
            number = from_index(indexing.position(current().b, to_index(key), self.length, 0))
        else:
            number = arange(self._array.size)[key]
        return _point(number, self._array.shape or (1,))

    def __getitem__(self, key: Any) -> Any:
        return np.atleast_1d(self._array)[self._subscript(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        np.atleast_1d(self._array)[self._subscript(key)] = value


PROPERTIES["flat"] = _Flat


@implements(np.ndindex)
def _ndindex(*extents: Any) -> IndexedIterable:
    given = items_of(extents[0]) if len(extents) == 1 else extents
    shape = [from_index(count_of(n), origins_of(n)) for n in given]
    size = math.prod(shape)

    def at(number: Index, cause: Origins) -> Any:
        return _point(from_index(number, cause), shape)

    return IndexedIterable(to_index(size), at, origins_of(size), is_iterator=True)


@implements(np.ndenumerate)
def _ndenumerate(arr: Any) -> IndexedIterable:
    array = asarray(arr)
    points = _ndindex(array.shape)

    def at(number: Index, cause: Origins) -> Any:
        point = points.at(number, cause)
        return point, array[point]

    return IndexedIterable(points.length, at, points.origins, is_iterator=True)
