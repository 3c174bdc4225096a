"""What keeps a loop's iterations in order, in the words and with the names of its source."""

from __future__ import annotations

import ast
import contextlib

from mlir import ir

from loopgrad.errors import Span, source_lines
from loopgrad.ir import tensor, walk
from loopgrad.ir.diff import foreign
from loopgrad.ir.passes import span_of
from loopgrad.loops import remarks
from loopgrad.loops.dependence.accesses import merged
from loopgrad.loops.dependence.effects import ordered_effect
from loopgrad.loops.dependence.forms import Forms
from loopgrad.loops.dependence.roles import Obstacle, analyze

_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)


def _holds(node: ast.expr | ast.stmt, span: Span) -> bool:
    end = node.end_lineno or 0, node.end_col_offset or 0
    return (node.lineno, node.col_offset) <= (span.line, max(span.column - 1, 0)) < end


class Explainer:
    def __init__(self, forms: Forms) -> None:
        self._forms = forms
        self._assignments: dict[str, list[ast.Assign | ast.AugAssign | ast.AnnAssign]] = {}

    def _target(self, span: Span) -> ast.expr | None:
        """What the statement at some place assigns to."""
        if span.file not in self._assignments:
            self._assignments[span.file] = []
            with contextlib.suppress(SyntaxError):  # A notebook's cell need not be Python.
                nodes = ast.walk(ast.parse("".join(source_lines(span.file))))
                self._assignments[span.file] = [x for x in nodes if isinstance(x, _ASSIGNMENTS)]
        statement = next((x for x in self._assignments[span.file] if _holds(x, span)), None)
        if statement is None:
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
        return f"`{text}` (line {span.line})" if text else f"a value at line {span.line}"

    def _recurrence(self, loop: ir.Operation, number: int) -> str:
        found = [walk.terminator(walk.body(loop)).operands[number]]
        for value in found:
            op = walk.definer(value)
            sources = [user.operands[k] for user, k in merged(value)]
            if op is not None and not sources and walk.is_inside(value, loop):
                return self._quote(op, is_target=True)
            found += [x for x in sources if x not in found and walk.is_inside(value, loop)]
        return "a variable"

    def _overlap(self, write: ir.Operation, other: ir.Operation) -> str:
        written = self._quote(write, is_target=True)
        if other == write:
            return f"two iterations may write the same element of {written}"
        if other.name in tensor.INSERTIONS:
            met = f"write as {self._quote(other, is_target=True)}"
        else:
            met = f"read as {self._quote(other)}"
        return f"an iteration writes {written}, which another may {met}"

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
