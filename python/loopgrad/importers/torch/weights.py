"""Keeping what is made from a weight, for users who ask for that with the option `pack`.

PyTorch cannot tell of every write: its version counter misses those through `.data`, NumPy or
DLPack, and a fused optimizer's. A sample of the elements catches most of these, and the option is
a promise about the rest.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any, NamedTuple

import torch

from loopgrad.importers.torch import tensors
from loopgrad.runtime.frozen import Frozen

_SAMPLES = 64


class _Entry(NamedTuple):
    address: int
    version: int
    sample: bytes
    array: Frozen


# For each storage, by the part of it that a weight is. An entry does not keep its storage alive.
_entries: weakref.WeakKeyDictionary[Any, dict[tuple[object, ...], _Entry]]
_entries = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def _sample(array: Frozen) -> bytes:
    # An odd step does not stay in one column of the usual matrices.
    return array.flat[:: array.size // _SAMPLES | 1].tobytes()


def frozen(tensor: torch.Tensor) -> Frozen:
    """A dense CPU tensor's content, as the same object until it is seen to have changed."""
    address, version = tensor.const_data_ptr(), 0 if tensor.is_inference() else tensor._version
    part = tensor.storage_offset(), tensor.shape, tensor.dtype
    with _lock:
        parts = _entries.setdefault(tensor.untyped_storage(), {})
        entry = parts.get(part)
        if (
            entry is None
            or (entry.address, entry.version) != (address, version)
            or entry.sample != _sample(entry.array)
        ):
            array = tensors.borrow(tensor).view(Frozen)
            entry = parts[part] = _Entry(address, version, _sample(array), array)
        return entry.array
