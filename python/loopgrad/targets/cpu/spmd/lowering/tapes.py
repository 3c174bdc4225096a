"""The tapes that the lanes make for themselves.

A tape is one block with a row for each depth, and a column for each lane. Each lane has a cursor.
While the active lanes' cursors agree, a push or a pop moves a whole vector.
"""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.ir import control
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import scalar_type
from loopgrad.targets.cpu.lowering import abi, pointers
from loopgrad.targets.cpu.lowering.lanes import Items
from loopgrad.targets.cpu.lowering.library import Library
from loopgrad.targets.cpu.lowering.pointers import pointer_type
from loopgrad.targets.cpu.spmd.lowering import masks

_FIRST_ROWS = 128


class _Fields:
    """Reads and writes a tape's record: the cursors, the block, and its number of rows."""

    def __init__(self, b: Builder, record: ir.Value, element: DType, width: int) -> None:
        self.b, self.record, self.element, self.width = b, record, element, width
        self.items = Items(b)

    def cursors(self) -> ir.Value:
        return pointers.load(self.b, self.record, INDEX, self.width)

    def block(self) -> ir.Value:
        return pointers.load_slot(self.b, self.record, self.width, pointer_type())

    def rows(self) -> ir.Value:
        return pointers.load_slot(self.b, self.record, self.width + 1, scalar_type(INDEX))

    def move(self, cursors: ir.Value, mask: ir.Value, distance: int) -> None:
        b = self.b
        pointers.store(b, b.select(mask, b.arith("addi", cursors, distance), cursors), self.record)

    def common_row(self, cursors: ir.Value, mask: ir.Value) -> tuple[ir.Value, ir.Value]:
        """The first active lane's cursor, and whether some other's differs."""
        b = self.b
        row = pointers.load(
            b, pointers.advance(b, self.record, masks.first_of(b, mask), I64), INDEX
        )
        differs = b.both(mask, b.compare("ne", cursors, self.items.value(row, self.width)))
        return row, masks.any_of(b, differs)

    def address(self, rows: ir.Value, shift: int = 0) -> ir.Value:
        """That of a whole row, or for a vector of rows that of each lane's entry."""
        b = self.b
        offset = b.arith("muli", b.arith("addi", rows, shift), self.width)
        if rows.type != scalar_type(INDEX):
            offset = b.arith("addi", offset, self.items.lane_numbers(self.width))
        return pointers.advance(b, self.block(), offset, self.element)

    def release(self, runtime: abi.Runtime) -> None:
        b = self.b
        control.branch(b, b.compare("ne", self.rows(), 0), lambda: runtime.release(self.block()))

    def grow(self, runtime: abi.Runtime) -> None:
        b, old, size = self.b, self.rows(), self.width * self.element.itemsize
        rows = b.arith("maxsi", b.arith("muli", old, 2), _FIRST_ROWS)
        block = runtime.allocate(b.arith("muli", rows, size))
        pointers.copy_bytes(b, self.block(), block, b.arith("muli", old, size))
        self.release(runtime)
        pointers.store_slot(b, self.record, self.width, block)
        pointers.store_slot(b, self.record, self.width + 1, rows)


class Tape:
    """A tape of scalars. It keeps its memory from one group of iterations to the next."""

    def __init__(
        self, b: Builder, library: Library, call: ir.Value, element: DType, width: int
    ) -> None:
        self._b, self._library, self._call = b, library, call
        self._record = pointers.reserve(b, width + 2, I64)
        self._fields = functools.partial(_Fields, element=element, width=width)
        self._suffix = f"{element}.x{width}"
        for slot in (width, width + 1):
            pointers.store_slot(b, self._record, slot, b.index.value(0))

    def clear(self, mask: ir.Value) -> None:
        b = self._b
        pointers.store(b, b.select(mask, 0, self._fields(b, self._record).cursors()), self._record)

    def release(self) -> None:
        b = self._b
        self._fields(b, self._record).release(abi.Runtime(b, self._library, self._call))

    def _scatter(
        self, b: Builder, call: ir.Value, record: ir.Value, value: ir.Value, mask: ir.Value
    ) -> None:
        tape = self._fields(b, record)
        cursors = tape.cursors()
        at_end = b.both(mask, b.compare("ge", cursors, tape.items.value(tape.rows(), tape.width)))
        runtime = abi.Runtime(b, self._library, call)
        control.branch(b, masks.any_of(b, at_end), lambda: tape.grow(runtime))
        pointers.store(b, value, tape.address(cursors), mask)

    def _push(
        self, b: Builder, call: ir.Value, record: ir.Value, value: ir.Value, mask: ir.Value
    ) -> None:
        tape = self._fields(b, record)
        cursors = tape.cursors()
        row, differs = tape.common_row(cursors, mask)

        def scatter() -> None:
            name, given = f"lanes.scatter.{self._suffix}", [call, record, value, mask]
            self._library.call(b, name, given, self._scatter, ("noinline",))

        is_slow = masks.rarely(b, b.either(differs, b.compare("ge", row, tape.rows())))
        control.branch(
            b, is_slow, scatter, lambda: pointers.store(b, value, tape.address(row), mask)
        )
        tape.move(cursors, mask, 1)

    def _pop(self, b: Builder, record: ir.Value, mask: ir.Value) -> list[ir.Value]:
        tape = self._fields(b, record)
        cursors = tape.cursors()
        row, differs = tape.common_row(cursors, mask)
        tape.move(cursors, mask, -1)

        def read(rows: ir.Value) -> list[ir.Value]:
            return [pointers.load(b, tape.address(rows, -1), tape.element, tape.width, mask)]

        return control.branch(b, masks.rarely(b, differs), lambda: read(cursors), lambda: read(row))

    def push(self, value: ir.Value, mask: ir.Value) -> None:
        given = [self._call, self._record, value, mask]
        self._library.call(self._b, f"lanes.push.{self._suffix}", given, self._push)

    def pop(self, mask: ir.Value) -> ir.Value:
        name = f"lanes.pop.{self._suffix}"
        return self._library.call(self._b, name, [self._record, mask], self._pop)[0]
