"""If-conversion: turning a short branch of scalar code into selections, which can be batched."""

from __future__ import annotations

import itertools

from mlir import ir

from loopgrad.ir import traits, walk
from loopgrad.ir.builder import Builder, remap
from loopgrad.ir.types import info

_MAX_OPS = 48  # Both sides always run, so a longer branch is faster in a loop over the batch.
_STRUCTURE = ("scf.if", "scf.yield", *traits.CHECKS)


def can_flatten(op: ir.Operation) -> bool:
    if op.name != "scf.if":
        return False
    inside = itertools.chain.from_iterable(map(walk.nested, walk.blocks(op)))
    code = list(itertools.islice(inside, _MAX_OPS + 1))
    return len(code) <= _MAX_OPS and all(
        (each.name in _STRUCTURE or traits.is_speculatable_arithmetic(each.name))
        and all(info(x).kind == "scalar" for x in (*walk.operands(each), *walk.results(each)))
        for each in code
    )


def _is_only_summed(value: ir.Value, block: ir.Block) -> bool:
    """Whether a block only adds to a value and yields it, so its cotangent passes unchanged."""

    def passes(user: ir.Operation, number: int) -> bool:
        if not any(op.block == block for op in (user, *walk.enclosing(user))):
            return True
        if user.name == "scf.yield":
            is_last = user.block == block
            return is_last or _is_only_summed(user.parent.operation.results[number], block)
        return user.name in ("arith.addf", "arith.subf") and _is_only_summed(user.result, block)

    return all(passes(*use) for use in walk.uses(value))


def _side(b: Builder, block: ir.Block, taken: ir.Value) -> list[ir.Value]:
    """Move a block's code out, where it has no effect unless `taken`. Returns its results."""
    *code, end = walk.ops(block)
    # These stop the cotangents of a side that is not taken, which can be NaN. A running total needs
    # none, and so remains a reduction.
    guarded = {
        x: b.select(taken, x, 1)
        for x in walk.free_values([block])
        if info(x).is_differentiable and b.known(x) is None and not _is_only_summed(x, block)
    }
    for op in code:
        remap(op, guarded)
        b.move(op)
        with b.before(op):
            if op.name == "scf.if":
                flatten(b, op, taken)
            elif op.name in traits.CHECKS:
                op.operands[0] = b.select(taken, op.operands[0], True)
    return walk.operands(end)


def flatten(b: Builder, op: ir.Operation, reached: ir.Value | None = None) -> None:
    condition = op.operands[0]
    # An `and` would pass on a condition that is undefined where the branch is not reached.
    masks = [
        each if reached is None else b.select(reached, each, False)
        for each in (condition, b.negate(condition))
    ]
    sides = [_side(b, block, mask) for block, mask in zip(walk.blocks(op), masks, strict=True)]
    b.replace(op, [b.select(condition, *pair) for pair in zip(*sides, strict=True)])
