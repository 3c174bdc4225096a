"""Heaps, binary search and sums, in the Python that loopgrad compiles. These are never run."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from loopgrad.staging import StopGradient

_stop_gradient: Any = StopGradient()

# Heaps. Items move as they do in `heapq`, so ties come out in the same order.


def _rise(heap: list[Any], place: int, top: int) -> None:
    while place > top:
        parent = (place - 1) // 2
        if not heap[place] < heap[parent]:
            break
        heap[place], heap[parent] = heap[parent], heap[place]
        place = parent


def _settle(heap: list[Any], top: int) -> None:
    """Take an item down to a leaf, by way of the smaller children, and let it rise from there."""
    place = top
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], heap[child] = heap[child], heap[place]
        place = child
    _rise(heap, place, top)


def heapify(heap: list[Any], /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top)


def heappush(heap: list[Any], item: Any, /) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


def heapreplace(heap: list[Any], item: Any, /) -> Any:
    least, heap[0] = heap[0], item
    _settle(heap, 0)
    return least


def heappop(heap: list[Any], /) -> Any:
    last = heap.pop()
    return heapreplace(heap, last) if heap else last


def heappushpop(heap: list[Any], item: Any, /) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


# Binary search.


def _bisect(a: Sequence[Any], x: Any, lo: int, hi: int | None, key: Any, right: bool) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    end = len(a) if hi is None or hi == -1 else hi
    while lo < end:
        middle = (lo + end) // 2
        found = a[middle] if key is None else key(a[middle])
        if (not x < found) if right else found < x:
            lo = middle + 1
        else:
            end = middle
    return lo


def bisect_left(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, x, lo, hi, key, False)


def bisect_right(a: Any, x: Any, lo: int = 0, hi: int | None = None, *, key: Any = None) -> int:
    return _bisect(a, x, lo, hi, key, True)


# Sums.


def _add_exactly(parts: list[float], x: float) -> list[float]:
    """Add to a sum that is kept as floats whose bits do not overlap, the smallest first."""
    kept = []
    for y in parts:
        rounded = x + y
        error = y - (rounded - x) if abs(x) >= abs(y) else x - (rounded - y)
        if error != 0:
            kept.append(error)
        x = rounded
    if not math.isfinite(x):
        raise OverflowError("intermediate overflow in fsum")
    kept.append(x)
    return kept


def fsum(iterable: Iterable[Any], /) -> float:
    """The exact sum gives the value. The derivative comes from terms whose value is 0."""
    parts, zero, unbounded = [0.0], 0.0, 0.0
    for item in iterable:
        x = float(item)
        if math.isfinite(x):
            fixed = float(_stop_gradient(x))
            parts = _add_exactly(parts, fixed)
            zero += x - fixed
        elif x == -unbounded:
            raise ValueError("-inf + inf in fsum")
        else:
            unbounded += x
    return sum(parts) + zero + unbounded


def dist(p: Sequence[Any], q: Sequence[Any], /) -> float:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return math.hypot(*[float(p[k]) - float(q[k]) for k in range(len(p))])
