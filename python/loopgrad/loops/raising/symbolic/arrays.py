"""Tensors during evaluation: a formula for each element, and the writes that were made to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from loopgrad.dtypes import DType
from loopgrad.ir import traits
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import form
from loopgrad.loops.raising.symbolic.terms import Term, under

Indices = Sequence[Term]


@dataclass(frozen=True)
class Write:
    """At each point of `dims` where `mask` holds, in order, a value goes to one element."""

    dims: tuple[Term, ...]
    indices: tuple[Term, ...]
    mask: Term
    value: Term
    kind: str | None = None
    """How the value is combined into the element. None replaces it."""

    @property
    def terms(self) -> list[Term]:
        return [*self.indices, self.mask, self.value]

    def mapped(self, change: Callable[[Term], Term]) -> Write:
        *indices, mask, value = map(change, self.terms)
        return replace(self, indices=tuple(indices), mask=mask, value=value)


@dataclass(frozen=True, eq=False)
class Array:
    extents: tuple[Term, ...]
    type: DType
    formula: Callable[[Indices], Term]
    """An element before the writes. Versions of one tensor share this object."""
    writes: tuple[Write, ...] = ()
    _unknown: list[Term] = field(default_factory=list, init=False)

    def after(self, writes: Sequence[Write]) -> Array:
        """The same tensor, with these writes in place of its own."""
        return replace(self, writes=tuple(writes))

    def element(self, a: Algebra, indices: Indices) -> Term:
        later: list[tuple[Term, Term, str | None]] = []
        for write in reversed(self.writes):
            found = locate(a, write, indices)
            if found is None:  # No loop fills this hole, so the nest stays if the term is needed.
                self._unknown[:] = self._unknown or [a.fresh("hole", self.type)]
                return a.read(self._unknown[0], indices)
            condition, point = found
            if condition is not a.false:
                condition = a.both(condition, a.substitute(write.mask, point))
                later.append((condition, tabulated(a, write.value, point), write.kind))
                if condition is a.true and write.kind is None:
                    value = later.pop()[1]
                    break
        else:
            value = self.formula(indices)
        for condition, new, kind in reversed(later):
            value = a.select(condition, a.combine(kind, value, new) if kind else new, value)
        return value

    def written(self, a: Algebra, write: Write) -> Array:
        """The tensor after one more write, which may join an earlier one to the same elements."""
        if write.mask is a.false:
            return self
        for number, earlier in reversed(list(enumerate(self.writes))):
            found = locate(a, earlier, write.indices)
            if found is not None and found[0] is a.false:
                continue
            if found is not None and (joined := _joined(a, earlier, write, *found)):
                return self.after([*self.writes[:number], joined, *self.writes[number + 1 :]])
            break
        return self.after([*self.writes, write])


def of_tensor(a: Algebra, source: Term, extents: Sequence[Term]) -> Array:
    return Array(tuple(extents), source.type, lambda indices: a.read(source, indices))


def of_term(a: Algebra, dims: Sequence[Term], extents: Sequence[Term], term: Term) -> Array:
    """The values of a term at the points of `dims`, which has the constant 0 for a unit axis."""

    def formula(indices: Indices) -> Term:
        point = {d: index for d, index in zip(dims, indices, strict=True) if d.op == "dim"}
        return tabulated(a, term, point)

    return Array(tuple(extents), term.type, formula)


def tabulated(a: Algebra, term: Term, point: dict[Term, Term]) -> Term:
    """A term at another point. A costly one is read from a table, which all its readers share."""
    point = {d: index for d, index in point.items() if d in term.dims and d is not index}
    parts = under([term], lambda x: not x.dims.isdisjoint(point))
    is_costly = any(
        (x.op == "reduce" or traits.is_costly(x.op)) and not x.dims.isdisjoint(point) for x in parts
    )
    if term.holes or not is_costly or all(x.op == "const" for x in point.values()):
        return a.substitute(term, point)
    return a.read(a.make("table", [term], term.type, bound=list(point)), list(point.values()))


def locate(a: Algebra, write: Write, indices: Indices) -> tuple[Term, dict[Term, Term]] | None:
    """Whether a write reaches an element, if its mask holds, and at which point of its dimensions.

    Returns None if that cannot be worked out.
    """
    point: dict[Term, Term] = {}
    conditions, is_solved = [], True
    for written, index in zip(write.indices, indices, strict=True):
        factors = form(written)[0]
        unknown = [d for d in write.dims if d in written.dims and d not in point]
        rest = a.linear((1, written), *((-factors.get(d, 0), d) for d in unknown))
        if len(unknown) > 1 or not rest.dims.isdisjoint(unknown):
            is_solved = False
            continue
        gap = a.minus(index, a.substitute(rest, point))
        if not unknown:
            conditions.append(a.zero(gap))
            continue
        (d,), (parts, offset) = unknown, form(gap)
        if any(n % factors[d] for n in parts.values()):
            is_solved = False
        elif offset % factors[d]:
            conditions.append(a.false)
        else:
            weighted = ((n // factors[d], x) for x, n in parts.items())
            point[d] = a.linear(*weighted, offset=offset // factors[d])
            conditions.append(a.below(point[d], d.extent))
    reached = a.all(conditions)
    if reached is a.false or (is_solved and len(point) == len(write.dims)):
        return reached, point
    return None


def is_same_region(a: Algebra, write: Write, reached: Term, point: dict[Term, Term]) -> bool:
    """Whether a write has the same elements as another, in which `locate` has found them."""
    names = {x: d.extent for d, x in point.items()}
    is_renaming = len(names) == len(point) and names == {d: d.extent for d in write.dims}
    return reached is a.true and is_renaming


def _joined(
    a: Algebra, earlier: Write, write: Write, reached: Term, point: dict[Term, Term]
) -> Write | None:
    if not is_same_region(a, write, reached, point):
        return None
    mask, value = (a.substitute(x, point) for x in (earlier.mask, earlier.value))
    if write.kind is None and (write.mask in (a.true, mask)):
        return write
    is_exclusive = a.both(mask, write.mask) is a.false
    if write.kind == earlier.kind and (write.kind is None or is_exclusive):
        value = a.select(write.mask, write.value, value)
        return replace(write, mask=_union(a, mask, write.mask), value=value)
    if write.kind and earlier.kind is None and a.both(mask, write.mask) is write.mask:
        combined = a.combine(write.kind, value, write.value)
        value = combined if mask is write.mask else a.select(write.mask, combined, value)
        return replace(write, mask=mask, value=value, kind=None)
    return None


def _union(a: Algebra, one: Term, other: Term) -> Term:
    """The disjunction of two masks, with what they share in front."""
    parts = [set(x.args if x.op == "and" else [x]) for x in (one, other)]
    shared = parts[0] & parts[1]
    return a.both(*shared, a.either(*(a.all(x - shared) for x in parts)))
