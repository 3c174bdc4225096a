"""Telling iterations that stop on a tolerance from loops that end on an event or a step size."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence, Set

from mlir import ir

from loopgrad.autodiff.activity import Flow, data_graph
from loopgrad.autodiff.convergence import dataflow, disguises, exits, unrolled
from loopgrad.autodiff.convergence.dataflow import Carried
from loopgrad.autodiff.convergence.iterations import Iteration, Role, Test, exit_comparisons
from loopgrad.autodiff.convergence.norms import Recognizer
from loopgrad.autodiff.convergence.spellings import histories
from loopgrad.autodiff.scopes import Activity
from loopgrad.ir import control, traits, walk
from loopgrad.ir.types import info, is_tensor, shape_of

_SUMS = ("arith.addf", "arith.subf", "arith.addi", "arith.subi")
_WRITES = ("tensor.insert", "tensor.insert_slice")
_PRODUCTS = ("arith.mulf", "arith.divf")


class _Loop:
    """What a loop's carried values do in one step."""

    def __init__(self, op: ir.Operation, activity: Activity) -> None:
        self.op, self._activity = op, activity
        self.carried = dataflow.carried_values(op)
        self._tangents = Flow(walk.body(op))
        self._data = data_graph(walk.body(op), conditions=False)
        self._everything = data_graph(walk.body(op), conditions=True)
        self._changing = self._everything.after(each.current for each in self.carried)

    def _changes_by(self, each: Carried, names: Sequence[str]) -> list[ir.Value] | None:
        """If each update is one such op on the value itself, the other operands."""
        others = []
        for update in dataflow.updates(each):
            op = dataflow.formula(update)
            if op is None or op.name not in names or each.current not in dataflow.inputs_of(op):
                return None
            left, right = dataflow.inputs_of(op)
            if left != each.current and op.name not in ("arith.addf", "arith.addi", "arith.mulf"):
                return None
            others.append(right if left == each.current else left)
        return others or None

    def _is_progression(self, each: Carried, names: Sequence[str]) -> bool:
        others = self._changes_by(each, names)
        return others is not None and self._changing.isdisjoint(others)

    @functools.cached_property
    def clocks(self) -> list[Carried]:
        """The values that grow by the same amount in each step."""
        return [each for each in self.carried if self._is_progression(each, _SUMS)]

    def _is_step_size(self, each: Carried, test: Test) -> bool:
        """Whether it shrinks geometrically, or by a factor that the tested error decides."""
        factors = self._changes_by(each, _PRODUCTS)
        return factors is not None and (
            self._changing.isdisjoint(factors)
            or (test.norm is not None and test.comparison.quantity in self._data.before(factors))
        )

    def _feeding(self, values: Sequence[ir.Value]) -> list[Carried]:
        return dataflow.feeding(self._tangents, self.carried, values)

    def _feeds_itself(self, each: Carried) -> bool:
        return each in self._feeding(dataflow.updates(each))

    def _is_recurrent(self, residual: ir.Value) -> bool:
        """Whether it is a carried value or a multiple of one, updated from its own last value."""
        op = dataflow.formula(residual)
        if op is not None and op.name == "tensor.extract":
            return self._is_recurrent(op.operands[0])
        for each in self.carried:
            if residual in (each.current, *dataflow.updates(each)):
                others = {x for one in self.carried if one != each for x in dataflow.updates(one)}
                stops = others - set(dataflow.updates(each))
                return each.current in self._tangents.before(dataflow.updates(each), stops)
        if op is None or op.name not in _PRODUCTS:
            return False
        return self._is_recurrent(dataflow.inputs_of(op)[0])

    def _sums_up_arrays(self, residual: ir.Value) -> bool:
        """Whether it is one number that a reduction makes of array iterates, as a cosine is."""
        if dataflow.owner_of(residual).name == "linalg.generic":
            return False
        if is_tensor(residual) or not any(is_tensor(x.current) for x in self._feeding([residual])):
            return False
        stops = {x for each in self.carried for x in dataflow.updates(each) if is_tensor(x)}
        makers = (
            walk.definer(x, "linalg.generic") for x in self._tangents.before([residual], stops)
        )
        return any(op is not None and not shape_of(op.result) for op in makers)

    def _may_be_stationary(self, residual: ir.Value) -> bool:
        """Whether it is an objective or the change in one, and not an error with a sign."""
        op = walk.definer(residual)
        if op is not None and op.name == "arith.divf":
            return self._may_be_stationary(op.operands[0])
        if op is not None and op.name == "arith.mulf":  # As Newton's decrement is.
            if self._changing.issuperset(walk.operands(op)):
                return True
        if self._sums_up_arrays(residual):
            return True
        if op is None or op.name != "arith.subf":
            return False
        for each in self.carried:
            if {each.current, *dataflow.updates(each)} >= set(walk.operands(op)):
                return not self._feeds_itself(each)
        one, other = map(walk.definer, walk.operands(op))
        is_one_function = one is not None and other is not None and one.location == other.location
        return is_one_function and self._changing.issuperset(walk.operands(op))

    def as_test(self, comparison: exits.Comparison) -> Test | None:
        """None unless it tests a residual of an iterate that has a derivative."""
        test = _as_test(comparison, self._activity)
        if test is None or not any(
            each.current in self._activity.varied
            and each not in self.clocks
            and not self._is_step_size(each, test)
            and self._feeds_itself(each)
            for each in self._feeding(test.residuals)
        ):
            return None
        test.hidden = [x for x in test.hidden if x in self._changing]
        moving = [x for x in test.residuals if x in self._changing]
        test.is_recurrent = all(map(self._is_recurrent, moving))
        test.is_stationary = not test.is_recurrent and any(map(self._may_be_stationary, moving))
        if comparison.is_equality and walk.constant(comparison.threshold) != 0:
            test.is_recurrent = False
        elif test.norm is None and (test.is_recurrent or comparison.threshold in self._changing):
            return None  # A level that a value with a sign passes.
        return test

    def is_timed(self) -> bool:
        """Whether a result that has a derivative combines the state with the time that it took."""
        activity = self._activity
        clocks = [each.result for each in self.clocks]
        # A count of steps may choose the next step of an outer loop, which is not to measure time.
        around = (op for op in walk.enclosing(self.op) if op.name in control.LOOPS)
        stops = {x for op in around for carry in control.carries(op) for x in carry.targets}
        counted = activity.data.after(clocks, stops)
        times = [*clocks, *(x for x in counted if walk.definer(x, "arith.sitofp"))]
        state = activity.graph.after((x for x in walk.results(self.op) if x not in clocks), stops)
        return not (activity.graph.after(times, stops) & state).isdisjoint(activity.useful)

    def increments(self) -> Iterator[ir.Operation]:
        """The increments of the counters that can stand still without changing a step."""
        for each in self.clocks:
            if not info(each.current).is_float:
                numbers = (x for x in self._data.after([each.current]) if not info(x).is_float)
                users = [user for x in numbers for user, _ in walk.uses(x)]
                if all(map(_only_counts, users)):
                    yield from (walk.definer(x) for x in dataflow.updates(each))

    def may_run_out(self, tests: Sequence[Test]) -> bool:
        """Whether further steps may end at the loop's limit, as its steps at a nearby input would.

        The limit must lead where the tests do. A Krylov method behaves differently nearby.
        """
        block, clocks = walk.body(self.op), self.clocks
        others = [each.current for each in self.carried if each not in clocks]
        deciding = self._everything.before(
            control.controls(self.op), {x.flag.result for x in tests}
        )
        counts = self._everything.after((each.current for each in clocks), set(others))
        codes = (x for x in walk.results(self.op) if not info(x).is_float and walk.uses(x))
        return (
            deciding.isdisjoint(others)
            and {each.result for each in clocks}.issuperset(codes)
            and not any(_can_fail(op, counts) for op in walk.find(block, *traits.CHECKS))
            and not any(test.is_recurrent for test in tests)
            and not self.is_solver()
        )

    def is_solver(self) -> bool:
        """Whether it is a bracketing or a Krylov method, and so cannot be waiting for an event."""
        quotients = walk.find(walk.body(self.op), "arith.divf")
        is_krylov = any(all(map(self._sums_up_arrays, walk.operands(op))) for op in quotients)
        return is_krylov or self._has_bracket()

    def _has_bracket(self) -> bool:
        """Whether one new point replaces either of two carried values."""
        kept = [x for x in self.carried if x.current in dataflow.alternatives(x.next)]
        return any(
            info(one.current).is_float and set(dataflow.updates(one)) & set(dataflow.updates(other))
            for one, other in itertools.combinations(kept, 2)
        )

    def logs(self) -> set[ir.Value]:
        """The results that get a new entry in each step."""
        counts = self._data.after(x.current for x in self.clocks if not info(x.current).is_float)
        return {
            each.result
            for each in self.carried
            for op in map(walk.definer, dataflow.updates(each))
            if op is not None and op.name in _WRITES and _is_numbered(op, counts)
        }

    def totals(self, tests: Sequence[Test]) -> list[ir.Value]:
        """The results that build up over the steps, and that no test would see change."""
        watched = self._feeding([x for test in tests for x in test.residuals])
        return [
            each.result
            for each in self.carried
            if each in self.clocks or (each not in watched and self._feeds_itself(each))
        ]


def _is_numbered(write: ir.Operation, counts: Set[ir.Value]) -> bool:
    """Whether it is at an index that only grows, and so does not come round again."""
    indices = [x for x in walk.operands(write)[2:] if x in counts]
    makers = (walk.definer(x) for x in indices)
    return any(op is None or op.name in ("arith.addi", "arith.index_cast") for op in makers)


def _can_fail(check: ir.Operation, counts: Set[ir.Value]) -> bool:
    """Whether a large count can fail a check, such as an index into a log or the user's `raise`."""
    if check.attributes["msg"].value.startswith(OverflowError.__name__):
        return False
    branches = (op.operands[0] for op in walk.enclosing(check) if op.name == "scf.if")
    return check.operands[0] in counts or (
        walk.constant(check.operands[0]) is not None and not counts.isdisjoint(branches)
    )


def _only_counts(user: ir.Operation) -> bool:
    names = "arith.addi arith.subi arith.cmpi arith.index_cast arith.select".split()
    return user.name in (*names, *_WRITES, "diff.iteration", "scf.yield", "scf.condition")


def _as_test(comparison: exits.Comparison, activity: Activity) -> Test | None:
    quantity, is_zero = comparison.quantity, walk.constant(comparison.threshold) == 0
    if quantity not in activity.varied and not (
        comparison.is_equality and comparison.threshold in activity.varied
    ):
        return None
    if comparison.is_equality and not is_zero:
        is_alike = walk.constant(comparison.threshold) is not None
        return (
            Test(comparison, None)
            if is_alike or quantity.type == comparison.threshold.type
            else None
        )
    norm = Recognizer(activity.varied).norm(quantity)
    if norm is not None or comparison.is_equality:
        return Test(comparison, norm)
    if is_zero:  # A crossing.
        return None
    return Test(comparison, None, hidden=disguises.behind_kinks(quantity, activity.varied))


def _like_tests(comparison: exits.Comparison, tests: Sequence[Test]) -> list[int]:
    """The numbers of those with the same source or the same tolerance, the most alike first."""

    def likeness(other: exits.Comparison) -> int:
        is_exact = comparison.is_equality or other.is_equality
        shares_tol = comparison.threshold == other.threshold and not is_exact
        if comparison.flag.location != other.flag.location:
            return int(shares_tol)
        return 2 + shares_tol + (comparison.is_equality == other.is_equality)

    scores = {k: score for k, test in enumerate(tests) if (score := likeness(test.comparison))}
    return sorted(scores, key=lambda k: -scores[k])


def _add_guards(iteration: Iteration, activity: Activity, taken: set[ir.Operation]) -> bool:
    """Find the branches that skip a loop on a tolerance, and say whether each has the loop's own.

    Any other must see that a part of the residual is next to zero, as `if norm(b) == 0` does.
    """
    inner, are_alike = iteration.loop, True
    parts = activity.graph.before(x for test in iteration.tests for x in test.residuals)
    for level, op in enumerate(walk.enclosing(inner)):
        if op.name != "scf.if" or op in taken:
            break
        skips_if = inner.block != walk.body(op)
        for comparison in exits.comparisons(op.operands[0], skips_if, {}):
            if (test := _as_test(comparison, activity)) is None:
                continue
            if not (alike := _like_tests(comparison, iteration.tests)):
                is_tiny = test.norm is not None and walk.constant(comparison.threshold) is not None
                if not is_tiny or parts.isdisjoint(test.residuals):
                    continue
                alike, are_alike = [0], False
            test.is_recurrent = iteration.tests[alike[0]].is_recurrent
            iteration.entry_tests.append((test, alike[0]))
            iteration.guard_levels = sorted({*iteration.guard_levels, level})
        inner = op
    return are_alike


def _from_marks(op: ir.Operation, activity: Activity) -> Iteration | None:
    """Little is known of such a loop, so a result counts as a limit only if it has settled."""
    tests = filter(None, (_as_test(each, activity) for each in unrolled.comparisons(op)))
    if not (measured := [x for x in tests if x.norm is not None or x.comparison.is_equality]):
        return None
    results = walk.results(op)
    return Iteration(
        measured,
        entry_tests=[],
        guard_levels=[],
        increments=[],
        is_solver=False,
        may_run_out=True,
        is_unrolled=True,
        result_count=len(results),
        active_results={k: Role.TOTAL for k, x in enumerate(results) if x in activity.active},
    )


def find(function: ir.Operation, activity: Activity) -> list[Iteration]:
    """A function's iterations whose derivatives matter, each after those that are inside it."""
    found: list[Iteration] = []
    taken: set[ir.Operation] = set()
    for op in walk.find(walk.body(function), "scf.while"):
        if activity.active.isdisjoint(walk.results(op)):
            continue
        if (marked := _from_marks(op, activity)) is not None:
            found.append(marked)
            continue
        if not (comparisons := exit_comparisons(op)):
            continue
        loop = _Loop(op, activity)
        tests = list(filter(None, map(loop.as_test, comparisons)))
        if not tests or loop.is_timed():
            continue
        may_run_out = loop.may_run_out(tests)
        increments = [] if may_run_out else list(loop.increments())
        iteration = Iteration(tests, [], [], increments, loop.is_solver(), may_run_out)
        are_alike = _add_guards(iteration, activity, taken)
        taken.update(iteration.guards)
        iteration.is_grouped = histories.is_group(iteration.outermost.parent.operation)
        results, logs = walk.results(iteration.outermost), loop.logs()
        totals = activity.graph.after(loop.totals(tests), set(results))
        iteration.result_count = len(results)
        for k, x in enumerate(results):
            if x in activity.active:
                role = Role.LIMIT if are_alike and x not in totals else Role.TOTAL
                is_log = not logs.isdisjoint(dataflow.alternatives(x))
                iteration.active_results[k] = Role.LOG if is_log else role
        found.append(iteration)
    return sorted(found, key=lambda each: -len(list(walk.enclosing(each.outermost))))
