"""Reading `a[i, t]` with a lane for each `i`, while an inner loop moves `t`.

A gather in each step is slow. So a short run of each lane's row is loaded at once and transposed
into a tile, from which the next steps take whole vectors. The tile is a cache: it is filled again
whenever a read misses it, so it needs to know nothing of the inner loop.
"""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX, DType
from loopgrad.ir import control
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import LOWEST, Index
from loopgrad.ir.types import info, scalar_type
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.accesses import transpose
from loopgrad.targets.cpu.lowering.lanes import Items
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.spmd.lowering import masks
from loopgrad.targets.cpu.target import Cpu

COLUMNS = 32
_NEAR_BYTES = 64 << 10  # If a group's rows take no more, the next group's are fetched ahead.

_Block = Callable[[ir.Value, ir.Value], None]
Way = Callable[..., None]


def _blocks(b: Builder, width: int, side: int, columns: ir.Value, code: _Block) -> None:
    """Run some code for each square block of a tile, given its first lane and its first column."""

    def across(lane: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        def one(column: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
            code(lane, column)
            return []

        return control.loop(b, (0, columns, side), [], one)

    control.loop(b, (0, width, side), [], across)


def _in_tile(
    b: Builder, tile: ir.Value, element: DType, width: int, side: int, *corner: ir.Value
) -> list[ir.Value]:
    """The address of each column of a block."""
    first = pointers.advance(
        b, tile, b.arith("addi", b.arith("muli", corner[1], width), corner[0]), element
    )
    return [pointers.advance(b, first, k * width, element) for k in range(side)]


def _copy_rows(hardware: Cpu, element: DType, b: Builder, *given: ir.Value, writes: bool) -> None:
    (tile, first, mask, step, length), items = given, Items(b)
    width = info(mask).size()
    side = min(width, hardware.vector_bytes // element.itemsize)
    flags = pointers.reserve(b, width, BOOL)
    pointers.store(b, mask, flags)

    def block(lane: ir.Value, column: ir.Value) -> None:
        rows, left = [], b.arith("subi", length, column)
        for k in range(side):
            number = b.arith("addi", lane, k)
            is_active = pointers.load(b, pointers.advance(b, flags, number, BOOL), BOOL)
            count = items.value(b.select(is_active, left, 0), side)
            offset = b.arith("addi", b.arith("muli", number, step), column)
            rows.append(
                (pointers.advance(b, first, offset, element), b.compare("lt", places, count))
            )
        columns = _in_tile(b, tile, element, width, side, lane, column)
        if writes:
            found = transpose(b, [pointers.load(b, x, element, side) for x in columns])
            for vector, row in zip(found, rows, strict=True):
                pointers.store(b, vector, *row)
        else:
            found = transpose(b, [pointers.load(b, x, element, side, part) for x, part in rows])
            for vector, address in zip(found, columns, strict=True):
                pointers.store(b, vector, address)

    places = items.lane_numbers(side)
    _blocks(b, width, side, length, block)


def read_rows(hardware: Cpu, element: DType, b: Builder, *given: ir.Value) -> None:
    """Transpose whole rows into a tile.

    It takes the tile, the first row's address, the lanes' mask, and the rows' distance and length.
    """
    _copy_rows(hardware, element, b, *given, writes=False)


def write_rows(hardware: Cpu, element: DType, b: Builder, *given: ir.Value) -> None:
    """The inverse of `read_rows`."""
    _copy_rows(hardware, element, b, *given, writes=True)


class Tile:
    """Holds `COLUMNS` elements of each lane's row, of a dense buffer that does not change."""

    def __init__(self, b: Builder, library: Library, element: DType, width: int) -> None:
        self._b, self._library, self._element, self._width = b, library, element, width
        self._memory = pointers.reserve(b, COLUMNS * width, element)
        self._start = pointers.reserve(b, 1, I64)
        pointers.store(b, b.index.value(LOWEST), self._start)

    def _fill(self, b: Builder, tile: ir.Value, source: ir.Value, *numbers: ir.Value) -> None:
        """Transpose square blocks. Elements outside the buffer belong to no active lane."""
        (size, start, step, columns, direction), element, items = numbers, self._element, Items(b)
        side = min(self._width, self._library.hardware.vector_bytes // element.itemsize)
        places, limit = items.lane_numbers(side), items.value(size, side)

        # The processor's own prefetcher loses track of so many rows.
        group = b.arith("muli", step, self._width)
        is_near = b.compare("ult", group, _NEAR_BYTES // element.itemsize)
        ahead = b.select(is_near, group, b.arith("muli", direction, columns))

        def row(first: ir.Value) -> ir.Value:
            inside = b.compare("ult", b.arith("addi", items.value(first, side), places), limit)
            address = pointers.advance(b, source, first, element)
            pointers.prefetch(b, pointers.advance(b, address, ahead, element))
            return pointers.load(b, address, element, side, inside)

        def block(lane: ir.Value, column: ir.Value) -> None:
            first = b.arith("addi", b.arith("addi", start, column), b.arith("muli", lane, step))
            rows = [row(b.arith("addi", first, b.arith("muli", step, k))) for k in range(side)]
            targets = _in_tile(b, tile, element, self._width, side, lane, column)
            for vector, target in zip(transpose(b, rows), targets, strict=True):
                pointers.store(b, vector, target)

        _blocks(b, self._width, side, columns, block)

    def read(
        self, source: ir.Value, size: Index, offset: Index, step: Index, columns: int
    ) -> ir.Value:
        """The elements at `offset + step * lane`. A miss brings in so many `columns`."""
        b, element, offset = self._b, self._element, self._b.index.value(offset)
        start = pointers.load_slot(b, self._start, 0, scalar_type(INDEX))
        column = b.arith("subi", offset, start)

        def refill() -> list[ir.Value]:
            is_backward = b.compare("eq", column, -1)
            wanted = b.select(is_backward, b.index.value(columns - 1), 0)
            direction = b.select(is_backward, b.index.value(-1), 1)
            first = b.arith("subi", offset, wanted)
            pointers.store(b, first, self._start)
            given = [
                self._memory,
                source,
                *map(b.index.value, (size, first, step, columns, direction)),
            ]
            name = f"lanes.tile.{element}.x{self._width}"
            self._library.call(b, name, given, self._fill, ("noinline",))
            return [wanted]

        misses = b.negate(b.compare("ult", column, columns))
        (found,) = control.branch(b, masks.rarely(b, misses), refill, lambda: [column])
        place = pointers.advance(b, self._memory, b.arith("muli", found, self._width), element)
        return pointers.load(b, place, element, self._width)
