"""Removing unused code, and the values that loops and branches pass on for nothing."""

from __future__ import annotations

from mlir import ir

from loopgrad.ir import control, traits, walk
from loopgrad.ir.builder import Builder


class _Marks:
    """The operations and values that a function's results or checks depend on."""

    def __init__(self, entry: ir.Block) -> None:
        self.ops: set[ir.Operation] = set()
        self.values: set[ir.Value] = set()
        self.lanes: dict[ir.Operation, list[control.Lane]] = {}
        self._parents: dict[ir.Operation, ir.Operation | None] = {}
        self._lane_of: dict[ir.Value, tuple[ir.Operation, control.Lane]] = {}
        self._pending = walk.operands(walk.terminator(entry))
        self._scan(entry, None)
        while self._pending:
            self._mark_value(self._pending.pop())

    def _scan(self, block: ir.Block, parent: ir.Operation | None) -> None:
        for op in walk.ops(block)[:-1]:
            self._parents[op] = parent
            if op.name in control.STRUCTURED:
                self.lanes[op] = control.lanes(op)
                for lane in self.lanes[op]:
                    self._lane_of.update(dict.fromkeys(lane.targets, (op, lane)))
                for inner in walk.blocks(op):
                    self._scan(inner, op)
                if op.name == "scf.while" and walk.constant(control.controls(op)[0]):
                    self._mark_op(op)  # It never ends, which is an effect.
            elif not traits.is_pure(op):
                self._mark_op(op)

    def _mark_op(self, op: ir.Operation | None) -> None:
        while op is not None and op not in self.ops:
            self.ops.add(op)
            self._pending += control.controls(op) if op in self.lanes else walk.reads(op)
            op = self._parents[op]

    def _mark_value(self, value: ir.Value) -> None:
        if value in self.values:
            return
        self.values.add(value)
        if value in self._lane_of:
            op, lane = self._lane_of[value]
            self._pending += [source.operands[k] for source, k in lane.sources]
            self._mark_op(op)
        else:
            self._mark_op(walk.definer(value))


def remove_dead_code(function: ir.Operation) -> None:
    entry = walk.body(function)
    marks = _Marks(entry)
    unused = {
        op: [lane for lane in lanes if marks.values.isdisjoint(lane.targets)]
        for op, lanes in marks.lanes.items()
    }

    def sweep(code: list[ir.Operation]) -> None:
        for op in reversed(code[:-1]):
            if op not in marks.ops:
                b.discard(op)
            elif op in unused:
                for inner in walk.blocks(op):
                    sweep(walk.ops(inner))
                if unused[op]:
                    control.narrow(b, op, unused[op])

    code = walk.ops(entry)
    with Builder(entry, function.location) as b:
        sweep(code)
