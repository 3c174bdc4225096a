"""Forward mode: each active operation is followed by the code for its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.autodiff import bodies, dispatch
from loopgrad.autodiff.composites import COMPOSITES
from loopgrad.autodiff.dispatch import Rule
from loopgrad.ir import control, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, is_tape, shape_of


def zero_like(b: Builder, value: ir.Value) -> ir.Value:
    """A zero derivative for a value. For a tape, that is an empty tape."""
    if is_tape(value):
        return b.value("diff.tape", [], value.type)
    return generic.zeros_like(b, value)


class Forward:
    def __init__(self, b: Builder, active: set[ir.Value], seeds: bodies.Values) -> None:
        self.b, self.active, self.tangents = b, active, seeds
        self.locate: Callable[[ir.Location], ir.Location] = lambda location: location
        """Gives the location of an op's tangent from the op's own."""
        self.entered: list[ir.Operation] = []
        """Loops and branches to differentiate inside, even if none of their results is active."""
        self._replaced: list[tuple[ir.Operation, Sequence[ir.Value]]] = []

    def of(self, value: ir.Value) -> ir.Value:
        return self.tangents[value] if value in self.tangents else zero_like(self.b, value)

    def tangent_type(self, value: ir.Value) -> ir.Type:
        return value.type

    def run(self, code: Sequence[ir.Operation]) -> None:
        b = self.b
        for op in code:
            results = walk.results(op)
            if self.active.isdisjoint(results) and not self._carries_active(op):
                continue
            rule = dispatch.rule_for(op)
            if rule is Rule.CONTROL_FLOW:
                self._structured(op)
                continue
            if rule is Rule.COMPOSITE:
                self._composite(op)
                continue
            with b.at(ir.InsertionPoint.after(op)):
                b.location = self.locate(op.location)
                if rule is Rule.SCALAR:
                    found = [self._scalar(op)]
                elif rule is Rule.GENERIC:
                    found = [self._generic(op)]
                else:
                    found = self._linear(op)
            self.tangents.update(zip(results, found, strict=True))

    def _carries_active(self, op: ir.Operation) -> bool:
        return op in self.entered or (
            op.name == "scf.while"
            and any(not self.active.isdisjoint(walk.arguments(x)) for x in walk.blocks(op))
        )

    def _linear(self, op: ir.Operation) -> list[ir.Value]:
        """The tangents of a linear op's results are its results on the operands' tangents."""
        tangents = {x: self.of(x) for x in walk.operands(op) if info(x).is_differentiable}
        return walk.results(self.b.clone(op, tangents))

    def _scalar(self, op: ir.Operation) -> ir.Value:
        return self._by_rule(op, self.tangents, {})

    def _by_rule(
        self, op: ir.Operation, tangents: bodies.Values, primal: bodies.Values
    ) -> ir.Value:
        """The tangent of a scalar op, in a generic or outside one."""
        return bodies.scalar_tangent(self.b, op, tangents, primal)

    def _composite(self, op: ir.Operation) -> None:
        b, operands = self.b, walk.operands(op)
        given = {k: self.tangents[x] for k, x in enumerate(operands) if x in self.tangents}
        wanted = [k for k, y in enumerate(walk.results(op)) if y in self.active]
        if given:
            with b.before(op):
                results, found = COMPOSITES[op.name].forward(b, op, given, wanted)
                found = {k: found[k] if k in found else zero_like(b, results[k]) for k in wanted}
            self.tangents.update((op.results[k], t) for k, t in found.items())
            self._replaced.append((op, results))

    def finish(self) -> None:
        """Remove the ops that rules have replaced, once all tangents have been asked for.

        A rule may give back a value that has another tangent, so the old results stay until now.
        """
        for op, results in reversed(self._replaced):
            self.b.replace(op, results)

    def _generic(self, op: ir.Operation) -> ir.Value:
        b, point = self.b, bodies.Point(self.b, op)
        parsed, work = point.parsed, point.work
        moving = [
            (argument, (self.tangents[value], access))
            for argument, (value, access) in zip(parsed.arguments, work.inputs, strict=True)
            if argument in self.active and value in self.tangents
        ]

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            primal = point.evaluate(elements, at)
            given = elements[len(point.inputs) :]
            local = {argument: t for (argument, _), t in zip(moving, given, strict=True)}
            for inner in parsed.code:
                if inner.result not in self.active:
                    continue
                if inner.name == "tensor.extract":
                    source, *indices = walk.operands(inner)
                    place = [primal.get(index, index) for index in indices]
                    local[inner.result] = tensor.extract(b, self.tangents[source], place)
                else:
                    local[inner.result] = self._by_rule(inner, local, primal)
            t = local.get(parsed.term, b.like(0, parsed.term))
            return point.if_extreme(t, elements, primal) if point.is_extremum else t

        inputs = [*point.inputs, *(source for _, source in moving)]
        kind, init = work.kind and "add", self.tangents.get(work.init)
        total = generic.emit(
            b, generic.Generic(work.extents, inputs, body, kind, work.reductions, init)
        )
        total = point.over_ties(total) if point.is_extremum else total
        return tensor.cast(b, total, shape_of(op.result))

    def _structured(self, op: ir.Operation) -> None:
        b, blocks, old = self.b, walk.blocks(op), walk.results(op)
        carries = [
            carry for carry in control.carries(op) if not self.active.isdisjoint(carry.targets)
        ]
        for carry in carries:
            for target in carry.targets:
                if isinstance(target, ir.BlockArgument):
                    type_ = self.tangent_type(target)
                    self.tangents[target] = target.owner.add_argument(type_, op.location)
        for block in blocks:
            self.run(walk.ops(block))

        def passed_by(source: ir.Operation) -> list[ir.Value]:
            with b.before(source):
                numbers = (k for carry in carries for each, k in carry.sources if each == source)
                return [self.of(source.operands[k]) for k in numbers]

        yields = [passed_by(walk.terminator(block)) for block in blocks]
        new, extra = control.extend(b, op, passed_by(op), yields)
        renamed = dict(zip(old, walk.results(new), strict=False))
        leaving = [renamed[t] for carry in carries for t in carry.targets if t in renamed]
        self.tangents.update(zip(leaving, extra, strict=True))
