"""Making, copying and converting tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import is_float
from loopgrad.frontend.library.layers.values import cast, full, is_traced, positions
from loopgrad.frontend.tracer.values import python_type
from loopgrad.importers.framework import Unsupported
from loopgrad.importers.torch.aten.registry import Context, lowers


@lowers("full")
def _full(op: Context, size: Sequence[Any], value: Any, *_: Any) -> Any:
    return full(size, cast(value, op.dtype), op.dtype)


@lowers("full_like fill.Scalar")
def _full_like(op: Context, x: Any, value: Any, *_: Any) -> Any:
    return _full(op, x.shape, value)


@lowers("scalar_tensor")
def _scalar_tensor(op: Context, value: Any, *_: Any) -> Any:
    return _full(op, (), value)


@lowers("empty.memory_format empty_strided empty_permuted")
def _empty(op: Context, size: Sequence[Any], *_: Any) -> Any:
    return _full(op, size, 0)


@lowers("arange.start_step")
def _arange(op: Context, start: Any, end: Any, step: Any, *_: Any) -> Any:
    are_whole = float not in map(python_type, (start, end, step))
    if not are_whole and (is_traced(start, end, step) or not is_float(op.dtype)):
        raise Unsupported("its bounds are fractions, and its length is not plain")
    count = -((start - end) // step) if are_whole else math.ceil((end - start) / step)
    if are_whole or op.dtype == np.float64:
        return positions(count) * step + start
    return np.arange(count) * step + start  # In float64, which a target may lack.


@lowers("clone alias detach detach_copy lift_fresh lift_fresh_copy _to_copy")
@lowers("convert_element_type", prefix="prims")
def _same(x: Any, *_: Any) -> Any:
    return x


@lowers("copy")
def _copy(x: Any, source: Any, _: bool) -> Any:
    return np.broadcast_to(source, x.shape)
