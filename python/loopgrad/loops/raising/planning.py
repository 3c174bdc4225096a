"""Which terms of a nest get a generic of their own, and how its writes are made."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from loopgrad.ir import traits
from loopgrad.loops.raising import alarms, products, zeros
from loopgrad.loops.raising.alarms import Check
from loopgrad.loops.raising.reads import Mapped, map_reads
from loopgrad.loops.raising.shaping import Shaper
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.arrays import Array, Write
from loopgrad.loops.raising.symbolic.bounds import form, is_affine, points
from loopgrad.loops.raising.symbolic.terms import Refusal, Term, in_order, under

# The costs of scalar ops, where an addition costs 1.
_COSTLY, _SLOW = 20, 6
_SLOW_OPS = (*traits.SLOW, "mod", *traits.INTEGER_DIVISIONS)
_STORED = 16
"""From this cost on, a term that is needed twice is stored and not computed again."""
_REUSED = 8
"""From this many uses of each element on, a cheap term is stored too."""


@dataclass
class Plan:
    scalars: dict[int, Term]
    """The results of the loop that are scalars, by number."""
    writes: dict[int, list[Write]]
    extents: dict[int, Sequence[Term]]
    """Those of the results that are tensors."""
    is_fine: Term
    """A condition under which no check of the nest fails."""
    may_differ: bool
    """Whether the results too are right only under that condition."""
    windows: dict[Write, list[list[Term]]]
    """For a write to a window, the dimensions along each axis. Any other is a scatter."""
    terms: list[Term]
    """All of them, each after its arguments."""
    mapped: dict[Term, Mapped]
    stored: set[Term]
    reused: set[Term]
    """The stored terms that are no reductions, and would otherwise be computed several times."""
    shared: set[Term]
    """The terms that several others use."""
    order: list[Term]
    """The dimensions, in the order in which a stored term has them as axes."""
    boxes: list[frozenset[Term]]
    """The dimensions of each generic."""

    def axes(self, term: Term) -> list[Term]:
        """The dimensions of a stored term's tensor."""
        free = sorted(term.dims, key=self.order.index)
        return [*free, *term.bound] if term.op == "table" else free

    def temporaries(self) -> Iterator[list[Term]]:
        """The dimensions of each tensor that is made on the way."""
        written = {write.value for write in self.windows} - self.shared
        yield from map(self.axes, in_order(self.stored - written))
        for write in itertools.chain(*self.writes.values()):
            if write not in self.windows:
                yield list(write.dims)


def _window(
    a: Algebra, write: Write, extents: Sequence[Term], blocked: Term | None
) -> list[list[Term]] | None:
    """The dimensions along each axis, if a write's elements are a slice of its tensor."""
    axes = []
    for index, size in zip(write.indices, extents, strict=True):
        factors = form(index)[0]
        if not (is_affine(index) and a.assume(index) and a.assume(a.minus(size, index, -1))):
            return None
        axes.append(sorted(in_order(index.dims), key=lambda d: -factors[d]))
        for outer, inner in itertools.pairwise(axes[-1]):  # As in `out[i * m + j]`.
            is_dense = factors[outer] == factors[inner] * (inner.extent.number or 0) > 0
            if not is_dense or inner is blocked:
                return None
    return axes if in_order(itertools.chain(*axes)) == in_order(write.dims) else None


def _costs(terms: Sequence[Term], mapped: Mapping[Term, Mapped]) -> dict[Term, int]:
    """What computing each term takes at one of its points, but for what varies less than it."""
    costs: dict[Term, int] = {}
    for term in terms:
        if term.bound or term in mapped or not term.args:
            costs[term] = 0
            continue
        own = _SLOW if term.op in ("read", *_SLOW_OPS) else 1
        own = _COSTLY if traits.is_costly(term.op) else own
        costs[term] = own + sum(costs[x] for x in set(term.args) if x.dims == term.dims)
    return costs


def _choose_stored(
    roots: Sequence[tuple[Term, Sequence[Term]]], mapped: Mapping[Term, Mapped], is_derived: bool
) -> tuple[set[Term], set[Term], list[frozenset[Term]]]:
    """The terms to store, the reused among them, and the box of each generic and root."""
    terms = under(term for term, _ in roots)
    costs, stored, reused = _costs(terms, mapped), set(), set()
    boxes = [frozenset(dims) for _, dims in roots]
    users: defaultdict[Term, set[int]] = defaultdict(set)
    """The generics that need each term."""
    for number, (term, _) in enumerate(roots):
        users[term].add(number)

    def is_reused(term: Term) -> bool:
        uses = sum(points(boxes[k] - term.dims) for k in users[term])
        if term.op == "write" or not costs[term]:
            return False
        if not (term.is_data or term.type.is_float or costs[term] >= _SLOW):
            return False
        is_invariant = any(boxes[k] != term.dims for k in users[term])
        return (uses > 1 and costs[term] >= _STORED) or (is_invariant and uses >= _REUSED)

    for term in reversed(terms):
        if not users[term]:
            continue
        if term.dims and is_reused(term):
            reused.add(term)
        # A derivative reads a generic's result, but computes the rest of its body again.
        is_slow = costs[term] and (term.op == "read" or traits.is_costly(term.op))
        is_residual = is_derived and is_slow and term.type.is_float
        if term.bound or term in reused or (term.dims and is_residual):
            stored.add(term)
        if term in stored or not term.dims:
            users[term] = {len(boxes)}
            boxes.append(term.dims.union(term.bound))
        needed = term.args[2:] if zeros.is_skipped(term) else term.args
        for each in term.args[:1] if term in mapped else needed:
            users[each] |= users[term]
    return stored, reused, boxes


def _order(terms: Sequence[Term], windows: Mapping[Write, list[list[Term]]]) -> list[Term]:
    """The loops' order, but the largest write has its own, so that it fuses with its inputs."""
    own = max(([*itertools.chain(*axes)] for axes in windows.values()), key=points, default=[])
    replacements = iter(own)
    dims = in_order({*own, *(d for x in terms for d in x.dims)})
    return [next(replacements) if d in own else d for d in dims]


def plan(
    a: Algebra,
    results: Mapping[int, Term | Array],
    checks: Sequence[Check],
    *,
    is_derived: bool,
    is_careful: bool,
    blocked: Term | None = None,
) -> Plan:
    """Plan the code for some results of a loop. `blocked` is a dimension that will be cut up."""
    shaper = Shaper(a, blocked)
    scalars = {k: x for k, x in results.items() if isinstance(x, Term)}
    arrays = {k: x for k, x in results.items() if isinstance(x, Array)}
    writes = {k: list(x.writes) for k, x in arrays.items()}
    is_fine = a.true

    def roots() -> list[Term]:
        parts = (x for each in writes.values() for write in each for x in write.terms)
        return [is_fine, *scalars.values(), *parts]

    def apply(rewrite: Callable[[Term], Term]) -> Term:
        scalars.update({k: rewrite(x) for k, x in scalars.items()})
        writes.update({k: [x.mapped(rewrite) for x in each] for k, each in writes.items()})
        return rewrite(is_fine)

    if any(x.holes for x in (*roots(), *(x for check in checks for x in check[1:]))):
        raise Refusal("it reads elements that it may have written")
    apply(resolved := zeros.resolver(a, roots()))
    checks = [Check(x.dims, resolved(x.mask), resolved(x.condition)) for x in checks]
    is_fine, poisoned = alarms.alarm(a, checks, roots())
    is_fine = apply(poisoned)
    writes = {
        k: [shaper.narrowed(shaper.as_gather(x, arrays[k].extents)) for x in each]
        for k, each in writes.items()
    }
    is_fine = apply(shaper.rewriter(roots()))
    is_fine = apply(a.rewriter(lambda x: zeros.with_shortcut(a, x)))
    are_normal = alarms.products_are_normal(a, roots())
    is_fine = a.both(is_fine, are_normal)

    mapped = map_reads(a, [x for x in under(roots()) if x.op == "read"])
    if not is_careful:  # An infinite cotangent would meet the zeros too.
        is_fine = apply(a.rewriter(lambda x: products.with_plain_form(a, x, mapped)))
        mapped |= map_reads(a, [x for x in under(roots()) if x.op == "read" and x not in mapped])

    windows = {
        write: axes
        for k, each in writes.items()
        for write in each
        if (axes := _window(a, write, arrays[k].extents, blocked)) is not None
    }
    terms = under(roots())
    boxed: list[tuple[Term, Sequence[Term]]] = [(x, ()) for x in (is_fine, *scalars.values())]
    for write in itertools.chain(*writes.values()):
        if write in windows:
            whole = a.make("write", [write.mask, write.value], write.value.type)
            boxed.append((whole, write.dims))
        else:
            boxed += [(x, in_order(x.dims)) for x in write.terms]
    stored, reused, boxes = _choose_stored(boxed, mapped, is_derived)

    users = Counter([*roots(), *(x for term in terms for x in set(term.args))])
    return Plan(
        scalars=scalars,
        writes=writes,
        extents={k: x.extents for k, x in arrays.items()},
        is_fine=is_fine,
        may_differ=are_normal is not a.true,
        windows=windows,
        terms=terms,
        mapped=mapped,
        stored=stored,
        reused=reused,
        shared={x for x, count in users.items() if count > 1},
        order=_order(terms, windows),
        boxes=boxes,
    )
