"""Keeping a budget where a derivative must store whole tapes, by raising when they outgrow it.

That is so for a derivative of a gradient whose rules are not linear, such as a clipped one. The
checks carry their budget, so each further derivative finds them and counts its own tapes too.
"""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir

from loopgrad.autodiff.checkpointing.metering import pushed_bytes
from loopgrad.autodiff.residuals import Level
from loopgrad.autodiff.reverse import Reverse
from loopgrad.dtypes import INDEX
from loopgrad.errors import BudgetError
from loopgrad.ir import control, marks, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.diff import invoke
from loopgrad.ir.index import Index
from loopgrad.ir.types import integer_attr, is_tape, scalar_type
from loopgrad.support.sizes import show_bytes

_CHUNK = 4096
"""A tape's last chunk, which no budget counts."""


class TapesOnly(Reverse):
    """Reverse mode that stores nothing in arrays, whose memory would be taken before any check."""

    def _enter(self, op: ir.Operation, forward: ir.Block, backward: ir.Block) -> Level:
        level = super()._enter(op, forward, backward)
        level.tapes_only = True
        return level


def limit_of(function: ir.Operation) -> int | None:
    """The least budget that checks in a function keep, if there are any."""
    checks = walk.find(walk.body(function), "cf.assert")
    return min(
        (op.attributes[marks.LIMIT].value for op in checks if marks.LIMIT in op.attributes),
        default=None,
    )


def _pushes(op: ir.Operation) -> Iterator[ir.Operation]:
    return (push for block in walk.blocks(op) for push in walk.find(block, "diff.push"))


class _Meter:
    def __init__(self, b: Builder, budget: int, allowed: int) -> None:
        self._b, self._budget, self._allowed = b, budget, allowed

    def count(self, block: ir.Block, total: Index) -> Index:
        """Add code that gives, at the end of a block, `total` plus the bytes that it has pushed."""
        b = self._b
        for op in walk.ops(block):
            if op.name == "diff.push":
                with b.before(op):
                    total = b.index.add(total, pushed_bytes(b, op))
            elif op.name in control.STRUCTURED and any(_pushes(op)):
                # The schedule of a replayed loop counts what its steps push.
                if not invoke.under(op):
                    total = self._count_inside(op, total)
        return total

    def _count_inside(self, op: ir.Operation, total: Index) -> Index:
        b, is_loop, ends = self._b, op.name in control.LOOPS, []
        if not any(map(is_tape, walk.results(op))):  # Its tapes end with each run of a block.
            for block in walk.blocks(op):
                self.count(block, total)
            return total
        for block in walk.blocks(op):
            start = block.add_argument(scalar_type(INDEX), op.location) if is_loop else total
            end = self.count(block, start)
            with b.before(walk.terminator(block)):
                ends.append([b.index.value(end)])
                if is_loop:
                    b.location = op.location
                    self._check(ends[-1][0])
        with b.before(op):
            inits = [b.index.value(total)] if is_loop else []
        return control.extend(b, op, inits, ends)[1][0]

    def _check(self, total: ir.Value) -> None:
        message = (
            f"{BudgetError.__name__}: this derivative of a gradient with clipping or custom rules "
            f"stores whole tapes, and they outgrow its budget of {show_bytes(self._budget)}; "
            "give it more memory, or take it in forward mode, which keeps any budget"
        )
        attributes = {"msg": ir.StringAttr.get(message), marks.LIMIT: integer_attr(self._budget)}
        self._b.op("cf.assert", [self._b.compare("le", total, self._allowed)], [], attributes)


def enforce(function: ir.Operation, budget: int | None) -> None:
    """Make a function raise once the tapes that it fills take more than a budget, if it has one."""
    if budget is not None:
        entry = walk.body(function)
        allowed = budget + _CHUNK * len(walk.find(entry, "diff.tape"))
        with Builder(entry, function.location) as b:
            _Meter(b, budget, allowed).count(entry, 0)
