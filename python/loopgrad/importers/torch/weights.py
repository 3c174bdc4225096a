"""Telling whether a weight has changed, without reading it.

A tensor's version does not count writes through `.data`. So a weight is taken as frozen only if one
of two marks, which any write removes, can be set on its memory. Others are read in each call.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from loopgrad.importers.torch import tensors
from loopgrad.runtime.frozen import Frozen

# The top byte of an entry in Linux's page map, for a page that is the file's or is not loaded.
_FROM_FILE = bytes(range(0xA0, 0xC0))
_UNWRITTEN = _FROM_FILE + bytes(range(0x20))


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


def _is_in_watched_file(start: int, size: int) -> bool:
    try:
        ctypes.string_at(start, 1)  # A kernel that reports pages at all now has this one.
        if _page_flags(start, 1) < _FROM_FILE[:1]:
            return False
        lines = Path("/proc/self/maps").read_bytes().splitlines()
    except OSError:
        return False
    for span, rights, _, _, inode, *_ in map(bytes.split, lines):
        low, high = (int(x, 16) for x in span.split(b"-"))
        if low <= start < high:
            return rights.endswith(b"p") and inode != b"0" and start + size <= high
    return False


@functools.cache
def _page_map(process: int) -> int:
    """A child of a fork needs its own."""
    return os.open("/proc/self/pagemap", os.O_RDONLY)


def _page_flags(start: int, size: int) -> bytes:
    first, last = start // mmap.PAGESIZE, (start + size - 1) // mmap.PAGESIZE
    return os.pread(_page_map(os.getpid()), 8 * (last + 1 - first), 8 * first)[7::8]


def _is_as_in_its_file(tensor: torch.Tensor) -> bool:
    """Weights from safetensors are a private mapping, in which a written page leaves the file."""
    flags = _page_flags(tensor.const_data_ptr(), tensor.nbytes)
    is_whole = len(flags) * mmap.PAGESIZE >= tensor.nbytes
    return is_whole and not flags.translate(None, _UNWRITTEN)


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
    is_mapped = _is_in_watched_file(address, tensor.untyped_storage().nbytes())
    return _Watch(address, _is_as_in_its_file if is_mapped else None)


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
