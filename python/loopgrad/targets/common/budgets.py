"""What a runtime is told when a budget is opened."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.errors import BudgetError
from loopgrad.ir import control, walk

_ALONE = "loopgrad.alone"
_TOO_SMALL = "the memory budget is too small: the least that works is {} bytes"


def mark_lone_budget(functions: Sequence[ir.Operation]) -> None:
    """Mark a budget that a call opens only once. If it is too small, the call can fail early."""
    found = [op for each in functions for op in walk.find(walk.body(each), "diff.budget")]
    if len(found) == 1:
        around = [*walk.enclosing(found[0])]
        function = (around[-1] if around else found[0]).parent.operation
        if walk.visibility(function) != "private" and not any(
            op.name in control.LOOPS for op in around
        ):
            found[0].attributes[_ALONE] = ir.UnitAttr.get()


def settings_of(
    op: ir.Operation, add_check: Callable[[str, ir.Location], int]
) -> tuple[list[int], list[int]]:
    """Its settings, and its loops' parents. The checks after its own have its loops' lines."""
    given, parents = op.attributes, walk.integers(op, "parents")
    check = add_check(f"{BudgetError.__name__}: {_TOO_SMALL}", op.location)
    lines = list(map(ir.Location.from_attr, given["lines"])) if "lines" in given else []
    for number in range(len(parents)):
        add_check("loop", lines[number] if number < len(lines) else op.location)
    settings = [check, given["memory"].value, given["shares"].value, "soft" in given]
    return [*settings, given["segment"].value, _ALONE in given], parents
