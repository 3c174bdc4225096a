"""Making room at once for all the items that a loop appends to a list."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import element_of
from loopgrad.loops.dependence.forms import Forms, alternatives


def appended_to(forms: Forms, loop: ir.Operation) -> list[tuple[ir.Operation, list[int]]]:
    """For each list that gains one item in each iteration: its growth, and its buffers' numbers."""
    block, found = walk.body(loop), []
    carried, last = walk.arguments(block)[1:], walk.operands(walk.terminator(block))
    for branch in walk.find(block, "scf.if"):
        if marks.GROWS not in branch.attributes or branch.block != block:
            continue
        count = branch.operands[0].owner.operation.operands[0]
        buffers = [alternatives(x)[1] for x in walk.results(branch)]
        if not {count, *buffers}.issubset(carried) or forms.step(count) != forms.of(1):
            continue
        numbers = [carried.index(x) for x in buffers]
        writes = [walk.definer(last[k]) for k in numbers]
        if all(
            op is not None
            and op.name in tensor.INSERTIONS
            and walk.uses(grown) == [(op, 1)]
            and all(user.name == "tensor.dim" or _is_in(user, branch) for user, _ in walk.uses(old))
            for op, old, grown in zip(writes, buffers, walk.results(branch), strict=True)
        ):
            found.append((branch, numbers))
    return found


def _is_in(op: ir.Operation, branch: ir.Operation) -> bool:
    return bool(op.parent.operation == branch)


def reserve(b: Builder, loop: ir.Operation, growth: ir.Operation, numbers: list[int]) -> None:
    """Grow a list's buffers before the loop, at least to twice their size, and not inside it."""
    ix, counter = b.index, growth.operands[0].owner.operation.operands[0]
    count, buffers = loop.operands[counter.arg_number + 2], [loop.operands[k + 3] for k in numbers]
    with b.before(loop):
        capacity = tensor.extents(b, buffers[0])[0]
        needed = ix.add(count, ix.trip_count(*control.controls(loop)), exact=False)

        def grown(buffer: ir.Value) -> ir.Value:
            item = tensor.extents(b, buffer)[1:]
            size = ix.value(ix.max(needed, ix.mul(capacity, 2)))
            larger = tensor.empty(b, [size, *item], element_of(buffer))
            held = tensor.whole([count, *item])
            return tensor.insert_slice(b, tensor.extract_slice(b, buffer, held), larger, held)

        is_full = b.compare("ult", ix.value(capacity), ix.value(needed))
        reserved = control.branch(b, is_full, lambda: [*map(grown, buffers)], lambda: buffers)
    for k, buffer in zip(numbers, reserved, strict=True):
        loop.operands[k + 3] = buffer
    b.replace(growth, [alternatives(x)[1] for x in walk.results(growth)])
