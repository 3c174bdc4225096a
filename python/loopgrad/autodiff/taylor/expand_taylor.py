"""Expanding `diff.taylor`."""

from __future__ import annotations

from mlir import ir

from loopgrad.autodiff import finite
from loopgrad.autodiff.activity import active_values
from loopgrad.autodiff.careful.runtime_activity import hold_flat_values
from loopgrad.autodiff.checkpointing import limits
from loopgrad.autodiff.expander import EXPANSIONS, Expander, LowerComposites
from loopgrad.autodiff.prepare import expand_into_loops
from loopgrad.autodiff.taylor import recurrences
from loopgrad.autodiff.taylor.looped import Stacked
from loopgrad.autodiff.taylor.stacks import padded
from loopgrad.autodiff.taylor.unrolled import TaylorMode, Unrolled
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, finish_function
from loopgrad.ir.diff import taylor
from loopgrad.transforms.dead_code import remove_dead_code

_MOST_UNROLLED = 6
"""Unrolled code runs faster, most of all under a gradient, but its size is quadratic."""


def _derive(
    function: ir.Operation,
    diff_op: taylor.Taylor,
    orders: recurrences.Orders,
    form: type[TaylorMode],
) -> None:
    """Rewrite a copy of the op's callee to take the op's operands and give its results."""
    entry, place, order = walk.body(function), function.location, diff_op.order
    for seed in taylor.flat(diff_op.curves):
        entry.add_argument(seed.type, place)
    diff_op, end = diff_op.on(walk.arguments(entry)), walk.terminator(entry)
    inputs = [diff_op.inputs[k] for k in diff_op.curves]

    def outputs() -> list[ir.Value]:  # Rewriting a loop renames its results.
        return [end.operands[k] for k in diff_op.of]

    active = active_values(entry, inputs, outputs())
    with Builder(entry, place) as b:
        expanded = expand_into_loops(b, entry, active)
    if expanded:
        active = active_values(entry, inputs, outputs())
    code = walk.ops(entry)
    with Builder(entry, place) as b:
        found = recurrences.find(b, code, active, orders)
    slopes = (value for each in found.values() for value, _ in each.inputs)
    active = active_values(entry, inputs, [*outputs(), *slopes])
    code = walk.ops(entry)
    with Builder(entry, place) as b:
        mode = form(b, active, found, orders)
        with b.before(code[0]):
            for value, curve in zip(inputs, diff_op.curves.values(), strict=True):
                if value in active:
                    mode.assign(value, curve)
        mode.walk(code)
        with b.before(end):
            derivatives = [d for y in outputs() for d in padded(b, mode.derivatives(y), y, order)]
            finish_function(b, function, [*walk.operands(end), *derivatives])
        mode.finish()
        b.discard(end)


def _derive_with_checks(function: ir.Operation, diff_op: taylor.Taylor) -> None:
    """For `check_finite`. A check names its order, so each order needs code of its own."""
    first = finite.Stage.after(function, False).order

    def locate(location: ir.Location, k: int) -> ir.Location:
        return finite.Stage(max(first - 1, finite.Stage.of(location).order) + k).mark(location)

    finite.name_iterations(function)
    _derive(function, diff_op, recurrences.Orders(diff_op.order, locate), Unrolled)
    remove_dead_code(function)  # The last derivatives of slopes are of too high an order.
    for order in range(first, first + diff_op.order):
        finite.check_stage(function, order)
    finite.name_iterations(function)


def _expand(expander: Expander, op: ir.Operation) -> ir.Operation:
    function, diff_op = expander.prepared_callee(op, checkpoints=True), taylor.parse(op)
    hold_flat_values(function, op)
    if finite.is_checked(function):
        _derive_with_checks(function, diff_op)
    else:
        orders = recurrences.Orders(diff_op.order, lambda location, _: location)
        _derive(function, diff_op, orders, Unrolled if diff_op.order <= _MOST_UNROLLED else Stacked)
    limits.enforce(function, limits.limit_of(function))
    return function


EXPANSIONS["diff.taylor"] = _expand


class ExpandTaylor(LowerComposites):
    """Expand `diff.taylor` into recurrences that give each derivative from the lower ones.

    Up to order 6 each derivative is a value of its own. Above, they lie along a new first axis,
    and loops over it compute them. Any derivative op around or inside the op is expanded too.
    """

    name = "expand-taylor"
    ops = ()
