"""Replacing each extent, and each index that is an extent plus a constant, by one value."""

from __future__ import annotations

import operator

from mlir import ir

from loopgrad.dtypes import BOOL, INDEX
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import wrapped
from loopgrad.ir.types import scalar_type
from loopgrad.transforms.extents.analysis import Atom, Extents, Form

_READS = ("tensor.dim", "tensor.extract", "diff.pop")
_ARITHMETIC = ("arith.addi", "arith.subi", "arith.maxsi", "arith.minsi")
_FLAGS = ("arith.cmpi", "arith.andi", "arith.ori", "cf.assert")
_PREDICATES = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
"""By their numbers in `arith.cmpi`."""


class _Unifier:
    def __init__(self, b: Builder, extents: Extents) -> None:
        self._b, self._extents = b, extents
        self._shifted: dict[tuple[Atom, int], ir.Value] = {}

    def _shift(self, atom: Atom, constant: int) -> ir.Value:
        """The one value of this sum, which is made as early as it can be."""
        b, key = self._b, (atom, constant)
        if key not in self._shifted:
            if constant:
                with b.after(base := self._shift(atom, 0)):
                    self._shifted[key] = b.arith("addi", base, wrapped(constant))
            elif atom.axis is None:
                return atom.value
            else:
                with b.after(atom.value):
                    operands = [atom.value, b.index.value(atom.axis)]
                    self._shifted[key] = b.value("tensor.dim", operands, scalar_type(INDEX))
        return self._shifted[key]

    def _value(self, form: Form, op: ir.Operation) -> ir.Value | None:
        if not form.terms:
            return self._b.index.value(wrapped(form.constant))
        (atom, factor), *others = form.terms
        is_extent = atom.axis is not None or self._extents.is_symbol(atom)
        if not others and factor == 1 and (is_extent or op.name in _READS):
            return self._shift(atom, form.constant)
        if op.name not in _READS:
            return None
        with self._b.before(op):  # `--simplify` hoists and merges these.
            terms = sorted(form.terms, key=lambda term: self._extents.number(term[0]))
            parts = [self._b.index.mul(self._shift(x, 0), wrapped(n)) for x, n in terms]
            return self._b.index.value(self._b.index.sum([*parts, wrapped(form.constant)]))

    def _outcome(self, op: ir.Operation) -> ir.Value | None:
        b, (left, right) = self._b, walk.operands(op)
        if op.name != "arith.cmpi":
            is_flag = left.type == scalar_type(BOOL)
            if not is_flag or (b.known(left) is None and b.known(right) is None):
                return None
            return (b.both if op.name == "arith.andi" else b.either)(left, right)
        number = op.attributes["predicate"].value
        if left.type != scalar_type(INDEX) or number >= len(_PREDICATES):
            return None
        if (gap := self._extents.gap(left, right)) is None:
            return None
        outcomes = {_PREDICATES[number](x, 0) for x in (*gap, max(gap[0], min(0, gap[1])))}
        return b.constant(outcomes.pop(), BOOL) if len(outcomes) == 1 else None

    def run(self, code: list[ir.Operation]) -> None:
        b, indices = self._b, []
        for op in code:
            if op.name == "cf.assert":
                if b.known(op.operands[0]) and op.attributes["msg"].value != "endless":
                    b.discard(op)
            elif op.name in _FLAGS:
                if (found := self._outcome(op)) is not None:
                    op.result.replace_all_uses_with(found)
            elif (old := op.results[len(op.results) - 1]).type == scalar_type(INDEX):
                indices.append((old, op))
        # The analysis does not know the new values, so they come after all questions to it.
        for old, op in indices:
            if (new := self._value(self._extents.form(old), op)) is not None and new != old:
                old.replace_all_uses_with(new)


def unify(function: ir.Operation) -> None:
    entry, extents = walk.body(function), Extents(function)
    code = walk.find(entry, *_READS, *_ARITHMETIC, *_FLAGS)
    code = [op for op in code if op.parent.operation.name != "linalg.generic"]
    with Builder(entry, function.location) as b:
        _Unifier(b, extents).run(code)
