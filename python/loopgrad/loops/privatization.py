"""Removing the carried values that only seem to tie a loop's iterations together."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of, is_tensor
from loopgrad.loops.dependence.counters import ClosedForm, last_value
from loopgrad.loops.dependence.roles import Analysis


def privatize(b: Builder, loop: ir.Operation, analysis: Analysis) -> bool:
    """Give each iteration its own counters and scratch tensors. Returns whether there were any.

    The loop still carries them, unchanged and unused, until dead code is removed. So it does with
    a scalar whose last value can be computed without it. Where several loops were analyzed at
    once, take them in reverse order, and inner ones first.
    """
    block, (lower, upper, step) = walk.body(loop), control.controls(loop)
    end, ix, changed = walk.terminator(block), b.index, False
    index, *arguments = walk.arguments(block)
    counters = {
        k: ClosedForm(b, analysis.forms, loop, k)
        for k, role in enumerate(analysis.roles)
        if role and role.kind == "induction" and end.operands[k] != arguments[k]
    }
    for k, (role, carried) in enumerate(zip(analysis.roles, arguments, strict=True)):
        if role is None or role.kind not in ("induction", "private"):
            continue
        first = last = inner = loop.operands[k + 3]
        if k in counters:
            with b.after(carried):
                inner = counters[k].after(ix.divide(ix.sub(index, lower, exact=False), step))
            with b.before(loop):
                last = counters[k].after(ix.trip_count(lower, upper, step))
        elif is_tensor(carried):
            sizes = tensor.extents(b, first)
            with b.after(carried):
                inner = tensor.empty(b, sizes, element_of(first))
        elif role.kind == "private":
            if (final := last_value(b, analysis.forms, loop, end.operands[k])) is None:
                continue
            with b.before(loop):
                last = b.select(ix.compare("lt", lower, upper), final, first)
        carried.replace_all_uses_with(inner)
        loop.results[k].replace_all_uses_with(last)
        end.operands[k], changed = carried, True
    return changed
