"""Rewrites that come before differentiation, so that the rules meet fewer cases."""

from __future__ import annotations

from collections.abc import Set

from mlir import ir

from loopgrad.ir import generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of


def _is_in_branch_of(op: ir.Operation, block: ir.Block) -> bool:
    """Whether an op is nested in a block through branches only."""
    parent = op.parent.operation
    return parent.name == "scf.if" and (parent.block == block or _is_in_branch_of(parent, block))


def sink_reshapes(b: Builder, block: ir.Block) -> None:
    """Give each branch its own copy of the reshapes that it reads.

    It then captures a tensor under one shape, and needs one cotangent for it. A reshape can be a
    copy, so none moves into a loop.
    """
    for op in reversed(list(walk.nested(block))):
        if op.name in tensor.RESHAPES:
            for user, number in walk.uses(op.result):
                if _is_in_branch_of(user, op.block):
                    with b.before(user):
                        user.operands[number] = b.clone(op, {}).result


def expand_into_loops(b: Builder, block: ir.Block, active: Set[ir.Value], *, gathers: bool) -> bool:
    """Turn into loops the active generics that have no rule, and say whether there were any.

    Those are products, extrema with an active start and, if `gathers`, gathers from active tensors.
    """
    changed = False
    for op in list(walk.nested(block)):
        if op.name == "linalg.generic" and op.result in active:
            parsed = generic.parse(b, op)
            work = parsed.generic
            reads = (each.result for each in parsed.code if each.name == "tensor.extract")
            if (
                work.kind == "mul"
                or (work.kind in ("max", "min") and work.init in active)
                or (gathers and not active.isdisjoint(reads))
            ):
                with b.before(op):
                    b.replace(op, [generic.as_loops(b, work, element_of(op.result))])
                changed = True
    return changed
