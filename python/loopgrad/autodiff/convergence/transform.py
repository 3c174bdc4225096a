"""Preparing the loops that stop on a tolerance, before any derivative op is expanded.

`scopes` finds what is differentiated, and `detection` the loops there that test a residual.
`probe` carries a tangent to those tests, and `extension` makes the loop go on until that meets the
`criteria`. The result is ordinary code, so every mode, order, budget and target works on it.
`spellings` and `unrolled` first bring other ways to write such a loop to a common form.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.autodiff import output, scopes
from loopgrad.autodiff.checkpointing import budgets
from loopgrad.autodiff.convergence import (
    detection,
    extension,
    gauges,
    iterations,
    probe,
    searches,
    unrolled,
    watching,
)
from loopgrad.autodiff.convergence.iterations import Iteration
from loopgrad.autodiff.convergence.spellings import flags, histories, idling, margins, rotation
from loopgrad.autodiff.scopes import Scope
from loopgrad.ir import control, functions, traits, walk
from loopgrad.ir.diff.output import is_reached, silenced
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.simplify import simplify

_Expand = Callable[[ir.Operation], None]

_DEEPEST_PROBE = 2
"""Each order doubles the probe's cost, so higher ones are reached by counting steps."""


def _has_candidates(function: ir.Operation) -> bool:
    has_added_tests = flags.has_sweeps(function) or margins.has_margins(function)
    has_loop = has_added_tests or any(
        idling.idle_condition(op)
        or rotation.tests_first(op)
        or (op.name == "scf.while" and iterations.exit_comparisons(op))
        or (op.name == "scf.while" and unrolled.comparisons(op))
        for op in walk.find(walk.body(function), *control.LOOPS)
    )
    return has_loop or unrolled.has_repeated_tests(function) or searches.may_have_search(function)


def _detect(
    function: ir.Operation, scope: Scope
) -> tuple[list[Iteration], list[ir.Operation], scopes.Activity]:
    """A function's iterations and its searches, once they are in their common form."""
    rotation.rotate_loops(function)
    simplify(function)
    flags.add_tests(function)
    margins.add_tests(function)
    idling.add_exits(function)
    unrolled.add_loops(function)
    while True:
        activity = scopes.Activity(function, scope)
        found = detection.find(function, activity)
        loose = (each.outermost for each in found if not each.is_grouped)
        if not any(histories.group_reads(function, op) for op in loose):
            break
    guesses = {x for each in found for x in walk.operands(each.loop)}
    return found, searches.find(function, activity, guesses), activity


def _split_off_output(function: ir.Operation, scope: Scope) -> None:
    """Leave no output in the loops that will be rewritten. It must not decide which those are."""
    copy = silenced(function)
    simplify(copy)
    found, refused, _ = _detect(copy, scope) if _has_candidates(copy) else ([], [], None)
    ops = [*refused, *(op for each in found for op in (each.loop, *each.guards))]
    places = [op.location for op in ops]
    chosen: list[ir.Operation] = []
    unrolled.add_loops(function)
    for op in walk.find(walk.body(function), *control.STRUCTURED):
        if op.location in places and not any(x in chosen for x in walk.enclosing(op)):
            chosen.append(op)
    output.split(function, [*filter(is_reached, chosen)])
    unrolled.remove_loops(function)


def _prepare(function: ir.Operation, scope: Scope) -> list[Iteration]:
    """Refuse a function's searches. Gives its iterations, whose tests then have their gauges."""
    found, refused, activity = _detect(function, scope)
    if refused:
        searches.refuse(function, refused)
    if found := [each for each in found if each.loop not in refused]:
        gauges.add(function, [test for each in found for test in each.every_test], activity.varied)
    return found


def _rewrite(
    function: ir.Operation, scope: Scope, found: Sequence[Iteration], expand: _Expand
) -> None:
    is_stationary = any(test.is_stationary for each in found for test in each.tests)
    depth, unit = min(scope.order + is_stationary, _DEEPEST_PROBE), None
    if scope.needs_probe or is_stationary:
        probe.carry(function, found, scope.wrt, depth, expand)
    else:
        unit = gauges.size_of_tangents(function, scope.wrt)
    tangents = extension.Tangents(scope.order, depth, unit)
    for each in found:
        if watching.is_worthwhile(each, tangents):
            extension.extend(function, each, tangents, watching.Watch)
        extension.extend(function, each, tangents)
    remove_dead_code(function)


def converge_derivatives(roots: Sequence[ir.Operation], expand: _Expand) -> None:
    """Rewrite the functions under the roots. `expand` expands the derivative ops in a function."""
    if any(map(is_reached, roots)):
        for function, scope in scopes.find(roots).items():
            if scope.order and is_reached(function):
                _split_off_output(function, scope)
    candidates = set(filter(_has_candidates, functions.reachable(roots)))
    every = scopes.find(roots) if candidates else {}
    # All loops are found first, since expanding an op brings its callee's loops into a function.
    work = [
        (function, scope, found)
        for function, scope in every.items()
        if function in candidates and scope.order and (found := _prepare(function, scope))
    ]
    # A probe may need an inner derivative op expanded, which must know its budget by then.
    for function in reversed(every) if work else ():
        for op in functions.calls(function):
            if op.name in traits.DERIVATIVE_OPS:
                budgets.propagate(op, functions.callee(op))
    for function, scope, found in work:
        _rewrite(function, scope, found, expand)
