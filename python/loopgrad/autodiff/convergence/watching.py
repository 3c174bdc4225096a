"""Running a copy of a scalar loop first, which only watches for a derivative that lags.

The loop itself, which `extension` then rewrites, runs only if one does.
"""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff.convergence import criteria
from loopgrad.autodiff.convergence.criteria import History
from loopgrad.autodiff.convergence.extension import Extension, State, Tangents
from loopgrad.autodiff.convergence.iterations import Iteration
from loopgrad.autodiff.solvers.formulas import Term
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder


class Watch(Extension):
    def __init__(self, b: Builder, iteration: Iteration, tangents: Tangents) -> None:
        self._original = iteration.outermost
        with b.before(self._original):
            copy = b.clone(self._original, {})
        super().__init__(b, iteration.within(copy), tangents)

    def _guard(self, op: ir.Operation, state: State) -> State:
        return state

    def _protect(self, op: ir.Operation, state: State) -> None:
        pass

    def _test(self, flag: ir.Operation, state: State) -> State:
        number = self._flags.index(flag)
        test, past = self._iteration.tests[number], state.histories[number]
        holds = self._holds(test)

        def judge() -> tuple[History, Term]:
            now = self._read(test, holds, state)
            later = criteria.record(past, now)
            self.branches.append(walk.definer(later.first_slope.value))
            return later, state.is_extended | self._starts_catching_up(test, later, now, state)

        later, lags = self._when(holds | (past.first_slope == 0), judge, (past, state.is_extended))
        return state.with_history(number, later)._replace(is_extended=lags)

    def _conclude(self, op: ir.Operation, original: ir.Operation, state: State) -> None:
        b, results = self.b, walk.results(self._original)
        users = [walk.uses(value) for value in results]

        def extended() -> list[ir.Value]:
            b.move(self._original)
            return results

        with b.at(ir.InsertionPoint.after(self._original)):
            lags = (state.is_catching_up | state.is_extended).value
            chosen = control.branch(b, lags, extended, lambda: walk.results(op)[: len(results)])
        for value, uses in zip(chosen, users, strict=True):
            for user, k in uses:
                user.operands[k] = value


def is_worthwhile(iteration: Iteration, tangents: Tangents) -> bool:
    """Whether the state for catching up would cost as much as a step, and is seldom needed."""
    has_work = walk.find(walk.body(iteration.loop), *control.LOOPS, "linalg.generic", "diff")
    is_plain = not (iteration.is_unrolled or iteration.is_grouped or tangents.order > 1)
    return is_plain and all(op.name == "diff.stop_gradient" for op in has_work)
