"""The choices that the lowering makes from the code alone, and that the cost model must foresee."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.ir import _compiler, memref, tensor, traits, walk
from loopgrad.ir.index import Index, ceil_div
from loopgrad.ir.types import info
from loopgrad.targets.cpu.spmd.analysis.divergence import Divergence, accessed
from loopgrad.targets.cpu.spmd.analysis.trips import loops_around, static_range
from loopgrad.targets.cpu.target import Cpu

MAX_INTERLEAVED = 4
"""Lanes that are at most so many elements apart are read and written as whole vectors."""

MAX_UNROLLED_TRIPS, _MAX_UNROLLED_OPS = 4, 160
_MAX_UNGUARDED_OPS = 16
_SLOW_OP = 8
_FAR_STRIDE = 512  # In elements. The processor does not fetch ahead across so long a distance.
_MAX_DEPTH = 8  # Of the arithmetic behind an index.
_HARMLESS = ("scf.if", "scf.yield", "scf.condition", *traits.CHECKS)
DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")


def unrolled(facts: Divergence, loop: ir.Operation) -> range | None:
    """The counter's values, if a loop is so short that each gets its own copy of the body."""
    found = static_range(loop)
    if found is None or loop in facts.failing or found[MAX_UNROLLED_TRIPS:]:
        return None
    size = _compiler.count_operations(walk.body(loop))
    return found if len(found) * size <= _MAX_UNROLLED_OPS else None


def is_safe_division(op: ir.Operation) -> bool:
    """Whether an op divides integers, by a constant with which that cannot trap."""
    is_division = op.name in traits.INTEGER_DIVISIONS
    return is_division and walk.constant(op.operands[1]) not in (None, 0, -1)


def divides_by_floats(op: ir.Operation) -> bool:
    """Whether an op on vectors is a division that LLVM would make one lane at a time."""
    divisor = walk.constant(op.operands[1]) if op.name in DIVISIONS else 1
    return divisor is None or bool(int(divisor) & (int(divisor) - 1))


def is_harmless(op: ir.Operation) -> bool:
    """Whether an op may run when no lane is active."""
    if op.name == "scf.if":
        return all(is_harmless(each) for block in walk.blocks(op) for each in walk.ops(block))
    return (
        op.name in _HARMLESS or traits.is_speculatable_arithmetic(op.name) or is_safe_division(op)
    )


def is_guarded(arm: ir.Block) -> bool:
    """Whether an arm of a divergent branch is skipped when no lane takes it."""
    if not all(map(is_harmless, walk.ops(arm))):
        return True
    names = (op.name for op in walk.nested(arm))
    weights = (
        2 * _SLOW_OP if traits.is_costly(x) else _SLOW_OP if x in traits.SLOW else 1 for x in names
    )
    return sum(weights) > _MAX_UNGUARDED_OPS


def _unrolled_counters(facts: Divergence, op: ir.Operation) -> list[ir.Value]:
    short = (x for x in loops_around(op, facts.loop) if unrolled(facts, x) is not None)
    return [walk.body(loop).arguments[0] for loop in short]


def has_fixed_address(facts: Divergence, op: ir.Operation) -> bool:
    """Whether each copy of an access uses the same element in all iterations."""
    (view, indices), known = accessed(op), _unrolled_counters(facts, op)
    return all(facts.is_invariant(value, known) for value in (view, *indices))


def _moving_strides(
    facts: Divergence, view: ir.Value, indices: Sequence[Index], known: Sequence[ir.Value]
) -> list[int] | None:
    """The constant strides of the uniform indices that change. None if the view is irregular."""
    found = [
        abs(stride)
        for index, stride in zip(indices, memref.layout(view.type)[0], strict=True)
        if stride is not None and not isinstance(index, int) and not facts.varies(index)
        if not facts.is_invariant(index, known)
    ]
    view = facts.same.get(view, view)
    if view == facts.buffers[view].value:
        return found
    if (op := walk.definer(view, "memref.subview")) is None:
        return None
    window = tensor.window_of(op)
    outer = _moving_strides(facts, op.operands[0], [part.start for part in window], known)
    is_regular = all(isinstance(part.step, int) for part in window)
    return found + outer if is_regular and outer is not None else None


def tile_columns(facts: Divergence, load: ir.Operation, hardware: Cpu) -> int:
    """How many elements of each lane's row to transpose at a time. Zero if there is no such row."""
    view, indices = accessed(load)
    buffer, step = facts.buffers[view], facts.address_step(view, indices)
    if step is None or abs(step) <= MAX_INTERLEAVED or hardware.vector_bytes < 32:
        return 0
    if buffer.is_private or not memref.is_dense(buffer.value.type) or not facts.is_constant(buffer):
        return 0
    strides = _moving_strides(facts, view, indices, _unrolled_counters(facts, load))
    size = info(view).element.itemsize
    if size < 4 or not strides or min(strides) > MAX_INTERLEAVED:
        return 0
    side = hardware.vector_bytes // size
    return ceil_div(abs(step), side) * side if abs(step) <= 32 else 16


def walks_down_columns(facts: Divergence, op: ir.Operation) -> bool:
    """Whether an inner loop takes consecutive lanes from one row after another, far apart."""
    view, indices = accessed(op)
    if facts.buffers[view].is_per_lane or facts.address_step(view, indices) != 1:
        return False
    known = _unrolled_counters(facts, op)
    pairs = zip(indices, memref.layout(view.type)[0], strict=True)
    far = (index for index, stride in pairs if stride is None or stride >= _FAR_STRIDE)
    return not all(facts.is_invariant(index, known) for index in far)


def _likely_step(facts: Divergence, value: Index, depth: int = 0) -> int | None:
    """The step of an index in most groups, although it may wrap around or be clamped in a few."""
    if (step := facts.step(value)) is not None or depth > _MAX_DEPTH:
        return step
    if (op := walk.definer(value)) is None or not traits.is_arithmetic(op.name):
        return None
    steps = [
        _likely_step(facts, x, depth + 1) for x in walk.operands(op)[op.name == "arith.select" :]
    ]
    known = [step for step in steps if step is not None]
    if len(known) < len(steps):
        return None
    if op.name in ("arith.addi", "arith.subi"):
        return known[0] + (known[1] if op.name == "arith.addi" else -known[1])
    if op.name in ("arith.select", "arith.minsi", "arith.maxsi", "arith.index_cast"):
        return max(known, key=abs) or None
    return known[0] if op.name in ("arith.remsi", "arith.remui") and not known[1] else None


def is_mostly_consecutive(facts: Divergence, op: ir.Operation) -> bool:
    """Whether an access is irregular only at the edges, as `x[i - 1]` and `x[(i + 1) % n]` are."""
    view, indices = accessed(op)
    if facts.buffers[view].is_per_lane or facts.address_step(view, indices) is not None:
        return False
    if facts.varies(view, *indices[:-1]) or memref.layout(view.type)[0][-1] != 1:
        return False
    return _likely_step(facts, indices[-1]) == 1
