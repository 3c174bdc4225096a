"""Reading and writing by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import selection
from loopgrad.frontend.library.layers.values import along, cast, is_traced, positions
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.onnx.operators.registry import constants, extents, lowers

_COMBINERS = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@lowers("Gather")
def _gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return (asarray(x) if is_traced(indices) else x)[along(axis, indices[()])]


@lowers("GatherElements")
def _gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return asarray(x)[selection.subscript(indices, axis)]


def _columns(indices: Any) -> tuple[Any, ...]:
    return tuple(indices[..., k] for k in range(indices.shape[-1]))


@lowers("GatherND")
def _gather_points(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    batches = (positions(x.shape[k], indices.ndim - 2 - k) for k in range(batch_dims))
    return asarray(x)[(*batches, *_columns(indices))]


def _scattered(x: Any, where: Any, updates: Any, reduction: str) -> Any:
    if reduction not in _COMBINERS:
        raise Unsupported(f"its reduction {reduction!r} is not supported")
    return selection.scattered(x, where, updates, _COMBINERS[reduction])


@lowers("Scatter ScatterElements")
def _scatter(x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none") -> Any:
    return _scattered(x, selection.subscript(indices, axis), updates, reduction)


@lowers("ScatterND")
def _scatter_points(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    return _scattered(x, _columns(indices), updates, reduction)


@lowers("OneHot")
def _one_hot(indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Any:
    count, places = int(constants(depth)[0]), cast(indices, np.int64)
    hot = np.where(places < 0, places + count, places)[..., None] == positions(count)
    return np.moveaxis(np.where(hot, values[1], values[0]), -1, axis)


@lowers("NonZero")
def _nonzero(x: Any) -> Any:
    return np.argwhere(x).T if x.ndim else np.argwhere(x[None]).T[:0]


@lowers("Compress")
def _compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    return np.take(asarray(x), np.flatnonzero(condition), axis)


@lowers("TopK")
def _top(
    x: Any, count: Any = None, *, axis: int = -1, largest: int = 1, sorted: int = 1, k: int = 0
) -> Any:
    return selection.ordered(x, axis, bool(largest), k if count is None else extents(count)[0])


@lowers("ReverseSequence")
def _reverse(x: Any, lengths: Any, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    x = np.moveaxis(asarray(x), time_axis, 0)
    steps = positions(x.shape[0], 1)
    places = np.where(steps < lengths, lengths - 1 - steps, steps)
    return np.moveaxis(x[places, positions(x.shape[1])], 0, time_axis)
