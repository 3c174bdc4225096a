"""Turning a function into its derivative."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.forward import Forward
from loopgrad.autodiff.prepare import expand_into_loops, sink_reshapes
from loopgrad.autodiff.reverse import Reverse
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, finish_function
from loopgrad.ir.requests import Request


def derive(
    function: ir.Operation,
    request: Request,
    reverser: Callable[[Builder, set[ir.Value]], Reverse] = Reverse,
) -> Reverse | None:
    """Make a copy of a request's callee take the request's operands, and give its results."""
    entry, is_forward = walk.body(function), request.name == "diff.jvp"
    end, place = walk.terminator(entry), function.location
    inputs = [entry.arguments[k] for k in request.wrt]
    seeds = [entry.add_argument(seed.type, place) for seed in request.seeds]

    def outputs() -> list[ir.Value]:  # Rewriting a loop renames its results.
        return [end.operands[k] for k in request.of]

    with Builder(entry, place) as b:
        sink_reshapes(b, entry)
    active = active_values(entry, inputs, outputs())
    with Builder(entry, place) as b:
        expanded = expand_into_loops(b, entry, active, gathers=not is_forward)
    if expanded:
        active = active_values(entry, inputs, outputs())
    code = walk.ops(entry)[:-1]
    with Builder(entry, place) as b, b.before(end):
        b.location = place
        if is_forward:
            forward = Forward(b, active, dict(zip(inputs, seeds, strict=True)))
            forward.run(code)
            finish_function(b, function, [*walk.operands(end), *map(forward.of, outputs())])
            forward.finish()
            b.discard(end)
            return None
        reverse = reverser(b, active)
        for value, seed in zip(outputs(), seeds or [b.like(1, end.operands[0])], strict=False):
            reverse.cotangents.add(value, seed)
        reverse.run(code)
        found = [reverse.cotangents.take(value) for value in inputs]
        finish_function(b, function, [*walk.operands(end), *found])
        b.discard(end)
        return reverse
