"""Keeping what is made from a weight, for users who ask for that with the option `pack`.

PyTorch cannot tell of every write: its version counter misses those through `.data` or
DLPack, and a fused optimizer's. A sample of the elements catches most of these, and the option is
a promise about the rest.
"""

from __future__ import annotations

import threading
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from loopgrad.importers.torch import tensors
from loopgrad.runtime.frozen import freeze

_SAMPLES = 64


class _Entry(NamedTuple):
    version: int
    sample: bytes
    array: NDArray[Any]


class _Storage(NamedTuple):
    address: int
    is_private_file: bool
    entries: dict[tuple[object, ...], _Entry]
    """By the part of the storage that a weight is. They do not keep the storage alive."""


_storages: weakref.WeakKeyDictionary[Any, _Storage] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def _is_in_private_file(address: int) -> bool:
    """As the weights from safetensors are. Only Linux tells."""
    try:
        lines = Path("/proc/self/maps").read_bytes().splitlines()
    except OSError:
        return False
    for span, rights, _, _, inode, *_ in map(bytes.split, lines):
        low, high = (int(x, 16) for x in span.split(b"-"))
        if low <= address < high:
            return rights.endswith(b"p") and inode != b"0"
    return False


def _sample(array: NDArray[Any]) -> bytes:
    # An odd step does not stay in one column of the usual matrices.
    return array.flat[:: array.size // _SAMPLES | 1].tobytes()


def frozen(tensor: torch.Tensor) -> NDArray[Any] | None:
    """A dense CPU tensor's content, as the same object until it is seen to have changed.

    It is None for memory that is known to be shared with NumPy or with another process.
    """
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    address = tensor.const_data_ptr() - offset * tensor.element_size()
    version, is_own = 0 if tensor.is_inference() else tensor._version, storage.resizable()
    with _lock:
        known = _storages.get(storage)
        if known is None or known.address != address:
            is_file = not is_own and _is_in_private_file(address)
            known = _storages[storage] = _Storage(address, is_file, {})
        if not known.is_private_file and (storage.is_shared() or not is_own):
            known.entries.clear()
            return None
        entry = known.entries.get(part := (offset, tensor.shape, tensor.dtype))
        if entry is None or entry.version != version or entry.sample != _sample(entry.array):
            array = freeze(tensors.borrow(tensor))
            entry = known.entries[part] = _Entry(version, _sample(array), array)
        return entry.array
