"""Writing as generics the other ops that all-pairs programs apply to their pairs."""

from __future__ import annotations

import numpy as np
from mlir import ir

from loopgrad.fusion.reductions.limits import Expanded, bytes_of
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import foreign
from loopgrad.ir.index import is_
from loopgrad.ir.types import shape_of
from loopgrad.ops import evaluation, ordering, reduce

_MOST_STACKED = 4


def _stacked(b: Builder, last: ir.Operation, expanded: Expanded) -> ir.Value | None:
    """`np.stack` of a few parts, as in a cross product, as a choice among them."""
    extents, value, parts = tensor.extents(b, last.result), last.result, dict[int, ir.Value]()
    axis = next((k for k, x in enumerate(tensor.window_of(last)) if x.size is None), None)
    if axis is None or not 1 < (count := shape_of(value)[axis] or 0) <= _MOST_STACKED:
        return None
    while len(parts) < count and (op := walk.definer(value, "tensor.insert_slice")) is not None:
        window = tensor.window_of(op)
        whole = tensor.replace_axis(tensor.whole(extents), axis, tensor.Range(window[axis].start))
        if not (isinstance(k := window[axis].start, int) and tensor.same_window(b, window, whole)):
            return None
        parts.setdefault(k, op.operands[0])
        value = op.operands[1]
    if len(parts) < count or not any(x in expanded for x in parts.values()):
        return None

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        found = elements[0]
        for k, element in enumerate(elements[1:], 1):
            found = b.select(b.index.compare("eq", at(axis), k), element, found)
        return found

    others = affine.access(d for d in range(len(extents)) if d != axis)
    return generic.emit(
        b, generic.Generic(extents, [(parts[k], others) for k in range(count)], body)
    )


def _counts_up(index: ir.Value, loop: ir.Operation, count: int) -> bool:
    """Whether a subscript is read from a table that holds the loop's own counter."""
    cast = walk.definer(index, "arith.index_cast")
    read = cast and walk.definer(cast.operands[0], "tensor.extract")
    if read is None or walk.operands(read)[1:] != [walk.body(loop).arguments[0]]:
        return False
    order, unknown = evaluation.inputs_of([table := read.operands[0]], lambda _: None)
    try:
        found = None if unknown else evaluation.evaluate(order, lambda _: None)[table]
    except evaluation.Unknown:
        return False
    return found is not None and np.array_equal(found, np.arange(count))


def _with_diagonal(b: Builder, loop: ir.Operation, expanded: Expanded) -> ir.Value | None:
    """`a[np.diag_indices(n)] = x`, as a mask."""
    if len(loop.results) != 1 or (matrix := loop.operands[3]) not in expanded:
        return None
    block, count = walk.body(loop), control.static_trips(loop)
    write = walk.definer(walk.terminator(block).operands[0], "tensor.insert")
    lower, _, step = map(b.index.fold, control.controls(loop))
    if write is None or count is None or shape_of(matrix) != (count, count):
        return None
    scalar, target, *indices = walk.operands(write)
    is_plain = all(op.name.startswith(("tensor.", "arith.", "scf.yield")) for op in walk.ops(block))
    if not (is_plain and is_(lower, 0) and is_(step, 1)) or walk.is_inside(scalar, loop):
        return None
    if target != block.arguments[1] or not all(_counts_up(x, loop, count) for x in indices):
        return None

    def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
        return b.select(b.index.compare("eq", at(0), at(1)), *elements)

    inputs = [(scalar, ()), (matrix, affine.identity(2))]
    return generic.emit(b, generic.Generic([count, count], inputs, body))


def _position(b: Builder, call: ir.Operation, expanded: Expanded, least: int) -> ir.Value | None:
    """`argmin` or `argmax`. The native one is faster on an array that a cache holds."""
    if (routine := ordering.routine_of(call)) not in ("argmin", "argmax"):
        return None
    (keys, *_), _ = foreign.operands(call)
    if keys not in expanded or bytes_of(keys) < least or routine is None:
        return None
    return reduce.position_of(b, routine.removeprefix("arg"), keys, ordering.key_type_of(call), 1)


def rewrite_as_generics(b: Builder, entry: ir.Block, expanded: Expanded, least: int) -> bool:
    """Says whether anything has changed. A search of fewer than `least` bytes stays as it is."""
    is_changed = False
    for op in walk.find(entry, "tensor.insert_slice", "scf.for", foreign.NAME):
        with b.before(op):
            if op.name == "scf.for":
                found = _with_diagonal(b, op, expanded)
            elif op.name == foreign.NAME:
                found = _position(b, op, expanded, least)
            else:
                found = (
                    _stacked(b, op, expanded) if expanded.limits.is_large(op.result.type) else None
                )
            if found is not None:
                op.result.replace_all_uses_with(tensor.cast(b, found, shape_of(op.result)))
                is_changed = True
    return is_changed
