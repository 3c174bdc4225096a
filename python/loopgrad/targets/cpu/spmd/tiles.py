"""Reading `a[i, t]` with a lane for each `i`, while an inner loop moves `t`.

A gather in each step is slow. So a short run of each lane's row is loaded at once and transposed
into a tile, from which the next steps take whole vectors. The tile is a cache: it is filled again
whenever a read misses it, so it needs to know nothing of the inner loop.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.ir import control
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import LOWEST, Index
from loopgrad.ir.types import scalar_type
from loopgrad.targets.cpu.lowering import pointers
from loopgrad.targets.cpu.lowering.accesses import transpose
from loopgrad.targets.cpu.lowering.lanes import Items
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.spmd import masks

COLUMNS = 32
_NEAR_BYTES = 64 << 10  # If a group's rows take no more, the next group's are fetched ahead.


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

        def block(lane: ir.Value, column: ir.Value) -> list[ir.Value]:
            first = b.arith("addi", b.arith("addi", start, column), b.arith("muli", lane, step))
            rows = [row(b.arith("addi", first, b.arith("muli", step, k))) for k in range(side)]
            corner = b.arith("addi", b.arith("muli", column, self._width), lane)
            target = pointers.advance(b, tile, corner, element)
            for k, vector in enumerate(transpose(b, rows)):
                pointers.store(b, vector, pointers.advance(b, target, k * self._width, element))
            return []

        control.loop(
            b,
            (0, self._width, side),
            [],
            lambda lane, _: control.loop(b, (0, columns, side), [], lambda k, _: block(lane, k)),
        )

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
