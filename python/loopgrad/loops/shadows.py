"""Carrying one more scalar beside an existing one, through the same branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Collection

from mlir import ir

from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder


class Shadow:
    """A scalar that has a value for each state of a carried one.

    `derive` gives it for a value that is no state, and for a state that is `derived` or that no
    select or scf op gives. The scf ops that it passes through are replaced.
    """

    def __init__(
        self,
        b: Builder,
        states: Collection[ir.Value],
        derive: Callable[[ir.Value, Shadow], ir.Value],
        derived: Collection[ir.Value] = (),
    ) -> None:
        self._b, self._states, self._derive, self._derived = b, states, derive, derived
        self._shadows: dict[ir.Value, ir.Value] = {}

    def __getitem__(self, value: ir.Value) -> ir.Value:
        return self._shadows[value] if value in self._shadows else self._derive(value, self)

    def carry(self, loop: ir.Operation, number: int, init: ir.Value) -> ir.Operation:
        """Give a counted loop the shadow of one of its values. Returns the new loop."""
        block, self._type = walk.body(loop), init.type
        self._shadows[block.arguments[number + 1]] = block.add_argument(init.type, loop.location)
        return control.extend(self._b, loop, [init], [self._through(block, [number])])[0]

    def _through(self, block: ir.Block, numbers: list[int]) -> list[ir.Value]:
        """Shadow a block's states. Returns the shadows of some operands of its terminator."""
        b, (*code, end) = self._b, walk.ops(block)
        for op in code:
            states = [x for x in walk.results(op) if x in self._states]
            if states and op.name in control.STRUCTURED:
                self._extend(op, [x.result_number for x in states])
            elif states:
                with b.before(op):
                    if op.name == "arith.select" and op.result not in self._derived:
                        test, *arms = walk.operands(op)
                        self._shadows[op.result] = b.select(test, *(self[x] for x in arms))
                    else:
                        self._shadows[op.result] = self._derive(op.result, self)
        with b.before(end):
            return [self[end.operands[k]] for k in numbers]

    def _extend(self, op: ir.Operation, numbers: list[int]) -> None:
        b, blocks = self._b, walk.blocks(op)
        entering = [
            [x for x in walk.arguments(block) if x in self._states and op.name != "scf.if"]
            for block in blocks
        ]
        firsts = [x.arg_number for x in entering[0]]
        with b.before(op):
            inits = [self[op.operands[k + 2 * (op.name == "scf.for")]] for k in firsts]
        for block, arguments in zip(blocks, entering, strict=True):
            for argument in arguments:
                self._shadows[argument] = block.add_argument(self._type, op.location)
        passed = [[k + 1 for k in numbers], firsts] if op.name == "scf.while" else [numbers] * 2
        yields = [self._through(block, each) for block, each in zip(blocks, passed, strict=False)]
        new, shadows = control.extend(b, op, inits, yields)
        self._shadows.update(zip((new.results[k] for k in numbers), shadows, strict=True))
