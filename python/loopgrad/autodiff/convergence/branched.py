"""Bisections that are no loop in the IR: unrolled ones, and recursions that are no tail calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set

from mlir import ir

from loopgrad.autodiff.convergence import bisection, dataflow, unrolled
from loopgrad.autodiff.convergence.scopes import Activity
from loopgrad.ir import functions, walk
from loopgrad.ir.diff import recursion
from loopgrad.ir.types import info


def _chosen_by(flag: ir.Operation) -> list[ir.Value]:
    users = (op for op, k in walk.uses(flag.result) if op.name in ("scf.if", "arith.select"))
    return [x for op in users for x in walk.results(op) if info(x).is_float]


def _unrolled_steps(function: ir.Operation) -> Iterator[list[ir.Operation]]:
    """The copies of each comparison that is often repeated, and that chooses both ends."""
    flags = walk.find(walk.body(function), "arith.cmpf")
    copies: dict[Hashable, list[ir.Operation]] = defaultdict(list)
    for flag in flags if len(flags) >= bisection.FEWEST_STEPS else ():
        if len(_chosen_by(flag)) > 1:
            copies[unrolled.source_of(flag)].append(flag)
    # The last step may choose only the end that is returned.
    return (each for each in copies.values() if len(each) >= bisection.FEWEST_STEPS - 1)


def _alternative_calls(function: ir.Operation) -> list[ir.Operation]:
    """A function's two calls of itself, if a branch chooses between them."""
    calls = walk.find(walk.body(function), recursion.RECURSE)
    if len(calls) != 2 or any(functions.callee(op) != function for op in calls):
        return []
    first, second = (op.parent.operation for op in calls)
    is_choice = first == second and first.name == "scf.if" and calls[0].block != calls[1].block
    return calls if is_choice else []


def may_have_search(function: ir.Operation) -> bool:
    return any(_unrolled_steps(function)) or bool(_alternative_calls(function))


def _narrows(
    activity: Activity, ends: Set[ir.Value], flag: ir.Operation, following: Sequence[ir.Value]
) -> bool:
    """Whether one point between the ends replaces either, as a comparison with more decides.

    `following` are the values that may be the next ends.
    """
    graph, probed = activity.graph, activity.graph.after(ends)

    def has_foreign(values: Sequence[ir.Value]) -> bool:
        return bool(graph.before(values, ends) & activity.varied - probed)

    tested = walk.operands(flag)
    new = [x for x in following if x not in ends]
    is_one_point = len(new) > 1 and len(set(new)) == 1
    is_between = (
        is_one_point and len(ends & graph.before(new, ends) & graph.before(tested, ends)) > 1
    )
    return is_between and has_foreign(tested) and not has_foreign(following)


def _in_recursion(function: ir.Operation, activity: Activity) -> Iterator[ir.Operation]:
    if not (calls := _alternative_calls(function)):
        return
    branch = calls[0].parent.operation
    flag = walk.definer(branch.operands[0], "arith.cmpf")
    passed = [
        (argument, op.operands[k])
        for op in calls
        for k, argument in enumerate(walk.arguments(walk.body(function)))
        if info(argument).is_float and op.operands[k] != argument
    ]
    ends = {argument for argument, _ in passed}
    if flag is not None and _narrows(activity, ends, flag, [x for _, x in passed]):
        widths = (x.quantity for x in unrolled.skipping(branch) if not x.is_equality)
        if any(len(ends & activity.graph.before([x])) > 1 for x in widths):
            yield flag


def find(function: ir.Operation, activity: Activity, guesses: Set[ir.Value]) -> list[ir.Operation]:
    """For each search whose derivative matters, a comparison that it is an error to reach."""
    found = list(_in_recursion(function, activity))
    for flags in _unrolled_steps(function):
        earlier, flag = flags[bisection.FEWEST_STEPS - 3 : bisection.FEWEST_STEPS - 1]
        sides = [x for each in _chosen_by(flag) for x in (dataflow.choice(each) or ())[1:]]
        if _narrows(activity, set(_chosen_by(earlier)), flag, sides):
            if not activity.graph.after(_chosen_by(flag), guesses).isdisjoint(activity.outputs):
                found.append(flag)
    return found
