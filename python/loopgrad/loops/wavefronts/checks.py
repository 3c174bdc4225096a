"""The checks in a nest. Most are settled before it starts, and each lane makes the rest."""

from __future__ import annotations

from dataclasses import dataclass, field

from mlir import ir

from loopgrad.dtypes import I32
from loopgrad.ir import walk
from loopgrad.loops.wavefronts.reading import Reader
from loopgrad.loops.wavefronts.terms import NotAWavefront, Term, Terms, parts


@dataclass
class Checks:
    bounds: list[tuple[Term, Term]] = field(default_factory=list)
    """Subscripts that step with one loop, and their extents. A test at both ends serves for all."""
    failures: list[tuple[ir.Operation, Term]] = field(default_factory=list)
    """The other checks in the order of the code, each with whether it fails in a cell."""

    def first_failure(self, t: Terms) -> tuple[Term, Term]:
        """A state and its update: the number of the first check that fails in a row, from 1."""
        state = t.state(I32)
        code = none = t.number(0, I32)
        for number, (_, fails) in reversed(list(enumerate(self.failures, 1))):
            code = t.select(fails, t.number(number, I32), code)
        return state, t.select(t.compare("eq", state, none), code, state)


def _is_bounds_test(t: Terms, test: Term) -> bool:
    if test.name != "compare" or test.data != "ult" or test.operands[1].counters:
        return False
    moving = [(x, abs(factor)) for x, factor in parts(test.operands[0])[0].items() if x.counters]
    return moving in ([], [(t.row, 1)], [(t.column, 1)])


def find(reader: Reader) -> Checks:
    t, found = reader.t, Checks()
    for op in walk.find(walk.body(reader.outer), "cf.assert"):
        top = next(x for x in (op, *walk.enclosing(op)) if x.block == reader.inner.block)
        if reader.inner.is_before_in_block(top):
            raise NotAWavefront("a row makes a check after its inner loop")
        test, mask = reader.scalar(op.operands[0]), reader.mask(op.block)
        if _is_bounds_test(t, test) and mask in (reader.has_row, reader.is_active):
            found.bounds.append((test.operands[0], test.operands[1]))
        elif test.data == "ult" and reader.scalars.is_never(op.operands[0], False, op):
            continue
        elif any(x.name == "scf.for" and x != reader.inner for x in reader.around(op)):
            raise NotAWavefront("a loop in a cell makes a check")
        else:
            found.failures.append((op, t.both(mask, t.negate(test))))
    return found
