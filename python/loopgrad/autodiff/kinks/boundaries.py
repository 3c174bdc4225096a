"""Roots that are computed on one side of a checkpoint or a solver, and squared on the other.

`squares` works within one function, and the square's curvature at zero would be lost.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from mlir import ir

from loopgrad.autodiff.activity import Flow
from loopgrad.autodiff.kinks.roots import Roots
from loopgrad.ir import functions, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import shape_of
from loopgrad.ops import reduce
from loopgrad.ops.elementwise import alike
from loopgrad.transforms.simplify import simplify

_CHECKPOINT = "diff.checkpoint"
_SOLVERS = "diff.fixed_point", "diff.reversible", "diff.root", "diff.linear_solve"
_PROBLEM = (
    "a norm or an absolute value is zero on one side of this solver and is squared on the other, "
    "where its higher derivatives cannot follow; compute it on the side that squares it"
)


def has_calls(entry: ir.Block) -> bool:
    return bool(walk.find(entry, _CHECKPOINT, *_SOLVERS))


def _inner_roots(op: ir.Operation, numbers: Sequence[int]) -> tuple[ir.Block, Roots]:
    """The roots of an op's callee, which gets one for each of these arguments."""
    simplify(callee := functions.callee(op))
    block = walk.body(callee)
    given = walk.arguments(block)
    return block, Roots(block, Flow(block).after(given), [given[k] for k in numbers])


def _crossing(entry: ir.Block, active: Set[ir.Value], op: ir.Operation) -> list[ir.Value]:
    """The operands and the results of a call that are roots on their way to a square."""
    rooted, given = Roots(entry, active).rooted, walk.operands(op)
    is_iterated = traits.of(op.name).calling is traits.Calling.ITERATED
    count = len(walk.body(functions.callee(op)).arguments)
    # A guess has no derivative.
    first = 0 if op.name in (_CHECKPOINT, "diff.reversible") else len(op.results)
    numbers = [k for k in range(first, min(count, len(given))) if given[k] in rooted]
    block, inner = _inner_roots(op, numbers)
    found = [given[k] for k in numbers if block.arguments[k] in inner.needed]
    if is_iterated:
        ends = zip(walk.results(op), walk.operands(walk.terminator(block)), strict=False)
        received = [x for x, end in ends if x in active and end in inner.rooted]
        found += Roots(entry, active, received).needed.intersection(received) if received else ()
    return found


def _require_nonzero(b: Builder, value: ir.Value) -> None:
    flags = alike(b, lambda x: b.compare("ne", x, 0), value)
    holds = reduce.reduce(b, "and", flags, range(len(shape_of(value))))
    b.check(holds, FloatingPointError, _PROBLEM)


def close(function: ir.Operation, wrt: Set[int]) -> None:
    """Inline such a checkpoint. For such a solver, make a root of zero an error."""
    entry = walk.body(function)
    for op in walk.find(entry, _CHECKPOINT, *_SOLVERS):
        active = Flow(entry).after(entry.arguments[k] for k in wrt)
        if active.isdisjoint(walk.operands(op)) or not (found := _crossing(entry, active, op)):
            continue
        with Builder(entry, function.location) as b, b.at(ir.InsertionPoint.after(op)):
            b.location = op.location
            if op.name == _CHECKPOINT:
                b.replace(op, functions.inline(b, functions.callee(op), walk.operands(op)))
            else:
                for value in found:
                    _require_nonzero(b, value)
