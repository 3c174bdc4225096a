"""Refusing the derivative of a search by comparisons, as bisection and golden section are.

Such a search learns of its function only through signs, so no tangent reaches its result however
long it runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence, Set

from mlir import ir

from loopgrad.autodiff.activity import Flow, data_graph
from loopgrad.autodiff.convergence import dataflow, steps
from loopgrad.autodiff.convergence.iterations import exit_comparisons
from loopgrad.autodiff.convergence.steps import Step, Variable
from loopgrad.autodiff.scopes import Activity
from loopgrad.errors import ConvergenceError
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import recursion
from loopgrad.ir.types import is_tensor

_PROBLEM = (
    "this loop narrows an interval by comparisons, as bisection does, so its derivative is not "
    "that of the point that it finds; wrap the search in `lg.custom_root`, or pass its result "
    "through `lg.stop_gradient` if it needs no derivative"
)


def _halves(value: ir.Value) -> bool:
    op = dataflow.formula(value)
    factor = op and {"arith.mulf": 0.5, "arith.divf": 2}.get(op.name)
    return bool(op and factor and factor in map(walk.constant, dataflow.inputs_of(op)))


def _is_halved(each: Variable) -> bool:
    if known := walk.constant(each.current):  # Unrolled steps have worked it out.
        return known / 2 in map(walk.constant, each.updates)
    updates = filter(_halves, each.updates)
    return any(each.current in dataflow.inputs_of(dataflow.formula(x)) for x in updates)


def _may_search(step: Step) -> bool:
    """A quick test that most steps fail."""
    kept = [each for each in step.variables if each.current in each.following]
    if len(kept) > 1 or (len(step.variables) > 1 and any(map(_is_halved, step.variables))):
        return True
    return step.place.name == "scf.while" and bool(exit_comparisons(step.place))


def may_have_search(function: ir.Operation) -> bool:
    return any(map(_may_search, steps.comparing(function)))


def _inputs(step: Step) -> set[ir.Value]:
    """What a step takes from outside, other than its variables."""
    own = {x for op in step.code for x in walk.results(op)}
    own.update(x for op in step.code for block in walk.blocks(op) for x in walk.arguments(block))
    used = {x for op in step.code for x in walk.operands(op)}
    used.update(x for each in step.variables for x in each.following)
    return used - own - {each.current for each in step.variables}


def _meeting(variables: Iterable[Variable], values: Set[ir.Value]) -> list[Variable]:
    """The variables that may become one of these values."""
    return [each for each in variables if not values.isdisjoint(each.following)]


class _Search:
    def __init__(self, step: Step, varied: Set[ir.Value]) -> None:
        self._variables, self._tangents = step.variables, Flow(step.code)
        exits = exit_comparisons(step.place) if step.place.name == "scf.while" else []
        self._tested = [each.quantity for each in exits]
        self._points, self._foreign = step.variables, set()
        """The variables that get tangents only from each other, and what gets other ones."""
        others = _inputs(step)
        while True:
            self._foreign = self._tangents.after(others & varied)
            if not (going := _meeting(self._points, self._foreign)):
                break
            others.update(each.current for each in going)
            self._points = [each for each in self._points if each not in going]
        self._probed = self._tangents.after(each.current for each in self._points)
        # Other variables may keep the function's values at the points.
        kept = (each.current for each in _meeting(step.variables, self._probed))
        evaluated = self._probed | self._tangents.after(kept)
        data = data_graph(step.code, conditions=True)
        controls = control.controls(step.place) if step.place.name in control.LOOPS else ()
        leaving = data.before(controls, self._probed | self._foreign)
        self._steered = data.after(
            op.result
            for op in step.code
            if op.name == "arith.cmpf"
            and op.result not in leaving
            and not self._foreign.isdisjoint(walk.operands(op))
            and not evaluated.isdisjoint(walk.operands(op))
        )

    def _steering(self, path: dataflow.Decisions) -> dataflow.Decisions:
        """The decisions that compare the searched function."""
        return frozenset(decision for decision in path if decision[0] in self._steered)

    def _is_steered(self, each: Variable) -> bool:
        return any(x in self._steered or self._steering(path) for x, path in each.following.items())

    def _sources(self, each: Variable) -> list[Variable]:
        """The points that reach a variable, in this step or in a later one."""

        def direct(number: int) -> list[int]:
            earlier = self._tangents.before(self._points[number].following)
            return [k for k, point in enumerate(self._points) if point.current in earlier]

        reached = recursion.closure(direct(self._points.index(each)), direct)
        return [self._points[k] for k in reached]

    def _moves_one_end(self, one: Variable, other: Variable) -> bool:
        first, second = (
            self._steering(each.following.get(each.current, frozenset())) for each in (one, other)
        )
        is_either = bool(first and second) and first != second
        return is_either and one in self._sources(other) and other in self._sources(one)

    def _moves_by_halves(self, point: Variable, step: Variable) -> bool:
        moves = self._is_steered(point) and _is_halved(step) and step in self._sources(point)
        return moves and not self._is_time_step(step)

    def _is_time_step(self, step: Variable) -> bool:
        """Whether it advances a state, and is not halved down to a tolerance to find an event."""
        advanced = self._tangents.after([step.current])
        if not any(
            each not in self._points and each.current in self._tangents.before(each.updates)
            for each in _meeting(self._variables, advanced)
        ):
            return False
        only_shrinks = all(_halves(x) or walk.constant(x) is not None for x in step.updates)
        return not (only_shrinks and any(x in advanced - self._foreign for x in self._tested))

    def _halves_until_narrow(self) -> bool:
        """For the ends of intervals in arrays, which are written to in part."""
        arrays = (x for x in self._points if is_tensor(x.current) and self._is_steered(x))
        moved = self._tangents.before(x for each in arrays for x in each.following)
        has_midpoint = any(map(_halves, moved & self._probed))
        return has_midpoint and any(x in self._probed - self._foreign for x in self._tested)

    def estimates(self) -> list[Variable]:
        """The values that close in on the point. There are none if this is no search."""
        is_search = self._halves_until_narrow() or any(
            self._moves_one_end(*pair) or self._moves_by_halves(*pair)
            for pair in itertools.permutations(self._points, 2)
        )
        return self._points if is_search else []


def find(function: ir.Operation, activity: Activity, guesses: Set[ir.Value]) -> list[ir.Operation]:
    """The places of the searches whose derivatives matter. `guesses` only start an iteration."""
    found = []
    for step in filter(_may_search, steps.comparing(function)):
        points = (each.current for each in _Search(step, activity.varied).estimates())
        if not activity.graph.after(points, guesses).isdisjoint(activity.outputs):
            found.append(step.place)
    return list(dict.fromkeys(found))


def refuse(function: ir.Operation, places: Sequence[ir.Operation]) -> None:
    """Make it an error to reach a search. One of a few counted steps is only a quantizer."""
    depth = recursion.count_depth(function) if function in places else 0
    with Builder(walk.body(function), function.location) as b:
        for place in places:
            is_recursion = place == function
            for op in recursion.self_calls(function) if is_recursion else [place]:
                with b.before(op):
                    count = b.index.add(depth, 1) if is_recursion else steps.FEWEST
                    if op.name == "scf.for":
                        count = b.index.trip_count(*control.controls(op))
                    b.check(b.index.compare("lt", count, steps.FEWEST), ConvergenceError, _PROBLEM)
