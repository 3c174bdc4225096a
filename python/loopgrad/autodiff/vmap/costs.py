"""The cost model of `vmap`: which loops to batch, in groups of what size, and in which layout."""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir

from loopgrad.autodiff.vmap.variance import Variance
from loopgrad.ir import control, generic, walk
from loopgrad.ir.index import HIGHEST
from loopgrad.ir.types import info, is_tape, shape_of

_VECTOR = 8  # About the elements in a vector. A shorter axis is a poor one to vectorize.
_CACHE_BYTES = 1 << 20  # For the values of one iteration. Fusion keeps some of them out of memory.
_ARRAY_BYTES = 32 << 20  # For a stack that is larger than the map's inputs and results.
# The guesses at an extent that is known only at run time, and at the entries of a tape.
_TYPICAL_EXTENT, _TYPICAL_ENTRIES = 256, 1024


def _bytes(value: ir.Value) -> int:
    return info(value).bytes(_TYPICAL_EXTENT) * (_TYPICAL_ENTRIES if is_tape(value) else 1)


def _inside(variance: Variance, op: ir.Operation) -> Iterator[ir.Operation]:
    return (inner for block in walk.blocks(op) for inner in variance.batched_ops(block))


def _loops(variance: Variance, block: ir.Block) -> Iterator[ir.Operation]:
    """The outermost loops that are batched."""
    for op in walk.ops(block):
        if op in variance.affected and variance.is_uniform(op):
            if op.name in control.LOOPS:
                yield op
            else:
                for inner in walk.blocks(op):
                    yield from _loops(variance, inner)


def _reused(variance: Variance, op: ir.Operation) -> int:
    """The bytes of a product's shared matrices, which batching reads once for the whole batch."""
    if op.name != "linalg.generic" or op in variance.serial or not generic.reduced_dimensions(op):
        return 0
    shared = (x for x in walk.operands(op)[:-1] if x not in variance.varying)
    return sum(_bytes(x) for x in shared if len(shape_of(x)) > 1)


def _copied(variance: Variance, op: ir.Operation) -> int:
    """The bytes that pass in and out of the loop over the batch, if an op needs one."""
    if op in variance.serial:
        return sum(map(_bytes, variance.varying & {*variance.reads(op), *walk.results(op)}))
    if op.name in ("tensor.insert", "tensor.insert_slice"):
        part, _, *place = walk.operands(op)
        return 0 if variance.varying.isdisjoint(place) else _bytes(part)
    return 0


def isolate_loops(variance: Variance) -> None:
    """Run a whole loop for one batch element at a time, where batching it would cost copies.

    The element's state then stays in registers, and is updated in place. Only sharing a product's
    matrices outweighs that.
    """

    def loses(loop: ir.Operation) -> bool:
        code = _inside(variance, loop)
        return sum(_copied(variance, op) - _reused(variance, op) for op in code) > 0

    def batched() -> list[ir.Operation]:
        loops = (op for op in variance.batched_ops(variance.entry) if op.name in control.LOOPS)
        return [op for op in loops if op not in variance.serial]

    while losing := list(filter(loses, batched())):
        variance.isolate(losing)


def group_size(variance: Variance) -> int:
    """The most batch elements to run at once."""
    entry, varying = variance.entry, variance.varying
    ends = [*varying.intersection(walk.arguments(entry)), *walk.operands(walk.terminator(entry))]
    given = sum(map(_bytes, ends))
    made = {x for op in variance.batched_ops(entry) for x in walk.results(op)} & varying
    limits = [_ARRAY_BYTES // size for size in map(_bytes, made - variance.private) if size > given]
    for loop in _loops(variance, entry):
        code = list(_inside(variance, loop))
        computed = (op for op in code if not op.name.startswith(("tensor.insert", "scf.", "diff.")))
        step = sum(_bytes(x) for op in computed for x in walk.results(op))
        room = _CACHE_BYTES + _VECTOR * sum(_reused(variance, op) for op in code)
        limits.append(room // max(1, step))
    return min(limits, default=HIGHEST)


def batch_axis_last(variance: Variance, batch_size: int) -> bool:
    """Whether loops mostly work on scalars and short rows, so only the batch axis vectorizes."""
    votes = 0
    for loop in _loops(variance, variance.entry):
        for op in _inside(variance, loop):
            if op.name in ("tensor.extract", "tensor.insert"):
                votes += 1
            elif op.name == "linalg.generic" and op not in variance.serial:
                shapes = map(shape_of, variance.varying & {*walk.operands(op), op.result})
                rows = [shape[-1] or _TYPICAL_EXTENT for shape in shapes if shape]
                votes += 0 if not rows else 1 if max(rows) < min(batch_size, 2 * _VECTOR) else -1
    return votes > 0
