"""Counting the bytes that replayed code pushes and saves."""

from __future__ import annotations

from collections.abc import Iterable

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, is_
from loopgrad.ir.types import info, is_tensor, scalar_type


def is_replayed_push(op: ir.Operation) -> bool:
    return op.name == "diff.push" and len(op.operands) > 2


def saved_bytes(b: Builder, values: Iterable[ir.Value]) -> Index:
    """What `diff.save` takes for some values."""
    total: Index = 0
    for value in values:
        described = info(value)
        size = b.index.product([described.element.itemsize, *tensor.extents(b, value)])
        total = b.index.sum([total, b.index.in_words(size), 8 * described.shape.count(None)])
    return total


def pushed_bytes(b: Builder, push: ir.Operation) -> Index:
    entry = push.operands[1]
    return saved_bytes(b, [entry]) if is_tensor(entry) else info(entry).bytes()


def most_pushed(op: ir.Operation) -> int | None:
    """A bound on the bytes that an op pushes, if there is a static one."""
    if is_replayed_push(op):
        entry = info(op.operands[1])
        return entry.bytes() if entry.is_static else None
    if op.name not in control.STRUCTURED:
        return 0
    sizes = [[most_pushed(inner) for inner in walk.ops(block)] for block in walk.blocks(op)]
    if any(None in each for each in sizes):
        return None
    most = max(sum(filter(None, each)) for each in sizes)
    if op.name == "scf.if" or not most:
        return most
    trips = control.static_trips(op)
    return None if trips is None else trips * most


def count_pushed(b: Builder, block: ir.Block) -> Index:
    """Add code that gives, at the end of a block, the bytes that it pushes or would push."""
    sizes: list[Index] = []
    for op in walk.ops(block):
        if is_replayed_push(op):
            with b.before(op):
                sizes.append(pushed_bytes(b, op))
        elif op.name in control.STRUCTURED:
            sizes.append(_count_inside(b, op))
    with b.before(walk.terminator(block)):
        return b.index.sum(sizes)


def _count_inside(b: Builder, op: ir.Operation) -> Index:
    blocks = walk.blocks(op)
    sizes = [count_pushed(b, block) for block in blocks]
    if all(is_(size, 0) for size in sizes):
        return 0
    if op.name == "scf.if":
        return control.extend(b, op, [], [[b.index.value(size)] for size in sizes])[1][0]
    totals = []
    for block, size in zip(blocks, sizes, strict=True):
        before = block.add_argument(scalar_type(INDEX), op.location)
        with b.before(walk.terminator(block)):
            totals.append([b.index.value(b.index.add(before, size))])
    return control.extend(b, op, [b.index.value(0)], totals)[1][0]
