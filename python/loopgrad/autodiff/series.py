"""Taylor mode: each active value gets its derivatives up to some order.

Code is cut into runs without control flow or writes. After each run comes the code for all its
first derivatives, then for all its second ones, and so on. Each such step is forward mode, but for
the ops that have a recurrence.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff import bodies, rules, series_composites
from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.recurrences import Recurrence, Recurrences
from loopgrad.autodiff.stacks import padded
from loopgrad.ir import affine, control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.types import element_of, info, is_tensor, shape_of

Values = list[ir.Value]

_WRITES = ("tensor.insert", "tensor.insert_slice", "diff.push")


class Term(NamedTuple):
    weight: ir.Value
    left: Input
    right: Input


class Nonlinear:
    """An op that has a recurrence."""

    def __init__(self, b: Builder, op: ir.Operation, recurrence: Recurrence) -> None:
        self.b, self.result, self.recurrence = b, op.result, recurrence
        self.shift = int(recurrence.kind == "chain")
        """What to take from both numbers of a binomial."""
        self._work = generic.parse(b, op).generic if is_tensor(op.result) else None

    def _compute(
        self, inputs: Sequence[Input], body: generic.Body, init: ir.Value | None = None
    ) -> ir.Value:
        work = self._work
        if work is None:
            return body([value for value, _ in inputs], int)
        made = generic.Generic(work.extents, inputs, body, work.kind, work.reductions, init)
        return tensor.cast(self.b, generic.emit(self.b, made), shape_of(self.result))

    def _own(self, value: ir.Value) -> Input:
        return value, affine.identity(len(shape_of(value)))

    def add(self, start: Input | None, terms: Sequence[Term]) -> Input | None:
        b, reduces = self.b, self._work is not None and self._work.kind is not None
        if not terms:
            return start
        if reduces and len(terms) > 1:  # One product in each makes the fastest kernels.
            return self.add(self.add(start, terms[:-1]), terms[-1:])

        def body(xs: Values, _: generic.Position) -> ir.Value:
            total = xs[-1] if len(xs) % 3 else None
            for weight, left, right in zip(xs[::3], xs[1::3], xs[2::3], strict=False):
                scaled = left if b.known(weight) == 1 else b.arith("mulf", weight, left)
                total = bodies.add(b, total, b.arith("mulf", scaled, right))
            return total

        inputs = [x for term in terms for x in ((term.weight, ()), term.left, term.right)]
        if start is None:
            return self._own(self._compute(inputs, body))
        if reduces:
            return self._own(self._compute(inputs, body, start[0]))
        return self._own(self._compute([*inputs, start], body))

    def derivative(
        self, current: bodies.Values, middle: Sequence[Term], start: ir.Value | None = None
    ) -> ir.Value | None:
        """The next derivative, or None for zero, given that of each operand in `current`.

        The terms that have only lower derivatives are in `middle`, or summed in `start`.
        """
        b, (kind, pairs, extra) = self.b, self.recurrence
        ends = [*pairs, *((q, p) for p, q in pairs if kind == "product")]
        one = b.constant(1, element_of(self.result))
        terms = [Term(one, (current[p], access), q) for (p, access), q in ends if p in current]
        total = self.add(None if start is None else self._own(start), [*middle, *terms])
        if extra is None or extra[0] not in current:
            if total is None or kind != "quotient":
                return total and total[0]
            other: Input = b.like(0, one), ()
        else:
            other = current[extra[0]], extra[1]

        def body(xs: Values, _: generic.Position) -> ir.Value:
            if kind != "quotient":
                return b.arith("addf", xs[0], xs[1])
            return b.arith("divf", b.arith("subf", xs[0], xs[1]), xs[2])

        inputs = [other, total or (b.like(0, one), ()), *([pairs[0][0]] * (kind == "quotient"))]
        if self._work is None:
            return body([value for value, _ in inputs], int)
        made = generic.emit(b, generic.Generic(tensor.extents(b, self.result), inputs, body))
        return tensor.cast(b, made, shape_of(self.result))


class Step(Forward):
    """The derivatives of one order, which are its `tangents`."""

    def linear(self, op: ir.Operation) -> None:
        b, reads = self.b, walk.reads(op)
        if op.name in rules.RULES:
            found = [bodies.scalar_tangent(b, op, self.tangents, {})]
        elif op.name == "linalg.generic":
            gathered = self.active.intersection(reads[len(op.operands) :])
            self.tangents.update((x, self.of(x)) for x in reads if x in gathered)
            found = [self._generic(op)]
        else:
            found = walk.results(b.clone(op, {x: self.of(x) for x in reads if info(x).is_float}))
        self.tangents.update(zip(walk.results(op), found, strict=True))


class Series(abc.ABC):
    """The walk over the code. A subclass says which *parts* hold the derivatives of a value."""

    def __init__(
        self, b: Builder, active: set[ir.Value], recurrences: Recurrences, order: int
    ) -> None:
        self.b, self.active, self.order = b, active, order
        self.parts: dict[ir.Value, Values] = {}
        self._recurrences = recurrences
        self._renamed: bodies.Values = {}
        self._replaced: list[tuple[ir.Operation, Sequence[ir.Value]]] = []

    @abc.abstractmethod
    def derivatives(self, value: ir.Value) -> Values:
        """Those from the first on. The ones that are left out are zero."""

    @abc.abstractmethod
    def assign(self, value: ir.Value, derivatives: Values) -> None: ...

    @abc.abstractmethod
    def part_types(self, type_: ir.Type) -> list[ir.Type]: ...

    @abc.abstractmethod
    def all_parts(self, value: ir.Value) -> Values:
        """The parts, with zeros for those that are missing."""

    @abc.abstractmethod
    def emit_run(self, run: Sequence[ir.Operation], nonlinear: dict[ir.Value, Nonlinear]) -> None:
        """Give their parts to the results of some active ops."""

    def emit_alone(self, op: ir.Operation) -> bool:
        """Do so for an op ahead of the run that it would join, if that is better."""
        return False

    def walk(self, code: Sequence[ir.Operation]) -> None:
        """Transform the ops of a block, its terminator included."""
        b, run = self.b, []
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
            if curves:
                new, found = series_composites.expand(self.b, op, curves, wanted, self.order)
                for k in wanted:
                    self.assign(results[k], found.get(k, []))
                self._replaced.append((op, new))

    def _structured(self, op: ir.Operation) -> None:
        b, blocks, old = self.b, walk.blocks(op), walk.results(op)
        lanes = [lane for lane in control.lanes(op) if not self.active.isdisjoint(lane.targets)]
        if not lanes:
            return
        targets = [target for lane in lanes for target in lane.targets]
        for x in targets:
            if isinstance(x, ir.BlockArgument):
                types = self.part_types(x.type)
                self.parts[x] = [x.owner.add_argument(type_, op.location) for type_ in types]
        for block in blocks:
            self.walk(walk.ops(block))

        def passed_by(source: ir.Operation) -> Values:
            numbers = (k for lane in lanes for each, k in lane.sources if each == source)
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


class Unrolled(Series):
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
            step = Step(self.b, self.active, current)
            for op in run:
                self.b.location, y = op.location, op.results[0]
                if y in nonlinear:
                    found = nonlinear[y].derivative(current, self._middle(nonlinear[y], k))
                    current.update({} if found is None else {y: found})
                elif info(y).kind == "tape" or not current.keys().isdisjoint(reads[op]):
                    step.linear(op)
                for y in current.keys() & walk.results(op):
                    self.parts.setdefault(y, []).append(current[y])
