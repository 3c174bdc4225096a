"""Working on a private copy of the row that each iteration alone uses in a shared array."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.ir.index import ceil_div
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.lanes import Item, Items, Linear
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.spmd.analysis.divergence import Buffer
from loopgrad.targets.cpu.spmd.analysis.patterns import MAX_INTERLEAVED
from loopgrad.targets.cpu.spmd.lowering import masks, tiles
from loopgrad.targets.cpu.spmd.lowering.memory import Memory
from loopgrad.targets.cpu.spmd.lowering.places import Place


def room_for(buffer: Buffer, width: int) -> int:
    """The elements of each lane's copy. A long row is transposed in whole blocks."""
    length = buffer.row_length
    return length if length <= MAX_INTERLEAVED else ceil_div(length, width) * width


class OwnRows:
    """The rows of one group of iterations. `copy` is the whole array as those see it."""

    def __init__(
        self, items: Items, library: Library, memory: Memory, shared: Place, pointer: ir.Value
    ) -> None:
        self._items, self._library, self._memory = items, library, memory
        self._width, self._length = memory.width, shared.buffer.row_length
        leading = len(shared.buffer.row)
        self.copy = shared._replace(
            pointer=pointer, strides=[0] * leading + [*shared.strides[leading:]]
        )
        self._shared = shared._replace(buffer=Buffer(shared.buffer.value))

    def _own(self, column: int) -> ir.Value:
        b, copy = self._items.b, self.copy
        return pointers.advance(b, copy.pointer, column * self._width, copy.element)

    def _column(self, column: int) -> Place:
        return self._rows.shifted(self._items, column, self._width)

    def read(self, indices: Sequence[Item], mask: ir.Value) -> None:
        """An iteration may skip its row, so the row need not exist."""
        b, items, width, shared = self._items.b, self._items, self._width, self._shared
        for index, extent in zip(indices, shared.extents, strict=False):
            limit = Linear(offset=extent) if isinstance(extent, int) else extent
            is_inside = b.compare("ult", items.value(index, width), items.value(limit, width))
            mask = masks.within(b, mask, is_inside)
        padded = [*indices, *[0] * (len(shared.strides) - len(indices))]
        self._rows, self._mask = shared.at(items, padded, width), mask
        if self._length > MAX_INTERLEAVED:
            return self._transpose(tiles.read_rows)
        for column in range(self._length):
            found = self._memory.load(self._column(column), mask)
            pointers.store(b, items.value(found, width), self._own(column))

    def write(self) -> None:
        if self._length > MAX_INTERLEAVED:
            return self._transpose(tiles.write_rows)
        for column in range(self._length):
            value = pointers.load(self._items.b, self._own(column), self.copy.element, self._width)
            self._memory.store(value, self._column(column), self._mask, is_converged=True)

    def _transpose(self, way: tiles.Way) -> None:
        b, rows, hardware = self._items.b, self._rows, self._library.hardware
        numbers = map(b.index.value, (rows.offset.linear.per_lane, self._length))
        given = [self.copy.pointer, rows.first_address(self._items), self._mask, *numbers]
        name = f"lanes.{way.__name__}.{rows.element}.x{self._width}"
        body = functools.partial(way, hardware, rows.element)
        self._library.call(b, name, given, body, ("noinline",))
