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
_SLOWEST = 0.8
"""A step that shrinks by a factor above this is a schedule, as in annealing."""
_POWERS = "math.powf", "math.exp2", "math.fpowi", "math.ipowi", "arith.shli"


def _factor(value: ir.Value, of: ir.Value) -> float | None:
    scaled, factor = dataflow.scaling(value)
    return factor if scaled == of else None


def _factors(each: Variable) -> list[float | None]:
    if known := walk.constant(each.current):  # Unrolled steps have worked out the products.
        return [None if x is None else x / known for x in map(walk.constant, each.updates)]
    return [_factor(x, each.current) for x in each.updates if walk.constant(x) is None]


def _shrinks(each: Variable, *, is_tested: bool = False) -> bool:
    """Whether it is a step size that is halved, or that is only ever scaled, and falls fast.

    A velocity falls like that at each bounce. So it must fall in every step, or end the loop.
    """
    factors = _factors(each)
    are_steep = [x is not None and abs(x) <= _SLOWEST for x in factors]
    is_steady = all(are_steep) and each.current not in each.following
    is_geometric = None not in factors and any(are_steep) and (is_tested or is_steady)
    return 0.5 in factors or is_geometric


def _is_steep_power(op: ir.Operation) -> bool:
    """Whether it raises a constant that is not near 1 to some power."""
    if op.name not in _POWERS:
        return False
    base = 2 if op.name in ("math.exp2", "arith.shli") else abs(walk.constant(op.operands[0]) or 1)
    return min(base, 1 / base) <= _SLOWEST


def _is_looked_up(each: Variable) -> bool:
    return any(walk.definer(x, "tensor.extract") for x in each.updates)


def _may_search(step: Step) -> bool:
    """A quick test that most steps fail."""
    variables = step.variables
    kept = [each for each in variables if each.current in each.following]
    if len(kept) > 1 or sum(map(_is_looked_up, variables)) > 1:
        return True
    if len(variables) > 1 and any(map(_shrinks, variables)):
        return True
    if variables and any(map(_is_steep_power, step.code)):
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
        self._tests = [
            op
            for op in step.code
            if op.name == "arith.cmpf"
            and op.result not in leaving
            and not self._foreign.isdisjoint(walk.operands(op))
            and not evaluated.isdisjoint(walk.operands(op))
        ]
        self._steered = data.after(op.result for op in self._tests)
        self._step, self._data = step, data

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

    def _refines_grid(self, one: Variable, other: Variable) -> bool:
        """Whether both ends are picked from points that were laid out between them."""
        ends = {one.current, other.current}
        return all(
            (op := walk.definer(x, "tensor.extract")) is not None
            and not self._steered.isdisjoint(walk.operands(op)[1:])
            and ends <= self._tangents.before([op.operands[0]])
            for each in (one, other)
            for x in each.updates or [each.current]
        )

    def _is_tested(self, step: Variable) -> bool:
        """Whether the loop ends once it is small."""
        return not (self._tangents.after([step.current]) - self._foreign).isdisjoint(self._tested)

    def _moves_by_less(self, point: Variable, step: Variable) -> bool:
        moves = self._is_steered(point) and _shrinks(step, is_tested=self._is_tested(step))
        return moves and step in self._sources(point) and not self._is_time_step(step)

    def _moves_by_powers(self, point: Variable) -> bool:
        """Whether it is tried, and then moves by a constant to the power of the step's number."""
        tried = self._tangents.after([point.current])
        if not self._is_steered(point) or not any(
            not tried.isdisjoint(walk.operands(op)) for op in self._tests
        ):
            return False
        counts = self._data.after(self._step.counters)
        moving = data_graph(self._step.code, conditions=False).before(point.updates)
        return any(
            op.result in moving and walk.operands(op)[-1] in counts
            for op in filter(_is_steep_power, self._step.code)
        )

    def _is_time_step(self, step: Variable) -> bool:
        """Whether it advances a state, and is not halved down to a tolerance to find an event."""
        advanced = self._tangents.after([step.current])
        if not any(
            each not in self._points and each.current in self._tangents.before(each.updates)
            for each in _meeting(self._variables, advanced)
        ):
            return False
        only_shrinks = all(x is not None and abs(x) < 1 for x in _factors(step))
        return not (only_shrinks and self._is_tested(step))

    def _halves_until_narrow(self) -> bool:
        """For the ends of intervals in arrays, which are written to in part."""
        arrays = (x for x in self._points if is_tensor(x.current) and self._is_steered(x))
        moved = self._tangents.before(x for each in arrays for x in each.following)
        has_midpoint = any(dataflow.scaling(x)[1] == 0.5 for x in moved & self._probed)
        return has_midpoint and any(x in self._probed - self._foreign for x in self._tested)

    def estimates(self) -> list[Variable]:
        """The values that close in on the point. There are none if this is no search."""
        is_search = self._halves_until_narrow() or any(map(self._moves_by_powers, self._points))
        is_search = is_search or any(
            self._moves_one_end(*pair) or self._moves_by_less(*pair) or self._refines_grid(*pair)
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
