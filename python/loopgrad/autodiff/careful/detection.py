"""The pass that finds out whether a call needs careful derivatives."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from mlir import ir
from numpy.linalg import LinAlgError

from loopgrad.autodiff import activity
from loopgrad.autodiff.composites import load_rules_for
from loopgrad.dtypes import BOOL
from loopgrad.errors import NanDerivative
from loopgrad.ir import control, functions, marks, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass
from loopgrad.ir.types import info, shape_of
from loopgrad.ops import reduce
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.normalize import require_normal_form

_ABSORBING = ("arith.cmpf", "arith.fptosi", "arith.maxnumf", "arith.minnumf", "diff.foreign")
"""The ops whose result does not show that an operand was NaN, or that would show it too soon."""
_PROBLEM = "a derivative is NaN"


def _derivatives(op: ir.Operation) -> list[ir.Value]:
    """The results of a call that are used, and that can be derivatives."""
    callee, results = functions.callee(op), walk.results(op)
    if not functions.differentiates(callee):
        count = len(functions.result_types(callee))
        results = results[count:] if op.name in traits.DIFFERENTIATING else []
    return [
        x for x in results if info(x).is_differentiable and info(x).kind != "tape" and walk.uses(x)
    ]


def _absorbed(function: ir.Operation) -> Iterator[ir.Value]:
    """The values whose NaN may change control flow, and yet not reach the function's results."""
    for op in walk.find(walk.body(function), *_ABSORBING):
        yield from walk.operands(op)
    for op in functions.calls(function):
        reached = functions.reachable([functions.callee(op)])
        if any(walk.find(walk.body(each), *_ABSORBING) for each in reached):
            yield from walk.operands(op)


def _places(function: ir.Operation, is_root: bool) -> dict[ir.Operation, list[ir.Value]]:
    """The ops to check after, each with the results to check.

    A NaN that is sure to flow on is checked later: by the caller, or after the loops around it.
    """
    found: dict[ir.Operation, list[ir.Value]] = {}
    flow, absorbed = activity.Flow(walk.body(function)), set(_absorbed(function))
    for op in functions.calls(function):
        values = _derivatives(op)
        loops = [outer for outer in walk.enclosing(op) if outer.name in control.LOOPS]
        if is_root and not loops:
            found[op] = values
            continue
        found[op] = [x for x in values if not absorbed.isdisjoint(flow.after([x]))]
        if is_root:
            later = flow.after(x for x in values if x not in found[op])
            later.update(found.get(loops[-1], ()))
            found[loops[-1]] = [x for x in walk.results(loops[-1]) if x in later and walk.uses(x)]
    return {op: values for op, values in found.items() if values}


def retry_unless(b: Builder, near: ir.Operation, condition: ir.Value) -> None:
    """Where a solver meets a NaN, ask for careful derivatives before it raises its own error."""
    if marks.DETECTS_NAN in functions.module_of(near).attributes:
        b.check(condition, NanDerivative, _PROBLEM)


def _check(b: Builder, values: Sequence[ir.Value], error: type[Exception], problem: str) -> None:
    # A sum is the fastest reduction on every target. Its false alarms, for inf - inf, are harmless.
    numbers = [x for x in values if info(x).kind != "tape"]
    totals = [reduce.reduce(b, "add", x, range(len(shape_of(x)))) for x in numbers]
    tests = [b.compare("eq", total, total) for total in totals]
    passed = functools.reduce(b.both, tests, b.constant(True, BOOL))
    b.check(passed, error, problem)


def _check_derivatives(
    every: Sequence[ir.Operation], error: type[Exception], problem: str, place: ir.Location | None
) -> None:
    """Raise for a NaN derivative, at `place` or else at the op that gives it."""
    calls = [op for each in every for op in functions.calls(each)]
    named = {functions.callee(op, name) for op in calls for name in walk.symbols(op)}
    callers = filter(functions.differentiates, every)
    for function, found in {each: _places(each, each not in named) for each in callers}.items():
        with Builder(walk.body(function), function.location) as b:
            for op, values in found.items():
                with b.at(ir.InsertionPoint.after(op)):
                    b.location = place or op.location
                    _check(b, values, error, problem)


def refuse_undefined(module: ir.Operation) -> None:
    """If an op gives NaN for a derivative that does not exist, make a NaN derivative its error."""
    every = list(walk.functions(module).values())
    marked = [
        op for each in every for op in functions.calls(each) if marks.UNDEFINED in op.attributes
    ]
    if marked:
        reasons = dict.fromkeys(op.attributes[marks.UNDEFINED].value for op in marked)
        problem = f"{_PROBLEM}: " + "; or else ".join(reasons)
        _check_derivatives(every, LinAlgError, problem, marked[0].location)


class DetectNanDerivatives(Pass):
    """Make a check fail if a derivative that the module asks for is NaN.

    The caller then runs the module as `--careful-derivatives` gives it. Run `--differentiate` next.
    """

    name = "detect-nan-derivatives"

    def run(self, module: ir.Operation) -> None:
        load_rules_for(module)
        every = list(walk.functions(module).values())
        callers = [each for each in every if functions.differentiates(each)]
        if not callers:
            return
        require_normal_form(module)
        module.attributes[marks.DETECTS_NAN] = ir.UnitAttr.get()
        for function in callers:
            remove_dead_code(function)
        _check_derivatives(every, NanDerivative, _PROBLEM, None)
