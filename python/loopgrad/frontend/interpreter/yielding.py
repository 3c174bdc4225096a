"""Executing `yield`, which runs the body of the loop that consumes the generator."""

from __future__ import annotations

import ast
from typing import Any

from loopgrad.errors import CompileError
from loopgrad.frontend.control.generators import Generator, resumable_key
from loopgrad.frontend.control.iterables import Yielded
from loopgrad.frontend.interpreter.resumable import as_state_machine
from loopgrad.frontend.interpreter.statements import Statements
from loopgrad.frontend.syntax.frames import NORMAL, RETURN, Cell, Closure, Consumer, leaving
from loopgrad.frontend.syntax.liveness import Names
from loopgrad.frontend.tracer.merged_values import ANY


class Yielding(Statements):
    def generator(self, function: Closure, arguments: dict[str, Any]) -> Generator:
        if resumable_key(function) not in self.trace.static:
            return Generator(function, arguments)
        assert isinstance(function.node, ast.FunctionDef)
        machine = Closure(as_state_machine(function.node), function.original, function.parent)
        return Generator(function, arguments, self.run(machine, arguments))

    def consume(
        self,
        items: Yielded,
        take: Any,
        *,
        may_stop: bool,
        throws: bool = False,
        live: Names | None = None,
    ) -> None:
        """Trace a generator, and call `take` in the present frame for each item.

        `live` names the variables that a later item or the following code may read, if known.
        """
        trace, frame = self.trace, self.frame
        spans, handlers = list(trace.spans), self.catching.handlers

        def at_yield(item: Any) -> Any:
            saved = self.frame, trace.path, list(trace.spans), trace.b.location
            trace.path += (trace.spans[-1],)
            self.frame, trace.spans[:] = frame, spans
            try:
                with self.catching.using(self.catching.handlers if throws else handlers):
                    frame.exit.set(leaving(NORMAL))
                    frame.result.set(ANY)
                    return take(item)
            finally:
                self.frame, trace.path, trace.spans[:], trace.b.location = saved

        def is_dead(cell: Cell) -> bool:
            return live is not None and cell.name not in live and frame.is_dead(cell, live)

        self.run(items.function, items.arguments, Consumer(at_yield, may_stop, throws, is_dead))

    def _Expr(self, node: ast.Expr) -> None:
        if not isinstance(node.value, ast.Yield):
            return super()._Expr(node)
        frame = self.frame
        assert frame.consumer
        item = self.raw(node.value.value) if node.value.value else None
        self.locate(node)
        outcome = frame.consumer.take(item)
        if frame.consumer.throws:
            return self.catching.propagate(outcome)
        arms = [lambda: None, lambda: frame.exit.set(leaving(RETURN))]
        self.choose((outcome, None), arms, lambda: frame.liveness.after[node])

    def _Yield(self, node: ast.expr) -> None:
        self.locate(node)
        raise CompileError(
            "the value of a `yield` cannot be used in compiled code",
            "make the `yield` a statement, and keep what `send` would pass in an object",
        )

    _YieldFrom = _Yield
