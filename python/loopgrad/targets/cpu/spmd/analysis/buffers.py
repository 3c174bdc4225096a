"""Choosing the shared arrays of which each lane gets a copy, of the whole or of a row."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import F32, F64
from loopgrad.ir import control, functions, marks, memref, tensor, traits, walk
from loopgrad.ir.index import Index
from loopgrad.ir.sched import journal
from loopgrad.ir.types import info
from loopgrad.targets.cpu.spmd.analysis import patterns, trips
from loopgrad.targets.cpu.spmd.analysis.divergence import (
    Buffer,
    Divergence,
    Unsupported,
    accessed,
    is_data,
)

MAX_PRIVATE_BYTES = 64 << 20
"""What the private arrays of a group of iterations may take."""

_MAX_COPIED = 1024  # In elements, for each lane.
_UPDATES_PER_ELEMENT = 32  # In a whole run of the loop, for a sum to be worth replicating.
_USES_PER_ELEMENT = 0.5  # In one iteration, for a row to be worth copying.


def analyze(loop: ir.Operation) -> Divergence:
    """All the facts about a loop that is marked as independent. It may raise `Unsupported`."""
    facts = Divergence(loop)
    for buffer in dict.fromkeys(facts.buffers.values()):
        if buffer.combiner:
            buffer.is_replicated = _is_replicated(facts, buffer)
            buffer.keeps_errors = _keeps_errors(facts, buffer)
        elif buffer.stores and not buffer.is_private:
            buffer.row = _own_row(facts, buffer)
            if buffer.row and not _is_worth_copying(facts, buffer):
                buffer.row = ()
    return facts


def static_bytes(loop: ir.Operation) -> int:
    """Those of the arrays that one iteration allocates, with each run-time extent taken as 1."""
    return sum(info(op.result).bytes() for op in walk.find(walk.body(loop), "memref.alloc"))


def sized_beforehand(loop: ir.Operation) -> list[ir.Operation]:
    """An iteration's allocations whose run-time sizes are known in front of the loop."""
    found = (op for op in walk.find(walk.body(loop), "memref.alloc") if len(op.operands))
    return [op for op in found if not any(walk.is_inside(x, loop) for x in walk.operands(op))]


# Rows.


def _leading_indices(facts: Divergence, op: ir.Operation) -> list[Index] | None:
    """Those by which an op picks from an array, up to the first that differs between lanes."""
    if op.name in ("memref.load", "memref.store"):
        picks: list[Index | None] = [*accessed(op)[1]]
    elif op.name == "memref.subview":
        picks = [part.start if part.size is None else None for part in tensor.window_of(op)]
    else:
        return None
    found: list[Index] = []
    for pick in picks:
        if pick is None or not _is_ready(facts, pick):
            break
        found.append(pick)
        if facts.varies(pick):
            return found
    return None


def _is_ready(facts: Divergence, index: Index) -> bool:
    """Whether an index is linear, and can be worked out at the start of an iteration."""
    if isinstance(index, int) or not walk.is_inside(index, facts.loop):
        return True
    if (op := walk.definer(index)) is None:
        return bool(index == walk.body(facts.loop).arguments[0])
    is_safe = traits.is_speculatable_arithmetic(op.name) and facts.step(index) is not None
    return is_safe and all(_is_ready(facts, each) for each in walk.operands(op))


def _own_row(facts: Divergence, buffer: Buffer) -> list[Index]:
    """The indices of the one row of an array that an iteration uses, if no other thread does."""
    loop, value = facts.loop, buffer.value
    shared = [op for op in walk.enclosing(loop) if marks.THREADS in op.attributes]
    if any(op != loop.parent.operation for op in shared) or not memref.is_dense(value.type):
        return []
    outside = {each.value for each in facts.buffers.values() if each is not buffer}
    if any(memref.origin(each)[0] == memref.origin(value)[0] for each in outside):
        return []
    names = [x for x, each in facts.same.items() if each == value]
    users = [op for x in (value, *names) for op, _ in walk.uses(x) if loop in walk.enclosing(op)]
    passive = (*control.STRUCTURED, "scf.yield", "scf.condition", "memref.dim", journal.NAME)
    rows = [_leading_indices(facts, op) for op in users if op.name not in passive]
    keys = {row and tuple(row) for row in rows}
    row = rows[0] if len(keys) == 1 else None
    return row if row and None not in info(value).shape[len(row) :] else []


def _is_worth_copying(facts: Divergence, buffer: Buffer) -> bool:
    """A short row then stays in registers during an inner loop, and a long one saves gathers."""
    length, loop = buffer.row_length, facts.loop
    accesses = buffer.loads + buffer.stores
    uses = sum(trips.typical_runs(op, loop) for op in accesses) / max(1, trips.typical_trips(loop))
    if length <= patterns.MAX_INTERLEAVED:
        return length > 0 and uses > 4 * length
    is_wide = info(buffer.value).element.itemsize >= 4
    return is_wide and length <= _MAX_COPIED and uses >= _USES_PER_ELEMENT * length


# Reductions.


def _is_replicated(facts: Divergence, buffer: Buffer) -> bool:
    """Lanes may collide in a reduction. A small one that is used enough is replicated."""
    described, is_plain = info(buffer.value), _has_plain_updates(buffer)
    is_small = described.is_static and described.size() <= _MAX_COPIED
    if not is_small or not memref.is_dense(buffer.value.type):
        if not is_plain:
            raise Unsupported("it adds into a large shared array by way of a copy")
        return False
    if not is_plain:
        return True
    if any(facts.address_step(*accessed(op)) != 0 for op in buffer.stores):
        return False
    runs = sum(trips.typical_runs(op, facts.loop) for op in buffer.stores)
    return runs >= _UPDATES_PER_ELEMENT * described.size()


def _has_derivatives(loop: ir.Operation) -> bool:
    known = functions.module_of(loop).attributes
    return marks.DETECTS_NAN in known or marks.CAREFUL in known


def _keeps_errors(facts: Divergence, buffer: Buffer) -> bool:
    """Terms that cancel in the user's order may not within a lane. A derivative has no order."""
    if buffer.combiner != "add" or info(buffer.value).element not in (F32, F64):
        return False
    if _has_derivatives(facts.loop) or not _has_plain_updates(buffer):
        return False
    return buffer.is_replicated or all(patterns.has_fixed_address(facts, x) for x in buffer.stores)


def restarts(facts: Divergence) -> bool:
    """Whether the user's sums could overflow in the lanes, and a second run would do no harm."""
    loop, shared = facts.loop, {x for x in facts.buffers.values() if not x.is_private}
    pairs = zip(walk.results(loop), facts.roles, strict=True)
    sums = [x for x, role in pairs if role.kind == "add" and is_data(x) and info(x).is_float]
    if _has_derivatives(loop) or not (sums or any(each.keeps_errors for each in shared)):
        return False
    is_repeatable = all(
        not each.combiner and (not each.loads or facts.is_constant(each))
        for each in shared
        if not each.keeps_errors
    )
    return is_repeatable and not walk.find(walk.body(loop), journal.NAME)


def _has_plain_updates(buffer: Buffer) -> bool:
    """Whether each load from a reduction is the start of just one update, which one store ends.

    The load can then give the neutral value, and the store combine with what is in memory.
    """
    reached = [_stores_reached(op.result) for op in buffer.loads if op.name == "memref.load"]
    ends = {op for found in reached if len(found) == 1 for op in found}
    return len(buffer.loads) == len(buffer.stores) == len(ends.intersection(buffer.stores))


def _stores_reached(value: ir.Value) -> set[ir.Operation]:
    """The ops without results that a scalar flows to, by way of arithmetic and control flow."""
    found: set[ir.Operation] = set()
    seen, waiting = {value}, [value]
    while waiting:
        for op, number in walk.uses(waiting.pop()):
            targets = _targets(op, number)
            found.update([] if targets else [op])
            waiting += [each for each in targets if each not in seen]
            seen.update(targets)
    return found


def _targets(op: ir.Operation, number: int) -> list[ir.Value]:
    if traits.is_arithmetic(op.name):
        return walk.results(op)
    outer = op if len(op.regions) else op.parent.operation
    if outer.name == "sched.loop" and op.name.startswith("sched."):
        number -= 2 if op == outer else 0
        return [walk.body(outer).arguments[number + 1], outer.results[number]]
    if outer.name in control.STRUCTURED and op.name.startswith("scf."):
        carries = control.carries(outer)
        return [x for carry in carries if (op, number) in carry.sources for x in carry.targets]
    return []
