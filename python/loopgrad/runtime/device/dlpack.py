"""Lending and borrowing arrays through DLPack's capsules, with ctypes alone."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.dtypes import dtype_named

CPU, CUDA, _PINNED = 1, 2, 3
ON_HOST = CPU, _PINNED
LEGACY_STREAM = 1

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 6: "bool"}
_FRESH, _USED = b"dltensor", b"used_dltensor"
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Managed(ctypes.Structure):
    """DLManagedTensor, flattened."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
    )


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_rename = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


class _Keeper(np.ndarray[Any, Any]):
    """An empty array that keeps other objects alive."""

    kept: object


def export(
    owner: object, address: int, device: tuple[int, int], shape: Sequence[int], dtype: np.dtype[Any]
) -> Any:
    """A capsule for a dense array, which keeps `owner` alive.

    It is a capsule of NumPy's, with its fields overwritten. NumPy's deleter is native code, so
    unlike a ctypes callback it is safe while an exception is pending and while Python exits.
    """
    keeper = np.empty(0).view(_Keeper)
    strides = [math.prod(shape[k + 1 :]) for k in range(len(shape))]
    numbers = [(ctypes.c_int64 * len(shape))(*each) for each in (shape, strides)]
    keeper.kept = owner, numbers
    capsule = keeper.__dlpack__()
    tensor = _Managed.from_address(_pointer(capsule, _FRESH))
    tensor.data, tensor.ndim, (tensor.shape, tensor.strides) = address, len(shape), numbers
    tensor.device_type, tensor.device_id = device
    tensor.code = {name: code for code, name in _KINDS.items()}[dtype.name.rstrip("0123456789")]
    tensor.bits = 8 * dtype.itemsize
    return capsule


class Borrowed:
    """The array in a capsule. It goes back to its library when this object goes."""

    def __init__(self, capsule: Any) -> None:
        place = _pointer(capsule, _FRESH)
        tensor = _Managed.from_address(place)
        kind = _KINDS.get(tensor.code)
        if kind is None or tensor.lanes != 1:
            raise BufferError("the array's element type is not supported")
        self.dtype = dtype_named(kind if kind == "bool" else f"{kind}{tensor.bits}")
        self.address: int = (tensor.data or 0) + tensor.byte_offset
        self.shape: tuple[int, ...] = tuple(tensor.shape[: tensor.ndim])
        dense = [math.prod(self.shape[k + 1 :]) for k in range(tensor.ndim)]
        self._strides = tensor.strides[: tensor.ndim] if tensor.strides else dense
        steps = zip(self.shape, self._strides, dense, strict=True)
        self.is_dense = 0 in self.shape or all(n == 1 or x == y for n, x, y in steps)
        _rename(capsule, _USED)
        if tensor.deleter:
            weakref.finalize(self, _Callback(tensor.deleter), place).atexit = False

    @property
    def __array_interface__(self) -> dict[str, Any]:
        size = self.dtype.itemsize
        return {
            "version": 3,
            "data": (self.address, False),
            "shape": self.shape,
            "strides": tuple(size * n for n in self._strides),
            "typestr": f"u{size}",
        }

    def on_host(self) -> NDArray[Any]:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        return np.asarray(self).view(self.dtype)
