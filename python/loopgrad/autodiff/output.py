"""Taking output out of the code whose derivative does not run it exactly once.

That is a solver, whose derivative takes steps of its own, and Taylor mode. Such an op is split in
two: a copy that gives the output and has no derivative, and then the op without its output.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import functions, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import output
from loopgrad.ir.types import info

_SOLVERS = ("diff.fixed_point", "diff.reversible", "diff.root", "diff.linear_solve")


def split(function: ir.Operation, ops: Sequence[ir.Operation]) -> None:
    """Split some ops of a function, none of which is inside another."""
    for op in ops:
        with Builder(walk.body(function), function.location) as b, b.before(op):
            moving = (x for x in walk.reads(op) if info(x).is_differentiable)
            fixed = {x: b.value("diff.stop_gradient", [x]) for x in moving}
            if op.name == "diff.taylor":
                callee = functions.callee(op)
                given = walk.operands(op)[: len(walk.body(callee).arguments)]
                functions.inline(b, callee, [fixed.get(x, x) for x in given])
            else:
                b.clone(op, fixed)
            output.silence(b, op)


def split_calls(roots: Sequence[ir.Operation]) -> None:
    """Split each `diff.taylor` with output, and each solver with output that is differentiated."""
    if not (roots and output.is_inside(functions.module_of(roots[0]))):
        return
    every = list(functions.reachable(roots))
    calls = (op for each in every for op in functions.calls(each))
    derived = [functions.callee(op) for op in calls if op.name in traits.DIFFERENTIATING]
    differentiated = set(functions.reachable(derived))
    for function in reversed(every):
        names = ("diff.taylor", *(_SOLVERS if function in differentiated else ()))
        split(function, [*filter(output.is_reached, walk.find(walk.body(function), *names))])
