"""Passing arrays in the layouts that the code expects, and writing its changes back.

A call stores no element that the program does not write, since other threads or processes may be
writing those. A call that raises stores nothing, so it can be run again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from loopgrad.errors import Error
from loopgrad.runtime.ports import Port, Update

Call = Callable[[list[Any]], list[Any]]
Merge = Callable[[Any, Any, Any], bool]
"""A native `_store_changes`. It returns whether it could handle these arrays."""


def strides_of(array: Any) -> tuple[int, ...] | None:
    """An array's strides in elements, if code can use its memory. A unit axis gets 0."""
    if not (isinstance(array, np.ndarray) and array.dtype.isnative):
        return None
    steps = [step if n > 1 else 0 for n, step in zip(array.shape, array.strides, strict=True)]
    if any(step % array.itemsize for step in steps):  # As in a field of a packed record.
        return None
    return tuple(step // array.itemsize for step in steps)


def copy_with_layout(array: Any) -> Any:
    """A copy with the same strides."""
    if not isinstance(array, np.ndarray) or array.flags.forc or strides_of(array) is None:
        return copy.deepcopy(array)
    low, high = np.lib.array_utils.byte_bounds(array)
    buffer = np.empty((high - low) // array.itemsize, array.dtype)
    made = as_strided(
        buffer[(array.ctypes.data - low) // array.itemsize :], array.shape, array.strides
    )
    made[...] = array
    return made


def _store_changes(target: Any, before: NDArray[Any], after: Any) -> None:
    if isinstance(target, np.ndarray):
        after, bits = np.asarray(after, before.dtype), f"u{before.itemsize}"
        np.copyto(target, after, "unsafe", where=before.view(bits) != after.view(bits))
    else:
        target[...] = after


def _is_dense(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.flags.c_contiguous and array.dtype.isnative


def _is_strided(array: Any) -> bool:
    return _is_dense(array) or strides_of(array) is not None


def passing(call: Call, ports: Sequence[Port], merge: Merge | None = None) -> Call:
    """Wrap loaded code, so that a call has made the program's writes when it returns."""
    dtypes = [port.element.numpy for port in ports]
    borrowed = [
        (k, _is_dense if port.strides is None else _is_strided)
        for k, port in enumerate(ports)
        if port.update == Update.IN_PLACE or port.strides is not None
    ]
    overwritten = [(k, port.result) for k, port in enumerate(ports) if port.update == Update.WHOLE]
    merged = [
        (k, port.result)
        for k, port in enumerate(ports)
        if port.update in (Update.CHANGES, Update.INSERTIONS)
    ]

    def with_copies(values: list[Any]) -> list[Any]:
        given, copied = values.copy(), []
        for k, is_usable in borrowed:
            if not is_usable(values[k]):
                given[k] = np.array(values[k], dtypes[k], order="C")
                if ports[k].update == Update.IN_PLACE:
                    copied.append((k, given[k].copy()))
        # The code reads a snapshot, so that comparing with it finds the code's own changes, and not
        # those of other threads.
        for k, _ in merged:
            if isinstance(values[k], np.ndarray):
                given[k] = np.array(values[k], dtypes[k], order="C")
        outputs = call(given)
        try:
            for k, result in overwritten:
                values[k][...] = outputs[result]
            for k, result in merged:
                if not (merge and merge(values[k], given[k], outputs[result])):
                    _store_changes(values[k], given[k], outputs[result])
            for k, before in copied:
                _store_changes(values[k], before, given[k])
        except MemoryError as error:  # The driver would retry, and repeat the writes so far.
            raise Error("memory ran out while the arguments were being written") from error
        return outputs

    def directly(values: list[Any]) -> list[Any]:
        for k, is_usable in borrowed:
            if not is_usable(values[k]):
                return with_copies(values)
        return call(values)

    return with_copies if overwritten or merged else directly if borrowed else call
