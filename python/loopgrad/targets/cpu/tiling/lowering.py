"""Lowering a loop with `loop.tiled` to calls of the runtime's queue, in lib/Tiling/Queue.h."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from mlir import ir

from loopgrad.dtypes import I64
from loopgrad.ir import control, marks, memref, walk
from loopgrad.ir.index import Index, is_, mixed
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info, integer_attr, vector_type
from loopgrad.targets.cpu.lowering import abi, pointers, tapes, tasks
from loopgrad.targets.cpu.tiling.flow import DESCRIPTIONS, VIEWS, is_buffer

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering

_WHOLE = -1, 0, 0
_READERS = "memref.load", "memref.dim", "diff.push", "sched.journal"
_MOST_SLABS = 32  # As in lib/Tiling/Queue.cpp.


class _Footprint(NamedTuple):
    array: ir.Value
    is_written: bool
    part: Sequence[int] = _WHOLE


def _writes(user: ir.Operation, number: int) -> bool:
    """Whether a use of a buffer may lead to a write."""
    if user.name in VIEWS:
        return any(_writes(*use) for use in walk.uses(user.results[0]))
    return user.name not in _READERS and (user.name, number) != ("memref.copy", 0)


def _footprints(op: ir.Operation, *, by_parts: bool) -> list[_Footprint]:
    found = []
    for array in filter(is_buffer, dict.fromkeys(walk.reads(op))):
        for user, number in walk.uses(array):
            if user == op or op in walk.enclosing(user):
                has_part = by_parts and marks.PART in user.attributes
                part = tuple(walk.integers(user, marks.PART)) if has_part else _WHOLE
                found.append(_Footprint(array, _writes(user, number), part))
    return [*dict.fromkeys(found)]


def _has_deferred_ops(op: ir.Operation) -> bool:
    names = "scf.for", "memref.copy", "diff.push"
    inner = (each for block in walk.blocks(op) for each in walk.find(block, *names))
    return any(marks.DEFERRED in each.attributes for each in inner)


class _Deferral:
    def __init__(self, f: FunctionLowering, loop: ir.Operation) -> None:
        self._f, self._loop, self._has_begun = f, loop, False

    def lower(self, op: ir.Operation, plainly: Callable[[ir.Operation], None]) -> None:
        f, name = self._f, op.name
        if not self._has_begun:
            self._has_begun = True
            f.runtime.call_queue("beginStep")
        if marks.DEFERRED in op.attributes:
            return self._defer(op)
        if name == "memref.alloc":
            described, sizes = info(op.result), [*map(f.index, walk.operands(op))]
            (pointer,) = f.runtime.call_queue("obtain", f.size_or_failure(described.bytes(), sizes))
            return f.bind_dense(pointer, mixed(described.shape, sizes), op.result)
        if name == "memref.dealloc":
            array = f.arrays[op.operands[0]]
            f.runtime.call_queue("retire", array.pointer, f.bytes_of(array.extents, array.element))
        elif name in (*DESCRIPTIONS, "scf.if") or _has_deferred_ops(op):
            plainly(op)
        else:
            self._at_once(op, plainly)

    def _at_once(self, op: ir.Operation, plainly: Callable[[ir.Operation], None]) -> None:
        f = self._f
        if touched := _footprints(op, by_parts=False):
            arrays = [f.arrays[each.array].pointer for each in touched]
            f.runtime.call_queue("await", pointers.pack(f.b, arrays), self._table(touched, arrays))
        f.deferral = None
        plainly(op)
        f.deferral = self.lower

    def _table(self, footprints: Sequence[_Footprint], slots: list[ir.Value]) -> ir.Value:
        """The `Footprints` of lib/Runtime/Abi.h. Their constants are stored only once."""
        b, words = self._f.b, list[Index]([len(footprints)])
        for value, is_written, part in footprints:
            array = self._f.arrays[value]
            words += [slots.index(array.pointer), array.element.itemsize, int(is_written)]
            words += [len(array.extents), *part]
            words += [n for axis in zip(array.extents, array.strides, strict=True) for n in axis]
        table = pointers.reserve(b, len(words), I64)
        known = np.array([n if isinstance(n, int) else 0 for n in words], np.int64)
        type_ = vector_type(len(words), I64)
        with b.prologue():
            content = {"value": ir.DenseElementsAttr.get(known, type=type_)}
            constants = b.value("arith.constant", [], type_, content)
            b.op("llvm.store", [constants, table], attributes={"alignment": integer_attr(8)})
        for slot, word in enumerate(words):
            if not isinstance(word, int):
                pointers.store_slot(b, table, slot, word)
        return table

    def _defer(self, op: ir.Operation) -> None:
        f = self._f
        if op.name == "diff.push":
            return tapes.push(f, op, self._copy)
        if op.name == "memref.copy":
            if not all(memref.is_dense(value.type) for value in walk.operands(op)):
                raise InvalidIR(op, "only dense buffers can be copied this way; use a kernel")
            return self._copy(op.operands[0], f.arrays[op.operands[1]].pointer)
        first, count, step = map(f.index, control.controls(op))
        if op.name != "scf.for" or len(op.results) or not (is_(first, 0) and is_(step, 1)):
            raise InvalidIR(op, "a deferred loop must count up from 0, and carry nothing")
        job, passed = tasks.outline(f, op)
        table = self._table(_footprints(op, by_parts=True), passed)
        f.runtime.call_queue("defer", job, pointers.pack(f.b, passed), len(passed), count, table)
        f.work += abi.POLL_PERIOD // 64

    def _copy(self, source: ir.Value, target: ir.Value) -> None:
        """Stacked fields are copied one by one, so that each copy follows the rows of one."""
        f, array = self._f, self._f.arrays[source]
        first = array.extents[0] if len(array.extents) > 2 else 1
        slabs = first if isinstance(first, int) and first <= _MOST_SLABS else 1
        size = f.b.index.product(array.extents[slabs > 1 :])

        def copy(slab: Index, _: object = None) -> list[ir.Value]:
            shift = f.b.index.mul(slab, size)
            ends = (f.advance(x, shift, array.element) for x in (array.pointer, target))
            return f.runtime.call_queue("deferCopy", *ends, f.bytes_of([size], array.element))

        control.loop(f.b, (0, slabs, 1), [], copy) if slabs > 1 else copy(0)


def lower(f: FunctionLowering, op: ir.Operation, plainly: Callable[[ir.Operation], None]) -> None:
    """`plainly` lowers the loop as if it had no mark."""
    knobs = walk.integers(op, marks.TILED)
    if len(knobs) != 2 or f.deferral is not None:
        raise InvalidIR(op, "a tiled loop needs its steps and its block size, and is in no other")
    f.runtime.call_queue("beginTiles", *knobs)
    f.deferral = _Deferral(f, op).lower
    plainly(op)
    f.deferral = None
    f.runtime.call_queue("flush")
