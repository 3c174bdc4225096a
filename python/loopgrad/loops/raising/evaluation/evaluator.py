"""Running the loops and branches of a nest once, on terms and arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import control, walk
from loopgrad.ir.types import element_of
from loopgrad.loops.dependence import roles
from loopgrad.loops.dependence.partials import Role
from loopgrad.loops.raising.alarms import Check
from loopgrad.loops.raising.evaluation import counters, domains
from loopgrad.loops.raising.evaluation.closing import (
    Carried,
    Closing,
    Value,
    writes_since,
)
from loopgrad.loops.raising.evaluation.recurrences import DEPENDENT
from loopgrad.loops.raising.evaluation.straight_line import TINY, StraightLine
from loopgrad.loops.raising.symbolic import arrays
from loopgrad.loops.raising.symbolic.arrays import Array
from loopgrad.loops.raising.symbolic.bounds import points
from loopgrad.loops.raising.symbolic.terms import Refusal, Term

_FEW = 4
_COUNTED = 2**56
"""How far a carried Python integer may move, for its checks for overflow to be dropped."""


def _readers(argument: ir.Value) -> Iterator[ir.Operation]:
    """The ops that use a carried value, in its loop or in inner loops that carry it on."""
    for user, number in walk.uses(argument):
        if user.name == "scf.for" and number > 2:
            yield from _readers(walk.body(user).arguments[number - 2])
        else:
            yield user


def _has_flag(loop: ir.Operation) -> bool:
    """Whether a loop branches on a boolean that starts as a constant, as `best is None` does."""
    pairs = zip(walk.operands(loop)[3:], walk.arguments(walk.body(loop))[1:], strict=True)
    flags = (x for init, x in pairs if element_of(x) == BOOL and walk.constant(init) is not None)
    return any(user.name in ("scf.if", "arith.xori") for x in flags for user, _ in walk.uses(x))


class Evaluator(StraightLine):
    is_peeled: bool
    """Whether the outermost dimension leaves out the first iteration."""

    def _results(self, op: ir.Operation) -> Sequence[Value]:
        if op.name == "scf.for":
            return self._inner_loop(op)
        return self._branch(op) if op.name == "scf.if" else super()._results(op)

    def _branch(self, op: ir.Operation) -> list[Value]:
        a, condition, blocks = self._a, self._term(op.operands[0]), walk.blocks(op)
        condition = a.select(condition, a.true, a.false)
        if condition.op == "const":
            return self._run(blocks[not condition.data], []) if blocks[not condition.data :] else []
        masks, sides = (condition, a.negation(condition)), []
        for block, mask in zip(blocks, masks, strict=False):
            with a.given(mask):
                sides.append(self._run(block, []))
        return [self._merged(masks, *pair) for pair in zip(*sides, strict=True)]

    def _merged(self, masks: tuple[Term, Term], one: Value, other: Value) -> Value:
        a = self._a
        if isinstance(one, Term) and isinstance(other, Term):
            return a.select(masks[0], one, other)
        assert isinstance(one, Array) and isinstance(other, Array)
        if one.formula is not other.formula:
            if one.extents != other.extents:
                raise Refusal("an array's length depends on a branch")
            return Array(
                one.extents,
                one.type,
                lambda at: a.select(masks[0], one.element(a, at), other.element(a, at)),
            )
        pairs = zip(one.writes, other.writes, strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)))
        array = one.after(one.writes[:shared])
        for side, mask in zip((one, other), masks, strict=True):
            for write in side.writes[shared:]:
                array = array.written(a, replace(write, mask=a.both(mask, write.mask)))
        return array

    def _inner_loop(self, op: ir.Operation) -> list[Value]:
        a, inits = self._a, [self._get(x) for x in walk.operands(op)[3:]]
        lower, upper, step = map(self._term, control.controls(op))
        trips = a.minus(upper, lower).number if step.number == 1 else None
        # A choice among a few values is cheaper as a chain of selections than as reductions.
        is_choice = all(isinstance(x, Term) and not x.holes for x in inits) and any(
            user.name == "arith.cmpf"
            for x in walk.arguments(walk.body(op))[1:]
            for user in _readers(x)
        )
        if trips is None or trips > (_FEW if is_choice else 1):
            count = len(self.checks)
            try:
                return self._peeled(op, inits) if _has_flag(op) else self._loop(op, inits)
            except Refusal:
                if trips is None or trips > TINY:
                    raise
                del self.checks[count:]
        for number in range(trips):
            inits = self._run(walk.body(op), [a.shifted(lower, number), *inits])
        return inits

    def nest(self, op: ir.Operation) -> list[Value]:
        """The results of the outermost loop."""
        self.is_peeled = _has_flag(op)
        if self.is_peeled:
            starts = [self._get(x) for x in walk.operands(op)[3:]]
            return [
                old.after(writes_since(self._a, old, new))
                if isinstance(old, Array) and isinstance(new, Array)
                else new
                for old, new in zip(starts, self._peeled(op, starts), strict=True)
            ]
        pairs = zip(walk.operands(op)[3:], walk.arguments(walk.body(op))[1:], strict=True)
        inits = [
            self._outside.initial(number, value, is_bounded=counters.is_summed(argument))
            for number, (value, argument) in enumerate(pairs)
        ]
        return self._loop(op, inits)

    def _peeled(self, op: ir.Operation, inits: Sequence[Value]) -> list[Value]:
        """A loop whose first iteration is taken by itself, since it settles some flags."""
        a, block = self._a, walk.body(op)
        lower, upper, _ = map(self._term, control.controls(op))
        if not a.assume(a.minus(upper, lower, -1)):
            raise Refusal("its first iteration differs from the others, and may not run")
        firsts = self._run(block, [lower, *inits])
        pairs = enumerate(zip(inits, firsts, strict=True))
        flags = {k for k, (old, new) in pairs if new in (a.true, a.false) and new is not old}
        return self._loop(op, firsts, flags)

    def _loop(
        self, op: ir.Operation, inits: Sequence[Value], flags: Set[int] | None = None
    ) -> list[Value]:
        """With `flags`, the iterations after the first, in which those must stay as they are."""
        a, block, first_check = self._a, walk.body(op), len(self.checks)
        box = domains.of_loop(a, op, self._term, skipped=int(flags is not None))
        self._require_cheap_if_masked(points([box.dim]))
        if not self._dims:
            a.outermost = box.dim

        given, results = list(inits), list(inits)
        steps = counters.steps(a, op, box, self._term)
        carried: dict[int, Carried] = {}
        for number, init in enumerate(inits):
            if flags and number in flags:
                continue
            if number in steps:
                assert isinstance(init, Term)
                start = self._term(op.operands[3 + number]) if init.op == "initial" else init
                given[number] = a.plus(start, counters.total(a, box, steps[number], box.position))
                results[number] = a.plus(start, counters.total(a, box, steps[number], box.trips))
                continue
            hole = a.fresh("hole", init.type)
            given[number] = (
                arrays.of_tensor(a, hole, init.extents) if isinstance(init, Array) else hole
            )
            carried[number] = Carried(hole, init, given[number], given[number])
            if counters.is_summed(block.arguments[1 + number]) and isinstance(init, Term):
                if a.is_exact(init):
                    a.ranges[hole] = a.span(init)[0] - _COUNTED, a.span(init)[1] + _COUNTED

        self._dims.append(box.dim)
        try:
            with a.given(box.mask):
                ends = self._run(block, [box.variable, *given])
        finally:
            self._dims.pop()
        if any(ends[number] is not inits[number] for number in flags or ()):
            raise Refusal(DEPENDENT)
        for number, each in carried.items():
            each.after = ends[number]

        analysis = functools.cache(lambda: roles.analyze(op, whole=True))

        def is_disjoint(each: Carried) -> bool:
            number = next(k for k, x in carried.items() if x is each)
            return analysis().roles[number] == Role("disjoint")

        checks = self.checks[first_check:]
        closing = Closing(a, box, list(carried.values()), is_disjoint)
        closed = closing.results([x for check in checks for x in check[1:]], self._is_derived)
        self.checks[first_check:] = [
            Check(x.dims, closing.closed(x.mask), closing.closed(x.condition)) for x in checks
        ]
        for (number, each), result in zip(carried.items(), closed, strict=True):
            results[number] = result
            if isinstance(result, Term) and each.hole in a.ranges:
                (low, high), (least, most) = a.span(result), a.ranges[each.hole]
                if low < least or high > most:
                    raise Refusal("a Python integer may overflow")
        return results
