"""The interpreter's top layer: `for` and `while`, which it unrolls or emits as run-time loops.

The layers below it are `handlers`, `yielding`, `statements`, `operators`, `expressions`, `calls`,
`mutation`, `attributes` and `special_methods`.
"""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from mlir import ir

from loopgrad.frontend.control.iterables import (
    SHORT_ITERABLE,
    Filtered,
    IndexedIterable,
    Nested,
    Yielded,
    as_indexed,
    check_unrolling,
)
from loopgrad.frontend.control.loop_variables import Hint, Loop
from loopgrad.frontend.control.loops import trace_loop
from loopgrad.frontend.interpreter.comprehensions import ShortLoop
from loopgrad.frontend.interpreter.expressions import Condition
from loopgrad.frontend.interpreter.handlers import Handlers
from loopgrad.frontend.syntax import liveness
from loopgrad.frontend.syntax.frames import BREAK, CONTINUE, NORMAL, Cell, leaving
from loopgrad.frontend.syntax.liveness import Names
from loopgrad.frontend.tracer.conversions import truth
from loopgrad.frontend.tracer.trace import (
    MAX_STEPS,
    CannotUnroll,
    Origins,
    prefer_static,
    too_large,
)
from loopgrad.frontend.tracer.values import Array, python_scalar
from loopgrad.ir import marks
from loopgrad.ir.index import Index

_Node = ast.For | ast.While
_PEELED, _NESTED = -1, -2


class _LoopSummary(NamedTuple):
    carried: Names
    """The names that the body both reads and binds."""
    only_updated: Names
    """Those that only `+=` and the like bind. For an array or a list, that is an in-place write."""
    can_leave: bool
    yields: bool


@functools.lru_cache(maxsize=4096)
def _summarize(node: _Node) -> _LoopSummary:
    parts = [*node.body, node.test] if isinstance(node, ast.While) else node.body
    inner = list(liveness.in_scope(parts))
    updated = [each.target for each in inner if isinstance(each, ast.AugAssign)]
    read = liveness.read(*parts) | liveness.bound(updated)
    targets = liveness.bound([node.target]) if isinstance(node, ast.For) else frozenset()
    carried = (liveness.bound(parts) & read) - targets
    returns = any(isinstance(each, ast.Return) for each in inner)
    can_leave = isinstance(node, ast.While) or returns or liveness.breaks(node.body)
    return _LoopSummary(
        carried,
        carried - liveness.bound(parts, augmented=False),
        can_leave,
        liveness.yields(node.body),
    )


class Interpreter(Handlers):
    """Each method takes a loop's node and, for a `for` loop, its iterable."""

    def _For(self, node: ast.For) -> None:
        iterable = self.value(node.iter)
        self.locate(node.iter)
        indexed = as_indexed(iterable)
        self._loop(node, indexed)
        if isinstance(iterable, IndexedIterable) and not (
            self._can_leave(node) or self.catching.handlers
        ):
            iterable.mark_exhausted()
        self._else_clause(node)

    def _raising_key(self, node: _Node) -> Hashable:
        """If this is in `Trace.static`, a caught exception can leave the loop."""
        return self.trace.path, node, "raises"

    def _can_leave(self, node: _Node) -> bool:
        summary, consumer = _summarize(node), self.frame.consumer
        is_stopped = summary.yields and consumer is not None and consumer.may_stop
        return summary.can_leave or is_stopped or self._raising_key(node) in self.trace.static

    def _While(self, node: ast.While) -> None:
        self._loop(node, None)
        self._else_clause(node)

    def _loop(self, node: _Node, indexed: IndexedIterable | None) -> None:
        self.frame.loops.append(node)
        try:
            if self._is_unrolled(node, indexed):
                self._unroll(node, indexed)
            else:
                self._run_time_loop(node, indexed, 0)
        finally:
            self.frame.loops.pop()
        if isinstance(node, ast.For) and indexed is not None and indexed.read_early:
            self.locate(node.iter)
            indexed.check_early_reads()
        if isinstance(node, ast.For) and indexed is not None and indexed.endings:
            self.locate(node.iter)
            indexed.end(self._goes_on())

    def _is_unrolled(self, node: _Node, indexed: IndexedIterable | None) -> bool:
        if (self.trace.path, node) in self.trace.static:
            return True
        if indexed is None:
            return False
        is_short = isinstance(indexed.length, int) and indexed.length <= SHORT_ITERABLE
        return indexed.is_fixed or (is_short and isinstance(node, ShortLoop))

    def _else_clause(self, node: _Node) -> None:
        """Resume after a `break`, or run the `else` clause. A `break` there ends the outer loop."""
        frame, state = self.frame, self.frame.exit.get()

        def clause() -> None:
            self.resume(BREAK)
            self.block(node.orelse)

        def skip() -> None:
            frame.exit.set(leaving(NORMAL))

        if not node.orelse or BREAK not in state.ways:
            clause()
        elif state.ways == {BREAK}:
            skip()
        else:
            broke = self.trace.b.compare("eq", state.code, BREAK)
            self.choose((broke, None), [skip, clause], lambda: frame.liveness.after[node])

    # One iteration.

    def _at_head(self, node: _Node) -> Callable[[], Names]:
        return lambda: self.frame.liveness.at_head[node]

    def _test(self, node: _Node, indexed: IndexedIterable | None, number: int) -> Condition:
        """Whether iteration `number` runs, provided that the loop reaches it."""
        if indexed is not None:
            return self.trace.b.index.compare("lt", number, indexed.length), indexed.origins
        assert isinstance(node, ast.While)
        return self.condition(node.test)

    def _iteration(
        self, node: _Node, indexed: IndexedIterable | None, number: Index, index_origins: Origins
    ) -> None:
        if isinstance(node, ast.For) and indexed is not None:
            self.locate(node.target)
            self._visit(node, indexed.at(number, index_origins))
        else:
            self.block(node.body)
        self.resume(CONTINUE)
        if isinstance(node, ast.For) and indexed is not None and indexed.lists:
            self.locate(node.iter)
            indexed.check_lists(self._goes_on())

    def _visit(self, node: ast.For, item: Any) -> None:
        """Run the body for an item, or for each item that a `Filtered` or `Nested` stands for."""
        if isinstance(item, Filtered):
            arms = [lambda: self._visit(node, item.item()), lambda: None]
            self.choose(self.truth_of(item.holds), arms, self._at_head(node))
        elif isinstance(item, Nested):
            outer = self.trace.iterations
            self.trace.iterations += (_NESTED,)
            try:
                self._loop(node, as_indexed(item.indexed))
            finally:
                self.trace.iterations = outer
        elif isinstance(item, Yielded):
            take = functools.partial(self._take, node, item)
            live = self.frame.liveness.at_head[node] | self.frame.liveness.after[node]
            self.consume(item, take, may_stop=self._can_leave(node), live=live)
        else:
            self.assign(node.target, item)
            self.block(node.body)

    def _take(self, node: ast.For, items: Yielded, value: Any) -> ir.Value:
        """Run the body for a value that a generator yields. Returns whether the loop goes on."""
        self.locate(node.target)
        self.unless_left(lambda: self._visit(node, items.convert(value)), self._at_head(node))
        self.resume(CONTINUE)
        return self._goes_on()

    def _goes_on(self) -> ir.Value:
        """Whether the iteration ended without a break or a return."""
        state = self.frame.exit.get()
        if NORMAL in state.ways and len(state.ways) > 1:
            return self.trace.b.compare("eq", state.code, NORMAL)
        return truth(NORMAL in state.ways)

    @contextmanager
    def _in_iteration(self, node: _Node, iteration: int, key: int) -> Iterator[None]:
        trace = self.trace
        saved = trace.iterations, trace.unrolled
        trace.iterations += (key,)
        if marks.CHECKS_FINITE in trace.module.attributes and not self.frame.function.is_ours:
            trace.unrolled = marks.in_iteration(iteration, node.lineno) + trace.unrolled
        try:
            yield
        finally:
            trace.iterations, trace.unrolled = saved

    # Unrolled loops.

    def _unroll(self, node: _Node, indexed: IndexedIterable | None) -> None:
        finished, cheapest = False, MAX_STEPS

        def step(number: int) -> None:
            nonlocal finished
            finished = indexed is None and not self._known_test(node)
            if not finished:
                with self._in_iteration(node, number, key=number):
                    self._iteration(node, indexed, number, frozenset())

        self.locate(node)
        length = 0 if indexed is None else indexed.unrolled_length()
        check_unrolling(length)
        for number in itertools.count() if indexed is None else range(length):
            if finished or NORMAL not in self.ways:
                break
            self.locate(node)
            check_unrolling(number)
            before = self.trace.steps
            self.unless_left(functools.partial(step, number), self._at_head(node))
            cheapest = min(cheapest, self.trace.steps - before)
            # Reaching MAX_STEPS takes seconds, so refuse at once a loop that would far exceed it.
            if number and indexed is not None and not self._can_leave(node):
                if cheapest * (length - number - 1) > 10 * MAX_STEPS:
                    self.locate(node)
                    raise too_large()

    def _known_test(self, node: _Node) -> bool:
        holds, origins = self._test(node, None, 0)
        known = self.trace.b.known(holds)
        if known is None:
            prefer_static(origins)
            raise CannotUnroll(
                "this loop must be unrolled, but its condition depends on run-time data",
                "index arrays in it, rather than lists of them; a list that it changes can hold "
                "numbers and arrays, but no strings",
            )
        return bool(known)

    # Run-time loops.

    def _run_time_loop(self, node: _Node, indexed: IndexedIterable | None, first: int) -> None:
        """Trace the iterations from number `first` on."""

        def peel() -> None:
            with self._in_iteration(node, first, key=_PEELED):
                self._iteration(node, indexed, first, frozenset())
            self.unless_left(
                lambda: self._run_time_loop(node, indexed, first + 1), self._at_head(node)
            )

        def loop() -> bool:
            self.locate(node)
            with self.catching.in_loop(None if self._can_leave(node) else self._raising_key(node)):
                return trace_loop(self._describe(node, indexed, first))

        def if_it_runs(code: Callable[[], Any]) -> None:
            self.choose(test, [code, lambda: None], self._at_head(node))

        test = self._test(node, indexed, first)
        if self._can_leave(node) or self.trace.b.known(test[0]) is not None:
            if_it_runs(lambda: None if loop() else peel())
        elif not loop():
            if_it_runs(peel)

    def _describe(self, node: _Node, indexed: IndexedIterable | None, first: int) -> Loop:
        trace, frame, head = self.trace, self.frame, self._at_head(node)
        known = frozenset() if indexed is None else indexed.origins
        origins = None if known is None else known | {(trace.path, node)}

        def body(number: Index) -> ir.Value:
            frame.exit.set(leaving(NORMAL))
            self.unless_left(lambda: self._iteration(node, indexed, number, origins), head)
            if indexed is not None:
                return self._goes_on()
            return truth(self.unless_left(lambda: python_scalar(*self._test(node, None, 0)), head))

        place = trace.path, trace.iterations, node
        whole = trace.hints.setdefault((*place, 0), Hint())
        return Loop(
            hint=trace.hints.setdefault((*place, first), Hint(conflicts=whole.conflicts)),
            body=body,
            first=first,
            end=None if indexed is None else indexed.length,
            can_leave=self._can_leave(node),
            assigned=self._probably_carried(node),
            is_dead=lambda cell: frame.is_dead(cell, head()),
            origins=origins,
        )

    def _probably_carried(self, node: _Node) -> list[Cell]:
        summary, frame = _summarize(node), self.frame
        live = frame.liveness.at_head[node] | frame.liveness.captured
        return [
            cell
            for name in sorted(summary.carried & live)
            if (cell := frame.cells.get(name))
            and not (
                name in summary.only_updated and isinstance(cell.state.value, Array | list | dict)
            )
        ]
