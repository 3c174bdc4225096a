"""Refusing the derivative of a search by comparisons, as bisection and golden section are.

Such a loop learns of its function only through signs, so no tangent reaches its result however long
it runs.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set

from mlir import ir

from loopgrad.autodiff.convergence import dataflow
from loopgrad.autodiff.convergence.dataflow import Carried
from loopgrad.autodiff.convergence.iterations import exit_comparisons
from loopgrad.autodiff.convergence.scopes import Activity
from loopgrad.dtypes import BOOL
from loopgrad.errors import ConvergenceError
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info, is_tensor

FEWEST_STEPS = 8
"""A counted loop with fewer steps than this is a quantizer, whose derivative is zero."""
_PROBLEM = (
    "this loop narrows an interval by comparisons, as bisection does, so its derivative is not "
    "that of the point that it finds; wrap the search in `lg.custom_root`, or pass its result "
    "through `lg.stop_gradient` if it needs no derivative"
)


def _floats(loop: ir.Operation) -> list[Carried]:
    return [each for each in dataflow.carried_values(loop) if info(each.current).is_float]


def _halves(value: ir.Value) -> bool:
    op = dataflow.formula(value)
    factor = op and {"arith.mulf": 0.5, "arith.divf": 2}.get(op.name)
    return bool(op and factor and factor in map(walk.constant, dataflow.inputs_of(op)))


def _is_halved(each: Carried) -> bool:
    updates = filter(_halves, dataflow.updates(each))
    return any(each.current in dataflow.inputs_of(dataflow.formula(x)) for x in updates)


def may_be_search(loop: ir.Operation) -> bool:
    """A quick test that most loops fail."""
    if not walk.find(walk.body(loop), "arith.cmpf"):
        return False
    carried = _floats(loop)
    kept = [each for each in carried if each.current in dataflow.alternatives(each.next)]
    if len(kept) > 1 or (len(carried) > 1 and any(map(_is_halved, carried))):
        return True
    return loop.name == "scf.while" and bool(exit_comparisons(loop))


class _Search:
    def __init__(self, loop: ir.Operation, activity: Activity) -> None:
        self._loop, block, carried = loop, walk.body(loop), _floats(loop)
        self._tangents = dataflow.derivative_graph(block)
        self._points, self._foreign = carried, set()
        """The carried values that get tangents only from each other, and what gets other ones."""
        others = set(walk.free_values([block]))
        while True:
            self._foreign = self._tangents.after(others & activity.varied)
            if not (going := [each for each in self._points if each.next in self._foreign]):
                break
            others.update(each.current for each in going)
            self._points = [each for each in self._points if each not in going]
        self._probed = self._tangents.after(each.current for each in self._points)
        # Other carried values may keep the function's values at the points.
        kept = (each.current for each in carried if each.next in self._probed)
        evaluated = self._probed | self._tangents.after(kept)
        data = dataflow.data_graph(block, conditions=True)
        leaving = data.before(control.controls(loop), self._probed | self._foreign)
        self._steered = data.after(
            op.result
            for op in walk.find(block, "arith.cmpf")
            if op.result not in leaving
            and not self._foreign.isdisjoint(walk.operands(op))
            and not evaluated.isdisjoint(walk.operands(op))
        )

    def _kept_if(self, each: Carried) -> dataflow.Decisions:
        """The comparisons of the searched function that leave a value as it is."""
        path = dataflow.alternatives(each.next).get(each.current, ())
        return frozenset(decision for decision in path if decision[0] in self._steered)

    def _sources(self, each: Carried) -> list[Carried]:
        return dataflow.feeding(self._tangents, self._points, [each.next])

    def _moves_one_end(self, one: Carried, other: Carried) -> bool:
        sides = self._kept_if(one), self._kept_if(other)
        is_mutual = one in self._sources(other) and other in self._sources(one)
        return all(sides) and sides[0] != sides[1] and is_mutual

    def _moves_by_halves(self, point: Carried, step: Carried) -> bool:
        moves = point.next in self._steered and _is_halved(step) and step in self._sources(point)
        return moves and not self._is_time_step(step)

    def _is_time_step(self, step: Carried) -> bool:
        """Whether it advances a state, and is not halved down to a tolerance to find an event."""
        advanced = self._tangents.after([step.current])
        if not any(
            each not in self._points
            and each.next in advanced
            and each.current in self._tangents.before(dataflow.updates(each))
            for each in _floats(self._loop)
        ):
            return False
        exits = exit_comparisons(self._loop) if self._loop.name == "scf.while" else []
        tested = [x.quantity for x in exits if x.quantity in advanced]
        only_shrinks = all(map(_halves, dataflow.updates(step)))
        return not (only_shrinks and any(x not in self._foreign for x in tested))

    def _halves_until_narrow(self) -> bool:
        """For the ends of intervals in arrays, which are written to in part."""
        moved = [x.next for x in self._points if is_tensor(x.next) and x.next in self._steered]
        if self._loop.name != "scf.while" or not moved:
            return False
        tested = (each.quantity for each in exit_comparisons(self._loop))
        has_midpoint = any(map(_halves, self._tangents.before(moved) & self._probed))
        return has_midpoint and any(x in self._probed and x not in self._foreign for x in tested)

    def estimates(self) -> list[Carried]:
        """The values that close in on the point. There are none if the loop is no search."""
        is_search = self._halves_until_narrow() or any(
            self._moves_one_end(*pair) or self._moves_by_halves(*pair)
            for pair in itertools.permutations(self._points, 2)
        )
        return self._points if is_search else []


def find(function: ir.Operation, activity: Activity, guesses: Set[ir.Value]) -> list[ir.Operation]:
    """The searches whose derivatives matter. `guesses` are values that only start an iteration."""
    found = []
    for loop in filter(may_be_search, walk.find(walk.body(function), *control.LOOPS)):
        if estimates := _Search(loop, activity).estimates():
            moved = activity.graph.after((each.current for each in estimates), guesses)
            if not moved.isdisjoint(activity.outputs):
                found.append(loop)
    return found


def refuse(b: Builder, loops: Sequence[ir.Operation]) -> None:
    """Make it an error to reach one of these loops, or steps of one."""
    for loop in loops:
        with b.before(loop):
            is_coarse = b.constant(False, BOOL)
            if loop.name == "scf.for":
                trips = b.index.trip_count(*control.controls(loop))
                is_coarse = b.index.compare("lt", trips, FEWEST_STEPS)
            b.check(is_coarse, ConvergenceError, _PROBLEM)
