"""The pass that removes what Python's ways of counting add to a loop."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.passes import Pass, structured_functions
from loopgrad.ir.types import element_of, is_tensor
from loopgrad.loops.canonical import appends, counted, leftovers, reshapes, tallies
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.partials import Role
from loopgrad.loops.dependence.roles import analyze
from loopgrad.transforms.dead_code import remove_dead_code


def _builder(function: ir.Operation) -> Builder:
    return Builder(walk.body(function), function.location)


def _drop_checks_of_tallies(function: ir.Operation) -> None:
    verdicts: dict[ir.Value, bool] = {}
    checks = [
        check
        for check in walk.find(walk.body(function), "cf.assert")
        if (found := tallies.checked_sum(check)) and tallies.is_tally(found[0].result, verdicts)
    ]
    for check in checks:
        check.erase()
    if checks:
        remove_dead_code(function)


def _count_a_loop(function: ir.Operation) -> bool:
    forms = Forms()
    for loop in walk.find(walk.body(function), "scf.while"):
        if (count := counted.count_of(forms, loop)) is not None:
            with _builder(function) as b:
                counted.make_counted(b, forms, loop, count)
            return True
    return False


def _reshape_a_loop(function: ir.Operation) -> bool:
    for loop in walk.find(walk.body(function), "scf.for"):
        if (number := reshapes.reshaped(loop)) is not None:
            with _builder(function) as b:
                reshapes.carry_reshaped(b, loop, number)
            return True
    return False


def _bypass(function: ir.Operation) -> bool:
    forms, loops = Forms(), walk.find(walk.body(function), "scf.for")
    return any([leftovers.bypass_leftovers(forms, loop) for loop in loops])


def _untie_a_loop(function: ir.Operation) -> bool:
    """Rewrite a loop that only the checks of its sums and the growth of its lists keep in order."""
    forms = Forms()
    for loop in walk.find(walk.body(function), "scf.for"):
        lists, sums = appends.appended_to(forms, loop), {}
        for k, result in enumerate(walk.results(loop)):
            if element_of(result) == INDEX and not is_tensor(result):
                found = tallies.CheckedSum(forms, loop, k)
                if found.checks:
                    sums[k] = found
        known = {k: Role("disjoint") for _, numbers in lists for k in numbers}
        known |= dict.fromkeys(sums, Role("add"))
        if known and analyze(loop, forms, known=known).is_independent:
            with _builder(function) as b:
                if lists:
                    appends.reserve(b, loop, *lists[0])
                else:
                    next(iter(sums.values())).check_after(b, loop)
            return True
    return False


_STEPS = _count_a_loop, _reshape_a_loop, _bypass, _untie_a_loop


class CanonicalizeLoops(Pass):
    """Give element loops the form in which their iterations are independent.

    A `while` that only its counter ends becomes a counted loop. A counter that moves by small steps
    loses its overflow checks, since no program runs long enough to fail them. In a loop that is
    otherwise independent, a sum of Python integers is checked once, after the loop, and a list that
    gains an item in each iteration grows once, before it. A variable is not carried just because an
    inner loop, whose bounds never change, might not assign it. An array that is written through
    a reshape is carried in that shape.
    """

    name = "canonicalize-loops"

    def run(self, module: ir.Operation) -> None:
        for function in structured_functions(module):
            if walk.find(walk.body(function), *control.LOOPS):
                _drop_checks_of_tallies(function)
                while any(step(function) for step in _STEPS):
                    remove_dead_code(function)
