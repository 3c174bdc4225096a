"""Copying some operations of a function into a function of their own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlir import ir

from loopgrad.ir import control, tensor, walk
from loopgrad.ir.builder import Builder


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
