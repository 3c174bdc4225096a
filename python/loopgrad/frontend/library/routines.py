"""Algorithms that need loops, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def fold(combine: Callable[[Any, Any], Any], total: Any, rows: Any) -> Any:
    for k in range(len(rows)):
        total = combine(total, rows[k])
    return total


def accumulate(combine: Callable[[Any, Any], Any], rows: Any) -> None:
    for k in range(1, len(rows)):
        rows[k] = combine(rows[k - 1], rows[k])


def horner(coefficients: Any, x: Any, total: Any) -> Any:
    for k in range(len(coefficients)):
        total = total * x + coefficients[k]
    return total


def euclid(x: Any, y: Any) -> Any:
    while np.any(y != 0):
        x, y = np.where(y != 0, y, x)[()], x % y
    return x


# Order. A NaN comes after every number.


def precedes(x: Any, y: Any) -> Any:
    return (x < y) | ((y != y) & (x == x))


def bisect(keys: Any, wanted: Any, right: bool, bounds: Any = None, block: int = 1) -> Any:
    """Where each element of a vector belongs among sorted keys.

    The two rows of `bounds` have the first and the last possible place for each block of elements.
    """
    places = np.zeros(len(wanted), np.int64)
    for k in range(len(wanted)):
        low, high = (0, len(keys)) if bounds is None else bounds[:, k // block].tolist()
        while low < high:
            middle = (low + high) >> 1
            key = keys[middle]
            if (not precedes(wanted[k], key)) if right else precedes(key, wanted[k]):
                low = middle + 1
            else:
                high = middle
        places[k] = low
    return places
