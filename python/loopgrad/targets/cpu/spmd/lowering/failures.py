"""Raising the error that the serial loop would raise.

That is the error of the lowest lane that fails, which need not be the first to fail. So a failure
is only noted. It stops its lane and those above, and the lanes below finish their iterations.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, I64, INDEX
from loopgrad.ir import control
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, scalar_type, shape_of
from loopgrad.targets.cpu.lowering import abi, pointers
from loopgrad.targets.cpu.lowering.lanes import Items
from loopgrad.targets.cpu.spmd.lowering import masks

_LANE, _CHECK, _COUNT, _NOTES = range(4)  # The words of the record of a failure.


class Failures:
    """The record of the lowest lane that has failed. Its lane is `width` while there is none."""

    def __init__(self, items: Items, width: int, most_notes: int) -> None:
        self._items, self._width = items, width
        self._record = pointers.reserve(items.b, _NOTES + most_notes, I64)
        self._counts: set[int] = set()
        self._write(_LANE, items.b.index.value(width))

    def _read(self, word: int) -> ir.Value:
        return pointers.load_slot(self._items.b, self._record, word, scalar_type(INDEX))

    def _write(self, word: int, value: ir.Value) -> None:
        pointers.store_slot(self._items.b, self._record, word, self._items.b.convert(value, I64))

    def _has_failed(self) -> ir.Value:
        return self._items.b.compare("lt", self._read(_LANE), self._width)

    def _below(self, mask: ir.Value) -> list[ir.Value]:
        b, width = self._items.b, self._width
        limit = self._items.value(self._read(_LANE), width)
        left = b.both(mask, b.compare("lt", self._items.lane_numbers(width), limit))
        return [left, masks.any_of(b, left)]

    def _if_rarely(
        self, condition: ir.Value, mask: ir.Value, note: Sequence[ir.Value] = ()
    ) -> list[ir.Value]:
        b = self._items.b
        then, otherwise = b.block(), b.block()
        with self._items.inside(then):
            if note:
                self._note(*note)
            b.op("scf.yield", self._below(mask))
        control.close(b, otherwise, [mask, b.constant(True, BOOL)])
        return [*control.if_op(b, masks.rarely(b, condition), then, otherwise).results]

    def _note(self, failing: ir.Value, *words: ir.Value) -> None:
        b: Builder = self._items.b
        lane = masks.first_of(b, failing)

        def write() -> None:
            for word, x in enumerate((lane, *words)):
                self._write(word, masks.lane_of(b, x, lane) if shape_of(x) else x)

        control.branch(b, b.compare("lt", lane, self._read(_LANE)), write)

    def check(
        self, mask: ir.Value, condition: ir.Value, number: int, notes: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """Returns the lanes that go on after a check, and whether there may be any."""
        b = self._items.b
        self._counts.add(len(notes))
        broken = self._items.value(b.negate(condition), info(mask).size())
        failing = masks.within(b, mask, broken)
        words = [*map(b.index.value, (number, len(notes))), *notes]
        return self._if_rarely(masks.any_of(b, failing), mask, [failing, *words])

    def survivors(self, mask: ir.Value) -> list[ir.Value]:
        """The same, after code that has checks inside."""
        return self._if_rarely(self._has_failed(), mask)

    def report(self, runtime: abi.Runtime) -> None:
        """Raise the error, if there is one."""
        b = self._items.b

        def fail() -> None:
            for count in sorted(self._counts):
                notes = [self._read(_NOTES + k) for k in range(count)]
                is_other = b.compare("ne", self._read(_COUNT), count)
                runtime.check(is_other, self._read(_CHECK), notes)

        control.branch(b, masks.rarely(b, self._has_failed()), fail)
