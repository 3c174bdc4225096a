"""Taylor mode: each active value gets its derivatives up to some order.

Code is cut into runs without control flow or writes. After each run comes the code for all its
first derivatives, then for all its second ones, and so on.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff import bodies
from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.taylor import composites
from loopgrad.autodiff.taylor.orders import Linear, Nonlinear, Term
from loopgrad.autodiff.taylor.recurrences import Orders, Recurrences
from loopgrad.autodiff.taylor.stacks import padded
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.types import element_of, info

Values = list[ir.Value]

_WRITES = ("tensor.insert", "tensor.insert_slice", "diff.push")


class TaylorMode(abc.ABC):
    """Walks the code. A subclass decides which *parts* (IR values) hold a value's derivatives."""

    def __init__(
        self, b: Builder, active: set[ir.Value], recurrences: Recurrences, orders: Orders
    ) -> None:
        self.b, self.active = b, active
        self.order, self.locate = orders
        self.parts: dict[ir.Value, Values] = {}
        self._recurrences = recurrences
        self._renamed: bodies.Values = {}
        self._replaced: list[tuple[ir.Operation, Sequence[ir.Value]]] = []

    @abc.abstractmethod
    def derivatives(self, value: ir.Value) -> Values:
        """A value's derivatives, from the first on. Those that are missing at the end are zero."""

    @abc.abstractmethod
    def assign(self, value: ir.Value, derivatives: Values) -> None:
        """The inverse of `derivatives`."""

    @abc.abstractmethod
    def part_types(self, type_: ir.Type) -> list[ir.Type]:
        """The types of what `all_parts` gives for a value of this type."""

    @abc.abstractmethod
    def all_parts(self, value: ir.Value) -> Values:
        """The parts, with zeros for those that are missing."""

    @abc.abstractmethod
    def emit_run(self, run: Sequence[ir.Operation], nonlinear: dict[ir.Value, Nonlinear]) -> None:
        """Emit the derivatives of a run of active ops."""

    def emit_alone(self, op: ir.Operation) -> bool:
        """Emit the derivatives of one op now, outside any run, and return True; or decline."""
        return False

    def walk(self, code: Sequence[ir.Operation]) -> None:
        """Transform the ops of a block, its terminator included."""
        b = self.b
        run: list[ir.Operation] = []
        for op in code:
            is_composite = op.name in COMPOSITES
            if op == code[-1] or is_composite or op.name in (*control.STRUCTURED, *_WRITES):
                if run:
                    with b.before(op):
                        self.emit_run(run, self._nonlinear(run))
                run = []
            if op.name in control.STRUCTURED:
                self._structured(op)
            elif self.active.isdisjoint(walk.results(op)):
                continue
            elif is_composite:
                self._composite(op)
            elif not self.emit_alone(op):
                run.append(op)

    def finish(self) -> None:
        """Remove the ops that rules have replaced, once all derivatives have been asked for."""
        for op, results in reversed(self._replaced):
            self.b.replace(op, results)

    def _nonlinear(self, run: Sequence[ir.Operation]) -> dict[ir.Value, Nonlinear]:
        def source(old: Input) -> Input:
            return self._renamed.get(old[0], old[0]), old[1]

        return {
            op.results[0]: Nonlinear(self.b, op, recurrence.reading(source))
            for op in run
            if (recurrence := self._recurrences.get(op.results[0]))
        }

    def _composite(self, op: ir.Operation) -> None:
        operands, results = walk.operands(op), walk.results(op)
        wanted = [k for k, y in enumerate(results) if y in self.active]
        with self.b.before(op):
            curves = {k: self.derivatives(x) for k, x in enumerate(operands) if self.parts.get(x)}
            if not curves:
                return
            new, found = composites.expand(self.b, op, curves, wanted, self.order)
        with self.b.at(ir.InsertionPoint.after(op)):  # Only there can the results give extents.
            for k in wanted:
                self.assign(results[k], found.get(k, []))
        self._replaced.append((op, new))

    def _structured(self, op: ir.Operation) -> None:
        b, blocks, old = self.b, walk.blocks(op), walk.results(op)
        carries = [
            carry for carry in control.carries(op) if not self.active.isdisjoint(carry.targets)
        ]
        if not carries:
            return
        targets = [target for carry in carries for target in carry.targets]
        for x in targets:
            if isinstance(x, ir.BlockArgument):
                types = self.part_types(x.type)
                self.parts[x] = [x.owner.add_argument(type_, op.location) for type_ in types]
        for block in blocks:
            self.walk(walk.ops(block))

        def passed_by(source: ir.Operation) -> Values:
            numbers = (k for carry in carries for each, k in carry.sources if each == source)
            with b.before(source):
                return [part for k in numbers for part in self.all_parts(source.operands[k])]

        yields = [passed_by(walk.terminator(block)) for block in blocks]
        new, extra = control.extend(b, op, passed_by(op), yields)
        self._renamed.update(zip(old, walk.results(new), strict=False))
        parts = iter(extra)
        for x in targets:
            if x in self._renamed:
                self.active.add(self._renamed[x])
                self.parts[self._renamed[x]] = [next(parts) for _ in self.part_types(x.type)]


class Unrolled(TaylorMode):
    """Each derivative is a value of its own. That runs fastest, and keeps zeros symbolic."""

    def derivatives(self, value: ir.Value) -> Values:
        return self.parts.get(value, [])

    def assign(self, value: ir.Value, derivatives: Values) -> None:
        self.parts[value] = list(derivatives)

    def part_types(self, type_: ir.Type) -> list[ir.Type]:
        return [type_] * self.order

    def all_parts(self, value: ir.Value) -> Values:
        return padded(self.b, self.derivatives(value), value, self.order)

    def _middle(self, op: Nonlinear, k: int) -> list[Term]:
        terms = []
        for (p, p_access), (q, q_access) in op.recurrence.pairs:
            left, right = self.derivatives(p), self.derivatives(q)
            for j in range(max(1, k - len(right)), min(k - 1, len(left)) + 1):
                binomial = math.comb(k - op.shift, j - op.shift)
                weight = self.b.constant(binomial, element_of(op.result))
                terms.append(Term(weight, (left[j - 1], p_access), (right[k - j - 1], q_access)))
        return terms

    def emit_run(self, run: Sequence[ir.Operation], nonlinear: dict[ir.Value, Nonlinear]) -> None:
        reads = {op: walk.reads(op) for op in run}
        given = {x: self.derivatives(x) for values in reads.values() for x in values}
        for k in range(1, self.order + 1):
            current = {x: found[k - 1] for x, found in given.items() if len(found) >= k}
            linear = Linear(self.b, self.active, current)
            for op in run:
                self.b.location, y = self.locate(op.location, k), op.results[0]
                if y in nonlinear:
                    found = nonlinear[y].derivative(current, self._middle(nonlinear[y], k))
                    if found is not None:
                        current[y] = found
                elif info(y).kind == "tape" or not current.keys().isdisjoint(reads[op]):
                    linear.derive(op)
                for y in current.keys() & walk.results(op):
                    self.parts.setdefault(y, []).append(current[y])
