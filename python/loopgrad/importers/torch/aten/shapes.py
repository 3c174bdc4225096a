"""Operators that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.layers import selection, windows
from loopgrad.frontend.library.layers.values import (
    along,
    cast,
    is_traced,
    positions,
)
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.torch.aten.registry import Context, axes_of, lowers
from loopgrad.importers.tracing import pullback
from loopgrad.ir.index import is_
from loopgrad.support.geometry import Geometry, Margins


@lowers("view _unsafe_view")
def _view(x: Any, size: Sequence[Any]) -> Any:
    return x.reshape(tuple(size))


@lowers("permute")
def _permute(x: Any, dims: Sequence[int]) -> Any:
    return x.transpose(dims) if dims else x


@lowers("expand")
def _expand(x: Any, size: Sequence[Any], _: bool) -> Any:
    own = (*[1] * (len(size) - x.ndim), *x.shape)
    shape = tuple(old if is_(new, -1) else new for old, new in zip(own, size, strict=True))
    return x if not is_traced(*shape, *own) and shape == x.shape else np.broadcast_to(x, shape)


@lowers("squeeze.dim squeeze.dims")
def _squeeze(x: Any, dims: Sequence[int] | int) -> Any:
    axes = () if dims == [] else axes_of(dims, x.ndim)
    return x.reshape([n for k, n in enumerate(x.shape) if not (k in axes and is_(n, 1))])


@lowers("unsqueeze")
def _unsqueeze(x: Any, dim: int) -> Any:
    return np.expand_dims(x, dim)


@lowers("select.int")
def _select(x: Any, dim: int, index: Any) -> Any:
    return x[along(dim, index)]


@lowers("slice.Tensor")
def _slice(x: Any, dim: int, start: Any, end: Any, step: Any) -> Any:
    return x[along(dim, _part(start, end, step))]


def _part(start: Any, end: Any, step: Any) -> slice:
    return slice(None if is_(start, 0) else start, None if is_(end, 2**63 - 1) else end, step)


@lowers("select_scatter")
def _select_scatter(x: Any, source: Any, dim: int, index: Any) -> Any:
    return selection.scattered(x, along(dim, index), source)


@lowers("slice_scatter")
def _slice_scatter(x: Any, source: Any, dim: int, start: Any, end: Any, step: Any) -> Any:
    return selection.scattered(x, along(dim, _part(start, end, step)), source)


@lowers("split_with_sizes")
def _split(x: Any, sizes: Sequence[Any], dim: int) -> Any:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[along(dim, slice(*pair))] for pair in ends]


@lowers("cat")
def _cat(op: Context, parts: Sequence[Any], dim: int) -> Any:
    """An empty vector joins with anything."""
    kept = [x for x in parts if not (x.ndim == 1 and is_(x.shape[0], 0))] or parts[:1]
    dtype = op.dtype if len({x.dtype for x in parts}) > 1 else parts[0].dtype
    return kept[0] if len(kept) == 1 else np.concatenate([cast(x, dtype) for x in kept], dim)


@lowers("repeat")
def _repeat(x: Any, counts: Sequence[Any]) -> Any:
    return np.tile(x, tuple(counts)) if counts else x


@lowers("flip")
def _flip(x: Any, dims: Sequence[int]) -> Any:
    return np.flip(x, axes_of(dims, x.ndim)) if dims and x.ndim else x


@lowers("diagonal")
def _diagonal(x: Any, offset: int, first: int, second: int) -> Any:
    return np.diagonal(x, offset, first, second)


@lowers("diagonal_scatter")
def _diagonal_scatter(x: Any, source: Any, offset: int, first: int, second: int) -> Any:
    places = positions(source.shape[-1])
    where = ..., places + max(-offset, 0), places + max(offset, 0)
    found = selection.scattered(np.moveaxis(x, (first, second), (-2, -1)), where, source)
    return np.moveaxis(found, (-2, -1), (first, second))


@lowers("unfold")
def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    if not x.ndim:
        return x.reshape(1)[:size]
    found = windows.patches(np.moveaxis(x, dim, -1), Geometry([size], [step], [1], []))
    return np.moveaxis(found, -2, dim % x.ndim)


def _in_memory(op: Context, size: Any, stride: Any, offset: Any) -> tuple[list[int], Any]:
    """The order in which the operand's axes are stored, and the places of a strided view."""
    example = op.examples[0]
    order = op.node.args[0].order or range(example.dim())
    owns_memory = example.untyped_storage().nbytes() == example.numel() * example.element_size()
    if op.node.args[0].extents or not (
        owns_memory and example.permute(*order or [()]).is_contiguous()
    ):
        raise Unsupported("it could reach memory outside its operand")
    steps = (positions(n, len(size) - 1 - k) * stride[k] for k, n in enumerate(size))
    return list(order), sum(steps, offset or 0)


@lowers("as_strided")
def _as_strided(op: Context, x: Any, *view: Any) -> Any:
    order, places = _in_memory(op, *view)
    return x.transpose(order).reshape(-1)[places]


@lowers("as_strided_scatter")
def _as_strided_scatter(op: Context, x: Any, source: Any, *view: Any) -> Any:
    order, places = _in_memory(op, *view)
    stored = x.transpose(order)
    found = selection.scattered(stored.reshape(-1), places, source)
    return found.reshape(stored.shape).transpose(np.argsort(order).tolist())


def _margins(pad: Sequence[Any]) -> Margins:
    return list(zip(pad[::2], pad[1::2], strict=True))[::-1]


@lowers("constant_pad_nd")
def _pad(x: Any, pad: Sequence[Any], value: Any) -> Any:
    return windows.padded(x, _margins(pad), cast(value, x.dtype))


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflect(x: Any, pad: Sequence[Any]) -> Any:
    return windows.padded(x, _margins(pad), mode="reflect")


@lowers("replication_pad1d replication_pad2d replication_pad3d")
def _replicate(x: Any, pad: Sequence[Any]) -> Any:
    return windows.padded(x, _margins(pad), mode="edge")


@lowers("replication_pad1d_backward replication_pad2d_backward", widens=True)
def _replicate_backward(slope: Any, x: Any, pad: Sequence[Any]) -> Any:
    return pullback(lambda y: _replicate(y, pad), [x], slope)
