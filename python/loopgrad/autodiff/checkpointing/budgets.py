"""Which derivative ops replay their callee, and how a memory budget passes to nested ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import control, functions, walk
from loopgrad.ir.types import integer_attr

DEFERRED = "diff.deferred"
"""Marks a diff.jvp that is expanded together with the only op of its callee.

That op is a replayed derivative op, or another deferred diff.jvp.
"""
_REVERSE = ("diff.grad", "diff.vjp")


class Budget(NamedTuple):
    memory: int
    shares: int = 1
    soft: bool = False

    @property
    def bytes(self) -> int:
        return self.memory // self.shares

    @property
    def laxity(self) -> tuple[bool, int, int]:
        return self.soft, self.bytes, -self.shares

    @property
    def attributes(self) -> dict[str, ir.Attribute]:
        found = {"memory": integer_attr(self.memory), "shares": integer_attr(self.shares)}
        return found | {"soft": ir.UnitAttr.get()} if self.soft else found


def budget_of(diff_op: ir.Operation) -> Budget | None:
    attributes = diff_op.attributes
    if "memory" not in attributes:
        return None
    shares = attributes["shares"].value if "shares" in attributes else 1
    return Budget(attributes["memory"].value, shares, "soft" in attributes)


def hard_limit(diff_op: ir.Operation) -> int | None:
    """The bytes of the user's budget for a derivative op, looking through deferred diff.jvp ops."""
    while DEFERRED in diff_op.attributes:
        (diff_op,) = functions.calls(functions.callee(diff_op))
    budget = budget_of(diff_op)
    return None if budget is None or budget.soft else budget.bytes


def reverse_ops_under(starts: Sequence[ir.Operation]) -> Iterator[ir.Operation]:
    """The reverse-mode ops that some functions can run."""
    for function in functions.reachable(starts):
        yield from (op for op in functions.calls(function) if op.name in _REVERSE)


def tighten(diff_op: ir.Operation, budget: Budget) -> None:
    """Give a derivative op a budget, unless it has a stricter one."""
    own = budget_of(diff_op)
    if own is None or budget.laxity < own.laxity:
        if own is not None and own.soft:
            del diff_op.attributes["soft"]
        for name, attribute in budget.attributes.items():
            diff_op.attributes[name] = attribute


def set_default(roots: Sequence[ir.Operation], memory: int) -> None:
    for diff_op in reverse_ops_under(roots):
        tighten(diff_op, Budget(memory, soft=True))


def is_unbounded(module: ir.Operation) -> bool:
    """Whether a module has a reverse-mode op without a budget."""
    every = (op for each in walk.functions(module).values() for op in functions.calls(each))
    return any(op.name in _REVERSE and budget_of(op) is None for op in every)


def propagate(diff_op: ir.Operation, function: ir.Operation) -> None:
    """Give a derivative op's budget, if it has one, to the reverse-mode ops under a function."""
    if (budget := budget_of(diff_op)) is not None:
        for inner in reverse_ops_under([function]):
            tighten(inner, budget)


def _operations(function: ir.Operation) -> Iterator[ir.Operation]:
    return (op for each in functions.reachable([function]) for op in walk.nested(walk.body(each)))


def has_loops(function: ir.Operation) -> bool:
    return any(op.name in control.LOOPS for op in _operations(function))


def has_checkpoints(function: ir.Operation) -> bool:
    reached = functions.reachable([function])
    return any(op.name == "diff.checkpoint" for each in reached for op in functions.calls(each))


def is_replayed(diff_op: ir.Operation, callee: ir.Operation) -> bool:
    if diff_op.name not in _REVERSE:
        return DEFERRED in diff_op.attributes
    return (budget_of(diff_op) is not None and has_loops(callee)) or has_checkpoints(callee)
