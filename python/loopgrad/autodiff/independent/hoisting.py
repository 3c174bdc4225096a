"""Moving the seeds of a loop or a branch in front of it, so that it can do both directions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mlir import ir

from loopgrad.autodiff.bodies import Values
from loopgrad.autodiff.transpose import Cotangents
from loopgrad.ir import tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.outlining import is_in_loop
from loopgrad.ir.types import info
from loopgrad.transforms.invariants import is_speculatable

_SMALL = 64
"""The most elements of a cotangent for which code in a loop may start a sum of its own."""


class _Hoisting:
    """The ops between a loop, or a branch, and the insertion point, which is in the same block."""

    def __init__(self, b: Builder, loop: ir.Operation) -> None:
        self._b, self._loop = b, loop
        code = walk.ops(loop.block)
        self._later = code[code.index(loop) + 1 :]
        self._places = {op: k for k, op in enumerate([loop, *self._later])}
        guards = (k for k, op in enumerate(self._later, 1) if traits.may_raise(op))
        self._first_guard = next(guards, len(code))
        self._chosen: set[ir.Operation] = set()

    def _can_move(self, op: ir.Operation) -> bool:
        if op == self._loop or not traits.is_effect_free(op):
            return False
        return self._places[op] < self._first_guard or is_speculatable(self._b, op)

    def _is_read_later(self, value: ir.Value, moving: set[ir.Operation]) -> bool:
        """Whether an op that stays needs a tensor, which could then not be updated in place."""
        for user, _ in walk.uses(value):
            around = (op for op in (user, *walk.enclosing(user)) if op in self._places)
            if (outer := next(around, None)) is not None and outer not in moving:
                return True
        return False

    def choose(self, values: Iterable[ir.Value]) -> bool:
        """Add the ops that some values need, if all of those can run before the loop."""
        found, pending = set(self._chosen), list(values)
        while pending:
            op = walk.definer(pending.pop())
            if op is not None and op in self._places and op not in found:
                if not self._can_move(op):
                    return False
                found.add(op)
                pending += walk.reads(op)
        written = (op.operands[1] for op in found if op.name in tensor.INSERTIONS)
        if any(self._is_read_later(target, found) for target in written):
            return False
        self._chosen = found
        return True

    def apply(self) -> None:
        with self._b.before(self._loop):
            for op in self._later:
                if op in self._chosen:
                    self._b.move(op)


def are_small(values: Iterable[ir.Value], op: ir.Operation) -> bool:
    """Whether a pass over each of some values costs little beside an op."""
    is_small = all(info(x).is_static and info(x).size() <= _SMALL for x in values)
    return is_small or not is_in_loop(op.results[0])


def hoist_seeds(
    c: Cotangents, op: ir.Operation, seeds: Iterable[ir.Value], captured: Sequence[ir.Value]
) -> Values | None:
    """Move the code for some values in front of an op. None if it cannot go there.

    The sums for the values that it captures move too. Those that cannot are taken out and returned.
    """
    if c.b.ip.block != op.block:
        return None
    sums, hoisting = c.sums, _Hoisting(c.b, op)
    if not hoisting.choose(seeds):
        return None
    late = [x for x in captured if x in sums and not hoisting.choose([sums[x]])]
    if not are_small(late, op):
        return None
    hoisting.apply()
    return {x: sums.pop(x) for x in late}
