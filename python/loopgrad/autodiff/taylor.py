"""Expanding `diff.taylor`."""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff import recurrences
from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.expander import EXPANSIONS, Expander, LowerComposites
from loopgrad.autodiff.prepare import expand_into_loops
from loopgrad.autodiff.series import Unrolled
from loopgrad.autodiff.series_loops import Stacked
from loopgrad.autodiff.stacks import padded
from loopgrad.ir import taylor, walk
from loopgrad.ir.builder import Builder, finish_function

_MOST_UNROLLED = 6
"""Unrolled code runs faster, most of all under a gradient, but its size is quadratic."""


def _expand(expander: Expander, op: ir.Operation) -> ir.Operation:
    function, request = expander.opened(op, checkpoints=True), taylor.parse(op)
    entry, place, order = walk.body(function), function.location, request.order
    for seed in taylor.flat(request.curves):
        entry.add_argument(seed.type, place)
    request, end = request.on(walk.arguments(entry)), walk.terminator(entry)
    inputs = [request.inputs[k] for k in request.curves]

    def outputs() -> list[ir.Value]:  # Rewriting a loop renames its results.
        return [end.operands[k] for k in request.of]

    active = active_values(entry, inputs, outputs())
    with Builder(entry, place) as b:
        expanded = expand_into_loops(b, entry, active, gathers=False)
    if expanded:
        active = active_values(entry, inputs, outputs())
    code = walk.ops(entry)
    with Builder(entry, place) as b:
        found = recurrences.find(b, code, active, order)
    slopes = (value for each in found.values() for value, _ in each.inputs)
    active = active_values(entry, inputs, [*outputs(), *slopes])
    code = walk.ops(entry)
    with Builder(entry, place) as b:
        series = (Unrolled if order <= _MOST_UNROLLED else Stacked)(b, active, found, order)
        with b.before(code[0]):
            for value, curve in zip(inputs, request.curves.values(), strict=True):
                if value in active:
                    series.assign(value, curve)
        series.walk(code)
        with b.before(end):
            derivatives = [d for y in outputs() for d in padded(b, series.derivatives(y), y, order)]
            finish_function(b, function, [*walk.operands(end), *derivatives])
        series.finish()
        b.discard(end)
    return function


EXPANSIONS["diff.taylor"] = _expand


class ExpandTaylor(LowerComposites):
    """Expand `diff.taylor` into recurrences that give each derivative from the lower ones.

    Up to order 6 each derivative is a value of its own. Above, they lie along a new first axis,
    and loops over it compute them. Any request around or inside the op is expanded too.
    """

    name = "expand-taylor"
    ops = ()
