"""Reading and writing elements by index, and ordering them."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.layers.values import along, positions
from loopgrad.frontend.tracer.values import asarray


def subscript(index: Any, axis: int) -> tuple[Any, ...]:
    """Takes `index` along one axis, and each element's own position along the others."""
    rank = index.ndim
    return tuple(
        index if k == axis % rank else positions(n, rank - 1 - k) for k, n in enumerate(index.shape)
    )


def scattered(x: Any, where: Any, values: Any, combine: np.ufunc | None = None) -> Any:
    found = asarray(x).copy()
    if combine is None:
        found[where] = values
    else:
        combine.at(found, where, values)
    return found


def ordered(x: Any, axis: int, descending: bool, count: Any = None) -> tuple[Any, Any]:
    """The first elements in order, and where they were. Ties stay in order; NaN is highest."""
    x = asarray(x)
    if not descending:
        order = np.argsort(x, axis)
    elif is_float(x.dtype):
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis), axis)
    else:
        order = np.argsort(~x, axis)
    order = order[along(axis, slice(count))]
    return x[subscript(order, axis)], order
