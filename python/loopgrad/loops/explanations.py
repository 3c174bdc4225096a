"""What keeps a loop's iterations in order, in the words and with the names of its source."""

from __future__ import annotations

import ast
import contextlib

from mlir import ir

from loopgrad.errors import Span, source_lines
from loopgrad.ir import control, tensor, walk
from loopgrad.ir.diff import foreign
from loopgrad.ir.passes import span_of
from loopgrad.loops import remarks
from loopgrad.loops.dependence.accesses import merged
from loopgrad.loops.dependence.effects import ordered_effect
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.roles import Obstacle, analyze
from loopgrad.runtime.source_loops import OVERLAP


def _holds(node: ast.expr | ast.stmt, span: Span) -> bool:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= (span.line, max(span.column - 1, 0)) < end


class Explainer:
    def __init__(self, forms: Forms) -> None:
        self._forms = forms
        self._statements: dict[str, list[ast.stmt]] = {}

    def _target(self, span: Span) -> ast.expr | None:
        """What the statement at some place assigns to. For an `if`, what its body first does."""
        if span.file not in self._statements:
            self._statements[span.file] = []
            with contextlib.suppress(SyntaxError):  # A notebook's cell need not be Python.
                nodes = ast.walk(ast.parse("".join(source_lines(span.file))))
                self._statements[span.file] = [x for x in nodes if isinstance(x, ast.stmt)]
        statement = next((x for x in self._statements[span.file][::-1] if _holds(x, span)), None)
        while isinstance(statement, ast.If):
            statement = statement.body[0]
        if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
            return None
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            for part, value in zip(target.elts, statement.value.elts, strict=False):
                if _holds(part, span) or _holds(value, span):
                    return part
        return target

    def _quote(self, op: ir.Operation, *, is_target: bool = False) -> str:
        """The expression that an op comes from, or what that is assigned to, and its line."""
        if (span := span_of(op.location)) is None:
            return "a value"
        target = self._target(span) if is_target else None
        text = span.text() if target is None else ast.unparse(target)
        line = span.line if target is None else target.lineno
        return f"`{text}` (line {line})" if text else f"a value at line {line}"

    def _recurrence(self, loop: ir.Operation, number: int) -> str:
        """The assignment that gives a carried value its next one."""
        found = [walk.terminator(walk.body(loop)).operands[number]]
        for value in found:
            op, sources = walk.definer(value), [user.operands[k] for user, k in merged(value)]
            if not walk.is_inside(value, loop):
                continue
            if op is not None and op.name not in control.STRUCTURED:
                return self._quote(op, is_target=True)
            if op is not None and op.name == "scf.if":
                # An arm that passes on a value from before the branch has no op for that.
                if any(not merged(x) and not walk.is_inside(x, op) for x in sources):
                    return self._quote(op, is_target=True)
            found += [x for x in sources if x not in found]
        return "a variable"

    def _overlap(self, write: ir.Operation, other: ir.Operation) -> str:
        written = self._quote(write, is_target=True)
        if other == write:
            return f"two iterations may write the same element of {written}"
        if other.name in tensor.INSERTIONS:
            met = f"which another may write as {self._quote(other, is_target=True)}"
        else:
            met = f"{OVERLAP} as {self._quote(other)}"
        return f"an iteration writes {written}, {met}"

    def _words(self, loop: ir.Operation, obstacle: Obstacle) -> str:
        kind, number, op, other = obstacle
        if kind == "effect" and op is not None:
            if op.name != foreign.NAME:
                return "it runs under a memory budget"
            return f"{self._quote(op)} has effects, which must come in order"
        if kind == "tape" or number is None:
            verb = "takes values from" if remarks.is_backward(loop) else "puts values on"
            return f"it {verb} the gradient's tape, in order"
        if remarks.is_backward(loop):
            name = self._recurrence(loop, number) if other is None else self._quote(other.op)
            return f"the derivative through {name} passes from one iteration to another"
        if op is not None and other is not None:
            return self._overlap(op, other.op)
        return f"each iteration needs {self._recurrence(loop, number)} from the one before"

    def obstacle(self, loop: ir.Operation) -> str:
        """Why a loop of either kind runs in order. It is empty if the loop need not."""
        if loop.name == "scf.for":
            found = analyze(loop, self._forms, whole=True).obstacle
            return "" if found is None else self._words(loop, found)
        if (op := ordered_effect(loop)) is not None and op.name.startswith("diff."):
            return self._words(loop, Obstacle("effect", op=op))
        return "whether it goes on depends on the iteration before"
