"""Making the views that a call returns. NumPy makes them, so they match its own exactly."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from loopgrad.runtime.device.arrays import DeviceArray, to_device

Array = NDArray[Any]
Step = Callable[[Array], Array]


def _subscript(start: int, size: int | None, step: int) -> int | slice:
    if size is None:
        return start
    stop = start + size * step
    return slice(start, None if size and stop < 0 else stop, step)


def _slice(*window: Sequence[Any]) -> Step:
    """Each axis has a start, a size and a step. An axis whose size is None is dropped."""
    return operator.itemgetter((*(_subscript(*axis) for axis in window), ...))


def _permute(*axes: int | None) -> Step:
    """None stands for a new unit axis."""
    order = [axis for axis in axes if axis is not None]
    key = (*(None if axis is None else slice(None) for axis in axes), ...)
    return lambda array: array.transpose(order)[key]


def _placed(array: Array, offset: int, *axes: Sequence[int]) -> Array:
    """Each axis has a size and a stride. Strides and the offset count elements in C order."""
    sizes = [size for size, _ in axes]
    if not all(sizes):
        return as_strided(array, sizes, [0] * len(sizes))
    first = np.unravel_index(offset, array.shape)

    def in_bytes(stride: int) -> int:
        second = np.unravel_index(offset + stride, array.shape)
        return int(np.subtract(second, first) @ array.strides)

    start = _slice(*((k, 1, 1) for k in first))(array)
    return as_strided(start, sizes, [in_bytes(stride) if size > 1 else 0 for size, stride in axes])


STEPS: dict[str, Callable[..., Step]] = {
    "slice": _slice,
    "permute": _permute,
    "reshape": lambda *sizes: lambda array: array.reshape(sizes),
    "compact": lambda: lambda array: array if array.flags.c_contiguous else array.copy(),
    "broadcast": lambda *sizes: lambda array: np.broadcast_to(array, sizes),
    "diagonal": lambda *place: lambda array: array.diagonal(*place),
    "einsum": lambda *axes: lambda array: np.einsum(array, *axes),
    "real": lambda: np.real,
    "imag": lambda: np.imag,
    "place": lambda *place: lambda array: _placed(array, *place),
}
"""Artifacts store these names and their arguments."""


def follow(array: Any, steps: Sequence[Step]) -> Any:
    if isinstance(array, DeviceArray):  # It has no views, so the result is a copy.
        return to_device(follow(np.asarray(array), steps), array._device)
    for step in steps:
        array = step(array)
    return array
