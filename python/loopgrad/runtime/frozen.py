"""Arguments that come with a promise about their content or their length."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

_CACHE_LINE = 64


class Frozen(np.ndarray[Any, Any]):
    """An array whose content never changes, so that what is made from it can be kept."""

    copies: dict[Hashable, Any]

    def __array_finalize__(self, _: Any) -> None:
        self.copies = {}

    def kept(self, key: Hashable, make: Callable[[NDArray[Any]], Any]) -> Any:
        if key not in self.copies:
            self.copies[key] = make(self.view(np.ndarray))
        return self.copies[key]


class AnyLength(np.ndarray[Any, Any]):
    """A vector whose length the code does not assume."""


class Layout(NamedTuple):
    """A strided view of an array in C order, in elements. Its dense copy is the packed array."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def pack(self, array: NDArray[Any]) -> NDArray[Any]:
        steps = [n * array.itemsize for n in self.strides]
        source = as_strided(array.reshape(-1)[self.offset :], self.sizes, steps, writeable=False)
        room = np.empty(source.nbytes + _CACHE_LINE, np.uint8)
        start = -room.ctypes.data % _CACHE_LINE
        packed = room[start : start + source.nbytes].view(array.dtype).reshape(self.sizes)
        packed[...] = source
        return packed


Packing = tuple[int, Layout]
"""An argument's number, and how a further argument is made from it."""


def with_packed(values: list[Any], packings: Sequence[Packing]) -> list[Any]:
    return values + [values[number].kept(layout, layout.pack) for number, layout in packings]
