"""Preparing the loops that stop on a tolerance, before any derivative op is expanded.

`scopes` finds what is differentiated, and `iterations` the loops there that test a residual.
`probe` carries a tangent to those tests, and `extension` makes the loop wait for it by the
`criteria`. The result is ordinary code, so every mode, order, budget and target works on it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir

from loopgrad.autodiff.convergence import (
    bisection,
    extension,
    flags,
    gauges,
    iterations,
    probe,
    scopes,
)
from loopgrad.autodiff.replay import budgets
from loopgrad.ir import control, functions, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.transforms.dead_code import remove_dead_code
from loopgrad.transforms.simplify import simplify

_DEEPEST_PROBE = 2
"""Each order doubles the probe's cost, so higher ones are reached by counting steps."""


def _has_candidates(function: ir.Operation) -> bool:
    return flags.has_sweeps(function) or any(
        bisection.may_be_search(op) or (op.name == "scf.while" and iterations.exit_comparisons(op))
        for op in walk.find(walk.body(function), *control.LOOPS)
    )


def converge_derivatives(
    roots: Sequence[ir.Operation], expand: Callable[[ir.Operation], None]
) -> None:
    """Rewrite the functions under the roots. `expand` expands the derivative ops in a function."""
    candidates = set(filter(_has_candidates, functions.reachable(roots)))
    if not candidates:
        return
    every, found = scopes.find(roots), []
    for function, scope in every.items():
        if function not in candidates or not scope.order:
            continue
        simplify(function)
        flags.add_tests(function)
        activity = scopes.Activity(function, scope)
        loops = iterations.find(function, activity)
        guesses = {x for each in loops for x in walk.operands(each.loop)}
        if searches := bisection.find(function, activity, guesses):
            with Builder(walk.body(function), function.location) as b:
                bisection.refuse(b, searches)
        if loops := [each for each in loops if each.loop not in searches]:
            gauges.add(
                function, [test for each in loops for test in each.every_test], activity.varied
            )
            found.append((function, scope, loops))
    # A probe may need an inner request expanded, which must know its budget by then.
    for function in reversed(every) if found else ():
        for op in functions.calls(function):
            if op.name in traits.REQUESTS:
                budgets.hand_down(op, functions.callee(op))
    for function, scope, loops in found:
        is_stationary = any(test.is_stationary for each in loops for test in each.tests)
        depth, unit = min(scope.order + is_stationary, _DEEPEST_PROBE), None
        if scope.needs_probe or is_stationary:
            probe.carry(function, loops, scope.wrt, depth, expand)
        else:
            unit = gauges.size_of_tangents(function, scope.wrt)
        for each in loops:
            extension.extend(function, each, extension.Tangents(scope.order, depth, unit))
        remove_dead_code(function)
