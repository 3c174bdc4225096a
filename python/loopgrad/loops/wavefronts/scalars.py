"""The terms for scalar ops. All lanes run them, also those for which the loops would not."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import traits
from loopgrad.ir.types import element_of
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.wavefronts import LEAST_ROWS
from loopgrad.loops.wavefronts.terms import Term, Terms, parts

_PREDICATES = dict(enumerate(("eq", "ne", "lt", "le", "gt", "ge", "ult", "ule")))


def _is_positive_number(x: Term) -> bool:
    return x.name == "number" and x.element != BOOL and bool(x.data > 0)


def _is_linear(name: str, operands: Sequence[Term]) -> bool:
    """Whether an op's derivatives are finite constants, so that a zero stays zero through it."""
    factors = {"arith.mulf": operands, "arith.divf": operands[1:]}.get(name, ())
    is_scaling = any(x.name == "number" and 0 < abs(x.data) < math.inf for x in factors)
    return is_scaling or traits.is_linear(name)


class Scalars:
    """With `guards`, an op adds nothing to a derivative where its mask does not hold."""

    def __init__(self, t: Terms, guards: bool) -> None:
        self.t, self.guards, self._forms = t, guards, Forms()
        self._guarded: dict[Term, Term] = {}
        """For a term, the mask outside which no derivative leaves it."""

    def is_never(self, test: ir.Value, outcome: bool, op: ir.Operation) -> bool:
        """Whether the loops and branches around an op rule out one outcome of a test."""
        return not self._forms.is_possible(op, self._forms.condition(test, outcome))

    def apply(self, op: ir.Operation, operands: list[Term], mask: Term) -> Term:
        t, name, element = self.t, op.name, element_of(op.result)
        if name == "arith.constant":
            return t.number(op.attributes["value"].value, element)
        if name == "arith.select":
            # In `d[i - 1] if i > 0 else 0`, the subscript never counts from the end.
            test, _, index = operands
            wraps = test.data == "lt" and test.operands == (index, t.number(0))
            if wraps and self.is_never(op.operands[0], True, op):
                return index
            return t.select(*operands)
        if [x.element for x in operands] == [INDEX] * 2 and (found := self._index(op, *operands)):
            return found
        if name in traits.INTEGER_DIVISIONS and not _is_positive_number(operands[1]):
            operands[1] = self._safe_divisor(name, *operands)
        is_guarded = self.guards and element.is_float and not _is_linear(name, operands)
        if is_guarded:
            operands = [self.guard(x, mask) for x in operands]
        attributes = tuple((key, op.attributes[key]) for key in op.attributes)
        made = t.make(name, element, operands, attributes, op.location)
        if is_guarded or all(self._is_guarded(x, mask) for x in operands):
            self._guarded[made] = mask
        return made

    def _index(self, op: ir.Operation, x: Term, y: Term) -> Term | None:
        t, name, one = self.t, op.name.removeprefix("arith."), self.t.number(1)
        if (name, x) == ("subi", one) or (name, y) == ("xori", one):
            if (ring := y if name == "subi" else x).name == "ring" and ring.data[1] == 2:
                return t.ring(ring.data[0] + 1, 2)
        if name in ("addi", "subi"):
            return t.sum((1, x), (1 if name == "addi" else -1, y))
        if name == "muli" and "number" in (x.name, y.name):
            return t.sum((x.data, y) if x.name == "number" else (y.data, x))
        if name == "cmpi" and op.attributes["predicate"].value in _PREDICATES:
            return t.compare(_PREDICATES[op.attributes["predicate"].value], x, y)
        atoms, offset = parts(x)
        size = y.data if (name, y.name) == ("remui", "number") else 2 * ((name, y) == ("andi", one))
        if size == 2 and atoms in ({t.row: 1}, {t.row: -1}):
            return t.ring(offset, 2)
        if size in range(2, LEAST_ROWS) and atoms == {t.row: 1} and offset >= 0:
            return t.ring(offset, size)
        return None

    def _safe_divisor(self, name: str, dividend: Term, divisor: Term) -> Term:
        """1 where a division would trap. The loop does not get there, or fails a check first."""
        t, element = self.t, divisor.element

        def equals(x: Term, number: int) -> Term:
            return t.compare("eq", x, t.number(number, element))

        traps = equals(divisor, 0)
        if name.endswith("si"):
            traps = t.either(traps, t.both(equals(dividend, element.lowest), equals(divisor, -1)))
        return t.select(traps, t.number(1, element), divisor)

    def _is_guarded(self, x: Term, mask: Term) -> bool:
        return x.name == "number" or not x.element.is_float or self._guarded.get(x) is mask

    def guard(self, x: Term, mask: Term) -> Term:
        """An operand that is constant where its op does not run, so that 0 * inf goes nowhere."""
        if not self.guards or self._is_guarded(x, mask):
            return x
        return self.t.make("guard", x.element, (mask, x))
