"""Operators that make arrays, or only move elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from loopgrad.dtypes import is_integer
from loopgrad.frontend.library.layers import windows
from loopgrad.frontend.library.layers.values import ALL, along, cast, is_traced, positions
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.values import asarray
from loopgrad.importers.onnx.operators.registry import SMALL, Context, constants, extents, lowers
from loopgrad.ir.index import is_


def _for_size(x: Any, shape: Sequence[Any]) -> Any:
    """A large result is computed at run time, even from a constant."""
    return asarray(x) if is_traced(*shape) or math.prod(shape) > SMALL else x


def _vector(numbers: Sequence[Any]) -> Any:
    return (FUNCTIONS[np.array] if is_traced(*numbers) else np.array)(list(numbers), np.int64)


lowers("Identity")(lambda x: x)
lowers("Size")(lambda x: cast(x.size, np.int64))


@lowers("Shape")
def _shape(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return _vector(x.shape[start:end])


@lowers("ConstantOfShape")
def _filled(shape: Any, *, value: Any = None) -> Any:
    filler, sizes = np.float32(0) if value is None else value.reshape(()), extents(shape)
    return np.broadcast_to(_for_size(filler, sizes), tuple(sizes))


@lowers("Range", widens=True)
def _range(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    if is_integer(start.dtype):
        (first,), (last,), (step,) = map(extents, (start, limit, delta))
        count = np.maximum(-((first - last) // step), 0)
    else:
        (first,), (last,), (step,) = (
            np.array(constants(x), start.dtype) for x in (start, limit, delta)
        )
        count = max(math.ceil((last - first) / step), 0)
    counted = positions(count) if is_traced(count) or count > SMALL else np.arange(count)
    return cast(cast(counted, start.dtype) * step + first, start.dtype)


@lowers("EyeLike")
def _eye(x: Any, *, dtype: int = 0, k: int = 0) -> Any:
    ones = positions(x.shape[1]) - positions(x.shape[0], 1) == k
    return cast(ones, helper.tensor_dtype_to_np_dtype(dtype) if dtype else x.dtype)


@lowers("Reshape")
def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sizes = [x.shape[k] if is_(n, 0) and not allowzero else n for k, n in enumerate(extents(shape))]
    return (asarray(x) if is_traced(*sizes) else x).reshape(tuple(sizes))


@lowers("Flatten")
def _flatten(x: Any, *, axis: int = 1) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@lowers("Transpose")
def _transpose(x: Any, *, perm: Sequence[int] | None = None) -> Any:
    return np.transpose(x, perm)


@lowers("Squeeze")
def _squeeze(x: Any, given: Any = None, *, axes: Sequence[int] | None = None) -> Any:
    chosen = constants(given, axes)
    return np.squeeze(x, None if chosen is None else tuple(chosen))


@lowers("Unsqueeze")
def _unsqueeze(x: Any, given: Any = None, *, axes: Sequence[int] = ()) -> Any:
    return np.expand_dims(x, tuple(constants(given, axes)))


@lowers("Expand")
def _expand(x: Any, shape: Any) -> Any:
    pairs = itertools.zip_longest(extents(shape)[::-1], x.shape[::-1], fillvalue=1)
    sizes = [old if is_(new, 1) else new for new, old in pairs][::-1]
    return np.broadcast_to(_for_size(x, sizes), tuple(sizes))


@lowers("Tile")
def _tile(x: Any, repeats: Any) -> Any:
    counts = extents(repeats)
    return np.tile(_for_size(x, [*counts, x.size]), tuple(counts))


@lowers("Concat")
def _concatenate(*parts: Any, axis: int) -> Any:
    return np.concatenate(parts, axis)


@lowers("Split")
def _split(
    op: Context,
    x: Any,
    given: Any = None,
    *,
    axis: int = 0,
    split: Any = None,
    num_outputs: int = 0,
) -> Any:
    sizes = split if given is None else extents(given)
    if sizes and not is_traced(*sizes, x.shape[axis]) and sum(sizes) != x.shape[axis]:
        raise ValueError(f"the parts {sizes} do not add up to {x.shape[axis]}")
    sizes = sizes or [-(-x.shape[axis] // op.outputs)] * op.outputs
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [(asarray(x) if is_traced(*sizes) else x)[along(axis, slice(*pair))] for pair in bounds]


@lowers("Slice")
def _slice(x: Any, *given: Any, starts: Any = None, ends: Any = None, axes: Any = None) -> Any:
    steps = None
    if given:
        first, last, which, strides, *_ = *given, None, None
        starts = extents(first)
        ends = extents(last)
        axes = constants(which)
        steps = constants(strides)
    parts = [ALL] * x.ndim
    for k, axis in enumerate(axes or range(len(starts))):
        step, start = steps[k] if steps else 1, starts[k]
        if step < 0:  # A start before the first element is moved to it. Python would take nothing.
            start = np.maximum(start, -x.shape[axis])
        parts[axis] = slice(start, ends[k], step)
    return (asarray(x) if is_traced(*starts, *ends) else x)[(*parts, ...)]


@lowers("Pad")
def _pad(
    x: Any,
    given: Any = None,
    filler: Any = None,
    axes: Any = None,
    *,
    mode: str = "constant",
    pads: Any = None,
    value: float = 0,
) -> Any:
    widths, margins = constants(given, pads), [(0, 0)] * x.ndim
    for k, axis in enumerate(constants(axes, range(x.ndim))):
        margins[axis] = widths[k], widths[k + len(widths) // 2]
    if mode != "constant":  # It copies from what is left.
        x = x[(*(slice(max(-p, 0), min(q, 0) or None) for p, q in margins), ...)]
        margins = [(max(p, 0), max(q, 0)) for p, q in margins]
    filler = cast(value, x.dtype) if filler is None else filler.reshape(())
    return windows.padded(x, margins, filler, mode)


@lowers("Trilu")
def _triangle(x: Any, k: Any = None, *, upper: int = 1) -> Any:
    offsets = (
        positions(x.shape[-1]) - positions(x.shape[-2], 1) - (0 if k is None else k.reshape(()))
    )
    return np.where(offsets >= 0 if upper else offsets <= 0, x, x.dtype.type(0))


@lowers("DepthToSpace")
def _to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, depth, height, width), n = x.shape, blocksize
    split = (n, n, depth // n**2) if mode == "DCR" else (depth // n**2, n, n)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    moved = x.reshape(batch, *split, height, width).transpose(order)
    return moved.reshape(batch, depth // n**2, height * n, width * n)


@lowers("SpaceToDepth")
def _to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (batch, depth, height, width), n = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = x.reshape(batch, depth, height // n, n, width // n, n).transpose(order)
    return moved.reshape(batch, depth * n**2, height // n, width // n)
