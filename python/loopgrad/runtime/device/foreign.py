"""A foreign call from a device's host program, made on copies of the arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from loopgrad.runtime.foreign import Link, Native, numpy_types
from loopgrad.support import cores

if TYPE_CHECKING:
    from loopgrad.runtime.device.base import Device


class NativeFailure(Exception):
    """It holds the function's message."""


def _call_native(function: Native, values: list[Any], results: list[np.dtype[Any]]) -> list[Any]:
    from loopgrad.runtime import _native

    words: list[int] = []
    for value in values:
        if isinstance(value, np.ndarray):
            words += [value.ctypes.data, *value.shape]
        else:
            words.append(int.from_bytes(value.tobytes(), "little", signed=True))
    frame = np.array([*words, *[0] * len(results)], np.int64)
    if failure := _native.call_native(*function, frame, cores.thread_count()):
        raise NativeFailure(failure)
    return [frame[k:].view(dtype)[0] for k, dtype in enumerate(results, len(words))]


def call(device: Device, link: Link, frame: Sequence[Any]) -> list[Any]:
    """Takes the operands of `device.foreign`, and returns its results as Python's numbers."""
    (site, function), source = link, iter(frame)
    values: list[Any] = []
    addresses = []
    for dtype, rank in numpy_types([*site.inputs, *site.outs]):
        addresses.append(first := next(source))
        if rank is None:
            values.append(dtype.type(first))
        else:
            values.append(device.download(first, [next(source) for _ in range(rank)], dtype))
    results = [dtype for dtype, _ in numpy_types(site.scalars)]
    if isinstance(function, Native):
        found = _call_native(function, values, results)
    else:
        found = function(*values)
    for number in range(len(site.inputs), len(values)):
        device.upload(addresses[number], values[number])
    return [dtype.type(found[k]).item() for k, dtype in enumerate(results)]
