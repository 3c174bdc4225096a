"""Rewrites that give the terms of a nest better boxes: fewer, smaller, and none that is tiny."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from loopgrad.ir import traits
from loopgrad.loops.raising import peeling
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.arrays import Write
from loopgrad.loops.raising.symbolic.bounds import form, is_affine, points
from loopgrad.loops.raising.symbolic.terms import Term, conjuncts, in_order, under

_UNROLLED_POINTS, _UNROLLED_TERMS = 4, 160
_WASTE = 2  # By how much a slice may be wider than the band that is written in it.
_LONG = 64


def _is_over_pairs(dims: Sequence[Term], inner: Term) -> bool:
    """Whether two nested sums take a slow formula over the pairs of two long arrays.

    Left apart, they let a plan put its lanes along either array, and keep that one in registers.
    """
    if len(dims) != 1 or inner.dims != {*dims} or min(points(dims), points(inner.bound)) < _LONG:
        return False
    both = [x for x in under(inner.args) if dims[0] in x.dims and x.dims.intersection(inner.bound)]
    is_slow = any(x.op in ("arith.divf", "math.sqrt") or traits.is_costly(x.op) for x in both)
    return is_slow and not any(x.op == "read" for x in both)


class Shaper:
    """`fixed` is a dimension that must stay as it is."""

    def __init__(self, a: Algebra, fixed: Term | None) -> None:
        self._a, self._fixed = a, fixed
        self._narrowed: dict[tuple[Term, int, Term], Term] = {}

    def _part(self, dim: Term, start: int, extent: Term) -> Term:
        """The dimension for some of the points of another."""
        if (key := (dim, start, extent)) not in self._narrowed:
            self._narrowed[key] = self._a.new_dim(extent)
        return self._narrowed[key]

    def _narrowing(self, dims: Sequence[Term], mask: Term) -> tuple[list[Term], dict[Term, Term]]:
        """Dimensions without the ends that a mask cuts off, and what stands for the old ones."""
        a, kept, values = self._a, [], {}
        for dim in dims:
            start, end = 0, dim.extent
            for part in conjuncts(mask) if dim is not self._fixed else ():
                if part.op == "nonneg" and part.dims == {dim} and not part.is_data:
                    factor = form(part.args[0])[0].get(dim, 0)
                    rest = a.linear((1, part.args[0]), (-factor, dim))
                    if factor == 1 and rest.op == "const":
                        start = max(start, -rest.data)
                    elif factor == -1 and (a.minus(end, rest, -1).number or 0) > 0:
                        end = a.shifted(rest, 1)
            extent = a.shifted(end, -start)
            if extent is not dim.extent and a.span(extent)[1] > 0:
                inside = self._part(dim, start, extent)
                values[dim], dim = a.shifted(inside, start), inside
            kept.append(dim)
        return kept, values

    def narrowed(self, write: Write) -> Write:
        dims, values = self._narrowing(write.dims, write.mask)
        return replace(write.mapped(lambda x: self._a.substitute(x, values)), dims=tuple(dims))

    def as_gather(self, write: Write, extents: Sequence[Term]) -> Write:
        """Give each axis of a write a dimension of its own, so that it writes a slice.

        `c[i + j] += f(i, j)` becomes `c[k] += sum(f(k - j, j))`, and `a[i, i + j] = f(i, j)`
        becomes `a[i, k] = f(i, k - i)` under a mask.
        """
        for axis, size in enumerate(extents):
            write = self._solved(write, axis, size) or write
        return write

    def _solved(self, write: Write, axis: int, size: Term) -> Write | None:
        a, index = self._a, write.indices[axis]
        others = [*write.indices[:axis], *write.indices[axis + 1 :]]
        own = in_order(index.dims.difference(*(x.dims for x in others)))
        if len(index.dims) < 2 or not is_affine(index) or not own:
            return None
        factors, longest = form(index)[0], max(own, key=lambda d: points([d]))
        summed = [d for d in own if d is not longest]
        is_injective = not summed and all(is_affine(x) and len(x.dims) < 2 for x in others)
        if longest is self._fixed or not (write.kind or is_injective):
            return None
        is_thin = points(index.dims - {*own}) > _WASTE * points([longest])
        if is_thin or any(abs(factors[d]) != 1 for d in index.dims):
            return None
        low, high = a.lowest(index), a.highest(index)
        low = low if a.holds(low) else a.const(0)
        high = high if a.holds(a.minus(size, high, -1)) else a.shifted(size, -1)
        place = a.plus(low, new := a.new_dim(a.minus(high, low, 1)))
        solved = a.linear((1, longest), (factors[longest], a.minus(place, index)))
        mask, value = (a.substitute(x, {longest: solved}) for x in (write.mask, write.value))
        mask = a.both(mask, a.below(solved, longest.extent))
        if write.kind and summed:
            mask, value = a.true, a.reduce(write.kind, summed, mask, value)
        dims = (*(d for d in write.dims if d not in own), new)
        return Write(dims, (*others[:axis], place, *others[axis:]), mask, value, write.kind)

    def _unrolled(self, term: Term) -> Term | None:
        """A tiny reduction as scalar code, which then stores nothing and fuses with its users."""
        a, dims = self._a, term.bound
        if not term.dims or self._fixed in dims or points(dims) > _UNROLLED_POINTS:
            return None
        parts = [x for x in under(term.args) if not x.dims.isdisjoint(dims)]
        if len(parts) * points(dims) > _UNROLLED_TERMS or any(x.bound for x in parts):
            return None
        each = a.select(term.args[0], term.args[1], a.neutral(term.data, term.type))
        places = itertools.product(*(map(a.const, range(d.extent.number)) for d in dims))
        terms = [a.substitute(each, dict(zip(dims, place, strict=True))) for place in places]
        return functools.reduce(functools.partial(a.combine, term.data), terms)

    def rewriter(self, roots: Sequence[Term]) -> Callable[[Term], Term]:
        """Joins nested reductions, narrows them to their masks, and peels or unrolls them."""
        a = self._a
        users = Counter([*roots, *(x for term in under(roots) for x in set(term.args))])
        done: dict[Term, Term] = {}

        def rewrite(term: Term) -> Term:
            if term not in done:
                done[term] = reduction(term) if term.op == "reduce" else plain(term)
            return done[term]

        def plain(term: Term) -> Term:
            args = tuple(map(rewrite, term.args))
            return term if args == term.args else a.rebuilt(term, args)

        def shares_work(total: Term) -> bool:
            """Whether others need a sum's formulas, which they would no longer share if peeled."""
            own = {x for x in under(total.args) if x.type.is_float and x.op != "read" and x.dims}
            others = under(roots, lambda x: x is not total)
            return any(x in own and not x.dims.isdisjoint(total.bound) for x in others)

        def reduction(term: Term) -> Term:
            dims, (mask, inner) = list(term.bound), term.args
            while inner.op == "reduce" and inner.data == term.data and users[inner] == 1:
                if not mask.dims.union(dims).isdisjoint(inner.bound) or _is_over_pairs(dims, inner):
                    break
                dims, mask, inner = (
                    [*dims, *inner.bound],
                    a.both(mask, inner.args[0]),
                    inner.args[1],
                )
            dims, values = self._narrowing(dims, mask)
            mask, inner = (a.substitute(rewrite(x), values) for x in (mask, inner))
            made = a.reduce(term.data, dims, mask, inner)
            if made.op == "reduce" and made.data == "add":
                if (ends := peeling.margins(a, made, self._fixed)) and not shares_work(term):
                    return peeling.peeled(a, made, ends, self._part)
            return (made.op == "reduce" and term not in roots and self._unrolled(made)) or made

        return rewrite
