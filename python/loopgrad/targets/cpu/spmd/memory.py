"""Masked loads and stores, and updates of memory that the lanes share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.dtypes import I64
from loopgrad.ir import control, generic, memref
from loopgrad.ir.types import element_of, info, scalar_type, vector_type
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
from loopgrad.targets.cpu.lowering.pointers import pointer_type
from loopgrad.targets.cpu.spmd import masks
from loopgrad.targets.cpu.spmd.divergence import Buffer
from loopgrad.targets.cpu.spmd.patterns import MAX_INTERLEAVED, is_per_lane
from loopgrad.targets.cpu.spmd.places import Place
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
    """`entry` is in front of the loop, and `finish` must be called behind it."""

    def __init__(
        self, items: Items, library: Library, width: int, entry: ir.InsertionPoint
    ) -> None:
        self._b, self._items, self._library, self._width = items.b, items, library, width
        self._entry = entry
        self._accesses = Accesses(items, library.hardware.has_fast_masked_stores)
        self._waiting: dict[Hashable, _Rows] = {}
        self._tiles: dict[Hashable, Tile] = {}
        self._endings: list[Callable[[], object]] = []

    def _address(self, place: Place, offset: Linear) -> ir.Value:
        start = self._items.index(offset._replace(per_lane=0))
        return pointers.advance(self._b, place.pointer, start, place.element)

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
        address = self._address(place, start)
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
        pointers.store(b, value, self._address(place, rows.start), mask)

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

    # Loads.

    def load(self, place: Place, mask: ir.Value, *, is_constant: bool = False) -> Item:
        b, buffer = self._b, place.buffer
        if is_per_lane(buffer):
            return self._read(place, None if place.offset.per_lane == 0 else mask)
        if buffer.combiner:  # The store that ends this update combines with what is in memory.
            type_ = vector_type(self._width, place.element)
            return b.constant(masks.neutral(buffer.combiner, place.element), type_)
        if not is_constant:
            self.flush()
        if (row := self._row_start(place)) is not None:
            return self._load_column(place, *row, mask, is_constant=is_constant)
        return self._read(place, mask)

    def load_by_tiles(self, place: Place, whole: Place, columns: int) -> ir.Value:
        """An element of each lane's long row. `whole` is the buffer, which does not change."""
        b, items, (linear, step, _) = self._b, self._items, place.offset
        key = place.pointer, linear.terms, linear.per_lane, step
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

    def _combine_at(
        self, kind: str, address: ir.Value, value: ir.Value, mask: ir.Value | None
    ) -> None:
        b = self._b
        old = pointers.load(b, address, element_of(value))
        pointers.store(b, masks.reduce(b, kind, old, value, mask), address)

    def _update(self, kind: str, value: ir.Value, place: Place, mask: ir.Value) -> None:
        b, step = self._b, place.offset.per_lane
        if step == 0:
            return self._combine_at(kind, self._address(place, place.offset.linear), value, mask)
        if step in (1, -1):
            old = self._items.value(self._read(place, mask))
            return self._write(generic.combine(b, kind, old, value), place, mask)

        def one(position: ir.Value, term: ir.Value) -> None:
            address = pointers.advance(b, place.pointer, position, place.element)
            old = pointers.load(b, address, place.element)
            pointers.store(b, generic.combine(b, kind, old, term), address)

        masks.for_each(b, mask, [place.offset.vector(self._items, self._width), value], one)

    def accumulate(self, item: Item, place: Place, mask: ir.Value) -> None:
        """Update an element that is the same in all iterations. A vector holds the terms till then.

        Its address is valid only behind the checks in the loop, so that is where it is taken.
        """
        b, width, kind, element = self._b, self._width, place.buffer.combiner, place.element
        assert kind is not None
        totals, target = pointers.reserve(b, width, element), pointers.reserve(b, 1, I64)
        with b.at(self._entry):
            neutral = b.constant(masks.neutral(kind, element), vector_type(width, element))
            pointers.store(b, neutral, totals)
            pointers.store(b, b.constant(0, I64), target)
        old = pointers.load(b, totals, element, width)
        new = generic.combine(b, kind, old, self._items.value(item, width))
        pointers.store(b, b.select(mask, new, old), totals)
        pointers.store_slot(b, target, 0, self._address(place, place.offset.linear))

        def combine() -> None:
            address = pointers.load_slot(b, target, 0, pointer_type())
            self._combine_at(kind, address, pointers.load(b, totals, element, width), None)

        def is_used() -> ir.Value:
            return b.compare("ne", pointers.load_slot(b, target, 0, scalar_type(I64)), 0)

        self._endings.append(lambda: control.branch(b, is_used(), combine))

    def replicate(self, shared: Place, memory: ir.Value) -> Place:
        """Give each lane a sum of its own, in `memory`, for a whole dense array."""
        b, width, kind, element = self._b, self._width, shared.buffer.combiner, shared.element
        assert kind is not None
        neutral = b.constant(masks.neutral(kind, element), vector_type(width, element))

        def each(code: Callable[[ir.Value, ir.Value], None]) -> None:
            def step(k: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
                own = pointers.advance(b, memory, b.arith("muli", k, width), element)
                code(pointers.advance(b, shared.pointer, k, element), own)
                return []

            control.loop(b, (0, info(shared.buffer.value).size(), 1), [], step)

        def combine(address: ir.Value, own: ir.Value) -> None:
            self._combine_at(kind, address, pointers.load(b, own, element, width), None)

        each(lambda _, own: pointers.store(b, neutral, own))
        self._endings.append(lambda: each(combine))
        return shared._replace(pointer=memory)

    def finish(self) -> None:
        for ending in self._endings:
            ending()
