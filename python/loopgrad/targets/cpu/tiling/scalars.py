"""Deferring what a tiled loop does with single elements, such as a source, a probe or a loss.

A *late* scalar is one that a deferred op gives. It passes through a cell, which is a buffer of rank
0. Each load has its own, so the tile that holds the element never waits for the scalar's users.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import control, marks, memref, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info
from loopgrad.targets.cpu.tiling.flow import is_buffer
from loopgrad.targets.cpu.tiling.kernels import deferred_loop


def in_order(b: Builder, op: ir.Operation) -> None:
    """Rebuild a parallel loop as a plain one, which does not carry the buffers that it updates."""
    body, inits = walk.body(op), walk.operands(op)[3:]
    scalars = [k for k, x in enumerate(inits) if not is_buffer(x)]

    def with_buffers(values: Sequence[ir.Value]) -> list[ir.Value]:
        given = dict(zip(scalars, values, strict=True))
        return [given.get(k, x) for k, x in enumerate(inits)]

    def step(index: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        passed = b.splice(body, [index, *with_buffers(carried)])
        return [passed[k] for k in scalars]

    with b.before(op):
        results = control.loop(b, control.controls(op), [inits[k] for k in scalars], step)
    b.replace(op, with_buffers(results))


def _cell_for(b: Builder, value: ir.Value) -> ir.Value:
    return memref.allocate(b, "memref.alloc", [], element_of(value))


def through_memory(b: Builder, op: ir.Operation, carry: control.Carry) -> None:
    """Pass a scalar that a structured op carries through a cell. The op then carries a zero."""
    with b.before(op):
        cell = _cell_for(b, carry.targets[0])
    with b.at(ir.InsertionPoint.after(op)):
        b.op("memref.dealloc", [cell])
    for source, number in carry.sources:
        with b.before(source):
            memref.store(b, source.operands[number], cell, [])
        source.operands[number] = b.constant(0, source.operands[number].type)
    for target in carry.targets:
        if walk.uses(target):
            with b.after(target):
                target.replace_all_uses_with(memref.load(b, cell, []))


def late_carries(
    ops: Sequence[ir.Operation], pending: set[ir.Value], demanded: set[ir.Value]
) -> list[tuple[ir.Operation, control.Carry]]:
    return [
        (op, carry)
        for op in ops
        for carry in control.carries(op)
        if info(carry.targets[0]).kind == "scalar"
        and carry.targets[0] in pending
        and demanded.isdisjoint(carry.targets)
    ]


def _element(b: Builder, array: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
    return memref.subview(b, array, tuple(map(tensor.Range, indices))) if indices else array


def _copy(b: Builder, source: ir.Value, target: ir.Value) -> None:
    b.op("memref.copy", [source, target], [], {marks.DEFERRED: ir.UnitAttr.get()})


def defer_elements(
    b: Builder, code: Sequence[ir.Operation], chosen: Sequence[ir.Operation]
) -> None:
    """Defer the `chosen` loads and stores, and the arithmetic in `code` between them."""
    cells: dict[ir.Value, ir.Value] = {}
    for op in (op for op in chosen if op.name == "memref.load"):
        with b.before(op):
            cells[op.result] = cell = _cell_for(b, op.result)
            _copy(b, _element(b, op.operands[0], walk.operands(op)[1:]), cell)
    late = {value: value.owner.operation for value in cells}
    for op in code:
        if traits.is_arithmetic(op.name) and not late.keys().isdisjoint(walk.operands(op)):
            late[op.result] = op

    def store(value: ir.Value, target: ir.Value, _: ir.Value) -> None:
        needed, values = {value}, dict[ir.Value, ir.Value]()
        for result, op in reversed(late.items()):
            if result in needed and result not in cells:
                needed.update(walk.operands(op))
        for result in filter(needed.__contains__, late):
            if result in cells:
                values[result] = memref.load(b, cells[result], [])
            else:
                b.clone(late[result], values)
        memref.store(b, values.get(value, value), target, [])

    for op in (op for op in chosen if op.name == "memref.store"):
        value, array, *indices = walk.operands(op)
        with b.before(op):
            target = _element(b, array, indices)
            if value in cells:
                _copy(b, cells[value], target)
            else:
                deferred_loop(b, [1], functools.partial(store, value, target))
        b.discard(op)
    for cell in cells.values():
        with b.before(walk.terminator(walk.block_of(cell))):
            b.op("memref.dealloc", [cell])
    for op in late.values():
        b.discard(op)
