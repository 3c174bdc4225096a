"""Masked loads and stores, each in the cheapest form that its addresses allow."""

from __future__ import annotations

from collections.abc import Hashable

from mlir import ir

from loopgrad.ir import generic
from loopgrad.targets.common.views import Array
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.accesses import Accesses
from loopgrad.targets.cpu.lowering.lanes import (
    Group,
    Item,
    Items,
    Linear,
    Mask,
    Replicated,
    uniform,
)
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.spmd.lowering.places import Place
from loopgrad.targets.cpu.spmd.lowering.rows import ShortRows, is_in_short_rows
from loopgrad.targets.cpu.spmd.lowering.sums import SharedSums
from loopgrad.targets.cpu.spmd.lowering.tiles import Tile

_CACHE_LINE = 64


class Memory:
    """`entry` is in front of the loop. Unless it is `speculative`, each mask has a lane."""

    def __init__(
        self,
        items: Items,
        library: Library,
        width: int,
        entry: ir.InsertionPoint,
        *,
        speculative: bool = False,
    ) -> None:
        self._b, self._items, self._library, self.width = items.b, items, library, width
        self._entry, self._is_speculative = entry, speculative
        self._accesses = Accesses(items, library.hardware.has_fast_masked_stores)
        self._rows = ShortRows(items, library, width)
        self._tiles: dict[Hashable, Tile] = {}
        self.sums = SharedSums(items, width, entry)

    def _flat(self, place: Place) -> tuple[Array, Item]:
        """The memory as one row, and each lane's position in it."""
        b, items, width, offset = self._b, self._items, self.width, place.offset
        array = Array(place.pointer, (), [1], place.element)
        if not place.buffer.is_per_lane:
            return array, offset.vector(items, width) if offset.per_lane is None else offset.linear
        if offset.per_lane is not None:
            return array, Linear(per_lane=1).plus(offset.linear, width)
        rows = b.arith("muli", offset.vector(items, width), width)
        return array, b.arith("addi", rows, items.lane_numbers(width))

    def _read(self, place: Place, mask: ir.Value | None) -> Item:
        (array, position), group = self._flat(place), Group([mask and Mask(mask)], self.width)
        found: Replicated = self._accesses.load(array, [uniform(position)], [group])
        return found.at({group: 0})

    def _write(self, value: Item, place: Place, mask: ir.Value | None) -> None:
        (array, position), group = self._flat(place), Group([mask and Mask(mask)], self.width)
        self._accesses.store(value, array, [position], {group: 0})

    def flush(self) -> None:
        """Make the writes that wait to be merged with others. None may wait beyond its block."""
        self._rows.flush()
        self.sums.flush()

    # Loads.

    def load(self, place: Place, mask: ir.Value, whole: Place | None = None) -> Item:
        """`whole` is the buffer, if the loop does not write it."""
        buffer = place.buffer
        if buffer.is_per_lane and not buffer.keeps_errors:
            return self._read(place, None if place.offset.per_lane == 0 else mask)
        if buffer.combiner:  # The store that ends this update combines with what is in memory.
            return self.sums.neutral(place)
        if whole is None:  # Any buffer that is written may be another view of this one.
            self._rows.flush(sums=False)
        if is_in_short_rows(place):
            return self._rows.load(place, mask, whole and whole.size(self._items))
        if whole and not self._is_speculative and (found := self._rows.gather(place, mask)):
            return found
        return self._read(place, mask)

    def prefetch_next_group(self, place: Place) -> None:
        first, line = place.first_address(self._items), _CACHE_LINE // place.element.itemsize
        for offset in range(self.width, 2 * self.width, line):
            pointers.prefetch(self._b, pointers.advance(self._b, first, offset, place.element))

    def load_by_tiles(self, place: Place, whole: Place, columns: int) -> ir.Value:
        """An element of each lane's long row. `whole` is the buffer, which does not change."""
        b, items, (linear, step) = self._b, self._items, place.offset[:2]
        key = place.pointer, linear.terms, linear.per_lane, step, columns
        if key not in self._tiles:
            with b.at(self._entry):
                self._tiles[key] = Tile(b, self._library, place.element, self.width)
        distance = b.index.add(linear.per_lane, 0 if step is None else step)
        start = items.index(linear._replace(per_lane=0))
        return self._tiles[key].read(place.pointer, whole.size(items), start, distance, columns)

    # Stores.

    def store(self, item: Item, place: Place, mask: ir.Value, *, is_converged: bool) -> None:
        """If the lanes have converged, those outside the mask have no iteration to run."""
        b, buffer = self._b, place.buffer
        value = self._items.value(item, self.width)
        if buffer.is_replicated and buffer.keeps_errors:
            self.sums.add_to_replica(value, place, mask)
        elif buffer.is_per_lane and place.offset.per_lane == 0:
            if buffer.is_replicated or not is_converged:  # LLVM keeps this form in registers.
                value = b.select(mask, value, self._items.value(self._read(place, None)))
            self._write(value, place, None)
        elif buffer.is_per_lane:
            self._write(value, place, mask)
        elif is_in_short_rows(place):
            self._rows.store(value, place, mask)
        elif buffer.combiner:
            self._update(buffer.combiner, value, place, mask)
        else:
            self._rows.flush(buffer)
            self._write(value, place, mask)

    def _update(self, kind: str, terms: ir.Value, place: Place, mask: ir.Value) -> None:
        if place.offset.per_lane not in (1, -1):
            return self.sums.update(terms, place, mask)
        old = self._items.value(self._read(place, mask))
        self._write(generic.combine(self._b, kind, old, terms), place, mask)
