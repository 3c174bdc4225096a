"""Bounding, in front of a loop over the batch, the run-time extents of its results."""

from __future__ import annotations

import functools

from mlir import ir

from loopgrad.ir import tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import shape_of
from loopgrad.loops.dependence.accesses import merged


def _is_under(value: ir.Value, body: ir.Block) -> bool:
    owner = (block := walk.block_of(value)).owner.operation
    around = [] if owner.name == "func.func" else [owner, *walk.enclosing(owner)]
    return block == body or any(op.block == body for op in around)


def _candidates(b: Builder, value: ir.Value, axis: int, body: ir.Block) -> list[Index]:
    """Follow a tensor back through loops and branches, to the sizes that it may be made with.

    There are none if one of them is computed in the body.
    """
    found, pending = dict[Index, None](), [(value, axis)]
    for each, axis in pending:
        op = walk.definer(each)
        if op is not None and op.name == "tensor.cast":
            sources = [(op.operands[0], axis)]
        elif _is_under(each, body) and (op is None or op.name not in tensor.SIZED):
            sources = [(source.operands[k], axis) for source, k in merged(each)]
        else:
            size = b.index.fold(tensor.extents(b, each)[axis])
            read = None if isinstance(size, int) else walk.definer(size, "tensor.dim")
            if read is not None and read.operands[0] != each:
                sources = [(read.operands[0], int(b.known(read.operands[1]) or 0))]
            elif isinstance(size, int) or not _is_under(size, body):
                found[size] = None
                continue
            else:
                return []
        if not sources:
            return []
        pending += [source for source in sources if source not in pending]
    return list(found)


def largest_extents(b: Builder, value: ir.Value, body: ir.Block) -> list[Index] | None:
    """The largest extents that a value in a loop's body can have, if the code before shows them."""
    found: list[Index] = []
    for axis, n in enumerate(shape_of(value)):
        if n is not None:
            found.append(n)
        elif sizes := _candidates(b, value, axis, body):
            found.append(b.index.value(functools.reduce(b.index.max, sizes)))
        else:
            return None
    return found
