"""Which requests replay their callee, and how a memory budget passes to the requests inside one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import control, functions, walk
from loopgrad.ir.types import integer_attr

WAITS = "diff.waits"
"""Marks a diff.jvp whose callee is just one replayed request, or another such diff.jvp."""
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


def budget_of(request: ir.Operation) -> Budget | None:
    attributes = request.attributes
    if "memory" not in attributes:
        return None
    shares = attributes["shares"].value if "shares" in attributes else 1
    return Budget(attributes["memory"].value, shares, "soft" in attributes)


def hard_limit(request: ir.Operation) -> int | None:
    """The bytes of a budget that the user gave to a request, or to the one that it waits for."""
    while WAITS in request.attributes:
        (request,) = functions.calls(functions.callee(request))
    budget = budget_of(request)
    return None if budget is None or budget.soft else budget.bytes


def requests_under(starts: Sequence[ir.Operation]) -> Iterator[ir.Operation]:
    """The reverse-mode requests that some functions can run."""
    for function in functions.reachable(starts):
        yield from (op for op in functions.calls(function) if op.name in _REVERSE)


def tighten(request: ir.Operation, budget: Budget) -> None:
    """Give a request a budget, unless it has a stricter one."""
    own = budget_of(request)
    if own is None or budget.laxity < own.laxity:
        if own is not None and own.soft:
            del request.attributes["soft"]
        for name, attribute in budget.attributes.items():
            request.attributes[name] = attribute


def set_default(roots: Sequence[ir.Operation], memory: int) -> None:
    for request in requests_under(roots):
        tighten(request, Budget(memory, soft=True))


def is_unbounded(module: ir.Operation) -> bool:
    """Whether a module has a reverse-mode request without a budget."""
    every = (op for each in walk.functions(module).values() for op in functions.calls(each))
    return any(op.name in _REVERSE and budget_of(op) is None for op in every)


def hand_down(request: ir.Operation, function: ir.Operation) -> None:
    """Bind the requests under a function to the budget, if any, of the request that runs it."""
    if (budget := budget_of(request)) is not None:
        for inner in requests_under([function]):
            tighten(inner, budget)


def _operations(function: ir.Operation) -> Iterator[ir.Operation]:
    return (op for each in functions.reachable([function]) for op in walk.nested(walk.body(each)))


def has_loops(function: ir.Operation) -> bool:
    return any(op.name in control.LOOPS for op in _operations(function))


def has_checkpoints(function: ir.Operation) -> bool:
    reached = functions.reachable([function])
    return any(op.name == "diff.checkpoint" for each in reached for op in functions.calls(each))


def is_replayed(request: ir.Operation, callee: ir.Operation) -> bool:
    if request.name not in _REVERSE:
        return WAITS in request.attributes
    return (budget_of(request) is not None and has_loops(callee)) or has_checkpoints(callee)
