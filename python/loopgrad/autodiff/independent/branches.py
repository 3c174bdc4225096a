"""Keeping the backward code of a branch that is seldom taken inside that branch."""

from __future__ import annotations

from collections.abc import Container, Set

from mlir import ir

from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.types import is_tensor

_READS = ("tensor.extract", "tensor.extract_slice", "linalg.generic")


def _is_updated(value: ir.Value) -> bool:
    """Whether a tensor has a later state, whose cotangent must pass to it before any is added."""
    return is_tensor(value) and any(
        user.name in (*control.LOOPS, "scf.yield") or (user.name in tensor.INSERTIONS and k == 1)
        for user, k in walk.uses(value)
    )


def feeding(
    arm: ir.Block, active: Set[ir.Value], summed: Container[ir.Value]
) -> list[ir.Operation]:
    """The ops before a branch whose cotangents all come from one arm, and so can be found in it.

    In `d = x[i] - x[j]; if d @ d < cutoff: ...`, nothing is then added for a distant pair.
    `summed` has the values that have a cotangent already.
    """
    branch = arm.owner.operation
    code, found = walk.ops(branch.block), set()

    def is_inside(user: ir.Operation) -> bool:
        return any(op in found or op.block == arm for op in (user, *walk.enclosing(user)))

    def passes_nothing(user: ir.Operation) -> bool:
        results = walk.results(user)
        return bool(results) and user.name not in control.LOOPS and active.isdisjoint(results)

    for op in reversed(code[: code.index(branch)]):
        is_plain = op.name in _READS or traits.is_arithmetic(op.name)
        if is_plain and op.result in active and op.result not in summed:
            users = (user for user, _ in walk.uses(op.result))
            if all(is_inside(user) or passes_nothing(user) for user in users):
                if not any(map(_is_updated, walk.reads(op))):
                    found.add(op)
    return [op for op in code if op in found]
