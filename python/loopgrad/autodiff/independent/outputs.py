"""Outputs whose cotangent follows from each element alone, as in a mean of squared errors.

An iteration can compute such a seed from the element that it has just written. So the loop need not
run to its end first.
"""

from __future__ import annotations

import itertools

from mlir import ir

from loopgrad.ir import affine, generic, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.types import info


def final_writes(b: Builder, loop: ir.Operation, number: int) -> list[ir.Operation] | None:
    """The insertions into a carried tensor, if each iteration makes all, at distinct places."""
    block, found = walk.body(loop), []
    state = walk.terminator(block).operands[number]
    while (op := walk.definer(state, "tensor.insert")) is not None and op.block == block:
        found.append(op)
        state = op.operands[1]
    places = itertools.combinations((walk.operands(op)[2:] for op in found), 2)
    are_distinct = all(
        any(b.index.decide("ne", x, y) for x, y in zip(*pair, strict=True)) for pair in places
    )
    return found if are_distinct and state == block.arguments[number + 1] else None


class PointwiseSeed:
    """The cotangent of a loop's result, as element-wise work on that result and on other values."""

    def __init__(self, b: Builder, result: ir.Value, seed: ir.Value) -> None:
        self._b, self._result, self._seed = b, result, seed
        loop = result.owner.operation
        code = walk.ops(loop.block)
        self._steps: dict[ir.Value, generic.Generic] = {}
        """The element-wise work that depends on the result."""
        is_checked = False
        for op in code[code.index(loop) + 1 :]:
            is_checked = is_checked or traits.may_raise(op)
            if op.name == "linalg.generic" and self._is_step(op, is_checked):
                self._steps[op.result] = generic.parse(b, op).generic
        needed = [seed]
        for value in needed:
            inputs = self._steps[value].inputs if value in self._steps else ()
            needed += [x for x, _ in inputs if x not in needed]
        self.inputs = [x for x in needed if not self._follows(x)]
        """The other values. The seed can be used only if all of them are known before the loop."""

    def _follows(self, value: ir.Value) -> bool:
        return value == self._result or value in self._steps

    def _is_step(self, op: ir.Operation, is_checked: bool) -> bool:
        """A check after the loop may be the one that makes two run-time extents agree."""
        operands = walk.operands(op)
        if not any(map(self._follows, operands)) or traits.body_can_trap(op):
            return False
        work = generic.parse(self._b, op).generic
        own = affine.identity(work.rank)
        return (
            work.kind is None
            and all(access == own for x, access in work.inputs if self._follows(x))
            and (not is_checked or all(info(x).is_static for x in operands))
        )

    def at(self, write: ir.Operation) -> ir.Value:
        """The seed for the element that a `tensor.insert` writes."""
        written, _, *place = walk.operands(write)
        found = {self._result: written}

        def element(source: generic.Input) -> ir.Value:
            if not self._follows(source[0]):
                return generic.element_at(self._b, source, place)
            if source[0] not in found:
                work = self._steps[source[0]]
                found[source[0]] = work.body(list(map(element, work.inputs)), place.__getitem__)
            return found[source[0]]

        return element((self._seed, affine.identity(len(place))))
