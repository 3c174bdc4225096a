"""Which independent loops have room in a budget for the tapes of many iterations at once.

Those need no schedule. Where the room depends on run-time trip counts, the loop is there twice, and
a test chooses between the copy that has no schedule and the one that takes checkpoints.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Set
from typing import NamedTuple

from mlir import ir

from loopgrad.autodiff.independent import sizes
from loopgrad.autodiff.independent.choice import Chooser
from loopgrad.dtypes import F32
from loopgrad.ir import control, walk
from loopgrad.ir.builder import Builder
from loopgrad.loops.dependence.forms import alternatives, next_value

_AT_ONCE = 2048
"""The iterations that a budget must have room for: 32 lanes, on each of 64 threads."""
_SIGNED_LESS = (2, 3)
"""The predicates `slt` and `sle` of `arith.cmpi`."""

_Range = tuple[ir.Value, ir.Value]
"""A counter's first value and its limit. It rises by at least 1 in each trip."""


class _Term(NamedTuple):
    """Some bytes, times the trip counts of some loops."""

    size: float
    ranges: tuple[_Range, ...] = ()


def _conjuncts(condition: ir.Value) -> Iterator[ir.Value]:
    """Conditions that all hold if this one does."""
    op, arms = walk.definer(condition), alternatives(condition)
    if op is not None and op.name == "arith.andi":
        parts = walk.operands(op)
    elif op is not None and arms and walk.constant(arms[1]) == 0:
        parts = [op.operands[0], arms[0]]
    elif arms and walk.constant(arms[0]) == 0:
        parts = [arms[1]]
    else:
        parts = []
    yield condition
    for part in parts:
        yield from _conjuncts(part)


def _ranges(loop: ir.Operation) -> Iterator[_Range]:
    """The ranges that a loop's trips are bounded by."""
    if loop.name == "scf.for":
        yield loop.operands[0], loop.operands[1]
        return
    tests = (walk.definer(x, "arith.cmpi") for x in _conjuncts(control.controls(loop)[0]))
    rising = [op for op in tests if op and op.attributes["predicate"].value in _SIGNED_LESS]
    for counter, start in zip(walk.arguments(walk.body(loop)), walk.operands(loop), strict=True):
        following = next_value(counter)
        step = None if following is None else walk.definer(following, "arith.addi")
        if step and step.operands[0] == counter and (walk.constant(step.operands[1]) or 0) > 0:
            yield from (
                (start, x.operands[1]) for x in rising if x.operands[0] in (counter, following)
            )


class _Estimate:
    """A bound on the bytes of the tapes and stacks of one iteration of a loop."""

    def __init__(self, chooser: Chooser, active: Set[ir.Value], loop: ir.Operation) -> None:
        self._chooser, self._active, self._loop = chooser, active, loop
        self.terms = [term for term in self._block(walk.body(loop), False) if term.size]

    def _block(self, block: ir.Block, is_taped: bool) -> Iterator[_Term]:
        if is_taped:
            yield _Term(sizes.residual_bytes(block))
        for op in walk.ops(block):
            if op.name in control.STRUCTURED and not self._active.isdisjoint(walk.results(op)):
                if op.name == "scf.for" and self._chooser.surely_runs_again(op):
                    yield from self._block(walk.body(op), False)
                    continue
                is_loop = op.name in control.LOOPS
                for inner in walk.blocks(op):
                    for term in self._block(inner, is_taped or is_loop):
                        yield self._repeated(term, op) if is_loop and term.size else term

    def _repeated(self, term: _Term, loop: ir.Operation) -> _Term:
        if (trips := control.static_trips(loop)) is not None:
            return term._replace(size=term.size * max(trips, 1))
        for bounds in _ranges(loop):
            first, limit = map(walk.constant, bounds)
            if first is not None and limit is not None:
                return term._replace(size=term.size * (max(limit - first, 0) + 2))
            if not any(walk.is_inside(x, self._loop) for x in bounds):
                return term._replace(ranges=(*term.ranges, bounds))
        return _Term(math.inf)


def _total(b: Builder, terms: list[_Term]) -> ir.Value:
    """The sum as a float, which cannot wrap around."""
    total = b.constant(0, F32)
    for term in terms:
        product = b.constant(term.size, F32)
        for first, limit in term.ranges:
            span = b.arith("subf", b.convert(limit, F32), b.convert(first, F32))
            exact = b.convert(b.arith("subi", limit, first), F32)
            trips = b.arith("maximumf", b.arith("maximumf", span, exact), 0)
            product = b.arith("mulf", product, b.arith("addf", trips, 2))
        total = b.arith("addf", total, product)
    return total


def _copy_if_fitting(b: Builder, loop: ir.Operation, terms: list[_Term], room: float) -> ir.Block:
    """Run a copy of a loop in its place if some terms fit the room. Gives the copy's body."""
    arms, users = (b.block(), b.block()), [walk.uses(x) for x in walk.results(loop)]
    with b.before(loop):
        with b.at(arms[0]):
            copy = b.clone(loop, {})
        control.close(b, arms[0], walk.results(copy))
        control.close(b, arms[1], walk.results(loop))
        branch = control.if_op(b, b.compare("le", _total(b, terms), room), *arms)
    loop.move_before(walk.terminator(arms[1]))
    for result, uses in zip(walk.results(branch), users, strict=True):
        for user, k in uses:
            user.operands[k] = result
    return walk.body(copy)


def find_fitting(b: Builder, entry: ir.Block, active: Set[ir.Value], memory: int) -> set[ir.Block]:
    """The bodies of the outermost independent loops that fit a budget. This may copy loops."""
    chooser, room, found = Chooser(active), memory / _AT_ONCE, set()

    def fits(loop: ir.Operation) -> bool:
        terms = _Estimate(chooser, active, loop).terms
        if sum(term.size for term in terms) > room:
            return False
        if not any(term.ranges for term in terms):
            found.add(walk.body(loop))
        elif chooser.surely_runs_again(loop):
            found.add(_copy_if_fitting(b, loop, terms, room))
        else:
            return False
        return True

    def visit(code: list[ir.Operation]) -> None:
        for op in code:
            if op.name in control.STRUCTURED and not active.isdisjoint(walk.results(op)):
                if not (op.name == "scf.for" and chooser[op] and fits(op)):
                    visit([inner for block in walk.blocks(op) for inner in walk.ops(block)])

    visit(walk.ops(entry))
    return found
