"""Telling whether a weight has changed, without reading it.

A tensor's version does not count writes through `.data`. So a weight is taken as frozen only if one
of two marks, which any write removes, can be set on its memory. Others are read in each call.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from loopgrad.importers.torch import tensors
from loopgrad.runtime.frozen import Frozen

_PRESENT_FROM_FILE = 0b101  # The top three bits of an entry in Linux's page map.


def _mark_copy_on_write(tensor: torch.Tensor) -> bool:
    """PyTorch keeps this mark until it hands out a pointer for writing. Nothing is copied."""
    if not tensor.untyped_storage().resizable():
        return False  # NumPy, or whoever lent the memory, may have such a pointer already.
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return _is_copy_on_write(tensor)


def _is_copy_on_write(tensor: torch.Tensor) -> bool:
    return bool(torch._C._is_cow_tensor(tensor))


def _is_in_private_file_mapping(tensor: torch.Tensor) -> bool:
    start = tensor.const_data_ptr()
    try:
        lines = Path("/proc/self/maps").read_bytes().splitlines()
    except OSError:
        return False
    for span, rights, _, _, inode, *_ in map(bytes.split, lines):
        low, high = (int(x, 16) for x in span.split(b"-"))
        if low <= start < high:
            return rights.endswith(b"p") and inode != b"0" and start + tensor.nbytes <= high
    return False


def _is_as_in_its_file(tensor: torch.Tensor) -> bool:
    """Weights from safetensors are a private mapping, in which a written page leaves the file."""
    start = tensor.const_data_ptr()
    first, last = start // mmap.PAGESIZE, (start + tensor.nbytes - 1) // mmap.PAGESIZE
    # Reading the first page in tells a kernel that reports nothing from one that reports no writes.
    ctypes.string_at(start, 1)
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as table:
            entries = os.pread(table.fileno(), 8 * (last + 1 - first), 8 * first)
    except OSError:
        return False
    flags = np.frombuffer(entries, np.uint64) >> 61
    is_reported = len(flags) == last + 1 - first and flags[0] != 0
    return bool(is_reported and np.all((flags == 0) | (flags == _PRESENT_FROM_FILE)))


@dataclass
class _Watch:
    """One storage."""

    address: int
    is_intact: Callable[[torch.Tensor], bool] | None
    views: dict[tuple[object, ...], Frozen] = field(default_factory=dict)


_watches: weakref.WeakKeyDictionary[Any, _Watch] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def _start(tensor: torch.Tensor, address: int) -> _Watch:
    if _mark_copy_on_write(tensor):
        return _Watch(address, _is_copy_on_write)
    return _Watch(address, _is_as_in_its_file if _is_in_private_file_mapping(tensor) else None)


def frozen(tensor: torch.Tensor) -> Frozen | None:
    """A dense CPU tensor's content, as the same object for as long as that has not changed."""
    storage, offset = tensor.untyped_storage(), tensor.storage_offset()
    address = tensor.const_data_ptr() - offset * tensor.element_size()
    key = offset, tensor.shape, tensor.dtype
    with _lock:
        watch = _watches.get(storage)
        if watch is None or watch.address != address:
            watch = _start(tensor, address)
        view = watch.views.get(key)
        if watch.is_intact is _is_copy_on_write and not _is_copy_on_write(tensor):
            watch, view = _start(tensor, address), None
        elif watch.is_intact is _is_as_in_its_file and (view is None or view.copies):
            watch = watch if _is_as_in_its_file(tensor) else _Watch(address, None)
        _watches[storage] = watch
        if watch.is_intact is None:
            return None
        if view is None:
            view = watch.views[key] = tensors.borrow(tensor).view(Frozen)
        return view
