"""The pass that makes the undo log cheap."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import control, functions, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import is_
from loopgrad.ir.passes import Pass
from loopgrad.ir.sched import journal
from loopgrad.ir.sched.journal import Positions
from loopgrad.ir.types import element_of, shape_of

_MAX_DEPTH = 24  # Of the arithmetic behind an index.


def _can_fail(op: ir.Operation) -> bool:
    """A loop counts as able to fail, since it looks for Ctrl-C."""
    name = op.name
    if name == "scf.if":
        return any(_can_fail(inner) for block in walk.blocks(op) for inner in walk.ops(block))
    harmless = name.startswith("memref.") and name != "memref.alloc"
    harmless |= name in ("sched.kernel", "scf.yield", "func.return", journal.NAME)
    return not (harmless or traits.is_arithmetic(name))


def _drop_trailing(b: Builder, block: ir.Block) -> bool:
    """Drop the journals after which nothing can fail. Returns whether nothing in the block can.

    A journal that stays can itself run out of memory, so the journals before it stay too.
    """
    for op in reversed(walk.ops(block)):
        if op.name == journal.NAME:
            b.discard(op)
        elif op.name == "scf.if":
            if not all([_drop_trailing(b, inner) for inner in walk.blocks(op)]):
                return False
        elif _can_fail(op):
            return False
    return True


class _Hoisting:
    """Describes, in front of a counted loop, the indices that its body computes."""

    def __init__(self, b: Builder, loop: ir.Operation) -> None:
        self._b, self._loop = b, loop
        self._counter = walk.body(loop).arguments[0]
        self._degrees: dict[ir.Value, int | None] = {}

    def _degree(self, value: ir.Value, depth: int = 0) -> int | None:
        """0 for a value that is invariant, 1 for one that is affine in the counter, else None."""
        if value == self._counter or not walk.is_inside(value, self._loop):
            return int(value == self._counter)
        op = walk.definer(value)
        if op is None or not traits.is_speculatable_arithmetic(op.name):
            return None
        if value not in self._degrees and depth < _MAX_DEPTH:
            found = [self._degree(operand, depth + 1) for operand in walk.operands(op)]
            degrees = [degree for degree in found if degree is not None]
            degree = sum(degrees) if op.name == "arith.muli" else max(degrees, default=0)
            is_affine = op.name in ("arith.addi", "arith.subi", "arith.muli", "arith.index_cast")
            is_affine &= element_of(value) in (INDEX, I64)
            is_known = len(degrees) == len(found) and degree <= is_affine
            self._degrees[value] = degree if is_known else None
        return self._degrees.get(value)

    def _at(self, value: ir.Value, known: dict[ir.Value, ir.Value]) -> ir.Value:
        """A copy of a value's arithmetic, for the counter's value in `known`."""
        if value not in known and walk.is_inside(value, self._loop):
            op = value.owner.operation
            for operand in walk.operands(op):
                self._at(operand, known)
            self._b.clone(op, known)
        return known.get(value, value)

    def _unwrapped(self, index: ir.Value, extent: int | None) -> ir.Value:
        """`i` for `i + extent if i < 0 else i`, since a journal takes negative indices."""
        choice = walk.definer(index, "arith.select")
        total = choice and walk.definer(choice.operands[1], "arith.addi")
        if choice is None or total is None or extent is None:
            return index
        if walk.constant(total.operands[1]) != extent:
            return index
        return choice.operands[2] if total.operands[0] == choice.operands[2] else index

    def window(self, op: ir.Operation) -> list[Positions] | None:
        """All that a journal in the loop's body saves, if that is one window."""
        b, (array, window) = self._b, journal.parse(op)
        fixed = [array, *(number for axis in window for number in axis[1:])]
        if walk.is_inside(array, self._loop) or any(self._degree(x) != 0 for x in fixed):
            return None
        extents = shape_of(array)
        starts = [self._unwrapped(x.start, n) for x, n in zip(window, extents, strict=True)]
        degrees = [self._degree(start) for start in starts]
        moving = [axis for axis, degree in zip(window, degrees, strict=True) if degree != 0]
        if None in degrees or len(moving) > 1:
            return None
        if moving and not is_(b.index.fold(moving[0].length), 1):
            return None
        lower, upper, step = control.controls(self._loop)
        trips = b.index.trip_count(*map(b.index.fold, (lower, upper, step)))
        first = {self._counter: lower}
        found = []
        for axis, start, degree in zip(window, starts, degrees, strict=True):
            origin = self._at(start, first)
            if degree:
                following = self._at(start, {self._counter: b.arith("addi", lower, step)})
                found.append(Positions(origin, trips, b.arith("subi", following, origin)))
            else:
                found.append(Positions(origin, *(self._at(x, first) for x in axis[1:])))
        if found and not moving:
            length = b.index.select(b.index.compare("gt", trips, 0), found[0].length, 0)
            found[0] = found[0]._replace(length=length)
        return found


class PlaceJournals(Pass):
    """Drop each `sched.journal` after which the call cannot fail, and hoist others out of loops.

    One that a counted loop runs in each iteration, at the same or at evenly spaced positions,
    becomes one for all of them.
    """

    name = "place-journals"

    def run_on_function(self, b: Builder, function: ir.Operation) -> None:
        if not (found := walk.find(walk.body(function), journal.NAME)):
            return
        for op in found:
            while (loop := op.parent.operation).name == "scf.for":
                with b.before(loop):
                    if (window := _Hoisting(b, loop).window(op)) is None:
                        break
                    old, op = op, journal.emit(b, op.operands[0], window)
                b.discard(old)
        # A budget that was too small fails the call only after it has returned.
        if not walk.find(walk.body(functions.module_of(function)), "diff.budget"):
            _drop_trailing(b, walk.body(function))
