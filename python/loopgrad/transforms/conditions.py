"""The pass that removes short-circuit evaluation from the conditions of while loops."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import scalar_type
from loopgrad.transforms.invariants import is_speculatable


def _is_flattenable(b: Builder, op: ir.Operation) -> bool:
    """Whether `op` is an `scf.if` that yields only booleans, and in which nothing can fail."""
    if op.name != "scf.if" or any(x.type != scalar_type(BOOL) for x in walk.results(op)):
        return False
    code = [each for block in walk.blocks(op) for each in walk.ops(block)[:-1]]
    return all(is_speculatable(b, each) or _is_flattenable(b, each) for each in code)


def _flatten(b: Builder, code: list[ir.Operation], is_in_while: bool) -> None:
    for op in code:
        is_flattened = is_in_while and _is_flattenable(b, op)
        for block in walk.blocks(op) if op.name in control.STRUCTURED else ():
            _flatten(b, walk.ops(block), is_flattened or op.name == "scf.while")
        if is_flattened and len(op.results):
            with b.before(op):
                pairs = zip(*map(b.splice, walk.blocks(op)), strict=True)
                b.replace(op, [b.select(op.operands[0], *pair) for pair in pairs])


class FlattenConditions(Pass):
    """In a `while`, compute both sides of an `and` or an `or` where that cannot fail.

    The host then reads one flag from an accelerator, and not one for each part.
    """

    name = "flatten-conditions"

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            code = walk.ops(walk.body(function))
            with Builder(walk.body(function), function.location) as b:
                _flatten(b, code, False)
