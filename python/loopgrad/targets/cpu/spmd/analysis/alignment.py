"""Finding the loops that count down, as the backward loops of a gradient do.

If the lanes with the most trips start first, all lanes end together and agree on the count. What
the forward loop stored in one step is then read in one step, as a whole vector.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import walk
from loopgrad.ir.types import element_of

_GREATER = 4  # The predicate `sgt`.


def _shifted(value: ir.Value) -> tuple[ir.Value, int]:
    """A value as another one plus a constant."""
    op = walk.definer(value)
    if op is None or op.name not in ("arith.addi", "arith.subi"):
        return value, 0
    if (known := walk.constant(op.operands[1])) is None:
        return value, 0
    base, shift = _shifted(op.operands[0])
    return base, shift + int(known if op.name == "arith.addi" else -known)


def reversed_counters(loop: ir.Operation) -> list[ir.Value]:
    """The values `upper - 1 - counter` in the body of a loop that counts up from zero by ones."""
    if loop.name != "scf.for":
        return []
    lower, upper, step = walk.operands(loop)[:3]
    if walk.constant(lower) != 0 or walk.constant(step) != 1:
        return []
    base, shift = _shifted(upper)
    return [
        op.result
        for op, number in walk.uses(walk.body(loop).arguments[0])
        if op.name == "arith.subi" and number == 1 and op.block == walk.body(loop)
        if _shifted(op.operands[0]) == (base, shift - 1)
    ]


def countdown(loop: ir.Operation) -> int | None:
    """Which carried value of a while loop falls by one in each step, down to a constant."""
    before, after = walk.blocks(loop)
    condition, *passed = walk.operands(walk.terminator(before))
    test = walk.definer(condition, "arith.cmpi")
    if test is None or test.attributes["predicate"].value != _GREATER:
        return None
    counter, carried = _shifted(test.operands[0])[0], walk.arguments(before)
    if counter not in carried or element_of(counter) != INDEX:
        return None
    if walk.constant(test.operands[1]) is None:
        return None
    number = carried.index(counter)
    following, fall = _shifted(walk.terminator(after).operands[number])
    if following not in (entering := walk.arguments(after)):
        return None
    return number if _shifted(passed[entering.index(following)]) == (counter, -1 - fall) else None
