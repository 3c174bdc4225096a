"""Tracing `lg.checkpoint`. Its function is inlined like any other, between two marker ops.

So it may write to its arguments, and return views or constants. The marked code is outlined after
the trace, when it is known which of its values are used later.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from loopgrad import staging
from loopgrad.dtypes import BOOL
from loopgrad.frontend.tracer.dispatch import traces
from loopgrad.frontend.tracer.trace import current
from loopgrad.ir import functions, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.outlining import Captured
from loopgrad.transforms.dead_code import remove_dead_code

_MARK = "loopgrad.checkpoint"
"""An attribute of a `cf.assert` that always holds: true at the code's start, false at its end."""


def _mark(b: Builder, is_start: bool) -> None:
    attributes = {"msg": ir.StringAttr.get(""), _MARK: ir.BoolAttr.get(is_start)}
    b.op("cf.assert", [b.constant(True, BOOL)], attributes=attributes)


@traces(staging.Checkpoint)
def _checkpoint(program: staging.Checkpoint, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    trace = current()
    trace.module.attributes[_MARK] = ir.UnitAttr.get()
    _mark(trace.b, True)
    try:
        with trace.uncaught():
            return trace.call(program.function, args, kwargs)
    finally:
        _mark(trace.b, False)


def _outline(b: Builder, start: ir.Operation, end: ir.Operation) -> None:
    every = walk.ops(start.block)
    code = every[every.index(start) + 1 : every.index(end)]
    made = {value: None for op in code for value in walk.results(op)}
    inside = {*code, *(x for op in code for block in walk.blocks(op) for x in walk.nested(block))}
    outputs = [x for x in made if any(user not in inside for user, _ in walk.uses(x))]
    captured = Captured(b, (x for op in code for x in walk.reads(op) if x not in made))

    def body(inner: Builder, given: list[ir.Value]) -> list[ir.Value]:
        mapping = captured.receive(inner, given)
        for op in code:
            inner.clone(op, mapping)
        return [mapping[value] for value in outputs]

    callee = functions.define(start, "marked", walk.types(captured.passed), body)
    with b.before(start):
        attributes = {"callee": functions.symbol(callee)}
        call = b.op("diff.checkpoint", captured.passed, walk.types(outputs), attributes)
    for old, new in zip(outputs, walk.results(call), strict=True):
        old.replace_all_uses_with(new)
    for op in (start, *code, end):
        b.discard(op)


def outline_marked(module: ir.Operation) -> None:
    """Turn the code between each pair of markers into a `diff.checkpoint`, innermost first."""
    if _MARK not in module.attributes:
        return
    del module.attributes[_MARK]
    for function in walk.functions(module).values():
        remove_dead_code(function)
        entry, starts = walk.body(function), []
        for op in [
            x for x in walk.nested(entry) if x.name == "cf.assert" and _MARK in x.attributes
        ]:
            if op.attributes[_MARK].value:
                starts.append(op)
            else:
                with Builder(entry, function.location) as b:
                    _outline(b, starts.pop(), op)
