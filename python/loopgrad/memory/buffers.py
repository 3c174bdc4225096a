"""Buffers, views of them, and how they are allocated, copied and freed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir import affine, memref, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, static
from loopgrad.ir.sched import kernel
from loopgrad.ir.types import TypeInfo, element_of, info

SMALL_BYTES = 1024
"""An array of at most this size lives on the stack, from where LLVM can take it into registers."""
_STACK_ARRAYS = 128  # The stack has room for this many of the largest.
# A copy of this size is a kernel, so that threads share it as they share the kernels around it.
_SHARED_COPY_BYTES = 128 << 10


@dataclass(eq=False)
class Buffer:
    memory: ir.Value
    on_heap: bool
    is_fixed: bool = False
    """No block owns such a buffer, since only the versions of one array may be written there."""
    is_argument: bool = False
    """It is fixed, and in the caller's memory, so that writes need a journal."""


@dataclass(frozen=True, eq=False)
class View:
    """Where a tensor's elements are. A tensor with no content yet has no buffer."""

    extents: Sequence[Index]
    element: DType
    buffer: Buffer | None = None
    memory: ir.Value = None
    base: ir.Value = None
    window: tensor.Window | None = None
    """The part of `base`, a memref of the whole buffer, that holds it. None stands for all."""
    exact: bool = True
    """Whether it covers all of `window` in the same order, and not just some of it."""

    @property
    def is_whole(self) -> bool:
        return self.buffer is not None and self.window is None

    @property
    def is_contiguous(self) -> bool:
        """Whether it is a whole buffer in C order. An argument may have other strides."""
        return self.is_whole and isinstance(self.memory.type.layout, ir.AffineMapAttr)

    @property
    def is_fixed(self) -> bool:
        return self.buffer is not None and self.buffer.is_fixed

    @property
    def size(self) -> int:
        """The number of elements, taking a dynamic extent to be large."""
        return TypeInfo("tensor", self.element, static(self.extents)).size(unknown=1 << 10)


def whole_view(buffer: Buffer, extents: Sequence[Index], memory: ir.Value = None) -> View:
    memory = buffer.memory if memory is None else memory
    return View(extents, element_of(memory), buffer, memory, memory)


def slice_of(b: Builder, view: View, window: tensor.Window) -> View:
    extents = tensor.window_extents(window)
    if view.buffer is None:
        return View(extents, view.element)
    memory = memref.subview(b, view.memory, window)
    outer = window if view.is_whole else view.window
    return View(extents, view.element, view.buffer, memory, view.base, outer, view.is_whole)


def overlap(b: Builder, one: View, other: View) -> bool:
    """Whether two views may share an element."""
    if one.buffer is None or one.buffer is not other.buffer:
        return False
    if one.window is None or other.window is None or one.base != other.base:
        return True
    return not tensor.disjoint(b, one.window, other.window)


def coincide(b: Builder, one: View, other: View) -> bool:
    """Whether two views are certainly the same elements, in the same order."""
    if one.buffer is None or one.buffer is not other.buffer:
        return False
    if one.memory is not None and other.memory is not None and one.memory == other.memory:
        return True
    if one.window is None or other.window is None or one.base != other.base:
        return False
    return one.exact and other.exact and tensor.same_window(b, one.window, other.window)


def copy(b: Builder, source: View, target: View) -> None:
    if source.buffer is None or coincide(b, source, target) or 0 in static(target.extents):
        return
    described = info(target.memory)
    is_large = described.is_static and described.bytes() >= _SHARED_COPY_BYTES
    if memref.is_dense(source.memory.type) and memref.is_dense(target.memory.type) and not is_large:
        b.op("memref.copy", [source.memory, target.memory])
    else:
        own = affine.identity(len(target.extents))
        kernel.copy(b, target.extents, (source.memory, own), (target.memory, own))


class Allocator:
    """Allocates the buffers of one function. A released stack buffer is reused."""

    def __init__(self, b: Builder, small_bytes: int) -> None:
        self._b, self._small_bytes = b, small_bytes
        self._spare: dict[ir.Type, list[Buffer]] = defaultdict(list)
        self._stack_bytes = 0
        self._home: ir.Block | None = None

    @contextmanager
    def private_to(self, block: ir.Block) -> Iterator[None]:
        """Put stack buffers in a loop's body, and share none of them with the code outside it."""
        saved = self._home, self._spare
        self._home, self._spare = block, defaultdict(list)
        try:
            yield
        finally:
            self._home, self._spare = saved

    def is_small(self, described: TypeInfo) -> bool:
        return described.is_static and described.bytes() <= self._small_bytes

    def new(self, extents: Sequence[Index], element: DType, *, on_heap: bool = False) -> View:
        b, type_ = self._b, memref.dense_type(static(extents), element)
        described = TypeInfo("memref", element, static(extents))
        if self.is_small(described) and not on_heap:
            if self._spare[type_]:
                return whole_view(self._spare[type_].pop(), extents)
            if self._stack_bytes < _STACK_ARRAYS * self._small_bytes:
                self._stack_bytes += max(64, described.bytes())
                home = self._home and ir.InsertionPoint.at_block_begin(self._home)
                with b.prologue() if home is None else b.at(home):
                    memory = memref.allocate(b, "memref.alloca", extents, element)
                return whole_view(Buffer(memory, on_heap=False), extents)
        memory = memref.allocate(b, "memref.alloc", extents, element)
        return whole_view(Buffer(memory, on_heap=True), extents)

    def release(self, buffer: Buffer) -> None:
        if buffer.on_heap:
            self._b.op("memref.dealloc", [buffer.memory])
        else:
            self._spare[buffer.memory.type].append(buffer)
