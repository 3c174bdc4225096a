"""Stopping a compile before the process's address space runs out, as under `ulimit -v`.

MLIR and LLVM abort when an allocation fails, and cannot be unwound. So each step that calls them
first makes sure of more room than it will need, and raises MemoryError if there is none.
"""

from __future__ import annotations

import mmap
import resource

from mlir import ir

from loopgrad.ir import _compiler
from loopgrad.runtime import _native

OPERATIONS_BETWEEN_CHECKS = 1024
"""How many operations may be built between two calls of `require()`."""

_MINIMUM = 32 << 20
_BYTES_PER_OPERATION = 16 << 10  # LLVM, which needs the most, takes about a quarter of this.
_COPIES_OF_A_CONSTANT = 16  # As attributes, hexadecimal text, LLVM's data and object code.
_FOR_THREADS = 1 << 30  # Each reserves a stack and a heap of its own, and they compile at once.


def _is_limited() -> bool:
    limits = resource.RLIMIT_AS, resource.RLIMIT_DATA
    return any(resource.getrlimit(each)[0] != resource.RLIM_INFINITY for each in limits)


def _can_map(size: int) -> bool:
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True


def _bytes_for(op: ir.Operation | None) -> int:
    blocks = [block for region in op.regions for block in region.blocks] if op is not None else []
    return _MINIMUM + _BYTES_PER_OPERATION * sum(map(_compiler.count_operations, blocks))


def _require(size: int) -> None:
    if _can_map(size):
        return
    _native.release_kept()
    if not _can_map(size):
        raise MemoryError(
            f"compiling needs {size >> 20} MiB of free address space; free some memory, or raise "
            "the process's limit (ulimit -v or -d)"
        )


def require(op: ir.Operation | None = None) -> None:
    """Make sure of room for a small step, or for transforming or compiling all of `op`."""
    if _is_limited():
        _require(_bytes_for(op))


def require_for_constant(size: int) -> None:
    """Make sure of room to take an array of `size` bytes through all stages."""
    if _is_limited():
        _require(_MINIMUM + _COPIES_OF_A_CONSTANT * size)


def allows_threads(op: ir.Operation) -> bool:
    """Whether there is room to compile `op` on a thread of its own."""
    return not _is_limited() or _can_map(_FOR_THREADS + _bytes_for(op))
