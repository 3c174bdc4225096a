"""Copying some operations of a function into a function of their own."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import is_
from loopgrad.ir.types import element_of

_INDEX_DEPTH = 6


def is_in_loop(value: ir.Value) -> bool:
    owner = walk.block_of(value).owner.operation
    around = [] if owner.name == "func.func" else [owner, *walk.enclosing(owner)]
    return any(op.name in control.LOOPS for op in around)


def _is_never_stored(fill: ir.Value) -> bool:
    return all(user.name == "linalg.generic" for user, _ in walk.uses(fill))


class Captured:
    """What some code reads from around it, split into values to pass and ops to repeat.

    The new function repeats constants, and fills that fusion will never store. It also repeats a
    view of an array from outside all loops, since only whole arrays are passed without a copy.
    """

    def __init__(self, b: Builder, values: Iterable[ir.Value]) -> None:
        self.passed: list[ir.Value] = []
        self._repeated: list[ir.Operation] = []
        seen: set[ir.Value] = set()

        def visit(value: ir.Value) -> None:
            if value in seen:
                return
            seen.add(value)
            op = walk.definer(value)
            if op is not None and (
                op.name in ("arith.constant", "tensor.empty")
                or (op.name in tensor.VIEWS and not is_in_loop(op.operands[0]))
                or (tensor.filler(b, value) is not None and _is_never_stored(value))
            ):
                for each in walk.reads(op):
                    visit(each)
                self._repeated.append(op)
            else:
                self.passed.append(value)

        for value in values:
            visit(value)

    def receive(self, b: Builder, given: Sequence[ir.Value]) -> dict[ir.Value, ir.Value]:
        """Map each captured value to the new function's. `given` are its arguments for `passed`."""
        mapping = dict(zip(self.passed, given, strict=True))
        for op in self._repeated:
            b.clone(op, mapping)
        return mapping


def _guarded_read(b: Builder, op: ir.Operation) -> ir.Value | None:
    """A copy of a read that is safe ahead of its checks. None if its window may have any size."""
    source, ix = op.operands[0], b.index
    is_element = op.name == "tensor.extract"
    window = tuple(map(tensor.Range, walk.operands(op)[1:])) if is_element else tensor.window_of(op)
    tests = []
    for (start, size, step), extent in zip(window, tensor.extents(b, source), strict=True):
        length = 1 if size is None else size
        if not is_(step, 1) or not (isinstance(length, int) or ix.equal([length], [extent])):
            return None
        tests += [ix.compare("ge", start, 0), ix.compare("le", start, ix.sub(extent, length))]

    def blank() -> list[ir.Value]:
        if is_element:
            return [b.constant(0, op.result.type)]
        return [tensor.empty(b, tensor.window_extents(window), element_of(source))]

    is_inside = functools.reduce(b.both, tests, b.constant(True, BOOL))
    (found,) = control.branch(b, is_inside, lambda: [b.clone(op, {}).result], blank)
    if not is_element:
        b.extents.setdefault(found, tensor.window_extents(window))
    return found


def hoist_reads(b: Builder, block: ir.Block) -> None:
    """Read at the builder's place the elements and rows that a block takes from outer tensors.

    The block then captures only those. A closure over `a[i]` would otherwise give a cotangent as
    large as `a`, in each iteration of a loop over `i`.
    """
    outer = {x: x for x in walk.free_values([block])}

    def is_outer(value: ir.Value, depth: int = _INDEX_DEPTH) -> bool:
        op = walk.definer(value)
        if value in outer or op is None or not depth:
            return value in outer
        is_safe = traits.is_speculatable_arithmetic(op.name)
        return is_safe and all(is_outer(x, depth - 1) for x in walk.operands(op))

    def copied(value: ir.Value) -> None:
        if value not in outer:
            for operand in walk.operands(value.owner.operation):
                copied(operand)
            b.clone(value.owner.operation, outer)

    for op in walk.find(block, "tensor.extract", "tensor.extract_slice"):
        if op.operands[0] in outer and all(map(is_outer, walk.operands(op))):
            for operand in walk.operands(op):
                copied(operand)
            with b.before(op):
                draft = b.clone(op, dict(outer))
            if (found := _guarded_read(b, draft)) is not None:
                outer[found] = found
                b.replace(op, [found])
            b.discard(draft)
