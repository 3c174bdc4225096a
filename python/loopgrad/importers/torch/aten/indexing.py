"""Reading and writing by index."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.layers import selection
from loopgrad.frontend.library.layers.values import (
    ALL,
    along,
    cast,
    each,
    full,
    highest,
    lowest,
)
from loopgrad.importers.torch.aten.registry import lowers
from loopgrad.ir.index import HIGHEST


def _strict(index: Any) -> Any:
    """Only subscripts count from the end. Elsewhere a negative index is out of bounds."""
    return each(lambda k: np.where(k < 0, HIGHEST, k), cast(index, np.int64))


def _lined_up(x: Any, dim: int, index: Any) -> tuple[Any, tuple[Any, ...]]:
    """PyTorch takes a tensor without axes as a vector here."""
    x, index = np.atleast_1d(x), np.atleast_1d(_strict(index))
    if index.ndim != x.ndim:  # It is empty.
        index = index.reshape([0] * x.ndim)
    return x, selection.subscript(index, dim)


@lowers("embedding")
def _embedding(weight: Any, indices: Any, *_: Any) -> Any:
    return weight[_strict(indices)]


@lowers("index_select")
def _index_select(x: Any, dim: int, index: Any) -> Any:
    found = np.atleast_1d(x)[along(dim, np.atleast_1d(_strict(index)))]
    return found if x.ndim else found.reshape(())


@lowers("gather")
def _gather(x: Any, dim: int, index: Any, _: bool) -> Any:
    source, where = _lined_up(x, dim, index)
    return source[where].reshape(index.shape)


def _subscript(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(ALL if index is None else index for index in indices)


@lowers("index.Tensor")
def _index(x: Any, indices: Sequence[Any]) -> Any:
    return x[_subscript(indices)]


@lowers("index_put")
def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool) -> Any:
    return selection.scattered(x, _subscript(indices), values, np.add if accumulate else None)


def _scattered(x: Any, dim: int, index: Any, source: Any, combine: np.ufunc | None = None) -> Any:
    target, where = _lined_up(x, dim, index)
    if np.ndim(source):
        source = source[tuple(slice(n) for n in where[dim].shape[: source.ndim])]
    return selection.scattered(target, where, cast(source, x.dtype), combine).reshape(x.shape)


lowers("scatter.src scatter.value")(_scattered)
lowers("scatter_add", widens=True)(functools.partial(_scattered, combine=np.add))


@lowers("scatter_reduce.two", widens=True)
def _scatter_reduce(x: Any, dim: int, index: Any, source: Any, how: str, with_self: bool) -> Any:
    combine, neutral = {
        "sum": (np.add, 0),
        "mean": (np.add, 0),
        "prod": (np.multiply, 1),
        "amax": (np.maximum, lowest(x.dtype)),
        "amin": (np.minimum, highest(x.dtype)),
    }[how]
    start = x if with_self else _scattered(x, dim, index, neutral)
    found = _scattered(start, dim, index, source, combine)
    if how != "mean":
        return found
    counts = np.maximum(_scattered(full(x.shape, with_self, x.dtype), dim, index, 1, np.add), 1)
    return found / counts if is_float(x.dtype) else found // counts


@lowers("masked_scatter")
def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = np.broadcast_arrays(x, mask)
    flags = mask.reshape(-1)
    require(flags.sum() <= source.size, RuntimeError, "the source has fewer elements than the mask")
    spare = np.concatenate([full([1], 0, x.dtype), source.reshape(-1)])
    return np.where(mask, spare[np.cumsum(flags)].reshape(x.shape), x)


@lowers("nonzero")
def _nonzero(x: Any) -> Any:
    return np.argwhere(x) if x.ndim else np.argwhere(x[None])[:, :0]


@lowers("embedding_dense_backward", widens=True)
def _embedding_backward(
    slope: Any, indices: Any, count: Any, padding: int, by_frequency: bool
) -> Any:
    if by_frequency:
        counts = selection.scattered(full([count], 0, slope.dtype), indices, 1, np.add)
        slope = slope / counts[indices][..., None]
    slope = slope if padding < 0 else np.where((indices == padding)[..., None], 0, slope)
    return selection.scattered(
        full([count, slope.shape[-1]], 0, slope.dtype), indices, slope, np.add
    )


@lowers("sort")
def _sort(x: Any, dim: int, descending: bool) -> Any:
    return _first(x, None, dim, descending)


@lowers("sort.stable")
def _stable_sort(x: Any, _: bool, dim: int, descending: bool) -> Any:
    return _first(x, None, dim, descending)


@lowers("topk")
def _first(x: Any, count: Any, dim: int, descending: bool, _: bool = True) -> Any:
    return selection.ordered(x, dim, descending, count) if x.ndim else (x, 0)
