"""Computing terms for many cells at once, as generics."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence

from mlir import ir

from loopgrad.ir import affine, generic, tensor, traits
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import is_tensor, scalar_type
from loopgrad.loops.wavefronts.terms import Term, Terms, under
from loopgrad.ops import elementwise, multiple_results


def is_stored(t: Terms, term: Term) -> bool:
    """Whether a term gets a generic of its own, in the outermost loop that it varies with."""
    is_costly = traits.is_costly(term.name) and not t.cell <= term.counters
    return is_costly or term.name in ("load", "reduction")


def clamped(b: Builder, index: Index, extent: Index) -> Index:
    """A subscript that is safe on an axis that is not empty, and unchanged if it was so already."""
    return b.index.min(b.index.max(index, 0), b.index.sub(extent, 1))


class Vectors:
    """The values of terms in some lanes, each of which has a row, a column or both.

    A term's tensor has an axis for each reduction's counter that it varies with, then the lanes.
    """

    def __init__(self, b: Builder, t: Terms, tensors: dict[ir.Value, ir.Value]) -> None:
        self.b, self.t, self.tensors = b, t, tensors
        self.lanes: Index = 0
        self.values: dict[Term, ir.Value] = {}

    def along(self, lanes: Index, counter: Term, start: Index, step: int) -> Vectors:
        """A copy with lanes in which the row or the column is `start + step * lane`."""
        b, made = self.b, Vectors(self.b, self.t, dict(self.tensors))

        def position(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            return b.arith("addi", elements[0], b.index.value(b.index.mul(at(0), step)))

        work = generic.Generic([lanes], [(b.index.value(start), ())], position)
        made.lanes, made.values = lanes, self.values | {counter: generic.emit(b, work)}
        return made

    def reading(self, tables: dict[ir.Value, ir.Value]) -> Vectors:
        """A copy whose loads see later contents of some tables."""
        made = Vectors(self.b, self.t, self.tensors | tables)
        made.lanes, made.values = self.lanes, dict(self.values)
        return made

    def tensor(self, source: ir.Value) -> ir.Value:
        """What a load reads. The elements that it wants of a table are not yet overwritten."""
        return self.tensors.get(source, source)

    def _scalar(self, term: Term, operands: list[ir.Value]) -> ir.Value:
        b, name = self.b, term.name
        if name == "number":
            return b.constant(term.data, scalar_type(term.element))
        if name == "linear":
            pairs = zip(operands, term.data[0], strict=True)
            scaled = [x if factor == 1 else b.arith("muli", x, factor) for x, factor in pairs]
            constant = [term.data[1]] if term.data[1] else []
            return functools.reduce(functools.partial(b.arith, "addi"), [*scaled, *constant])
        if name == "ring":
            return b.arith("remui", b.arith("addi", operands[0], term.data[0]), term.data[1])
        if name == "compare":
            return b.compare(term.data, *operands)
        if name == "guard":
            return b.select(operands[0], operands[1], 1.0)
        if name == "load":
            source = self.tensor(term.data)
            places = map(functools.partial(clamped, b), operands, tensor.extents(b, source))
            return tensor.extract(b, source, list(places))
        return b.value(name, operands, scalar_type(term.element), dict(term.data))

    def _code(
        self, roots: Sequence[Term]
    ) -> tuple[dict[Term, ir.Value], Callable[[dict[Term, ir.Value]], list[ir.Value]]]:
        """The values that some terms start from, and what computes the terms from elements."""
        b, code = self.b, under(roots, self.values.__contains__)
        leaves = {
            x: self.values.get(x, x.data) for x in code if x in self.values or x.name == "given"
        }

        def run(known: dict[Term, ir.Value]) -> list[ir.Value]:
            location = b.location
            for term in code:
                if term not in known:
                    b.location = term.location or location
                    known[term] = self._scalar(term, [known[x] for x in term.operands])
            b.location = location
            return [known[x] for x in roots]

        return leaves, run

    def _axes(self, term: Term) -> list[Term]:
        """What each axis of a term's tensor counts. The row stands for the lanes."""
        t = self.t
        lanes = [t.row] if term.counters & t.cell else []
        return [*sorted(term.counters - t.cell, key=lambda x: x.number), *lanes]

    def _generic(self, term: Term) -> ir.Value:
        b, is_reduction = self.b, term.name == "reduction"
        root, *reduced = term.operands if is_reduction else [term]
        axes = [*self._axes(term), *reduced]
        extents = [self.lanes if x is self.t.row else self.extent(x.data) for x in axes]
        leaves, run = self._code([root])

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            known = {x: b.index.value(at(d)) for d, x in enumerate(axes) if x is not self.t.row}
            return run(known | dict(zip(leaves, elements, strict=True)))[0]

        inputs = [
            (value, affine.access(map(axes.index, self._axes(x)))) for x, value in leaves.items()
        ]
        kind = term.data if is_reduction else None
        return elementwise.compute(b, generic.Generic(extents, inputs, body, kind, len(reduced)))

    def store(self, roots: Iterable[Term], counters: set[Term] | frozenset[Term]) -> list[Term]:
        """Compute the stored terms under the roots that vary with no others of row and column."""
        t, location = self.t, self.b.location
        found = [
            x
            for x in under(roots, self.values.__contains__)
            if is_stored(t, x) and x not in self.values and x.counters & t.cell <= counters
        ]
        for term in found:
            self.b.location = term.location or location
            self.values[term] = self._generic(term)
        self.b.location = location
        return found

    def compute(self, roots: Sequence[Term]) -> list[ir.Value]:
        """Terms that vary with no reduction's counter. If there are lanes, each is a tensor."""
        self.store(roots, self.t.cell)
        leaves, run = self._code(roots)
        found = multiple_results.apply(
            self.b, lambda *xs: run(dict(zip(leaves, xs, strict=True))), *leaves.values()
        )
        if not self.t.cell & self.values.keys():
            return found
        return [x if is_tensor(x) else generic.fill(self.b, x, [self.lanes]) for x in found]

    def index(self, term: Term) -> Index:
        """An index that is the same in all cells, with what is known of it for `Builder.index`."""
        index = self.b.index
        if term.name == "linear":
            scaled = map(index.mul, map(self.index, term.operands), term.data[0])
            return index.sum([*scaled, term.data[1]])
        self.store([term], set())
        leaves, run = self._code([term])
        return index.fold(run(leaves)[0])

    def extent(self, term: Term) -> Index:
        return self.b.index.max(self.index(term), 0)
