"""The interpreter's last part: `for` and `while`."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mlir import ir

from loopgrad.frontend import liveness
from loopgrad.frontend.comprehensions import ShortLoop
from loopgrad.frontend.expressions import Condition
from loopgrad.frontend.frames import BREAK, CONTINUE, NORMAL, Cell, leaving
from loopgrad.frontend.liveness import Names
from loopgrad.frontend.loops import FirstIterationDiffers, Hint, Loop
from loopgrad.frontend.python_library import SHORT_SERIES
from loopgrad.frontend.series import Series, check_unrolling, series_of
from loopgrad.frontend.statements import Statements
from loopgrad.frontend.trace import Origins, refuse
from loopgrad.frontend.values import Array, python_scalar, truth
from loopgrad.ir.index import Index

_LoopNode = ast.For | ast.While
_PEELED = -1


@functools.lru_cache(maxsize=4096)
def _survey(node: _LoopNode) -> tuple[Names, Names, bool]:
    """The names that a loop reads and binds, those of them bound only by `+=`, and if it can leave."""
    parts = [*node.body, node.test] if isinstance(node, ast.While) else node.body
    inner = list(liveness.in_scope(parts))
    updated = [each.target for each in inner if isinstance(each, ast.AugAssign)]
    read = liveness.read(*parts) | liveness.bound(updated)
    targets = liveness.bound([node.target]) if isinstance(node, ast.For) else frozenset()
    names = (liveness.bound(parts) & read) - targets
    leaves = liveness.breaks(node.body) or any(isinstance(each, ast.Return) for each in inner)
    return names, names - liveness.bound(parts, augmented=False), leaves


class Interpreter(Statements):
    @contextmanager
    def _numbered(self, iteration: int) -> Iterator[None]:
        saved = self.trace.iterations
        self.trace.iterations += (iteration,)
        try:
            yield
        finally:
            self.trace.iterations = saved

    def _at_head(self, node: _LoopNode) -> Callable[[], Names]:
        return lambda: self.frame.liveness.at_head[node]

    def _iteration(
        self, node: _LoopNode, series: Series | None, number: Index, origins: Origins
    ) -> bool:
        if isinstance(node, ast.For) and series is not None:
            self.locate(node.target)
            self.assign(node.target, series.at(number, origins))
        self.block(node.body)
        self.resume(CONTINUE)
        return False

    def _carried(self, node: _LoopNode) -> list[Cell]:
        names, only_updated, _ = _survey(node)
        live = self.frame.liveness.at_head[node] | self.frame.liveness.captured
        cells = filter(None, (self.frame.cells.get(name) for name in sorted(names & live)))
        in_place = (Array, list, dict)
        return [
            c
            for c in cells
            if c.name not in only_updated or not isinstance(c.state.value, in_place)
        ]

    def _test(self, node: _LoopNode, series: Series | None, number: int) -> Condition:
        """Whether an iteration runs, if the loop has come so far."""
        if isinstance(node, ast.While):
            return self.condition(node.test)
        assert series is not None
        return self.trace.b.index.compare("lt", number, series.length), series.origins

    def _run_time_loop(self, node: _LoopNode, series: Series | None, first: int) -> None:
        trace, frame, head = self.trace, self.frame, self._at_head(node)
        hint = trace.hints.setdefault((trace.path, trace.iterations, node, first), Hint())
        known = frozenset() if series is None else series.origins
        origins = None if known is None else known | {(trace.path, node)}
        can_leave = series is None or _survey(node)[2]

        def body(number: Index) -> ir.Value | None:
            frame.exit.set(leaving(NORMAL))
            self._iteration(node, series, number, origins)
            if series is None:
                return truth(
                    self.unless_left(lambda: python_scalar(self._test(node, None, 0)[0]), head)
                )
            if self.ways == {NORMAL} or NORMAL not in self.ways:
                return truth(NORMAL in self.ways)
            return trace.b.compare("eq", frame.exit.get().code, NORMAL)

        def peeled() -> None:
            with self._numbered(_PEELED):
                self._iteration(node, series, first, frozenset())
            self.unless_left(lambda: self._run_time_loop(node, series, first + 1), head)

        def attempt(guarded: bool) -> None:
            if not hint.peel:
                self.locate(node)
                end = None if series is None else series.length
                is_dead = functools.partial(lambda live, cell: frame.is_dead(cell, live), head())
                try:
                    return Loop(
                        hint,
                        body,
                        first,
                        end,
                        can_leave,
                        self._carried(node),
                        is_dead,
                        origins,
                        not first,
                    ).run()
                except FirstIterationDiffers:
                    pass
            peeled() if guarded else guard(peeled)

        def guard(code: Callable[[], None]) -> None:
            self.choose(
                self._test(node, series, first), [lambda: code() and None, lambda: None], head
            )  # type: ignore[func-returns-value]

        if can_leave or trace.b.known(self._test(node, series, first)[0]) is not None:
            guard(lambda: attempt(guarded=True))
        else:
            attempt(guarded=False)

    def _unroll(self, node: _LoopNode, series: Series | None) -> None:
        def step(number: int) -> bool:
            if series is None:
                holds, origins = self._test(node, None, number)
                if self.trace.b.known(holds) is None:
                    refuse(
                        origins,
                        "this loop must be unrolled, but its condition depends on run-time data",
                        "index arrays in it, rather than lists of them",
                    )
                if not self.trace.b.known(holds):
                    done.append(True)
                    return False
            with self._numbered(number):
                return self._iteration(node, series, number, frozenset())

        done: list[bool] = []
        check_unrolling(0 if series is None else len(series))
        for number in itertools.count() if series is None else range(len(series)):
            check_unrolling(number)
            if done or NORMAL not in self.ways:
                break
            self.unless_left(functools.partial(step, number), self._at_head(node))

    def _loop(self, node: _LoopNode, series: Series | None) -> None:
        frame = self.frame
        short = isinstance(node, ShortLoop) and series is not None
        short = short and isinstance(series.length, int) and series.length <= SHORT_SERIES  # type: ignore[union-attr]
        frame.loops.append(node)
        try:
            if (
                short
                or (series is not None and series.is_fixed)
                or (self.trace.path, node) in self.trace.static
            ):
                self._unroll(node, series)
            else:
                self._run_time_loop(node, series, 0)
        finally:
            frame.loops.pop()
        if not node.orelse or BREAK not in self.ways:
            self.resume(BREAK)
            return self.block(node.orelse)
        # A `break` in the else clause belongs to the loop around this one.
        broke = self.frame.exit.get()
        ended = (
            self.trace.b.compare("ne", broke.code, BREAK) if len(broke.ways) > 1 else truth(False)
        )

        def otherwise() -> None:
            self.resume(BREAK)
            self.block(node.orelse)

        self.choose(
            (ended, None),
            [otherwise, lambda: frame.exit.set(leaving(NORMAL))],
            lambda: frame.liveness.after[node],
        )

    def _For(self, node: ast.For) -> None:
        iterable = self.value(node.iter)
        self.locate(node.iter)
        self._loop(node, series_of(iterable))

    def _While(self, node: ast.While) -> None:
        self._loop(node, None)
