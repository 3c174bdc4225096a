"""Reading and writing `a[i, k]` with a lane for each `i`, where the rows are very short.

The rows of a group are a few whole vectors, which shuffles take apart into columns.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field

from mlir import ir

from loopgrad.dtypes import INDEX, DType
from loopgrad.ir import control, generic, memref
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import info, scalar_type, vector_type
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.accesses import shuffle, transpose
from loopgrad.targets.cpu.lowering.lanes import Items
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.spmd.analysis.divergence import Buffer
from loopgrad.targets.cpu.spmd.analysis.patterns import MAX_INTERLEAVED
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.spmd.lowering.places import Place


@dataclass
class _Writes:
    """Those to some columns, which wait for the others."""

    rows: Place
    mask: ir.Value
    columns: dict[int, ir.Value] = field(default_factory=dict)


def is_in_short_rows(place: Place) -> bool:
    return 1 < (place.offset.per_lane or 0) <= MAX_INTERLEAVED


def _row_and_column(place: Place, length: int) -> tuple[Place, int]:
    offset, linear = place.offset, place.offset.linear
    column = linear.offset % length
    start = offset._replace(linear=linear._replace(offset=linear.offset - column))
    return place._replace(offset=start), column


def _are_whole(rows: Place, length: int) -> bool:
    """Whether each lane's row is all inside the buffer if one of its elements is."""
    start, size = rows.offset.linear, 1
    for extent in reversed(info(rows.buffer.value).shape):
        if extent is None:
            break
        size *= extent
    factors = size, start.per_lane, *(factor for _, factor in start.terms)
    return memref.is_dense(rows.buffer.value.type) and not any(n % length for n in factors)


def _gather_rows(
    length: int, element: DType, b: Builder, pointer: ir.Value, starts: ir.Value
) -> list[ir.Value]:
    """Load each lane's row, and return the columns."""
    width, padded = info(starts).size(), 1 << (length - 1).bit_length()
    slots = pointers.reserve(b, width, INDEX)
    pointers.store(b, starts, slots)
    numbers = b.compare("lt", Items(b).lane_numbers(padded), length) if padded > length else None

    def row(lane: int) -> ir.Value:
        start = pointers.load_slot(b, slots, lane, scalar_type(INDEX))
        return pointers.load(
            b, pointers.advance(b, pointer, start, element), element, padded, numbers
        )

    return transpose(b, [*map(row, range(width))])[:length]


class ShortRows:
    def __init__(self, items: Items, library: Library, width: int) -> None:
        self._b, self._items, self._library, self._width = items.b, items, library, width
        self._waiting: dict[Hashable, _Writes] = {}

    def gather(self, place: Place, mask: ir.Value) -> ir.Value | None:
        """A column of constant rows that an index array names. One read serves all the columns."""
        b, items, width, length = self._b, self._items, self._width, place.offset.unit
        if not 1 < length <= min(width, MAX_INTERLEAVED) or place.offset.step is not None:
            return None
        rows, column = _row_and_column(place, length)
        if not _are_whole(rows, length):
            return None

        def columns() -> list[ir.Value]:
            starts = b.select(mask, rows.offset.vector(items, width), 0)
            name = f"lanes.rows.{length}.{rows.element}.x{width}"
            body = functools.partial(_gather_rows, length, rows.element)
            return self._library.call(b, name, [rows.pointer, starts], body)

        return self._once(("gathered", rows.pointer, rows.offset, mask), length, columns)[column]

    def _once(
        self, key: Hashable, count: int, make: Callable[[], list[ir.Value]]
    ) -> list[ir.Value]:
        """As `Items.once`, for several values that are made together."""
        made = functools.cache(make)

        def nth(k: int) -> ir.Value:
            return self._items.once((key, k), lambda: made()[k])

        return [*map(nth, range(count))]

    def _addresses(self, rows: Place) -> list[ir.Value]:
        """That of each vector of the rows."""
        start, length = rows.first_address(self._items), rows.offset.linear.per_lane
        steps = range(0, length * self._width, self._width)
        return [pointers.advance(self._b, start, k, rows.element) for k in steps]

    def _spread(self, mask: ir.Value, length: int, columns: Collection[int]) -> list[ir.Value]:
        """For each vector of the rows, the mask of some columns in it."""
        b, width = self._b, self._width
        places = (divmod(k, length) for k in range(length * width))
        picks = [row if column in columns else width for row, column in places]
        none = b.like(False, mask)
        return [shuffle(b, mask, none, picks[k * width :][:width]) for k in range(length)]

    def _read(
        self, addresses: Sequence[ir.Value], spread: Sequence[ir.Value | None], element: DType
    ) -> list[ir.Value]:
        pairs = zip(addresses, spread, strict=True)
        return [pointers.load(self._b, x, element, self._width, mask) for x, mask in pairs]

    def _read_whole(self, rows: Place, size: Index) -> list[ir.Value]:
        """The rows of all lanes, active or not, as far as they are in a buffer of some size.

        So the loads need not wait for a mask, and they serve all the branches that follow.
        """
        b, items, width, linear = self._b, self._items, self._width, rows.offset.linear
        length, start = linear.per_lane, b.index.value(items.index(linear._replace(per_lane=0)))
        room = b.index.max(b.index.sub(size, length * width - 1), 0)
        addresses = self._addresses(rows)

        def plainly() -> list[ir.Value]:
            return self._read(addresses, [None] * length, rows.element)

        def at_edge() -> list[ir.Value]:
            with items.inside(b.ip.block):
                limit = items.value(b.index.value(size), width)
                inside = b.compare("ult", items.value(linear, width), limit)
            return self._read(addresses, self._spread(inside, length, range(length)), rows.element)

        return control.branch(b, b.compare("ult", start, b.index.value(room)), plainly, at_edge)

    def _pick(self, vectors: Sequence[ir.Value], picks: Sequence[int]) -> ir.Value:
        """Some elements of up to four vectors. LLVM is poor at widths that are no power of two."""
        b, both = self._b, range(2 * self._width)
        padded = [*vectors, vectors[0], vectors[0]]
        low, high = (
            self._items.once(("joined", x, y), functools.partial(shuffle, b, x, y, both))
            for x, y in (padded[:2], padded[2:4])
        )
        return shuffle(b, low, high, picks)

    def load(self, place: Place, mask: ir.Value, size: Index | None) -> ir.Value:
        """`size` is that of the buffer, if it is constant. One read then serves all the columns."""
        width, length = self._width, place.offset.linear.per_lane
        rows, column = _row_and_column(place, length)
        if size is not None and _are_whole(rows, length):
            whole = functools.partial(self._read_whole, rows, size)
            vectors = self._once(("rows", rows.pointer, rows.offset), length, whole)
        else:
            spread = self._spread(mask, length, [column])
            vectors = self._read(self._addresses(rows), spread, rows.element)
        return self._pick(vectors, range(column, length * width, length))

    def store(self, value: ir.Value, place: Place, mask: ir.Value) -> None:
        """The write waits for `flush`. In a reduction, it combines with what is there."""
        rows, column = _row_and_column(place, place.offset.linear.per_lane)
        kind = place.buffer.combiner
        key = rows.pointer, rows.offset, mask
        if key not in self._waiting and not kind:
            self.flush(place.buffer)
        columns = self._waiting.setdefault(key, _Writes(rows, mask)).columns
        if kind and column in columns:
            value = generic.combine(self._b, kind, columns[column], value)
        columns[column] = value

    def _write(self, writes: _Writes) -> None:
        b, width, rows = self._b, self._width, writes.rows
        length, blank = rows.offset.linear.per_lane, b.constant(0, vector_type(width, rows.element))
        columns = [writes.columns.get(k, blank) for k in range(length)]
        order = [k % length * width + k // length for k in range(width * length)]
        values = [self._pick(columns, order[k * width :][:width]) for k in range(length)]
        addresses = self._addresses(rows)

        def write(spread: Sequence[ir.Value | None]) -> None:
            news = values
            if kind := rows.buffer.combiner:
                pairs = zip(self._read(addresses, spread, rows.element), values, strict=True)
                news = [generic.combine(b, kind, *pair) for pair in pairs]
            for value, address, mask in zip(news, addresses, spread, strict=True):
                pointers.store(b, value, address, mask)

        def masked() -> None:
            write(self._spread(writes.mask, length, writes.columns))

        if len(writes.columns) < length:
            return masked()
        # Spreading a mask takes longer than the stores, and most groups are full.
        is_partial = masks.any_of(b, b.negate(writes.mask))
        control.branch(b, is_partial, masked, lambda: write([None] * length))

    def flush(self, buffer: Buffer | None = None, *, sums: bool = True) -> None:
        """Make the writes that wait: to one buffer or to all, and with or without reductions."""
        for key, writes in list(self._waiting.items()):
            if buffer in (None, writes.rows.buffer) and (sums or not writes.rows.buffer.combiner):
                self._write(self._waiting.pop(key))
