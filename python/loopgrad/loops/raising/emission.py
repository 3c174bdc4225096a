"""Building the generics that compute a plan's terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import affine, control, generic, marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of
from loopgrad.loops.raising import reads, scalars
from loopgrad.loops.raising.planning import Plan
from loopgrad.loops.raising.reads import Padded
from loopgrad.loops.raising.symbolic.algebra import Algebra
from loopgrad.loops.raising.symbolic.bounds import form
from loopgrad.loops.raising.symbolic.terms import Refusal, Term, under
from loopgrad.ops import layout


def _as_loop_sum(value: ir.Value) -> ir.Value:
    op = walk.definer(value, "linalg.generic")
    if op is not None and generic.reduced_dimensions(op) and element_of(value).is_float:
        op.attributes[marks.LOOP_SUM] = ir.UnitAttr.get()
    return value


class Block(NamedTuple):
    """A run of iterations of the outermost loop."""

    dim: Term
    start: Index
    size: Index
    outer: Emitter
    """Emits what is the same for all blocks, ahead of their loop."""


class Emitter:
    """Emits at the builder's current insertion point. `carried` is what the nest starts from."""

    def __init__(
        self,
        b: Builder,
        a: Algebra,
        plan: Plan,
        carried: Sequence[ir.Value],
        block: Block | None = None,
    ) -> None:
        self.b, self.a, self.plan, self.carried, self._block = b, a, plan, carried, block
        self._place = b.ip
        self._scalars: dict[Term, ir.Value] = {}
        self._indices: dict[Term, Index] = {}
        self._tensors: dict[Term | Padded, ir.Value] = {}
        self._owners: dict[Term, Emitter] = {}
        self._olds: dict[Term, ir.Value] = {}

    def _owner(self, term: Term) -> Emitter:
        """Who emits a term: this emitter, unless the term is the same for all blocks."""
        if self._block is None:
            return self
        if term not in self._owners:
            varies = term.op == "initial" or self._block.dim in (term, *term.bound)
            varies = varies or any(self._owner(x) is self for x in term.args)
            self._owners[term] = self if varies else self._block.outer
        return self._owners[term]

    # Dimensions.

    def extent(self, dim: Term) -> Index:
        return (
            self._block.size if self._block and dim is self._block.dim else self.index(dim.extent)
        )

    def origin(self, dim: Term) -> Index:
        return self._block.start if self._block and dim is self._block.dim else 0

    def start(self, index: Term) -> Index:
        """A linear index at the first point of its dimensions."""
        ix, factors = self.b.index, form(index)[0]
        rest = self.a.linear((1, index), *((-factors[d], d) for d in index.dims))
        origins = (ix.mul(self.origin(d), n) for d, n in factors.items() if d.op == "dim")
        return ix.sum([self.index(rest), *origins])

    # Terms without dimensions.

    def index(self, term: Term) -> Index:
        """An integer as an `index`, in a form that lets the builder see which are equal."""
        if term.op == "const":
            return int(term.data)
        if term.op == "outer" and element_of(term.data) == INDEX:
            return term.data
        owner, ix = self._owner(term), self.b.index
        if term not in owner._indices:
            with self.b.at(owner._place):
                if term.op == "linear":
                    parts, offset = form(term)
                    found = ix.sum([*(ix.mul(owner.index(x), n) for x, n in parts.items()), offset])
                else:
                    found = self.b.convert(owner.scalar(term), INDEX)
            owner._indices[term] = found
        return owner._indices[term]

    def scalar(self, term: Term) -> ir.Value:
        if term.op == "const":
            return self.b.constant(term.data, term.type)
        owner = self._owner(term)
        if term not in owner._scalars:
            with self.b.at(owner._place):
                owner._scalars[term] = owner._scalar(term)
        return owner._scalars[term]

    def _scalar(self, term: Term) -> ir.Value:
        b = self.b
        if term.op in ("outer", "initial"):
            return b.convert(
                term.data if term.op == "outer" else self.carried[term.data], term.type
            )
        if term.op == "reduce":
            return tensor.extract(b, self.tensor(term), [])
        if term.op == "load":
            return tensor.extract(b, self.tensor(term.args[0]), [*map(self.index, term.args[1:])])
        if term.op != "read":
            return scalars.compute(b, term, [self.scalar(x) for x in term.args])
        source, *indices = term.args
        if term in self.plan.mapped:
            place = [self.index(x) for x in self.plan.mapped[term].indices]
        else:
            limits = self._limits(term)
            place = [self._clamped(self.scalar(x), n) for x, n in zip(indices, limits, strict=True)]
        return tensor.extract(b, self.tensor(source), place)

    def _limits(self, read: Term) -> list[ir.Value | None]:
        """For each index of a gather, the last one of its axis, if it may be out of bounds."""
        a, found = self.a, []
        for index, size in zip(read.args[1:], reads.extents_of(read.args[0]), strict=True):
            found.append(None if a.below(index, size) is a.true else self.last(size))
        return found

    def last(self, size: Term) -> ir.Value:
        """The last index of an axis."""
        if not self.a.assume(self.a.shifted(size, -1)):
            raise Refusal("it indexes an empty array")
        return self.scalar(self.a.shifted(size, -1))

    def _clamped(self, index: ir.Value, last: ir.Value | None) -> ir.Value:
        return self.b.convert(index if last is None else self.b.arith("minui", index, last), INDEX)

    # Tensors.

    def tensor(self, source: Term | Padded) -> ir.Value:
        """A tensor that terms read, or the values of a stored term."""
        if isinstance(source, Term) and source.op in ("outer", "initial"):
            return source.data if source.op == "outer" else self.carried[source.data]
        owner = self._owner(source.source if isinstance(source, Padded) else source)
        if source not in owner._tensors:
            with self.b.at(owner._place):
                owner._tensors[source] = owner._tensor(source)
        return owner._tensors[source]

    def _tensor(self, source: Term | Padded) -> ir.Value:
        if isinstance(source, Padded):
            free = map(self.extent, self._leading(source.source))
            ends: list[reads.Ends] = [(0, self.b.index.sub(n, 1), None) for n in free]
            ends += [(self.index(low), self.index(high), mode) for low, high, mode in source.axes]
            return reads.pad(self.b, self.tensor(source.source), ends)
        axes = self.plan.axes(source)
        if source.op == "table":
            return self.values(axes, source.args[0])
        if source.op == "reduce":
            return self.reduction(axes, source)
        return generic.emit(self.b, generic.Generic(*self._work(axes, source, source)))

    def _leading(self, source: Term) -> list[Term]:
        """The axes that a table has ahead of its own, one for each loop that it varies with."""
        return self.plan.axes(source)[: len(source.dims)]

    def old(self, value: ir.Value, dims: Sequence[Term]) -> Term:
        """A term for the elements of a tensor whose axes are these dimensions."""
        term = self.a.make("old", dims, element_of(value), len(self._olds))
        self._olds[term] = value
        return term

    def _mapped(self, read: Term, dims: Sequence[Term]) -> generic.Input:
        """The slice that a read touches, and the map into it."""
        ix, (source, indices) = self.b.index, self.plan.mapped[read]
        value, window, access = self.tensor(source), [], []
        if isinstance(source, Padded):
            indices = [self.a.minus(x, y.low) for x, y in zip(indices, source.axes, strict=True)]
        for dim in self._leading(read.args[0]):
            window.append(tensor.Range(0, self.extent(dim)))
            access.append(affine.dim(dims.index(dim)))
        for index in indices:
            start = self.start(index)
            moving = [(d, n) for d, n in form(index)[0].items() if d.op == "dim"]
            if not moving:
                window.append(tensor.Range(start))
            elif len(moving) == 1:
                window.append(tensor.Range(start, self.extent(moving[0][0]), moving[0][1]))
                access.append(affine.dim(dims.index(moving[0][0])))
            else:
                reach = [(n, ix.mul(ix.sub(self.extent(d), 1), abs(n))) for d, n in moving]
                below = ix.sum(size for n, size in reach if n < 0)
                if not isinstance(below, int):
                    raise Refusal("it slides backwards over a run-time number of elements")
                self.a.needs_points = True
                window.append(
                    tensor.Range(ix.sub(start, below), ix.sum([*(x for _, x in reach), 1]))
                )
                terms = ((n, affine.dim(dims.index(d))) for d, n in moving)
                access.append(affine.combine(terms, below))
        return layout.read(self.b, value, tuple(window)), tuple(access)

    def reduction(self, axes: Sequence[Term], term: Term, init: ir.Value | None = None) -> ir.Value:
        b, (mask, value, *second_form) = self.b, term.args

        def form_with(each: Term) -> Callable[[], list[ir.Value]]:
            if each is self.a.neutral(term.data, term.type) and second_form:
                return lambda: [
                    init or generic.fill(b, self.scalar(each), [*map(self.extent, axes)])
                ]
            parts = self._work([*axes, *term.bound], each, None)
            work = generic.Generic(*parts, term.data, len(term.bound), init)
            return lambda: [_as_loop_sum(generic.emit(b, work))]

        masked = form_with(self.a.select(mask, value, self.a.neutral(term.data, term.type)))
        if not second_form:
            return masked()[0]
        (found,) = control.branch(b, self.scalar(second_form[0]), form_with(second_form[1]), masked)
        b.extents[found] = [self.extent(d) for d in axes]
        return found

    def values(self, axes: Sequence[Term], term: Term) -> ir.Value:
        """The values of a term at the points of some dimensions."""
        return generic.emit(self.b, generic.Generic(*self._work(axes, term, None)))

    def _work(
        self, dims: Sequence[Term], root: Term, own: Term | None
    ) -> tuple[list[Index], list[generic.Input], generic.Body]:
        """The extents, inputs and body for a term. `own` is computed, though it is stored."""
        b, plan = self.b, self.plan

        def is_input(term: Term) -> bool:
            is_stored = term in plan.stored and term is not own
            return is_stored or not term.dims or term in plan.mapped or term in self._olds

        code = under([root], lambda x: not is_input(x))
        inputs: dict[Term, generic.Input] = {}
        gathers: dict[Term, tuple[ir.Value, list[Term], list[ir.Value | None]]] = {}
        sources = {x.args[0] for x in code if x.op == "read"}
        for term in code:
            if term in sources or term.op == "const":
                continue
            if term in self._olds:
                inputs[term] = self._olds[term], affine.access(map(dims.index, term.args))
            elif not term.dims:
                inputs[term] = self.scalar(term), ()
            elif term in plan.stored and term is not own:
                inputs[term] = self.tensor(term), affine.access(map(dims.index, plan.axes(term)))
            elif term in plan.mapped:
                inputs[term] = self._mapped(term, dims)
            elif term.op == "read":
                source = term.args[0]
                gathers[term] = self.tensor(source), self._leading(source), self._limits(term)

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            values = dict(zip(inputs, elements, strict=True))
            for term in code:
                if term in values or term in sources:
                    continue
                if term.op == "const":
                    values[term] = self.scalar(term)
                elif term.op == "dim":
                    place = b.index.add(at(dims.index(term)), self.origin(term))
                    values[term] = b.convert(b.index.value(place), I64)
                elif term in gathers:
                    value, free, limits = gathers[term]
                    pairs = zip(term.args[1:], limits, strict=True)
                    point = [self._clamped(values[x], last) for x, last in pairs]
                    values[term] = tensor.extract(
                        b, value, [*(at(dims.index(d)) for d in free), *point]
                    )
                else:
                    values[term] = scalars.compute(b, term, [values[x] for x in term.args])
            return values[root]

        return [self.extent(d) for d in dims], list(inputs.values()), body
