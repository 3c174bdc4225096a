"""Running scalar and tensor ops once, on terms and arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.ir import generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.loops.raising.alarms import Check
from loopgrad.loops.raising.evaluation import domains
from loopgrad.loops.raising.evaluation.closing import (
    Value,
)
from loopgrad.loops.raising.evaluation.outside import Outside, type_of
from loopgrad.loops.raising.evaluation.recurrences import as_update
from loopgrad.loops.raising.symbolic import arrays
from loopgrad.loops.raising.symbolic.algebra import FLOAT_PREDICATES, INTEGER_PREDICATES, Algebra
from loopgrad.loops.raising.symbolic.arrays import Array, Indices, Write
from loopgrad.loops.raising.symbolic.bounds import is_affine, points
from loopgrad.loops.raising.symbolic.terms import Refusal, Term, conjuncts

TINY = 8
"""A loop or a reduction of no more points is little more than straight-line code."""
# For an op whose derivative can be infinite or NaN, the operands that make it so.
_SINGULAR = {"arith.divf": (1,), "math.sqrt": (0,), "math.rsqrt": (0,)}


class StraightLine:
    """`is_derived` says whether the code will be differentiated."""

    def __init__(self, b: Builder, a: Algebra, is_derived: bool) -> None:
        self._b, self._a, self._is_derived = b, a, is_derived
        self._outside = Outside(b, a)
        self._values: dict[ir.Value, Value] = {}
        self._dims: list[Term] = []
        self.checks: list[Check] = []
        self.masked_calls = 0
        """How many costly ops run only under a condition on the data."""

    def _get(self, value: ir.Value) -> Value:
        if value in self._values:
            return self._values[value]
        op = walk.definer(value, "tensor.dim")  # Asking for extents adds these as it goes.
        if op is not None and op.operands[0] in self._values:
            return self._dim(op)
        return self._outside.array(value) if is_tensor(value) else self._outside.term(value)

    def _term(self, value: Index) -> Term:
        found = self._a.const(value) if isinstance(value, int) else self._get(value)
        assert isinstance(found, Term)
        return found

    def _array(self, value: ir.Value) -> Array:
        found = self._get(value)
        assert isinstance(found, Array)
        return found

    # Ops.

    def _run(self, block: ir.Block, arguments: Sequence[Value]) -> list[Value]:
        """What a block yields."""
        self._values.update(zip(walk.arguments(block), arguments, strict=True))
        *code, end = walk.ops(block)
        for op in code:
            self._values.update(zip(walk.results(op), self._results(op), strict=True))
        return [self._get(value) for value in walk.operands(end)]

    def _results(self, op: ir.Operation) -> Sequence[Value]:
        name = op.name
        if name == "arith.constant" and is_tensor(op.result):
            raise Refusal("it makes a constant array")
        if name == "arith.constant":
            return [self._outside.term(op.result)]
        if traits.is_arithmetic(name) or name == "diff.stop_gradient":
            return [self._stopped(op) if is_tensor(op.result) else self._scalar(op)]
        if name in traits.CHECKS:
            self._check(self._term(op.operands[0]))
            return []
        rules: dict[str, Callable[[ir.Operation], Value]] = {
            "linalg.generic": self._generic,
            "tensor.empty": self._empty,
            "tensor.dim": self._dim,
            "tensor.extract": self._extract,
            "tensor.insert": self._insert,
            "tensor.extract_slice": self._extract_slice,
            "tensor.insert_slice": self._insert_slice,
            **dict.fromkeys(tensor.RESHAPES, self._reshape),
        }
        if name not in rules:
            raise Refusal(f"it holds the op {name}")
        return [rules[name](op)]

    def _scalar(self, op: ir.Operation) -> Term:
        a, name = self._a, op.name
        if len(op.results) != 1:
            raise Refusal(f"it holds the op {name}")
        args, predicate = [self._term(x) for x in walk.operands(op)], None
        if name in ("arith.cmpi", "arith.cmpf"):
            names = INTEGER_PREDICATES if name == "arith.cmpi" else FLOAT_PREDICATES
            predicate = names[op.attributes["predicate"].value]
        self.masked_calls += traits.is_costly(name) and any(x.is_data for x in a.facts)
        if self._is_derived and a.facts and element_of(op.result).is_float:
            for number in _SINGULAR.get(name, range(len(args)) if traits.is_costly(name) else ()):
                args[number] = self._guarded(
                    args[number], frozenset().union(*(x.dims for x in args))
                )
        return a.operation(name, args, type_of(op.result), predicate)

    def _guarded(self, term: Term, dims: frozenset[Term]) -> Term:
        """An operand that is harmless where its op is masked, and passes no cotangent there.

        Careful derivatives would remove the NaN too, but at the price of a second compile.
        """
        a = self._a
        mask = a.all(x for x in a.facts if x.dims <= dims and not x.holes)
        if mask is a.true or not term.dims or not term.type.is_float:
            return term
        return a.make("arith.select", [mask, term, a.const(0.5, term.type)], term.type)

    def _stopped(self, op: ir.Operation) -> Array:
        if op.name != "diff.stop_gradient":
            raise Refusal("it selects between whole arrays")
        a, source = self._a, self._array(op.operands[0])

        def formula(indices: Indices) -> Term:
            return a.operation(op.name, [source.element(a, indices)], source.type)

        return Array(source.extents, source.type, formula)

    def _check(self, condition: Term) -> None:
        a = self._a
        left = [x for x in conjuncts(condition) if x.op != "nonneg" or not a.assume(x.args[0])]
        if left:
            self.checks.append(Check(tuple(self._dims), a.all(a.facts), a.all(left)))

    def _require_cheap_if_masked(self, count: int) -> None:
        """Masked work is always done. So a long loop stays under a condition that may be rare."""

        def is_common(fact: Term) -> bool:
            is_simple = fact.op == "nonneg" or (fact.op == "not" and fact.args[0].op == "zero")
            return is_simple and bool(fact.dims) and not fact.is_data

        if count > 4 * TINY and not all(map(is_common, self._a.facts)):
            raise Refusal("a branch holds a loop, which may seldom run")

    # Tensors.

    def _dims_for(self, extents: Sequence[Term]) -> tuple[list[Term], list[Term]]:
        """The index along each axis of an array, and its mask, for a length that varies."""
        a = self._a
        boxes = [domains.of_axis(a, n) for n in extents]
        return [dim for dim, _ in boxes], [mask for _, mask in boxes]

    def _empty(self, op: ir.Operation) -> Array:
        extents, type_ = map(self._term, tensor.extents(self._b, op.result)), type_of(op.result)
        return Array(tuple(extents), type_, lambda _: self._a.const(0, type_))

    def _dim(self, op: ir.Operation) -> Term:
        axis = self._term(op.operands[1]).number
        if axis is None:
            raise Refusal("it chooses an axis at run time")
        return self._array(op.operands[0]).extents[int(axis)]

    def _extract(self, op: ir.Operation) -> Term:
        source, *indices = walk.operands(op)
        array, place = self._array(source), [self._term(x) for x in indices]
        self._assume_inside(array, place, place)
        return array.element(self._a, place)

    def _assume_inside(self, array: Array, firsts: Indices, lasts: Indices) -> None:
        """An access is in bounds where it runs, even if the proof of that is not in the IR."""
        a = self._a
        for first, last, size in zip(firsts, lasts, array.extents, strict=True):
            if is_affine(first) and is_affine(last) and size.is_invariant:
                a.assume(first)
                a.assume(a.minus(size, last, -1))

    def _written(
        self, target: Array, dims: Sequence[Term], mask: Term, indices: Indices, value: Term
    ) -> Array:
        a = self._a
        kind, value = as_update(a, value, target.element(a, indices)) or (None, value)
        own = tuple(d for d in dims if d.op == "dim")
        return target.written(a, Write(own, tuple(indices), mask, value, kind))

    def _insert(self, op: ir.Operation) -> Array:
        value, target, *indices = walk.operands(op)
        place = [self._term(x) for x in indices]
        return self._written(self._array(target), [], self._a.true, place, self._term(value))

    def _within(self, window: tensor.Window) -> tuple[list[Term], Callable[[Indices], list[Term]]]:
        """A window's extents, and a function from indices in it to those in its tensor."""
        a = self._a
        parts = [(self._term(x.start), x.size is not None, self._term(x.step)) for x in window]

        def place(indices: Indices) -> list[Term]:
            given = iter(indices)
            return [a.plus(x, a.times(next(given), n)) if kept else x for x, kept, n in parts]

        return [self._term(n) for n in tensor.window_extents(window)], place

    def _extract_slice(self, op: ir.Operation) -> Array:
        source, (extents, place) = self._array(op.operands[0]), self._within(tensor.window_of(op))
        ends = [self._a.const(0)] * len(extents), [self._a.shifted(n, -1) for n in extents]
        self._assume_inside(source, *map(place, ends))
        return Array(tuple(extents), source.type, lambda at: source.element(self._a, place(at)))

    def _insert_slice(self, op: ir.Operation) -> Array:
        part, target = map(self._array, walk.operands(op)[:2])
        extents, place = self._within(tensor.window_of(op))
        dims, masks = self._dims_for(extents)
        with self._a.given(mask := self._a.all(masks)):
            return self._written(target, dims, mask, place(dims), part.element(self._a, dims))

    def _reshape(self, op: ir.Operation) -> Array:
        a, source = self._a, self._array(op.operands[0])
        if op.name == "tensor.cast":
            shape = zip(shape_of(op.result), source.extents, strict=True)
            return replace(source, extents=tuple(x if n is None else a.const(n) for n, x in shape))
        old, new = shape_of(op.operands[0]), shape_of(op.result)
        if None in old or None in new:
            raise Refusal("it reshapes an array whose size is known only at run time")

        def strides(shape: Sequence[int | None]) -> list[int]:
            return [math.prod(n or 0 for n in shape[axis + 1 :]) for axis in range(len(shape))]

        def formula(indices: Indices) -> Term:
            rest, place = a.linear(*zip(strides(new), indices, strict=True)), []
            for stride in strides(old):
                quotient, rest = a.divide(rest, max(stride, 1))
                place.append(quotient)
            return source.element(a, place)

        return Array(tuple(a.const(n or 0) for n in new), source.type, formula)

    def _body(self, parsed: generic.Parsed, dims: Sequence[Term]) -> Term:
        """What a generic computes at one point."""
        a = self._a
        for argument, (value, access) in zip(parsed.arguments, parsed.generic.inputs, strict=True):
            place = [a.linear(*((n, dims[d]) for d, n in x.terms), offset=x.offset) for x in access]
            found = self._get(value)
            self._values[argument] = found.element(a, place) if isinstance(found, Array) else found
        for op in parsed.code:
            if op.name == "linalg.index":
                self._values[op.result] = dims[op.attributes["dim"].value]
            else:
                (self._values[op.result],) = self._results(op)
        return self._term(parsed.term)

    def _generic(self, op: ir.Operation) -> Array:
        a, parsed = self._a, generic.parse(self._b, op)
        work = parsed.generic
        extents = [self._term(n) for n in work.extents]
        dims, masks = self._dims_for(extents)
        self._require_cheap_if_masked(points(d for d in dims if d.op == "dim"))
        with a.given(a.all(masks)):
            term, kept = self._body(parsed, dims), dims[: work.rank]
        if work.kind:
            reduced = [d for d in dims[work.rank :] if d.op == "dim"]
            total = a.reduce(work.kind, reduced, a.all(masks[work.rank :]), term)
            start = self._array(work.init).element(a, kept)
            is_neutral = start is a.neutral(work.kind, total.type)
            term = total if is_neutral else a.combine(work.kind, start, total)
        return arrays.of_term(a, kept, extents[: work.rank], term)
