"""The effects that fix the order of a loop's iterations."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import functions, traits, walk
from loopgrad.ir.types import is_tape

_HARMLESS = ("diff.require", "diff.iteration", "diff.tape")
_ON_TAPES = ("diff.push", "diff.pop", "diff.trim")


def ordered_effect(loop: ir.Operation) -> ir.Operation | None:
    """An op under the loop that has an effect other than failing, or on a tape from outside."""
    block = walk.body(loop)
    found = _effect_in(block, set())
    if found is None and walk.find(block, *_ON_TAPES):
        return loop if any(map(is_tape, walk.free_values([block]))) else None
    return found


def _effect_in(block: ir.Block, seen: set[str]) -> ir.Operation | None:
    for op in walk.find(block, "diff", "func.call", "memref", "sched", "device"):
        name, row = op.name, traits.of(op.name)
        if name in _HARMLESS or name in _ON_TAPES or row.is_instrumentation:
            continue
        if not traits.is_call(op):
            if not traits.is_effect_free(op):
                return op
            continue
        if row.is_lowered_call:
            return op
        for attribute, symbol in walk.symbols(op).items():
            if symbol not in seen:
                seen.add(symbol)
                bodies = walk.blocks(functions.callee(op, attribute))
                if not bodies or _effect_in(bodies[0], seen) is not None:
                    return op
    return None
