"""Complex arrays as compiled code takes and gives them: real, with a last axis for the two parts.

That is how NumPy stores them, so neither direction copies.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.runtime.device.arrays import DeviceArray

_COMPLEX: dict[int, np.dtype[Any]] = {4: np.dtype(np.complex64), 8: np.dtype(np.complex128)}


def _retyped(array: DeviceArray, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
    return DeviceArray._borrowing(array._device, array._address, shape, dtype, array)


def as_pairs(array: Any) -> Any:
    if isinstance(array, DeviceArray):
        return _retyped(array, (*array.shape, 2), np.finfo(array.dtype).dtype)
    return array[..., None].view(array.real.dtype)


def from_pairs(pairs: Any) -> Any:
    dtype = _COMPLEX[pairs.dtype.itemsize]
    if isinstance(pairs, DeviceArray):
        return _retyped(pairs, pairs.shape[:-1], dtype)
    return pairs.view(dtype if pairs.dtype.isnative else dtype.newbyteorder())[..., 0]
