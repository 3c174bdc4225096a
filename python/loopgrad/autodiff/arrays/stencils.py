"""Which cotangents inside a stencil's body are worth storing.

Each shifted slice that a generic reads gets a generic of its own for its cotangent, and those
cannot be fused, since they add to overlapping windows. Each would repeat the slow ops of the body.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set

from mlir import ir

from loopgrad.ir import affine, generic, traits, walk


def _stencil_reads(parsed: generic.Parsed, active: Set[ir.Value]) -> set[ir.Value]:
    """The body's arguments for slices of a tensor that it reads at several shifts."""
    work, sliced = parsed.generic, {}
    for argument, (value, access) in zip(parsed.arguments, work.inputs, strict=True):
        op = walk.definer(value, "tensor.extract_slice")
        if op is not None and argument in active and access == affine.identity(len(work.extents)):
            sliced[argument] = op.operands[0]
    counts = Counter(sliced.values())
    return {argument for argument, source in sliced.items() if counts[source] > 1}


def shared_operands(parsed: generic.Parsed, active: Set[ir.Value]) -> list[ir.Value]:
    """The innermost operands of slow ops that depend on several such slices, from the last."""
    reads = {x: {x} for x in _stencil_reads(parsed, active)}
    found: set[ir.Value] = set()
    for op in parsed.code if reads else ():
        operands = [x for x in walk.operands(op) if x in reads]
        if traits.is_costly(op.name) or op.name in traits.SLOW:
            shared = {x for x in operands if len(reads[x]) > 1}
            found |= shared
            operands = [x for x in operands if x not in shared]
        if operands and op.result in active:
            reads[op.result] = set().union(*(reads[x] for x in operands))
    return [op.result for op in reversed(parsed.code) if op.result in found]
