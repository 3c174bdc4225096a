"""Reading images between their pixels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.frontend.library.layers.values import ALL, along, cast, each, positions
from loopgrad.frontend.tracer.values import asarray


def resampled(x: Any, axis: int, places: NDArray[Any], weights: NDArray[Any] | None = None) -> Any:
    """Along one axis, each result is a weighted sum. Both tables have a row for each result."""
    x = asarray(x)
    if weights is None:
        return x[along(axis, places)]
    spread = (ALL, *[None] * (x.ndim - 1 - axis))
    taps = zip(places.T, weights.T.astype(x.dtype), strict=True)
    terms = [x[along(axis, place)] * weight[spread] for place, weight in taps]
    return sum(terms[1:], terms[0])


def cubic(distance: Any, a: float) -> Any:
    """Keys' kernel, for distances of at most 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance <= 1, near, ((distance - 5) * distance + 8) * distance * a - 4 * a)


def _reflected(place: Any, low: float, high: float) -> Any:
    span = high - low
    if not span:
        return place * 0
    folded = np.fmod(np.abs(place - low), 2 * span)
    return np.where(folded > span, 2 * span - folded, folded) + low


def _confiner(size: int, edges: str, corners: bool) -> Callable[[Any], Any]:
    def confine(place: Any) -> Any:
        if edges == "reflection":
            place = _reflected(place, *((0, size - 1) if corners else (-0.5, size - 0.5)))
        return place if edges == "zeros" else np.clip(place, 0, size - 1)

    return confine


def _taps(unit: Any, size: int, mode: str, edges: str, corners: bool) -> list[tuple[Any, Any, Any]]:
    """For one axis: each neighbour's position, its weight, and whether it is in the image."""
    place = (unit + 1) / 2 * (size - 1) if corners else ((unit + 1) * size - 1) / 2
    confine = _confiner(size, edges, corners)
    place = place if mode == "cubic" else each(confine, place)
    low = np.floor(place)
    if mode == "nearest":
        found = [(np.rint(place), 1)]
    elif mode == "linear":
        found = [(low, low + 1 - place), (low + 1, place - low)]
    else:
        found = [
            (each(confine, low + k), cubic(np.abs(place - low - k), -0.75)) for k in range(-1, 3)
        ]
    inside = [(at >= 0) & (at <= size - 1) for at, _ in found]
    pairs = zip(found, inside, strict=True)
    return [(cast(np.where(ok, at, 0), np.int64), weight, ok) for (at, weight), ok in pairs]


def grid_sample(x: Any, grid: Any, mode: str, edges: str, corners: bool) -> Any:
    """`grid` has coordinates from -1 to 1 in its last axis, that of the last axis of `x` first."""
    x, grid, rank = np.moveaxis(asarray(x), 1, -1), asarray(grid), x.ndim - 2
    axes = [
        _taps(grid[..., rank - 1 - k], size, mode, edges, corners)
        for k, size in enumerate(x.shape[1:-1])
    ]
    terms = []
    for corner in itertools.product(*axes):
        places, weights, inside = zip(*corner, strict=True)
        seen = np.where(
            functools.reduce(np.logical_and, inside)[..., None],
            x[(positions(x.shape[0], rank), *places)],
            0,
        )
        terms.append(
            seen if mode == "nearest" else seen * cast(math.prod(weights), x.dtype)[..., None]
        )
    return np.moveaxis(sum(terms[1:], terms[0]), -1, 1)
