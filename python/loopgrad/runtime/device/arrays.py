"""Arrays that stay on a device between calls."""

from __future__ import annotations

import math
import operator
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from loopgrad.runtime.device import dlpack, open_for

if TYPE_CHECKING:
    from loopgrad.runtime.device.base import Device


class DeviceArray:
    """A dense array in a device's memory. `np.asarray` copies it to the host.

    `to_device` makes one. If any argument of a call is one, so is each array that the call gives.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _device: Device
    _address: int
    _lender: object

    def __init__(self) -> None:
        raise TypeError("use loopgrad.to_device to make a DeviceArray")

    @classmethod
    def _borrowing(
        cls, device: Device, address: int, shape: tuple[int, ...], dtype: Any, lender: object
    ) -> DeviceArray:
        made = object.__new__(cls)
        made._device, made._address, made._lender = device, address, lender
        made.shape, made.dtype = shape, dtype
        return made

    @classmethod
    def _owning(
        cls, device: Device, address: int, shape: tuple[int, ...], dtype: Any
    ) -> DeviceArray:
        made = cls._borrowing(device, address, shape, dtype, None)
        weakref.finalize(made, device.pool.pending_releases.append, address)
        return made

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of an array without axes")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<loopgrad.DeviceArray {self.dtype}{list(self.shape)} on {self.device}>"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a device reaches the host only as a copy")
        with self._device.lock, self._device.current():
            found = self._device.download(self._address, self.shape, self.dtype)
        return found.astype(dtype or self.dtype, copy=False)

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __index__(self) -> int:
        return operator.index(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __setitem__(self, index: Any, value: Any) -> None:
        """Replace all of it: `x[...] = y`."""
        if index is not ...:
            raise TypeError("outside compiled code, only all of it can be written: x[...] = y")
        device = self._device
        with device.lock, device.current():
            if _is_on(value, device) and (value.shape, value.dtype) == (self.shape, self.dtype):
                if self.size and value._address != self._address:
                    source = _filled(device, value) if shares_memory(value, self) else value
                    device.copy(source._address, self._address, self.nbytes)
            else:
                spread = np.broadcast_to(as_array(value), self.shape)
                device.upload(self._address, np.ascontiguousarray(spread, self.dtype))
            if self._lender is not None:  # Its library may read it next, on any stream.
                device.finish()

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray cannot be pickled; convert it with np.asarray")

    def __deepcopy__(self, memo: Any) -> DeviceArray:
        return _filled(self._device, self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack or (dlpack.CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """CUDA memory is shared. Other devices have no addresses to share, so they copy."""
        place = self._device.dlpack
        if place is None or (dl_device is not None and dl_device[0] == dlpack.CPU):
            if copy is False:
                raise BufferError("this array can pass by DLPack only as a copy on the host")
            host = np.asarray(self)
            return dlpack.export(host, host.ctypes.data, (dlpack.CPU, 0), host.shape, host.dtype)
        given = _filled(self._device, self) if copy else self
        _wait_for(self._device)
        loan = DeviceArray._borrowing(self._device, given._address, self.shape, self.dtype, given)
        if stream not in (None, dlpack.LEGACY_STREAM):
            weakref.finalize(loan, self._device.hold_until_idle, given)
        return dlpack.export(loan, loan._address, place, self.shape, self.dtype)


def _wait_for(device: Device, *in_use: object) -> None:
    """Takes no lock, since the garbage collector may call it from anywhere."""
    with device.current():
        device.finish()


def shares_memory(first: Any, second: Any) -> bool:
    """Whether two arrays, each NumPy's or a device's, have a byte in common."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.may_share_memory(first, second) and np.shares_memory(first, second)
    if not (isinstance(first, DeviceArray) and _is_on(second, first._device)):
        return False
    end = min(x._address + x.nbytes for x in (first, second))
    return bool(max(first._address, second._address) < end)


def _is_on(value: Any, device: Device) -> bool:
    return isinstance(value, DeviceArray) and value._device is device


def _filled(device: Device, value: Any) -> DeviceArray:
    dtype = value.dtype.newbyteorder("=")
    with device.lock, device.current():
        made = DeviceArray._owning(device, device.pool.allocate(value.nbytes), value.shape, dtype)
    made[...] = value
    return made


def is_foreign_array(value: Any) -> bool:
    """Whether it is another library's array, which can pass by DLPack."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray | DeviceArray)


def adopt(value: Any) -> NDArray[Any] | DeviceArray:
    """Another library's array, without a copy."""
    kind, number = map(int, value.__dlpack_device__())
    if kind in dlpack.ON_HOST:
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError):  # NumPy's DLPack has no bfloat16.
            return dlpack.Borrowed(value.__dlpack__()).on_host()
    device = open_for({"family": "gpu", "api": "cuda"}) if kind == dlpack.CUDA else None
    if device is None or device.dlpack != (kind, number):
        raise BufferError("only arrays on the host or on the first CUDA device can pass by DLPack")
    lent = dlpack.Borrowed(value.__dlpack__(stream=dlpack.LEGACY_STREAM))
    if not lent.is_dense:
        raise BufferError("an array on a CUDA device must be contiguous, in C order")
    found = DeviceArray._borrowing(device, lent.address, lent.shape, lent.dtype, lent)
    # The library may reuse the memory once it has it back, so queued kernels finish first.
    weakref.finalize(found, _wait_for, device, lent).atexit = False
    return found


def as_array(value: Any) -> NDArray[Any] | DeviceArray:
    if is_foreign_array(value):
        return adopt(value)
    if isinstance(value, np.ma.MaskedArray | np.matrix):
        raise TypeError(
            f"a {type(value).__name__} would lose its meaning on a device: "
            "convert it with `np.asarray`, or with `filled` if it has a mask"
        )
    return value if isinstance(value, DeviceArray) else np.asarray(value)


def to_device(value: Any, device: Device) -> DeviceArray:
    found = as_array(value)
    return (
        found
        if isinstance(found, DeviceArray) and found._device is device
        else _filled(device, found)
    )
