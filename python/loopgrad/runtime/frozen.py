"""Frozen arrays, whose content never changes, and the packed copies that are kept of them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

_CACHE_LINE = 64

_copies: dict[int, dict[Hashable, Any]] = {}
"""What has been made from each live frozen array, by its `id`. All functions share these copies."""


def _copies_of(array: NDArray[Any]) -> dict[Hashable, Any]:
    if (found := _copies.get(id(array))) is None:
        found = _copies.setdefault(id(array), {})
        weakref.finalize(array, _copies.pop, id(array), None).atexit = False
    return found


def freeze(array: NDArray[Any]) -> NDArray[Any]:
    """A new view of an array, with the promise that its content stays while that view is used."""
    _copies_of(view := array.view())
    return view


def is_frozen(array: object) -> bool:
    return id(array) in _copies


def cached_copy(array: NDArray[Any], key: Hashable, make: Callable[[NDArray[Any]], Any]) -> Any:
    """`make(array)`, computed once while a frozen array lives. It must not refer to the array."""
    copies = _copies_of(array)
    if key not in copies:
        copies[key] = make(array)
    return copies[key]


class Layout(NamedTuple):
    """A strided view of an array in C order, in elements. Its dense copy is the packed array."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def pack(self, array: NDArray[Any]) -> NDArray[Any]:
        steps = [n * array.itemsize for n in self.strides]
        source = as_strided(array.reshape(-1)[self.offset :], self.sizes, steps, writeable=False)
        buffer = np.empty(source.nbytes + _CACHE_LINE, np.uint8)
        start = -buffer.ctypes.data % _CACHE_LINE
        packed = buffer[start : start + source.nbytes].view(array.dtype).reshape(self.sizes)
        packed[...] = source
        return packed


Packing = tuple[int, Layout]
"""The number of a frozen argument, and the layout of an extra argument that is packed from it."""


def with_packed(values: list[Any], packings: Sequence[Packing]) -> list[Any]:
    return values + [cached_copy(values[k], layout, layout.pack) for k, layout in packings]
