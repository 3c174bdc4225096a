"""Index-set splitting: a sum's points at the ends of its dimensions get sums of their own.

In the rest of the box no read leaves its tensor, so boundary tests fold and nothing is padded.
Each point keeps its whole term, so terms that cancel in the loop still do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from loopgrad.loops.raising import reads
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import points
from loopgrad.loops.raising.symbolic.terms import Term, under

_LEAST_COPY = 1 << 12  # A smaller padded copy costs less than further kernels.
_MOST_USES = 4  # So does one whose elements are used more often.
_MOST_ENDS = 4  # The points that are peeled off one dimension.
_LEAST_EXTENT = 16
_MOST_TERMS = 600  # Of all the copies of a body.

Margins = dict[Term, tuple[int, int]]
"""For some dimensions, how many points to peel off the start and off the end."""


def margins(a: Algebra, total: Term, fixed: Term | None) -> Margins:
    """What to peel off a sum so that it needs no padded copy, if that pays."""
    box, parts = total.dims.union(total.bound), under(total.args)
    found: Margins = {}
    for read in (x for x in parts if x.op == "read"):
        if points(read.dims) < max(_LEAST_COPY, points(box) // _MOST_USES):
            continue
        for index, size in zip(read.args[1:], reads.extents_of(read.args[0]), strict=True):
            if index.dims.isdisjoint(total.bound) or index.is_data:
                continue
            ends = reads.overhang(a, index, size)
            if ends is None and a.below(index, size) is not a.true:
                return {}
            if ends is not None and any(ends):
                (dim,) = index.dims
                before, after = found.get(dim, (0, 0))
                found[dim] = max(before, ends[0]), max(after, ends[1])
    if fixed in found or len(parts) * sum(map(sum, found.values())) > _MOST_TERMS:
        return {}
    if any(sum(ends) > _MOST_ENDS or points([d]) < _LEAST_EXTENT for d, ends in found.items()):
        return {}
    return found


def peeled(a: Algebra, total: Term, ends: Margins, part: Callable[[Term, int, Term], Term]) -> Term:
    """The same sum. `part` gives the dimension for some points of another, by start and extent."""
    dims: Sequence[Term] = total.bound
    body, sums = list(total.args), []
    for dim in total.bound:
        before, after = ends.get(dim, (0, 0))
        extent = a.shifted(dim.extent, -before - after)
        if dim not in ends or not a.assume(a.shifted(extent, -1)):
            continue
        others = [d for d in dims if d is not dim]
        lasts = (a.shifted(dim.extent, k) for k in range(-after, 0))
        for place in (*map(a.const, range(before)), *lasts):
            sums.append(a.reduce("add", others, *(a.substitute(x, {dim: place}) for x in body)))
        inside = part(dim, before, extent)
        dims = [inside if d is dim else d for d in dims]
        body = [a.substitute(x, {dim: a.shifted(inside, before)}) for x in body]
    return functools.reduce(
        functools.partial(a.combine, "add"), [*sums, a.reduce("add", dims, *body)]
    )
