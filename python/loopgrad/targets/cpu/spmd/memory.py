"""Masked loads and stores, each in the cheapest form that its addresses allow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.ir import control, generic, memref, walk
from loopgrad.ir.types import info, vector_type
from loopgrad.targets.common.views import Array
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.accesses import Accesses, shuffle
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
from loopgrad.targets.cpu.spmd import masks
from loopgrad.targets.cpu.spmd.divergence import Buffer
from loopgrad.targets.cpu.spmd.patterns import MAX_INTERLEAVED, is_per_lane
from loopgrad.targets.cpu.spmd.places import Offset, Place
from loopgrad.targets.cpu.spmd.sums import SharedSums
from loopgrad.targets.cpu.spmd.tiles import Tile


@dataclass
class _Rows:
    """Writes to short rows, one row for each lane, that wait for the other columns."""

    place: Place
    start: Linear
    mask: ir.Value
    columns: dict[int, ir.Value] = field(default_factory=dict)


def _holds_rows(buffer: Buffer, start: Linear) -> bool:
    """Whether the `per_lane` elements from each lane's start are all inside a buffer or outside."""
    length, size = start.per_lane, 1
    for extent in reversed(info(buffer.value).shape):
        if extent is None:
            break
        size *= extent
    is_even = all(factor % length == 0 for _, factor in start.terms)
    return is_even and size % length == 0 and memref.is_dense(buffer.value.type)


class Memory:
    """`entry` is in front of the loop."""

    def __init__(
        self, items: Items, library: Library, width: int, entry: ir.InsertionPoint
    ) -> None:
        self._b, self._items, self._library, self._width = items.b, items, library, width
        self._entry = entry
        self._accesses = Accesses(items, library.hardware.has_fast_masked_stores)
        self._waiting: dict[Hashable, _Rows] = {}
        self._tiles: dict[Hashable, Tile] = {}
        self.sums = SharedSums(items, width, entry)

    def _flat(self, place: Place) -> tuple[Array, Item]:
        """The memory as one row, and each lane's position in it."""
        b, items, width, offset = self._b, self._items, self._width, place.offset
        array = Array(place.pointer, (), [1], place.element)
        if not is_per_lane(place.buffer):
            return array, offset.vector(items, width) if offset.per_lane is None else offset.linear
        if offset.per_lane is not None:
            return array, Linear(per_lane=1).plus(offset.linear, width)
        rows = b.arith("muli", offset.vector(items, width), width)
        return array, b.arith("addi", rows, items.lane_numbers(width))

    def _read(self, place: Place, mask: ir.Value | None) -> Item:
        (array, position), group = self._flat(place), Group([mask and Mask(mask)], self._width)
        found: Replicated = self._accesses.load(array, [uniform(position)], [group])
        return found.at({group: 0})

    def _write(self, value: Item, place: Place, mask: ir.Value | None) -> None:
        (array, position), group = self._flat(place), Group([mask and Mask(mask)], self._width)
        self._accesses.store(value, array, [position], {group: 0})

    # Short rows.

    def _row_start(self, place: Place) -> tuple[Linear, int] | None:
        """Where each lane's row starts, and the column, if the lanes are a few elements apart."""
        length, linear = place.offset.per_lane, place.offset.linear
        if length is None or not 1 < length <= MAX_INTERLEAVED:
            return None
        column = linear.offset % length
        return linear._replace(offset=linear.offset - column), column

    def _spread(self, mask: ir.Value, length: int, columns: Sequence[int]) -> ir.Value:
        """The mask of some columns in the active lanes' rows."""
        b, width = self._b, self._width
        picks = [k // length if k % length in columns else width for k in range(width * length)]
        return self._items.once(
            ("spread", mask, length, *columns), lambda: shuffle(b, mask, b.like(False, mask), picks)
        )

    def _load_rows(self, place: Place, start: Linear, mask: ir.Value) -> ir.Value:
        address = place._replace(offset=Offset(start)).first_address(self._items)
        return pointers.load(self._b, address, place.element, info(mask).size(), mask)

    def _load_column(
        self, place: Place, start: Linear, column: int, mask: ir.Value, *, is_constant: bool
    ) -> ir.Value:
        length = start.per_lane
        if is_constant and _holds_rows(place.buffer, start):
            wide = self._spread(mask, length, range(length))
            key = "rows", place.pointer, start, wide
            rows = self._items.once(key, lambda: self._load_rows(place, start, wide))
        else:
            rows = self._load_rows(place, start, self._spread(mask, length, [column]))
        return shuffle(self._b, rows, rows, range(column, length * self._width, length))

    def _store_rows(self, rows: _Rows) -> None:
        b, width, length, place = self._b, self._width, rows.start.per_lane, rows.place
        blank = b.constant(0, vector_type(width, place.element))
        columns = [rows.columns.get(k, blank) for k in range(MAX_INTERLEAVED)]
        low, high = (shuffle(b, columns[k], columns[k + 1], range(2 * width)) for k in (0, 2))
        order = [k % length * width + k // length for k in range(width * length)]
        value, mask = shuffle(b, low, high, order), self._spread(rows.mask, length, [*rows.columns])
        if kind := place.buffer.combiner:
            value = generic.combine(b, kind, self._load_rows(place, rows.start, mask), value)
        pointers.store(
            b, value, place._replace(offset=Offset(rows.start)).first_address(self._items), mask
        )

    def _defer(
        self, value: ir.Value, place: Place, start: Linear, column: int, mask: ir.Value
    ) -> None:
        key, kind = (place.pointer, start, mask), place.buffer.combiner
        if key not in self._waiting and not kind:
            self.flush(place.buffer)
        columns = self._waiting.setdefault(key, _Rows(place, start, mask)).columns
        if kind and column in columns:
            value = generic.combine(self._b, kind, columns[column], value)
        columns[column] = value

    def flush(self, buffer: Buffer | None = None) -> None:
        """Make the writes that wait, to one buffer or to all. None may wait beyond its block."""
        for key, rows in list(self._waiting.items()):
            if buffer in (None, rows.place.buffer):
                self._store_rows(self._waiting.pop(key))
        if buffer is None:
            self.sums.flush()

    # Loads.

    def load(self, place: Place, mask: ir.Value, *, is_constant: bool = False) -> Item:
        buffer = place.buffer
        if is_per_lane(buffer):
            return self._read(place, None if place.offset.per_lane == 0 else mask)
        if buffer.combiner:  # The store that ends this update combines with what is in memory.
            return self.sums.neutral(place)
        if not is_constant:  # Any buffer that is written may be another view of this one.
            for rows in list(self._waiting.values()):
                if not rows.place.buffer.combiner:
                    self.flush(rows.place.buffer)
        if (row := self._row_start(place)) is not None:
            return self._load_column(place, *row, mask, is_constant=is_constant)
        return self._read(place, mask)

    def load_by_tiles(self, place: Place, whole: Place, columns: int) -> ir.Value:
        """An element of each lane's long row. `whole` is the buffer, which does not change."""
        b, items, (linear, step, _) = self._b, self._items, place.offset
        key = place.pointer, linear.terms, linear.per_lane, step, columns
        if key not in self._tiles:
            with b.at(self._entry):
                self._tiles[key] = Tile(b, self._library, place.element, self._width)
        size = b.index.product(n if isinstance(n, int) else items.value(n) for n in whole.extents)
        distance = b.index.add(linear.per_lane, 0 if step is None else step)
        start = items.index(linear._replace(per_lane=0))
        return self._tiles[key].read(place.pointer, size, start, distance, columns)

    # Stores.

    def store(self, item: Item, place: Place, mask: ir.Value, *, is_converged: bool) -> None:
        """If the lanes have converged, those outside the mask have no iteration to run."""
        b, buffer = self._b, place.buffer
        value = self._items.value(item, self._width)
        if is_per_lane(buffer) and place.offset.per_lane == 0:
            if not (is_converged and buffer.is_private):  # LLVM keeps this form in registers.
                value = b.select(mask, value, self._items.value(self._read(place, None)))
            self._write(value, place, None)
        elif is_per_lane(buffer):
            self._write(value, place, mask)
        elif (row := self._row_start(place)) is not None:
            self._defer(value, place, *row, mask)
        elif buffer.combiner:
            self._update(buffer.combiner, value, place, mask)
        else:
            self.flush(buffer)
            self._write(value, place, mask)

    def _update(self, kind: str, terms: ir.Value, place: Place, mask: ir.Value) -> None:
        if place.offset.per_lane not in (1, -1):
            return self.sums.update(terms, place, mask)
        old = self._items.value(self._read(place, mask))
        self._write(generic.combine(self._b, kind, old, terms), place, mask)

    # Addresses that are mostly consecutive.

    def speculating(
        self, place: Place, mask: ir.Value, access: Callable[[Place], list[ir.Value]]
    ) -> list[ir.Value]:
        """An access at irregular offsets, with a shortcut for when they turn out consecutive."""
        b, items, width = self._b, self._items, self._width
        offsets = place.offset.vector(items, width)
        first = masks.lane_of(b, offsets, b.index.value(0))
        linear = Linear(((first, 1),), 0, 1)
        strays = masks.within(b, mask, b.compare("ne", offsets, items.value(linear, width)))
        self.flush()
        blocks = b.block(), b.block()
        for block, offset in zip(blocks, (Offset(rest=offsets), Offset(linear)), strict=True):
            with items.inside(block):
                found = access(place._replace(offset=offset))
                self.flush()
                b.op("scf.yield", found)
        return walk.results(control.if_op(b, masks.rarely(b, masks.any_of(b, strays)), *blocks))
