"""Giving a sweep that clears a flag for any large change a test of its largest change too.

In `if abs(change) > tol: done = False`, no value stands for the whole residual. The added test is
true whenever the flag is, so it changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.autodiff.convergence import dataflow, exits
from loopgrad.dtypes import BOOL
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tensor


def _clearing(
    value: ir.Value, flag: ir.Value, done: bool
) -> list[tuple[ir.Operation, bool]] | None:
    """If `value` is `done` only where `flag` is, the comparisons that it then also needs.

    Each comes with the outcome that is needed.
    """
    if value == flag or exits.constant(value) == (not done):
        return []
    if (op := walk.definer(value)) is None:
        return None

    def needs(condition: ir.Value, outcome: bool) -> list[tuple[ir.Operation, bool]]:
        test = walk.definer(condition, "arith.cmpf")
        return [(test, outcome)] if test is not None and test.block == op.block else []

    own: list[tuple[ir.Operation, bool]] = []
    if op.name == "scf.for":
        carried = dataflow.carried_values(op)[value.result_number]
        parts = [
            _clearing(carried.first, flag, done),
            _clearing(carried.next, carried.current, done),
        ]
    elif (choice := dataflow.choice(value)) is not None:
        condition, *sides = choice
        parts = [_clearing(side, flag, done) for side in sides]
        for outcome, side in zip((False, True), sides, strict=True):
            own += needs(condition, outcome) if exits.constant(side) == (not done) else []
        if done in (exits.constant(side) for side in sides):
            return None
    elif op.name == ("arith.andi" if done else "arith.ori"):
        left, right = walk.operands(op)
        if (first := _clearing(left, flag, done)) is None:
            first, right = _clearing(right, flag, done), left
        parts, own = [first], needs(right, done)
    else:
        return None
    return None if None in parts else [*own, *(each for part in parts for each in part or ())]


def _sweeps(function: ir.Operation) -> list[tuple[ir.Value, bool, ir.Operation, bool]]:
    """Each flag of a `for` in a `while`, its value when done, and the test that it needs."""
    found = []
    for loop in walk.find(walk.body(function), "scf.for"):
        around = next((op for op in walk.enclosing(loop) if op.name in control.LOOPS), None)
        if around is None or around.name != "scf.while":
            continue
        for each in dataflow.carried_values(loop):
            if element_of(each.first) == BOOL and not is_tensor(each.first):
                if (done := exits.constant(each.first)) is not None:
                    tests = _clearing(each.next, each.current, bool(done)) or []
                    if len(tests) == 1 and (sides := exits.oriented(*tests[0])) and not sides[2]:
                        found.append((each.result, bool(done), *tests[0]))
                        break
    return found


def has_sweeps(function: ir.Operation) -> bool:
    return bool(_sweeps(function))


def _running_maxima(
    b: Builder,
    op: ir.Operation,
    test: ir.Operation,
    sides: Sequence[ir.Value],
    given: list[ir.Value],
) -> list[ir.Value]:
    """The largest of `given` and of each of a test's sides, in all the times that an op runs it."""
    if op == test:
        with b.before(op):
            return [b.arith("maxnumf", x, y) for x, y in zip(given, sides, strict=True)]
    inner = next(x for x in (test, *walk.enclosing(test)) if x.parent.operation == op)
    block, is_loop = inner.block, op.name == "scf.for"
    current = [block.add_argument(x.type, op.location) for x in given] if is_loop else given
    later = _running_maxima(b, inner, test, sides, current)
    yields = [later if each == block else given for each in walk.blocks(op)]
    return control.extend(b, op, given if is_loop else [], yields)[1]


def add_tests(function: ir.Operation) -> None:
    sweeps = _sweeps(function)
    with Builder(walk.body(function), function.location) as b:
        for flag, done, test, outcome in sweeps:
            oriented, users = exits.oriented(test, outcome), walk.uses(flag)
            assert oriented is not None
            sides = oriented[:2]
            zeros = [b.like(0, side) for side in sides]
            maxima = _running_maxima(b, walk.definer(flag), test, sides, zeros)
            with b.after(maxima[0]):
                b.location = test.location
                kept = maxima[0].owner.results[flag.result_number]
                tol = maxima[1] if walk.constant(sides[1]) is None else sides[1]
                holds = b.compare("le", maxima[0], tol)
                both = b.both(kept, holds) if done else b.either(kept, b.negate(holds))
            for user, k in users:
                user.operands[k] = both
