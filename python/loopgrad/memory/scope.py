"""The state of one block while it is bufferized: what is live, and which buffers it may write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from mlir import ir

from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import is_tensor
from loopgrad.memory import buffers
from loopgrad.memory.buffers import Allocator, Buffer, View


class Scope:
    """A block owns the buffers that it allocates or is handed. All others it may only read."""

    def __init__(
        self, b: Builder, allocator: Allocator, block: ir.Block, outer: Scope | None = None
    ) -> None:
        self.b, self.allocator, self.outer = b, allocator, outer
        self.code = walk.ops(block)
        self.position = -1
        self._all_reads: walk.Reads = outer._all_reads if outer else walk.Reads()
        self.reads = [
            [] if op.name == "tensor.dim" else [x for x in self._all_reads[op] if is_tensor(x)]
            for op in self.code
        ]
        self.readers: dict[ir.Value, list[int]] = defaultdict(list)
        """The position of each use of a tensor."""
        for position, values in enumerate(self.reads):
            for value in values:
                self.readers[value].append(position)
        self.views: dict[ir.Value, View] = {}
        self.aliases: dict[Buffer, dict[ir.Value, None]] = {}
        """For each owned buffer, the tensors that are views of it. Some may be dead."""
        self.pinned: set[Buffer] = set()
        """Owned buffers that the block around this one releases."""
        self._in_fixed: dict[ir.Value, None] = {}
        """The tensors in fixed buffers. Some may be dead, or have moved."""
        self._touched: dict[Buffer | None, None] = {}

    def advance(self) -> ir.Operation:
        self.release_unused()
        self.position += 1
        self._touched = {self.view(value).buffer: None for value in self.reads[self.position]}
        return self.code[self.position]

    def find(self, value: ir.Value) -> View | None:
        found = self.views.get(value)
        return self.outer.find(value) if found is None and self.outer else found

    def view(self, value: ir.Value) -> View:
        found = self.find(value)
        assert found is not None, "a tensor is placed before it is used"
        return found

    def own(self, view: View, *, pinned: bool = False) -> View:
        assert view.buffer is not None
        if view.is_fixed:
            return view
        self.aliases.setdefault(view.buffer, {})
        self._touched[view.buffer] = None
        if pinned:
            self.pinned.add(view.buffer)
        return view

    def disown(self, buffer: Buffer | None) -> None:
        assert buffer is not None
        del self.aliases[buffer]

    def bind(self, value: ir.Value, view: View) -> None:
        if value in self.views:
            self._touched[self.views[value].buffer] = None
        self.views[value] = view
        if view.buffer in self.aliases:
            self.aliases[view.buffer][value] = None
        elif view.is_fixed:
            self._in_fixed[value] = None

    def later_readers(self, value: ir.Value) -> list[int]:
        return [position for position in self.readers.get(value, ()) if position > self.position]

    def is_live(self, value: ir.Value) -> bool:
        """Whether a tensor is read after the current operation."""
        return value in self.readers and self.readers[value][-1] > self.position

    def live_aliases(self, buffer: Buffer) -> list[ir.Value]:
        """The tensors in an owned buffer that are read after the current operation."""
        found = [
            x for x in self.aliases[buffer] if self.is_live(x) and self.views[x].buffer is buffer
        ]
        self.aliases[buffer] = dict.fromkeys(found)
        return found

    def allocate(self, like: View, *, on_heap: bool = False) -> View:
        return self.own(self.allocator.new(like.extents, like.element, on_heap=on_heap))

    def duplicate(self, view: View, *, on_heap: bool = False) -> View:
        made = self.allocate(view, on_heap=on_heap)
        buffers.copy(self.b, view, made)
        return made

    def try_evict(self, part: View, size: int, ignored: Iterable[ir.Value] = ()) -> bool:
        """Make part of a buffer writable, by copying out the live tensors that overlap it.

        Returns False, and does nothing, if the buffer is not owned or if those tensors hold `size`
        elements or more. So a write to a large array copies its small views, and not the array.
        """
        if part.buffer not in self.aliases:
            return False
        assert part.buffer is not None
        others = [
            value
            for value in self.live_aliases(part.buffer)
            if value not in ignored and buffers.overlap(self.b, self.views[value], part)
        ]
        # A view of run-time size is taken to be large, but a slice is smaller than its array.
        views = [self.views[value] for value in others]
        sizes = (x.size if x.is_whole else min(x.size, size - 1) for x in views)
        if others and sum(sizes) >= size:
            return False
        for value in others:
            self.bind(value, self.duplicate(self.views[value]))
        return True

    def evict(
        self, part: View, *, also: Iterable[ir.Value] = (), ignored: Iterable[ir.Value] = ()
    ) -> None:
        """Make part of a fixed buffer writable. Unlike `try_evict`, this cannot fail.

        It copies out the overlapping tensors that are live or in `also`, unless they are `ignored`.
        """
        self._in_fixed = {x: None for x in self._in_fixed if self.is_live(x)}
        for value in dict.fromkeys([*self._in_fixed, *also]):
            if value not in ignored and buffers.overlap(self.b, self.view(value), part):
                self.bind(value, self.duplicate(self.view(value)))

    def release_unused(self) -> None:
        touched, self._touched = self._touched, {}
        for buffer in touched:
            if (
                buffer in self.aliases
                and buffer not in self.pinned
                and not self.live_aliases(buffer)
            ):
                self.disown(buffer)
                self.allocator.release(buffer)
