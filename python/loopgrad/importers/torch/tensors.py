"""Tensors as arrays and back, without copies."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from loopgrad.importers.graph import ELEMENTS

DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, element.name): element.numpy for element in ELEMENTS
}


class _Memory:
    """A tensor's memory, for NumPy. Unlike `Tensor.numpy`, it leaves the storage as it is."""

    def __init__(self, tensor: torch.Tensor, owner: object) -> None:
        size = tensor.element_size()
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{size}",
            "shape": tuple(tensor.shape),
            "strides": tuple(n * size for n in tensor.stride()),
            "data": (tensor.const_data_ptr(), True),
        }


def addresses(tensor: torch.Tensor) -> NDArray[Any]:
    """Where the elements of a tensor of any type and device are. It must not be read."""
    return np.asarray(_Memory(tensor, tensor))


def borrow(tensor: torch.Tensor, owner: object = None) -> NDArray[Any]:
    """A read-only view of a CPU tensor. It keeps only `owner` alive."""
    dtype = DTYPES[tensor.dtype]
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), dtype)
    if not tensor.untyped_storage().nbytes():
        raise RuntimeError(f"the storage of a tensor of shape {list(tensor.shape)} has been freed")
    return np.asarray(_Memory(tensor, owner)).view(dtype)


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """It is a copy only if the numbers are not in the host's memory as they are."""
    if not tensor.is_cpu or tensor.is_neg() or tensor._is_zerotensor():
        tensor = tensor.detach().to("cpu", copy=True)
    return borrow(tensor, tensor)


def from_array(array: Any) -> torch.Tensor:
    found = np.asarray(array)
    if found.dtype == DTYPES[torch.bfloat16]:
        return torch.from_numpy(found.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(found)
