"""Arrays of indices and of coordinates."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from loopgrad.frontend.library import native
from loopgrad.frontend.library.arguments import (
    items_of,
    one_of,
    promoted_arrays,
)
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.creation import arange, linspace, stepped, zeros
from loopgrad.frontend.library.numpy.extras.common import (
    extends,
    in_range,
    integers,
    same_length,
)
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current


@provides(np.ndarray, fold=False)
def _ndarray(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return zeros(shape, dtype, order or "C")


@provides(np.diag_indices)
def _diag_indices(n: Any, ndim: int = 2) -> Any:
    return (arange(n),) * ndim


@provides(np.diag_indices_from, takes_complex=True)
def _diag_indices_from(arr: Any) -> Any:
    if arr.ndim < 2:
        raise ValueError("the array must have at least two axes")
    same_length("all axes of the array must be of one length", *arr.shape)
    return _diag_indices(arr.shape[0], arr.ndim)


def _triangle_indices(original: Any, n: Any, k: Any = 0, m: Any = None) -> Any:
    if native.are_known((n, k, m)):  # The length is then known too.
        return native.adopt(original(n, k, m))
    tri = FUNCTIONS[np.tri]
    return np.nonzero(
        tri(n, m, k, bool) if original is np.tril_indices else ~tri(n, m, k - 1, bool)
    )


def _triangle_indices_from(original: Any, arr: Any, k: Any = 0) -> Any:
    if arr.ndim != 2:
        raise ValueError("the array must have two axes")
    return _triangle_indices(original, arr.shape[0], k, arr.shape[1])


for _plain, _from in (
    (np.tril_indices, np.tril_indices_from),
    (np.triu_indices, np.triu_indices_from),
):
    provides(_plain)(functools.partial(_triangle_indices, _plain))
    provides(_from, takes_complex=True)(functools.partial(_triangle_indices_from, _plain))


@extends(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    one_of("order", order, "C", "F")
    sizes = items_of(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    axes, found = list(zip(map(integers, multi_index), sizes, modes, strict=True)), 0
    for places, size, how in axes if order == "C" else reversed(axes):
        places = in_range(places, size, how)
        require((places >= 0) & (places < size), ValueError, "invalid entry in coordinates array")
        found = found * size + places
    return found


def _grid(is_sparse: bool, key: Any) -> Any:
    """What `np.ogrid[key]` or `np.mgrid[key]` gives."""
    if isinstance(key, slice):
        return stepped(key)
    lines = promoted_arrays(*map(stepped, key))
    found = np.meshgrid(*lines, sparse=is_sparse, indexing="ij")
    return found if is_sparse else np.stack(found)


FUNCTIONS[type(np.mgrid)] = functools.partial(_grid, False)
FUNCTIONS[type(np.ogrid)] = functools.partial(_grid, True)


@provides(np.fromfunction, fold=False)
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return current().call(function, list(FUNCTIONS[np.indices](shape, dtype)), kwargs)


@extends(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    start, stop = np.broadcast_arrays(*promoted_arrays(start, stop, dtype=np.float64))
    require((start != 0) & (stop != 0), ValueError, "a geometric sequence cannot include zero")
    sign = np.sign(start)
    found = sign * 10.0 ** linspace(np.log10(start * sign), np.log10(stop * sign), num, endpoint)
    if endpoint:
        found[-1:] = stop
    found[:1] = start
    return np.moveaxis(found, 0, axis).astype(dtype or np.float64)
