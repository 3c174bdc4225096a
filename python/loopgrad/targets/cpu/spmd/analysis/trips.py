"""The bounds of loops, and guesses at how many trips they make."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from mlir import ir

from loopgrad.ir import control, traits, walk
from loopgrad.ir.index import Index

LOOPS = (*control.LOOPS, "sched.loop")

_SIZE = 256.0  # The guess at an extent or an argument.
_LIST = 16.0  # That at a loop whose bounds are read from an array, as for a sparse row.
_SEARCH = 32.0  # That at a while loop.
_PARTS = 8.0  # That at a run-time number of chunks.
_MAX_DEPTH = 16

_ARITHMETIC: dict[str, Callable[..., float]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    **dict.fromkeys(("arith.divui", "arith.divsi"), lambda x, y: x // max(y, 1)),
    "arith.maxsi": max,
    "arith.minsi": min,
    "arith.index_cast": lambda x: x,
}


def counted_parts(loop: ir.Operation) -> tuple[list[ir.Value], list[ir.Value]]:
    """The bounds and the initial values of an `scf.for` or a `sched.loop`."""
    given, count = walk.operands(loop), 3 if loop.name == "scf.for" else 2
    return given[:count], given[count:]


def step_of(loop: ir.Operation) -> Index:
    return loop.operands[2] if loop.name == "scf.for" else int(loop.attributes["step"].value)


def static_range(loop: ir.Operation) -> range | None:
    if loop.name == "scf.while":
        return None
    bounds = [*counted_parts(loop)[0][:2], step_of(loop)]
    known = [x if isinstance(x, int) else walk.constant(x) for x in bounds]
    return None if None in known else range(*(int(x or 0) for x in known))


def loops_around(op: ir.Operation, outermost: ir.Operation) -> list[ir.Operation]:
    """Those that are inside `outermost`."""
    around = [each for each in walk.enclosing(op) if each.name in LOOPS]
    return around[: around.index(outermost)]


def _guess(value: Index, depth: int = 0) -> float | None:
    """None if it depends on data. A counter is taken to be in the middle of its range."""
    if isinstance(value, int):
        return value
    if (known := walk.constant(value)) is not None:
        return known
    op = walk.definer(value)
    if op is None:
        loop = value.owner.owner.operation
        if loop.name not in ("scf.for", "sched.loop") or value.arg_number:
            return _SIZE if loop.name == "func.func" else None
        lower, upper = (_guess(x, depth + 1) for x in walk.operands(loop)[:2])
        return None if lower is None or upper is None else (lower + upper - 1) // 2
    if op.name not in _ARITHMETIC or depth > _MAX_DEPTH:
        is_size = op.name == "memref.dim" or traits.is_arithmetic(op.name)
        return _SIZE if is_size else None
    given = [_guess(x, depth + 1) for x in walk.operands(op)]
    if op.name == "arith.divui" and given[1] and walk.constant(op.operands[1]) is None:
        given[1] = min(given[1], _PARTS)
    return None if None in given else _ARITHMETIC[op.name](*given)


def typical_trips(loop: ir.Operation) -> float:
    if loop.name == "scf.while":
        return _SEARCH
    lower, upper, step = map(_guess, (*counted_parts(loop)[0][:2], step_of(loop)))
    if lower is None or upper is None or step is None:
        return _LIST
    is_static = all(walk.constant(x) is not None for x in counted_parts(loop)[0])
    trips = -((lower - upper) // max(step, 1))
    return max(trips, 0) if is_static or trips > 0 else _LIST


def typical_runs(op: ir.Operation, loop: ir.Operation) -> float:
    """How often an op runs in one run of a loop around it."""
    return math.prod(map(typical_trips, (loop, *loops_around(op, loop))))
