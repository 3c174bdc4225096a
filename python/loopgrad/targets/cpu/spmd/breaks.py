"""Keeping a counter uniform although a `break` may skip its increment.

In `while ...: if done: break; k += 1`, the next `k` is the result of a divergent branch. But all
the lanes that go on have taken the same arm, so for them it is just `k + 1`.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, traits, walk
from loopgrad.ir.builder import Builder, remap
from loopgrad.ir.types import info

_Arms = dict[ir.Operation, ir.Block]


def _note(value: ir.Value, number: int, taken: _Arms) -> None:
    """Add the arms that must have run, given that an integer or a flag has a certain value."""
    if (op := walk.definer(value)) is None:
        return
    given = walk.operands(op)
    if op.name == "arith.andi" and number and info(value).element.bits == 1:
        for operand in given:
            _note(operand, 1, taken)
    elif op.name == "arith.cmpi" and op.attributes["predicate"].value == (not number):
        if (known := walk.constant(given[1])) is not None:
            _note(given[0], int(known), taken)
    elif op.name == "scf.if":
        arms = walk.blocks(op)
        passed = [walk.terminator(arm).operands[value.result_number] for arm in arms]
        possible = [k for k, x in enumerate(passed) if walk.constant(x) in (None, number)]
        if len(possible) == 1:
            taken[op] = arms[possible[0]]
            _note(given[0], 1 - possible[0], taken)
            _note(passed[possible[0]], number, taken)


def _recomputed(b: Builder, value: ir.Value, taken: _Arms, block: ir.Block) -> ir.Value | None:
    """A value as the arms that were taken compute it, if that is safe at the level of `block`."""
    op = walk.definer(value)
    if op is not None and op in taken:
        return _recomputed(
            b, walk.terminator(taken[op]).operands[value.result_number], taken, block
        )
    if walk.block_of(value) == block or not walk.is_inside(value, block.owner.operation):
        return value
    if op is None or not traits.is_speculatable_arithmetic(op.name):
        return None
    mapping = {x: _recomputed(b, x, taken, block) for x in walk.operands(op)}
    return None if any(x is None for x in mapping.values()) else b.clone(op, mapping).result


def _implied(b: Builder, condition: ir.Value, block: ir.Block) -> dict[ir.Value, ir.Value]:
    """Other values for the integers that a block's branches give, wherever a condition holds."""
    taken: _Arms = {}
    _note(condition, 1, taken)
    results = (x for op in taken if op.block == block for x in walk.results(op))
    integers = (x for x in results if info(x).kind == "scalar" and not info(x).is_float)
    found = {x: _recomputed(b, x, taken, block) for x in integers}
    return {old: new for old, new in found.items() if new is not None}


def bypass_breaks(b: Builder, loop: ir.Operation) -> None:
    """Rewrite an `scf.while`."""
    before, after = walk.blocks(loop)
    *code, end = walk.ops(before)
    for branch in (op for op in code if op.name == "scf.if"):
        with b.before(branch):
            known = _implied(b, branch.operands[0], before)
        for op in walk.ops(walk.body(branch)) if known else ():
            remap(op, known)
    with b.before(end):
        known = _implied(b, end.operands[0], before)
    pairs = zip(walk.arguments(after), walk.operands(end)[1:], strict=True)
    better = {entering: known[x] for entering, x in pairs if x in known and walk.uses(entering)}
    for entering in better:
        entering.replace_all_uses_with(after.add_argument(entering.type, loop.location))
    if better:
        control.extend(b, loop, [], [list(better.values()), []])
