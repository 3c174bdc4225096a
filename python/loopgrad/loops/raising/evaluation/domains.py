"""The box that stands for a loop's iterations, whose bounds may depend on the loops around it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import control, walk
from loopgrad.ir.index import ceil_div
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import form, is_affine
from loopgrad.loops.raising.symbolic.terms import Refusal, Term

_SHORT = 32
"""A box of no more points wastes little, however few of them are iterations."""


class Domain(NamedTuple):
    dim: Term
    mask: Term
    """Whether a point of the dimension is an iteration."""
    position: Term
    """The number of that iteration."""
    trips: Term
    """The number of iterations."""
    variable: Term
    """The induction variable."""

    def last(self, a: Algebra) -> Term:
        """The point of the last iteration."""
        return a.linear((1, self.trips), (-1, self.position), (1, self.dim), offset=-1)


def _alternatives(a: Algebra, term: Term, kind: str) -> list[Term]:
    """Integers whose "max" or "min" is the term."""
    other = "min" if kind == "max" else "max"
    for atom, factor in form(term)[0].items():
        if atom.dims and atom.op == f"arith.{kind if factor > 0 else other}si":
            rest = a.linear((1, term), (-factor, atom))
            sides = (a.linear((1, rest), (factor, x)) for x in atom.args)
            return [each for side in sides for each in _alternatives(a, side, kind)]
    return [term]


def _size(a: Algebra, extent: Term) -> tuple[bool, int, int]:
    """Orders extents from the likely smallest. One from a window's width is below an array's."""
    parts, offset = form(extent)
    return bool(parts), sum(a.span(x)[0] >= 0 for x in parts), offset


def _box(a: Algebra, trips: Term, starts: Sequence[Term]) -> tuple[Term, Term, Term, Term]:
    """The first fields of the domain of a loop that runs `trips` times, if that is positive.

    `starts` are what the body adds to the iteration's number. In `range(i + 1, n)` that is `i + 1`,
    and the dimension is then the sum, so that `x[j]` does not vary with `i`.
    """
    parts, offset = form(trips)
    for atom in parts if [*parts.values()] == [1] and offset <= 0 else ():
        if atom.op == "arith.maxsi" and a.const(0) in atom.args:
            trips = a.shifted(atom.args[atom.args[0] is a.const(0)], offset)
    if trips.is_data:
        raise Refusal("an inner loop's bounds come from an array")
    if not a.is_exact(trips):
        raise Refusal("a loop's bounds are too large")
    if a.span(trips)[1] < 1:
        raise Refusal("it holds an empty loop or array")
    if trips.is_invariant:
        dim = a.new_dim(trips)
        return dim, a.true, dim, trips

    def varying(term: Term) -> int:
        return sum(bool(atom.dims) for atom in form(term)[0])

    usable = [x for x in starts if x.dims and not x.is_data and a.is_exact(x)]
    start = min([a.const(0), *usable], key=lambda x: varying(a.plus(x, trips)))
    lowers, uppers = _alternatives(a, start, "max"), _alternatives(a, a.plus(start, trips), "min")
    bases = [*map(a.lowest, lowers), *filter(is_affine, lowers)]
    boxes = [(a.highest(a.minus(u, base)), base) for base, u in itertools.product(bases, uppers)]
    extent, base = min(boxes, key=lambda box: _size(a, box[0]))
    is_short = extent.number is not None and extent.number <= _SHORT
    if not (is_short or all(map(is_affine, [*lowers, *uppers]))):
        raise Refusal("an inner loop's bounds are not linear")
    if a.span(extent)[1] < 1:
        raise Refusal("it holds an empty loop or array")
    dim = a.new_dim(extent)
    index = a.plus(base, dim)
    inside = [*(a.minus(index, x) for x in lowers), *(a.minus(x, index, -1) for x in uppers)]
    count = a.extreme("max", trips, a.const(0))
    return dim, a.all(map(a.nonneg, inside)), a.minus(index, start), count


def of_axis(a: Algebra, extent: Term) -> tuple[Term, Term]:
    """The index along an axis of an array, and a mask for it, as `x[:i]` needs."""
    if extent.number == 1:
        return a.const(0), a.true
    if extent.is_data:
        raise Refusal("an array's length depends on the data")
    dim, mask, *_ = _box(a, extent, [])
    return dim, mask


def of_loop(
    a: Algebra, loop: ir.Operation, term_of: Callable[[ir.Value], Term | None], skipped: int = 0
) -> Domain:
    """The domain of an `scf.for`, without some first iterations.

    `term_of` gives the values from outside the loop that are known.
    """
    lower, upper, step = map(term_of, control.controls(loop))
    if lower is None or upper is None or step is None:
        raise Refusal("an inner loop's bounds come from an array")
    lower = a.linear((1, lower), (skipped, step))
    trips = a.minus(upper, lower)
    if step.number != 1:
        if step.number is None or trips.number is None or step.number < 1:
            raise Refusal("a loop's step is not a constant")
        trips = a.const(ceil_div(trips.number, step.number))
    uses = walk.uses(walk.body(loop).arguments[0])
    added = (user.operands[1 - k] for user, k in uses if user.name == "arith.addi")
    starts = (term_of(x) for x in added if not walk.is_inside(x, loop))
    dim, mask, position, count = _box(a, trips, [lower, *filter(None, starts)])
    return Domain(dim, mask, position, count, a.plus(lower, a.times(position, step)))
