"""Loops that keep every iterate, and whose answer is then read at the final count, as `xs[-1]` is.

Further steps put their answer at another index. So the loop and those reads are grouped, and the
two runs are compared by what is read.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info


def _last_read(op: ir.Operation) -> ir.Operation | None:
    """The last op of its block that reads one of an op's results at an index from another."""
    code, results = walk.ops(op.block), walk.results(op)
    counts, found = {x for x in results if not info(x).is_float}, None
    for later in code[code.index(op) + 1 :]:
        operands = walk.operands(later)
        if counts.isdisjoint(operands):
            continue
        if later.name.startswith("arith."):
            counts.update(x for x in walk.results(later) if not info(x).is_float)
        elif later.name in ("tensor.extract", "tensor.extract_slice") and operands[0] in results:
            found = later if info(later.result).is_static else found
    return found


def group_reads(function: ir.Operation, op: ir.Operation) -> bool:
    """Put an op and such reads in a branch that is always taken. Says whether there were any."""
    if (last := _last_read(op)) is None:
        return False
    code = walk.ops(op.block)
    start, end = code.index(op), code.index(last) + 1
    read_later = {x for later in code[end:] for x in walk.reads(later)}
    leaving = [x for inner in code[start:end] for x in walk.results(inner) if x in read_later]
    users = [walk.uses(x) for x in leaving]
    with Builder(walk.body(function), function.location) as b, b.before(code[end]):
        b.location, then, otherwise = op.location, b.block(), b.block()
        with b.at(then):
            for inner in code[start:end]:
                b.move(inner)
            b.op("scf.yield", leaving)
        with b.at(otherwise):
            b.op("scf.yield", [tensor.blank(b, x.type) for x in leaving])
        group = control.if_op(b, b.constant(True, BOOL), then, otherwise)
        for result, uses in zip(walk.results(group), users, strict=True):
            for user, k in uses:
                if group not in list(walk.enclosing(user)):
                    user.operands[k] = result
    return True


def is_group(op: ir.Operation) -> bool:
    """`simplify` has removed every other branch on a constant."""
    return op.name == "scf.if" and walk.constant(op.operands[0]) is not None
