"""Loop-invariant code motion for a solver's step: what depends on the parameters alone runs once.

A solve runs its step at least once, so checks, gathers, branches and inner solves can be hoisted.
In a tangent or an adjoint solve that is all the nonlinear work, except for the step's own loops.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from mlir import ir

from loopgrad.autodiff.solvers.steps import Values, same_type
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import output
from loopgrad.ir.types import is_tape


def _varies(op: ir.Operation, varying: set[ir.Value]) -> bool:
    """A tape can be read only once, so each iteration fills its own. Each gives its output too."""
    is_own = any(map(is_tape, walk.results(op))) or output.is_reached(op)
    return not varying.isdisjoint(walk.reads(op)) or is_own


def _varying(state: Values, code: list[ir.Operation]) -> set[ir.Value]:
    found = set(state)
    for op in code:
        if _varies(op, found):
            found.update(walk.results(op))
    return found


def _split_off_slopes(b: Builder, op: ir.Operation, varying: set[ir.Value]) -> None:
    """Give an element-wise op's costly invariant factors, as in `t * cos(x)`, their own ops."""
    parsed = generic.parse(b, op)
    work, code = parsed.generic, parsed.code
    pairs = zip(parsed.arguments, work.inputs, strict=True)
    moving = _varying([*varying, *(x for x, (source, _) in pairs if source in varying)], code)
    costly = _varying([each.result for each in code if traits.is_costly(each.name)], code) - moving
    users = [each for each in code if each.result in moving]
    slopes = list(dict.fromkeys(x for each in users for x in walk.operands(each) if x in costly))
    if not slopes:
        return

    def giving(result: ir.Value, known: Values) -> generic.Body:
        def body(elements: Values, at: generic.Position) -> ir.Value:
            mapping = dict(zip([*parsed.arguments, *known], elements, strict=True))
            generic.evaluate(b, [each for each in code if each.result not in mapping], mapping, at)
            return mapping[result]

        return body

    made = [generic.emit(b, dataclasses.replace(work, body=giving(x, []))) for x in slopes]
    inputs = [*work.inputs, *((value, affine.identity(work.rank)) for value in made)]
    rest = dataclasses.replace(work, inputs=inputs, body=giving(parsed.term, slopes))
    b.replace(op, [same_type(b, generic.emit(b, rest), op.result)])


def stage(b: Builder, step: ir.Operation, params: Values) -> Callable[[Values], Values]:
    """Emit all of a step that does not depend on the state. Returns an emitter for the rest."""
    block = walk.body(step)
    state, code = walk.arguments(block)[: len(block.arguments) - len(params)], walk.ops(block)
    varying = _varying(state, code)
    with Builder(block, step.location) as own:
        for op in code:
            if op.name == "linalg.generic" and op.result in varying:
                if not generic.reduced_dimensions(op):
                    with own.before(op):
                        _split_off_slopes(own, op, varying)
    *code, end = walk.ops(block)
    varying, rest = _varying(state, code), []
    early = dict(zip(walk.arguments(block)[len(state) :], params, strict=True))
    for op in code:
        if _varies(op, varying):
            rest.append(op)
            continue
        made = walk.results(b.clone(op, early))
        # An empty or constant tensor is as cheap to make again as to copy.
        if op.name == "tensor.empty" or (made and tensor.filler(b, made[0]) is not None):
            rest.append(op)

    def apply(values: Values) -> Values:
        mapping = early | dict(zip(state, values, strict=True))
        for op in rest:
            b.clone(op, mapping)
        return [mapping[value] for value in walk.operands(end)]

    return apply
