"""Estimates of what a loop reads, and of what its gradient would store."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.residuals import can_recompute
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.index import Index
from loopgrad.ir.outlining import is_in_loop
from loopgrad.ir.types import info, is_tensor, shape_of
from loopgrad.loops.dependence.forms import Forms

_READS = ("tensor.extract", "tensor.extract_slice")
_SLACK = 4
"""One size is in proportion to another if it is at most this many times as large."""
_FEW = 32
"""The guess at a trip count that is known only at run time, and the extent of a short axis."""


def points(loop: ir.Operation) -> int:
    """A low estimate of how often the innermost bodies of a nest run."""
    trips = control.static_trips(loop)
    inner = walk.find(walk.body(loop), *control.LOOPS)
    nearest = (op for op in inner if _loop_around(op) == loop)
    return (_FEW if trips is None else trips) * max(1, sum(map(points, nearest)))


def _loop_around(op: ir.Operation) -> ir.Operation:
    return next(outer for outer in walk.enclosing(op) if outer.name in control.LOOPS)


def _window(read: ir.Operation) -> tensor.Window:
    if read.name == "tensor.extract":
        return tuple(map(tensor.Range, walk.operands(read)[1:]))
    return tensor.window_of(read)


def _sweeps(forms: Forms, index: Index, extent: int | None, loops: list[ir.Operation]) -> bool:
    """Whether an index is the counter of a loop that seems to run along a whole axis."""
    terms, _ = forms.linear(index) or ({}, 0)
    for loop in loops:
        if loop.name == "scf.for" and terms.keys() == {walk.body(loop).arguments[0]}:
            trips = control.static_trips(loop)
            if trips is not None:
                return extent is not None and extent <= _SLACK * trips
            return not any(map(is_in_loop, control.controls(loop)))
    return False


def _covers(forms: Forms, loop: ir.Operation, read: ir.Operation, source: ir.Value) -> bool:
    """Whether one op in a loop seems to read most of a tensor."""
    if read.name not in _READS:
        return read.name in ("linalg.generic", "diff.foreign")
    around = list(walk.enclosing(read))
    loops = around[: around.index(loop) + 1]
    for axis, (part, extent) in enumerate(zip(_window(read), shape_of(source), strict=True)):
        size = 1 if part.size is None else part.size
        if extent is None:
            is_taken = forms.of(size) == forms.extent(source, axis)
        else:
            is_taken = isinstance(size, int) and extent <= max(_SLACK * size, 2 * _SLACK)
        if not is_taken and not _sweeps(forms, part.start, extent, loops):
            return False
    return True


def reads_most(
    forms: Forms, loop: ir.Operation, reads: Sequence[tuple[ir.Operation, ir.Value]]
) -> bool:
    """Whether a tensor's size is in proportion to a loop's work, given the ops that read it."""
    described = info(reads[0][1])
    if described.is_static and described.size() <= _SLACK * points(loop):
        return True
    return any(_covers(forms, loop, *read) for read in reads)


def _size(value: ir.Value) -> float:
    return info(value).bytes() if info(value).is_static else math.inf


def _is_accessed_in_parts(value: ir.Value) -> bool:
    """Whether a tensor is only read and written by index, so that those parts can be stored."""
    return is_tensor(value) and all(
        user.name in (*_READS, "tensor.dim", "scf.yield", "scf.condition", *control.LOOPS)
        or (user.name in tensor.INSERTIONS and k == 1)
        for user, k in walk.uses(value)
    )


def residual_bytes(block: ir.Block) -> float:
    """The bytes of some values of a block from which all that its transpose needs follows."""
    code = walk.ops(block)
    states = [*walk.arguments(block)]
    states += [x for op in code if op.name in control.STRUCTURED for x in walk.results(op)]
    made = [
        x
        for op in code
        if op.name not in control.STRUCTURED
        and (not can_recompute(op) or (op.name in _READS and is_in_loop(op.operands[0])))
        for x in walk.results(op)
    ]
    return sum(map(_size, [*made, *(x for x in states if not _is_accessed_in_parts(x))]))


def stores_little(forms: Forms, loop: ir.Operation) -> bool:
    """Whether a loop has no inner one, and its residuals are in proportion to the rows it reads."""
    block, stored, read = walk.body(loop), 0.0, 0.0
    if walk.find(block, *control.LOOPS):
        return False
    for op in walk.nested(block):
        if op.parent.operation.name == "linalg.generic" or op.name == "scf.if":
            continue
        if op.name in _READS:
            lines = (forms.linear(part.start) for part in _window(op))
            if any(line and block.arguments[0] in line[0] for line in lines):
                read += info(op.result).bytes()
        elif not can_recompute(op):
            stored += sum(_size(x) for x in walk.results(op) if info(x).is_float or is_tensor(x))
    return bool(read) and stored <= _SLACK * read
