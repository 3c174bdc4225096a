"""Taking the overflow checks of Python's integers out of counters and sums.

Each check reads the running total, and so would tie an iteration to the one before.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import BOOL, F64, INDEX
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tensor
from loopgrad.loops.dependence.accesses import merged
from loopgrad.loops.dependence.forms import Forms, alternatives
from loopgrad.loops.dependence.reductions import Accumulation
from loopgrad.loops.shadows import Shadow

_SUMS = ("arith.addi", "arith.subi")
_LARGEST_START, _LARGEST_TERM = 2**48, 2**8
"""A tally within these limits needs more than 2**54 additions to overflow."""


def checked_sum(check: ir.Operation) -> tuple[ir.Operation, ir.Operation] | None:
    """If a check is that a sum has not wrapped around: the sum, and its comparison."""
    agreement = walk.definer(check.operands[0], "arith.cmpi")
    if agreement is None or not check.attributes["msg"].value.startswith("OverflowError"):
        return None
    moved = walk.definer(agreement.operands[0], "arith.cmpi")
    total = None if moved is None else walk.definer(moved.operands[0])
    if moved is None or total is None or total.name not in _SUMS:
        return None
    return (total, moved) if total.operands[0] == moved.operands[1] else None


def _is_small(term: ir.Value) -> bool:
    op = walk.definer(term)
    if op is not None and op.name in ("arith.index_cast", "arith.extui"):
        return element_of(op.operands[0]) == BOOL or _is_small(op.operands[0])
    if arms := alternatives(term):
        return all(map(_is_small, arms))
    known = walk.constant(term)
    return known is not None and abs(known) <= _LARGEST_TERM


def is_tally(total: ir.Value, verdicts: dict[ir.Value, bool]) -> bool:
    """Whether an integer starts from a constant, and only ever changes by small steps."""
    found, seen, verdicts[total] = [total], {total}, False
    for value in found:
        if value != total and value in verdicts:
            if not verdicts[value]:
                return False
            continue
        op = walk.definer(value)
        if op is not None and op.name in _SUMS:
            sources = [x for x in walk.operands(op) if not _is_small(x)]
            if len(sources) > 1:
                return False
        elif (known := walk.constant(value)) is not None:
            if abs(known) > _LARGEST_START:
                return False
            continue
        elif not (sources := [user.operands[k] for user, k in merged(value)]):
            return False
        found += [x for x in sources if x not in seen]
        seen.update(sources)
    verdicts.update(dict.fromkeys(found, True))
    return True


class CheckedSum:
    """A Python integer that a loop only adds to, with a check at each addition."""

    def __init__(self, forms: Forms, loop: ir.Operation, number: int) -> None:
        checks = walk.find(walk.body(loop), "cf.assert")
        sums = [(check, *found) for check in checks if (found := checked_sum(check))]
        signs = [check.operands[0].owner.operands[1] for check, _, _ in sums]
        comparisons = [moved for _, _, moved in sums] + [*filter(None, map(walk.definer, signs))]
        total = Accumulation(forms, loop, number, ignored=comparisons)
        self._totals, self._number = total.totals, number
        is_plain = all(element_of(x) == INDEX and not is_tensor(x) for x in total.totals)
        self.checks = [
            check
            for check, added, _ in sums
            if total.kind == "add" and is_plain and added.result in total.totals
        ]

    def check_after(self, b: Builder, loop: ir.Operation) -> ir.Operation:
        """Sum in floats too, and check once that the two agree. Returns the new loop."""

        def derive(value: ir.Value, shadow: Shadow) -> ir.Value:
            op = value.owner.operation
            parts = (
                shadow[x] if x in self._totals else b.convert(x, F64) for x in walk.operands(op)
            )
            return b.arith("addf" if op.name == "arith.addi" else "subf", *parts)

        with b.before(loop):
            first = b.convert(loop.operands[self._number + 3], F64)
        loop = Shadow(b, self._totals, derive).carry(loop, self._number, first)
        with b.at(ir.InsertionPoint.after(loop)):
            b.location, estimate = self.checks[0].location, walk.results(loop)[-1]
            gap = b.arith("subf", estimate, b.convert(loop.results[self._number], F64))
            fits = b.compare("lt", b.value("math.absf", [gap]), 2.0**62)
            b.op("cf.assert", [fits], [], {"msg": self.checks[0].attributes["msg"]})
        for check in self.checks:
            b.discard(check)
        return loop
