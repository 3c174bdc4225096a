"""What a loop leaves in the values that it carries, given what one iteration does to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from loopgrad.loops.raising.evaluation.domains import Domain
from loopgrad.loops.raising.evaluation.recurrences import DEPENDENT, Recurrence, Solver
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.arrays import Array, Write, is_same_region, locate
from loopgrad.loops.raising.symbolic.bounds import form
from loopgrad.loops.raising.symbolic.terms import Refusal, Term, conjuncts, under

Value = Term | Array


@dataclass
class Carried:
    hole: Term
    init: Value
    before: Value
    """What stands for it at the start of an iteration."""
    after: Value


def whole_write(a: Algebra, array: Array) -> Write:
    """A write that gives any tensor of the same shape the content of an array."""
    indices = tuple(a.const(0) if n.number == 1 else a.new_dim(n) for n in array.extents)
    dims = tuple(x for x in indices if x.op == "dim")
    return Write(dims, indices, a.true, array.element(a, indices))


def writes_since(a: Algebra, before: Array, after: Array) -> Sequence[Write]:
    """The writes that make one array from another, which has none."""
    if after.formula is before.formula:
        return after.writes
    for old, new in zip(before.extents, after.extents, strict=True):
        if old is not new and not (a.assume(a.minus(old, new)) and a.assume(a.minus(new, old))):
            raise Refusal("an array changes its shape")
    return [whole_write(a, after)]


class Closing:
    """Closes one loop. `is_disjoint` asks the dependence analysis about a carried tensor."""

    def __init__(
        self,
        a: Algebra,
        domain: Domain,
        carried: Sequence[Carried],
        is_disjoint: Callable[[Carried], bool],
    ) -> None:
        self._a, self._domain, self._carried = a, domain, carried
        self._is_disjoint = is_disjoint
        self._holes = frozenset(each.hole for each in carried)
        self._writes = {
            each.hole: writes_since(a, each.before, each.after)
            for each in carried
            if isinstance(each.before, Array) and isinstance(each.after, Array)
        }
        self._known: dict[Term, Value] = {}
        """The carried values whose content at the start of an iteration is known."""
        self._rewrite = a.rewriter(self._resolve, lambda term: term.holes & self._holes)

    def _resolved(self, term: Term) -> Term:
        """A term of one iteration, without the carried values that no other iteration changes."""
        with self._a.given(self._domain.mask):
            return self._rewrite(term)

    def _resolve(self, term: Term) -> Term | None:
        found = self._known.get(term.args[0] if term.op == "read" else term)
        if isinstance(found, Array):
            return found.element(self._a, term.args[1:]) if term.op == "read" else None
        return found

    def closed(self, term: Term) -> Term:
        """A term of one iteration, without the values that the loop carries."""
        term = self._resolved(term)
        if term.holes & self._holes:
            raise Refusal(DEPENDENT)
        return term

    def results(self, others: Sequence[Term], is_derived: bool) -> list[Value]:
        """The carried values after the loop. `others` are the iteration's further terms."""
        a, dim = self._a, self._domain.dim
        roots = [*others, *(each.after for each in self._carried if isinstance(each.after, Term))]
        roots += [x for writes in self._writes.values() for write in writes for x in write.terms]
        reads = [x for x in under(roots, lambda x: x.holes & self._holes) if x.op == "read"]
        used = {hole for x in roots for hole in x.holes}

        recurrences: list[Recurrence] = []
        regions: dict[Term, list[Write]] = {}
        for each in self._carried:
            if isinstance(each.before, Term):
                if each.hole in used:
                    self._settle(each)
                continue
            writes = self._writes[each.hole]
            own = [x.args[1:] for x in reads if x.args[0] is each.hole]
            kinds = {write.kind for write in writes}
            if len(kinds) == 1 and None not in kinds and not own:
                continue
            if writes and not any(dim in x.dims for write in writes for x in write.indices):
                regions[each.hole] = self._regions(writes)
            elif not writes or self._has_own_slices(writes, own) or self._is_disjoint(each):
                self._known[each.hole] = each.init
            elif own or len(writes) > 1:  # A single write is made in the order of the loop.
                raise Refusal(DEPENDENT)

        for each in self._carried:
            if isinstance(each.before, Term):
                recurrences.append(self._recurrence(each, ()))
            recurrences += [self._recurrence(each, x.indices) for x in regions.get(each.hole, ())]
        solutions = iter(Solver(a, self._domain, self._holes, is_derived).solve(recurrences))

        results: list[Value] = []
        for each in self._carried:
            if isinstance(each.init, Term):
                results.append(self.closed(next(solutions)))
                continue
            if each.hole in regions:
                writes = [replace(x, value=next(solutions)) for x in regions[each.hole]]
            else:
                writes = [self._swept(x.mapped(self.closed)) for x in self._writes[each.hole]]
            array = each.init
            for write in writes:
                array = array.written(a, write.mapped(self.closed))
            results.append(array)
        return results

    def _settle(self, each: Carried) -> None:
        """Find what a scalar is at the start of an iteration, if that needs no recurrence."""
        a, (dim, _, position, *_) = self._a, self._domain
        assert isinstance(each.init, Term) and isinstance(each.after, Term)
        if each.after is each.before:
            self._known[each.hole] = each.init
        elif self._holes.isdisjoint(each.after.holes):  # As in `previous = x[i]`.
            earlier = a.substitute(each.after, {dim: a.shifted(dim, -1)})
            self._known[each.hole] = a.select(a.nonneg(a.shifted(position, -1)), earlier, each.init)

    def _recurrence(self, each: Carried, indices: Sequence[Term]) -> Recurrence:
        before, after, init = (
            x.element(self._a, indices) if isinstance(x, Array) else x
            for x in (each.before, each.after, each.init)
        )
        if after is before:
            return Recurrence(before, before, init)
        return Recurrence(before, self._resolved(after), init)

    def _regions(self, writes: Sequence[Write]) -> list[Write]:
        """A write without a value for each distinct set of elements that all iterations update."""
        a, dim = self._a, self._domain.dim
        found: list[Write] = []
        for write in writes:
            fixed = (x for x in conjuncts(write.mask) if not x.is_data and dim not in x.dims)
            region = replace(write, mask=a.all(fixed), kind=None)
            places = ((locate(a, other, write.indices), other) for other in found)
            if not any(
                place and is_same_region(a, write, *place) and other.mask in (a.true, region.mask)
                for place, other in places
            ):
                found.append(region)
        return found

    def _has_own_slices(self, writes: Sequence[Write], reads: Sequence[Sequence[Term]]) -> bool:
        """Whether all accesses have one index along some axis, which no other iteration has."""
        a, dim = self._a, self._domain.dim
        for axis, index in enumerate(writes[0].indices):
            stride = form(index)[0].get(dim, 0)
            rest = a.linear((1, index), (-stride, dim))
            is_own = stride and not rest.is_data and all(d.serial < dim.serial for d in rest.dims)
            is_own = is_own and not any(rest.dims.intersection(x.dims) for x in writes)
            if is_own and all(x[axis] is index for x in (*reads, *(x.indices for x in writes))):
                return True
        return False

    def _swept(self, write: Write) -> Write:
        """The write of one iteration, as one of all."""
        a, dim = self._a, self._domain.dim
        mask = a.both(self._domain.mask, write.mask)
        if write.kind is None or any(dim in index.dims for index in write.indices):
            return replace(write, dims=(dim, *write.dims), mask=mask)
        varying = [x for x in conjuncts(mask) if dim in x.dims]
        total = a.reduce(write.kind, [dim], a.all(varying), write.value)
        return replace(write, mask=a.all(set(conjuncts(mask)) - set(varying)), value=total)
