"""Making a loop go on until its derivative has converged too, with the user's results unchanged.

The loop's tests come to look at the probe as well. If that made the loop take further steps, a copy
of the original runs too. It gives the values, and the longer run gives their derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mlir import ir

from loopgrad.autodiff.careful.detection import retry_unless
from loopgrad.autodiff.convergence import criteria, exits, grafting, unrolled
from loopgrad.autodiff.convergence.criteria import CatchUp, History, Reading
from loopgrad.autodiff.convergence.iterations import Iteration, Test
from loopgrad.autodiff.solvers.formulas import Term
from loopgrad.dtypes import BOOL, F32, F64, finfo
from loopgrad.errors import ConvergenceError
from loopgrad.ir import control, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, info, is_tensor
from loopgrad.ops.elementwise import alike
from loopgrad.support import trees

_PROBLEM = (
    "this loop's value met its tolerance before its derivative did, and further steps did not make "
    "the derivative converge; wrap the solver in `lg.custom_root`, or in `lg.custom_linear_solve` "
    "if it solves a linear system"
)
_MOST_INNER_STEPS = 1 << 20
"""A line search that needs a decrease would never end in a step that starts at the solution."""

_Tree = TypeVar("_Tree")
_Verdict = tuple[History, CatchUp, Term]
"""The state after a test, and whether the test is now met."""


class Tangents(NamedTuple):
    """What the tangents that reach the tests stand for."""

    order: int
    """The order of the highest derivative that will be taken."""
    depth: int
    """The highest order among them."""
    unit: ir.Value | None
    """How many times larger they are than a probe. None for a probe."""


class State(NamedTuple):
    """The variables that are threaded through the loop and the branches around it."""

    histories: list[History]
    catch_up: CatchUp = CatchUp()
    steps: Any = 0.0
    is_catching_up: Any = False
    """Whether some test's derivative is catching up."""
    is_extended: Any = False
    """Whether the run has left the user's path."""
    has_run: Any = False
    is_leaving: Any = False
    """Whether a test in this step has already ended the loop."""

    def with_history(self, number: int, history: History) -> State:
        histories = [history if k == number else old for k, old in enumerate(self.histories)]
        return self._replace(histories=histories)


def _values(tree: Any) -> list[ir.Value]:
    return [term.value for term in trees.leaves(tree)]


def _pick(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return trees.map_leaves(lambda x, y: np.where(condition, x, y), chosen, otherwise)


class Extension:
    def __init__(self, b: Builder, iteration: Iteration, tangents: Tangents) -> None:
        self.b, self._iteration, self._tangents = b, iteration, tangents
        self._loop, self._guards = iteration.loop, iteration.guards
        self._outermost = iteration.outermost
        # An op's hash changes with its operands, so ops are kept in lists.
        self._flags = [test.flag for test in iteration.tests]
        keys = [
            unrolled.source_of(flag) if iteration.is_unrolled else k
            for k, flag in enumerate(self._flags)
        ]
        distinct = list(dict.fromkeys(keys))
        self._histories = [distinct.index(key) for key in keys]
        """For each test, the number of its history. The copies of an unrolled test share one."""
        self._entry_flags = [test.flag for test, _ in iteration.entry_tests]
        self._around = [op for test in iteration.every_test for op in walk.enclosing(test.flag)]
        tested = {element_of(test.gauges.size.result) for test in iteration.every_test}
        self._element = F64 if F64 in tested else F32
        arrays = {
            element_of(x) for x in walk.results(self._loop) if is_tensor(x) and info(x).is_float
        }
        self._eps = max(float(finfo(element.numpy).eps) for element in tested | arrays)
        self.branches: list[ir.Operation] = []
        """For each test, an op in the branch that reads its gauges."""

    def run(self) -> None:
        op = self._outermost
        while (parent := op.parent.operation).name == "scf.if":
            op = parent
        code = walk.ops(op.block)
        state = self._constants(State([History()] * len(set(self._histories))))
        # An entry test that is the same in each step of an outer loop has been moved out of that.
        for flag in self._entry_flags:
            if parent.name != "func.func" and not walk.is_inside(flag.result, parent):
                with self.b.before(op):
                    state = self._entry_test(flag, state)
        self._thread(code[: code.index(op) + 1], state, is_inside=False)

    # Terms.

    def _constants(self, tree: Any) -> Any:
        def term(number: float) -> Term:
            element = BOOL if isinstance(number, bool) else self._element
            return Term(self.b, self.b.constant(number, element))

        return trees.map_leaves(term, tree)

    def _like(self, model: _Tree, values: Sequence[ir.Value]) -> _Tree:
        source = iter(values)
        found: _Tree = trees.map_leaves(lambda _: Term(self.b, next(source)), model)
        return found

    def _when(self, condition: Term, then: Callable[[], _Tree], otherwise: _Tree) -> _Tree:
        found = control.branch(
            self.b, condition.value, lambda: _values(then()), lambda: _values(otherwise)
        )
        return self._like(otherwise, found)

    # Threading the state.

    def _thread(self, code: Sequence[ir.Operation], state: State, is_inside: bool) -> State:
        b = self.b
        for op in code:
            if op in self._flags or op in self._entry_flags:
                with b.at(ir.InsertionPoint.after(op)):
                    b.location = op.location
                    state = (self._test if op in self._flags else self._entry_test)(op, state)
            elif op == self._outermost:
                with b.at(b.block()):
                    copy = b.clone(op, {})
                new, state = self._structured(op, state, is_inside)
                with b.at(ir.InsertionPoint.after(new)):
                    b.location = new.location
                    self._conclude(new, copy, state)
            elif op in self._around:
                _, state = self._structured(op, state, is_inside)
            elif is_inside:
                self._protect(op, state)
        return state

    def _structured(
        self, op: ir.Operation, state: State, is_inside: bool
    ) -> tuple[ir.Operation, State]:
        if op == self._loop:
            return self._while(op, state)
        if op in self._guards:
            state = self._guard(op, state)
        ends = [self._thread(walk.ops(block), state, is_inside) for block in walk.blocks(op)]
        new, extra = control.extend(self.b, op, [], [_values(end) for end in ends])
        return new, self._like(state, extra)

    def _guard(self, op: ir.Operation, state: State) -> State:
        """Also enter a branch that the user's run skips, if the derivative must catch up."""
        b, path = self.b, (self._loop, *walk.enclosing(self._loop))
        enters_if = walk.body(op) in [inner.block for inner in path]
        with b.before(op):
            condition = Term(b, op.operands[0])
            enters = condition if enters_if else ~condition
            is_extended = state.is_extended | (state.is_catching_up & ~enters)
            catches_up = state.is_catching_up & is_extended
            histories = [
                x._replace(
                    is_catching_up=x.is_catching_up & catches_up,
                    has_lagged=x.has_lagged & catches_up,
                )
                for x in state.histories
            ]
            op.operands[0] = (
                condition | catches_up if enters_if else condition & ~catches_up
            ).value
        return state._replace(
            histories=histories, is_catching_up=catches_up, is_extended=is_extended
        )

    def _while(self, op: ir.Operation, state: State) -> tuple[ir.Operation, State]:
        b, (first, second) = self.b, walk.blocks(op)
        *code, end = walk.ops(first)
        inits = _values(state)
        current, again = (
            [x.add_argument(v.type, op.location) for v in inits] for x in (first, second)
        )
        with b.at(ir.InsertionPoint.at_block_begin(first)):
            state = self._like(state, current)
            if not self._iteration.is_unrolled:
                state = state._replace(steps=state.steps + 1, is_leaving=self._constants(False))
        state = self._thread(code, state, is_inside=True)
        with b.before(end):
            gives_up = state.is_catching_up & (state.steps >= state.catch_up.deadline)
            end.operands[0] = b.both(end.operands[0], (~gives_up).value)
        new, extra = control.extend(b, op, inits, [_values(state), again])
        state = self._like(state, extra)
        return new, state._replace(has_run=self._constants(True))

    def _protect(self, op: ir.Operation, state: State) -> None:
        """Keep a step from ending the loop, failing or hanging while the derivative catches up."""
        b, is_catching_up = self.b, state.is_catching_up.value
        inside = [x for block in walk.blocks(op) for x in walk.nested(block)]
        for inner in (op, *inside):
            if inner in self._iteration.increments:
                with b.before(inner):
                    counter = next(x for x in walk.operands(inner) if walk.is_inside(x, self._loop))
                    k = 1 - walk.operands(inner).index(counter)
                    inner.operands[k] = b.select(is_catching_up, 0, inner.operands[k])
            elif _checks_domain(inner):
                with b.before(inner):  # The NaN that follows is reported with its remedy.
                    inner.operands[0] = b.either(inner.operands[0], is_catching_up)
        for inner in reversed([x for x in (op, *inside) if x.name == "scf.while"]):
            trips, inner = control.count_trips(b, inner)
            with b.before(walk.terminator(walk.body(inner))):
                b.location = self._loop.location
                is_short = b.compare("lt", trips, _MOST_INNER_STEPS)
                b.check(b.either(b.negate(is_catching_up), is_short), ConvergenceError, _PROBLEM)

    # Tests.

    def _rules(self, test: Test) -> criteria.Rules:
        covered = max(self._tangents.depth - test.is_stationary, 1)
        unprobed = max(self._tangents.order - covered, 0)
        return criteria.Rules(
            self._eps,
            test.is_recurrent,
            self._iteration.is_solver,
            self._tangents.order,
            unprobed,
        )

    def _read(self, test: Test, holds: Term, state: State) -> Reading:
        b, degree = self.b, 1 if test.norm is None else test.norm.degree
        gauges = [Term(b, b.convert(op.result, self._element)) for op in test.gauges]
        if not math.isclose(degree, 1):
            gauges = [np.sqrt(x) if degree == 2 else x ** (1 / degree) for x in gauges]
        size, slope, tol = gauges
        if (unit := self._tangents.unit) is not None:
            slope = slope * (1 / Term(b, b.convert(unit, self._element)))
        return Reading(holds, size, slope, tol, state.steps)

    def _holds(self, test: Test) -> Term:
        outcome = Term(self.b, test.flag.result)
        return outcome if test.comparison.stops_if else ~outcome

    def _starts_catching_up(self, test: Test, past: History, now: Reading, state: State) -> Any:
        rules = self._rules(test)

        def lags() -> Any:
            is_free = ~(state.is_catching_up | state.is_leaving | past.has_lagged)
            return criteria.lags(rules, past, now) & is_free

        return self._when(criteria.may_lag(rules, past, now), lags, self._constants(False))

    def _entry_test(self, flag: ir.Operation, state: State) -> State:
        test, number = self._iteration.entry_tests[self._entry_flags.index(flag)]
        now = self._read(test, self._holds(test), state)
        past = criteria.record(state.histories[number], now)
        starts = self._starts_catching_up(test, past, now, state)
        past = past._replace(
            is_catching_up=past.is_catching_up | starts, has_lagged=past.has_lagged | starts
        )
        return state.with_history(number, past)._replace(
            is_catching_up=state.is_catching_up | starts
        )

    def _begin_step(self, state: State) -> State:
        """An unrolled step that follows the end of one solve belongs to the next."""
        fresh = self._constants(([History()] * len(state.histories), 0.0))
        histories, steps = _pick(state.is_leaving, fresh, (state.histories, state.steps))
        return state._replace(
            histories=histories, steps=steps + 1, is_leaving=self._constants(False)
        )

    def _test(self, flag: ir.Operation, state: State) -> State:
        position, users = self._flags.index(flag), walk.uses(flag.result)
        test, number = self._iteration.tests[position], self._histories[position]
        if self._iteration.is_unrolled and number == 0:
            state = self._begin_step(state)
        past, holds = state.histories[number], self._holds(test)

        def judge() -> _Verdict:
            now = self._read(test, holds, state)
            later = criteria.record(past, now)
            self.branches.append(walk.definer(later.first_slope.value))
            starts = self._starts_catching_up(test, later, now, state)

            def catch_up() -> _Verdict:
                before = _pick(starts, self._constants(CatchUp()), state.catch_up)
                after, is_done = criteria.follow(self._rules(test), later, before, now)
                history = later._replace(is_catching_up=~is_done, has_lagged=self._constants(True))
                return history, after, is_done

            return self._when(
                starts | past.is_catching_up, catch_up, (later, state.catch_up, holds)
            )

        is_due = holds | past.is_catching_up | (past.first_slope == 0)
        later, catch_up, passes = self._when(is_due, judge, (past, state.catch_up, holds))
        others_catch_up = state.is_catching_up & ~past.is_catching_up
        if test.comparison.is_sufficient:  # The loop must end in the way that the user's run does.
            passes = passes & ~others_catch_up
            state = state._replace(is_leaving=state.is_leaving | passes)
        outcome = (passes if test.comparison.stops_if else ~passes).value
        for user, k in users:
            user.operands[k] = outcome
        state = state.with_history(number, later)._replace(
            catch_up=catch_up,
            is_catching_up=others_catch_up | later.is_catching_up,
            is_extended=state.is_extended | later.is_catching_up,
        )
        self._open_mask(test, outcome, state.is_catching_up.value)
        return state

    def _open_mask(self, test: Test, outcome: ir.Value, is_catching_up: ir.Value) -> None:
        """If a step updates only the unconverged elements, update all of them to catch up."""
        b, mask = self.b, exits.mask_of(test.flag)
        if mask is None:
            return
        here = walk.definer(outcome)
        users = [(user, k) for user, k in walk.uses(mask) if _comes_after(user, here)]
        if users:
            is_count = test.flag.name == "arith.cmpi"
            unmet = b.constant(is_count or not test.comparison.stops_if, BOOL)
            opened = alike(
                b, lambda x, catches_up: b.select(catches_up, unmet, x), mask, is_catching_up
            )
            for user, k in users:
                user.operands[k] = opened

    def _conclude(self, op: ir.Operation, original: ir.Operation, state: State) -> None:
        """Follow the extended op by what gives the user's values, if it took further steps."""
        b, iteration = self.b, self._iteration
        longer = walk.results(op)[: iteration.result_count]
        users = [walk.uses(value) for value in longer]

        def rerun() -> list[ir.Value]:
            b.location = iteration.loop.location
            is_done = ~state.is_catching_up
            if iteration.may_run_out:
                is_done = is_done | criteria.has_run_out(state.catch_up, state.steps)
            is_fine = is_done | state.catch_up.is_event | ~state.has_run
            retry_unless(b, op, (is_fine | ~state.catch_up.has_lost_slope).value)
            b.check(is_fine.value, ConvergenceError, _PROBLEM)
            has_converged = (state.has_run & is_done).value
            return grafting.results(
                b, iteration, original, longer, has_converged, state.catch_up.tol
            )

        results = control.branch(b, state.is_extended.value, rerun, lambda: longer)
        for value, uses in zip(results, users, strict=True):
            for user, k in uses:
                user.operands[k] = value


def _checks_domain(op: ir.Operation) -> bool:
    """Whether a check keeps a float of zero from a division or a logarithm."""
    if op.name != "cf.assert":
        return False
    message, is_float = op.attributes["msg"].value, walk.definer(op.operands[0], "arith.cmpf")
    is_division = is_float is not None and message.startswith(ZeroDivisionError.__name__)
    return is_division or "math domain error" in message


def _comes_after(user: ir.Operation, op: ir.Operation) -> bool:
    level = next((x for x in (user, *walk.enclosing(user)) if x.block == op.block), None)
    return level is not None and op.is_before_in_block(level)


def _sink_into(branch: ir.Operation) -> None:
    """Move into a branch the code before it that nothing else needs."""
    block = walk.body(branch)
    code = walk.ops(branch.block)
    for op in reversed(code[: code.index(branch)]):
        is_plain = op.name == "diff.stop_gradient" or not op.name.startswith(("diff.", "scf."))
        if not (is_plain and traits.is_effect_free(op)):
            continue
        users = [user for value in walk.results(op) for user, _ in walk.uses(value)]
        if all(any(x.block == block for x in (user, *walk.enclosing(user))) for user in users):
            op.move_before(block.operations[0])


def extend(
    function: ir.Operation,
    iteration: Iteration,
    tangents: Tangents,
    kind: type[Extension] = Extension,
) -> None:
    with Builder(walk.body(function), function.location) as b:
        extension = kind(b, iteration, tangents)
        extension.run()
    for op in extension.branches:
        _sink_into(op.parent.operation)
