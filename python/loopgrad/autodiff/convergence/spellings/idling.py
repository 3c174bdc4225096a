"""Making a counted loop that only idles once a tolerance is met leave at that point.

`for _ in range(n): if abs(r) > tol: ...`, or the same with `np.where`, is then like any loop with a
`break`. A step that changes nothing is repeated unchanged, so no result differs.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, exits
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import output
from loopgrad.ir.types import is_tensor, shape_of
from loopgrad.ops import reduce


def idle_condition(loop: ir.Operation) -> tuple[ir.Value, bool] | None:
    """The test of a tolerance that keeps every carried value as it is, and its outcome then."""
    block = walk.body(loop)
    if loop.name != "scf.for" or walk.uses(block.arguments[0]):
        return None
    if walk.find(block, "scf.while"):  # The test that skips a step is then that of an inner solve.
        return None
    if output.is_reached(loop):  # An idle step still gives that.
        return None
    shared: set[tuple[ir.Value, bool]] | None = None
    for each in dataflow.carried_values(loop):
        condition, *sides = dataflow.choice(each.next) or (None,)
        own = {(condition, k == 0) for k, side in enumerate(sides) if side == each.current}
        shared = own if shared is None else shared & own
    for condition, outcome in shared or ():
        if walk.block_of(condition) == block and walk.definer(condition) is not None:
            if exits.tolerances(condition, outcome):
                return condition, outcome
    return None


def _leave(b: Builder, loop: ir.Operation, condition: ir.Value, idles_if: bool) -> list[ir.Value]:
    (lower, upper, stride), inits = control.controls(loop), walk.operands(loop)[3:]
    with b.after(condition):
        b.location = condition.location
        if is_tensor(condition):
            axes = range(len(shape_of(condition)))
            condition = reduce.reduce(b, "and" if idles_if else "or", condition, axes)
        is_busy = b.negate(condition) if idles_if else condition

    def step(carried: list[ir.Value]) -> tuple[ir.Value, list[ir.Value]]:
        passed, count = b.splice(walk.body(loop), carried), b.arith("addi", carried[0], stride)
        return b.both(is_busy, b.compare("lt", count, upper)), [count, *passed]

    runs = b.index.compare("lt", lower, upper)
    return control.branch(
        b, runs, lambda: control.repeat(b, [lower, *inits], step)[1:], lambda: inits
    )


def add_exits(function: ir.Operation) -> None:
    loops = walk.find(walk.body(function), "scf.for")
    found = [(op, idle) for op in loops if (idle := idle_condition(op))]
    with Builder(walk.body(function), function.location) as b:
        for op, (condition, idles_if) in reversed(found):
            with b.before(op):
                b.replace(op, _leave(b, op, condition, idles_if))
