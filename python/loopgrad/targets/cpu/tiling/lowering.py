"""Lowering a loop with `loop.tiled` to calls of the runtime's queue, in lib/Tiling/Queue.h."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import control, marks, memref, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, mixed, static
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import info, integer_attr, scalar_type, vector_type
from loopgrad.targets.cpu.lowering import abi, pointers, tapes
from loopgrad.targets.cpu.lowering.outlining import Captures
from loopgrad.targets.cpu.lowering.pointers import pointer_type
from loopgrad.targets.cpu.tiling import rows
from loopgrad.targets.cpu.tiling.flow import DESCRIPTIONS, VIEWS, is_buffer

if TYPE_CHECKING:
    from loopgrad.targets.cpu.lowering.functions import FunctionLowering

_WHOLE = -1, 0, 0, -1, 0, 0, -1  # The parts and the lead of a `Footprint`.
_READERS = "memref.load", "memref.dim", "diff.push", "sched.journal"


class _Footprint(NamedTuple):
    array: ir.Value
    is_written: bool
    part: Sequence[int]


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
                part = walk.integers(user, marks.PART) if has_part else []
                found.append(
                    _Footprint(array, _writes(user, number), (*part, *_WHOLE[len(part) :]))
                )
    return [*dict.fromkeys(found)]


def _has_deferred_ops(op: ir.Operation) -> bool:
    names = "scf.for", "memref.copy", "diff.push"
    inner = (each for block in walk.blocks(op) for each in walk.find(block, *names))
    return any(marks.DEFERRED in each.attributes for each in inner)


def _nest_of(op: ir.Operation) -> list[ir.Operation]:
    """A deferred loop, and the deferred loop in its body, if there is one."""
    code = walk.ops(walk.body(op)) if op.name == "scf.for" else []
    nest = [op, *(each for each in code if marks.DEFERRED in each.attributes)]
    if len(nest) > 2:
        raise InvalidIR(op, "a deferred loop can hold only one other")
    for loop in nest:
        first_and_step = [*map(walk.constant, walk.operands(loop)[::2])]
        if loop.name != "scf.for" or first_and_step != [0, 1] or len(loop.results):
            raise InvalidIR(loop, "a deferred loop must count up from 0, and carry nothing")
    return nest


class _Deferral:
    def __init__(self, f: FunctionLowering) -> None:
        self._f, self._has_begun = f, False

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
        nest = _nest_of(op)
        counts = [*(f.index(each.operands[1]) for each in nest), 1][:2]
        job, passed = self._outline(nest)
        table = self._table(_footprints(op, by_parts=True), passed)
        f.runtime.call_queue("defer", job, pointers.pack(f.b, passed), len(passed), *counts, table)
        f.work += abi.POLL_PERIOD // 64

    def _outline(self, nest: Sequence[ir.Operation]) -> tuple[ir.Value, list[ir.Value]]:
        """The address of a `Deferred` of lib/Runtime/Abi.h, and the values that it captures."""
        f, captured = self._f, Captures(self._f, nest[0], with_extents=True)

        def job(b: Builder, call: ir.Value, slots: ir.Value, *bounds: ir.Value) -> None:
            b.location = nest[0].location
            inner = f.in_function(b, f.library, call)
            captured.bind_in(inner, pointers.unpack(b, slots, captured.values))

            def run(level: int) -> None:
                first, end = (b.convert(x, INDEX) for x in bounds[2 * level : 2 * level + 2])
                block = b.block([scalar_type(INDEX)])
                with inner.items.inside(block):
                    inner.define(walk.body(nest[level]).arguments[0], block.arguments[0])
                    inner.block(walk.body(nest[level]))
                    b.op("scf.yield")
                control.for_op(b, (first, end, 1), [], block)

            inner.deferral = lambda op, plainly: run(1) if op in nest else plainly(op)
            run(0)

        function = f.library.define_task([*[pointer_type()] * 2, *[scalar_type(I64)] * 4], job)
        return f.library.address_of(f.b, function), captured.values

    def _copy(self, source: ir.Value, target: ir.Value) -> None:
        """Stacked fields are copied one by one, so that each copy follows the rows of one."""
        f, array, axis = self._f, self._f.arrays[source], max(0, rows.row_axis(source))
        ix, extents = f.b.index, array.extents[axis:]
        size = ix.product(extents)
        units = [f.bytes_of(extents[k:], array.element) for k in (0, 1, 2)]
        whole, plane, line = static(units)
        if not (
            plane and line and rows.has_large_planes(plane, line, whole or rows.TYPICAL_POINTS)
        ):
            units[1:] = 0, 0

        def copy(slab: Index, _: object = None) -> list[ir.Value]:
            ends = (
                f.advance(x, ix.mul(slab, size), array.element) for x in (array.pointer, target)
            )
            return f.runtime.call_queue("deferCopy", *ends, *units)

        if axis:
            control.loop(f.b, (0, ix.product(array.extents[:axis]), 1), [], copy)
        else:
            copy(0)


def lower(f: FunctionLowering, op: ir.Operation, plainly: Callable[[ir.Operation], None]) -> None:
    """`plainly` lowers the loop as if it had no mark."""
    knobs = walk.integers(op, marks.TILED)
    if len(knobs) != 2 or f.deferral is not None:
        raise InvalidIR(op, "a tiled loop needs its steps and its block size, and is in no other")
    f.runtime.call_queue("beginTiles", *knobs)
    f.deferral = _Deferral(f).lower
    plainly(op)
    f.deferral = None
    f.runtime.call_queue("flush")
