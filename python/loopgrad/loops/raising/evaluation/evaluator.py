"""Running the ops of a nest once, on terms and arrays."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from mlir import ir

from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.loops.dependence import roles
from loopgrad.loops.dependence.partials import Role
from loopgrad.loops.raising.alarms import Check
from loopgrad.loops.raising.evaluation import counters
from loopgrad.loops.raising.evaluation.closing import (
    Carried,
    Closing,
    Value,
)
from loopgrad.loops.raising.evaluation.domains import domain
from loopgrad.loops.raising.evaluation.outside import Outside, type_of
from loopgrad.loops.raising.evaluation.recurrences import as_update
from loopgrad.loops.raising.symbolic import arrays
from loopgrad.loops.raising.symbolic.algebra import FLOAT_PREDICATES, INTEGER_PREDICATES, Algebra
from loopgrad.loops.raising.symbolic.arrays import Array, Indices, Write
from loopgrad.loops.raising.symbolic.bounds import is_affine, points
from loopgrad.loops.raising.symbolic.terms import Refusal, Term, conjuncts

_TINY = 8
"""An inner loop of no more iterations is unrolled, if it cannot be a dimension."""
_COUNTED = 2**56
"""How far a carried Python integer may move, for its checks for overflow to be dropped."""
# For an op whose derivative can be infinite or NaN, the operands that make it so.
_SINGULAR = {"arith.divf": (1,), "math.sqrt": (0,), "math.rsqrt": (0,)}


class Evaluator:
    """`is_derived` says whether the code will be differentiated."""

    def __init__(self, b: Builder, a: Algebra, is_derived: bool) -> None:
        self._b, self._a, self._is_derived = b, a, is_derived
        self._outside = Outside(b, a)
        self._values: dict[ir.Value, Value] = {}
        self._dims: list[Term] = []
        self.checks: list[Check] = []
        self.outermost: Term | None = None
        """The dimension of the nest's first loop."""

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
        if name == "scf.for":
            return self._inner_loop(op)
        if name == "scf.if":
            return self._branch(op)
        rules = {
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

    # Tensors.

    def _dims_for(self, extents: Sequence[Term]) -> list[Term]:
        a = self._a
        if not all(n.is_invariant and n.number != 0 for n in extents):
            raise Refusal("an array's length changes from one iteration to the next")
        return [a.const(0) if n.number == 1 else a.new_dim(n) for n in extents]

    def _empty(self, op: ir.Operation) -> Array:
        extents, type_ = map(self._term, tensor.extents(self._b, op.result)), type_of(op.result)
        return Array(tuple(extents), type_, lambda _: self._a.const(0, type_))

    def _dim(self, op: ir.Operation) -> Term:
        axis = self._term(op.operands[1]).number
        if axis is None:
            raise Refusal("it chooses an axis at run time")
        return self._array(op.operands[0]).extents[axis]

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

    def _written(self, target: Array, dims: Sequence[Term], indices: Indices, value: Term) -> Array:
        a = self._a
        kind, value = as_update(a, value, target.element(a, indices)) or (None, value)
        own = tuple(d for d in dims if d.op == "dim")
        return target.written(a, Write(own, tuple(indices), a.true, value, kind))

    def _insert(self, op: ir.Operation) -> Array:
        value, target, *indices = walk.operands(op)
        place = [self._term(x) for x in indices]
        return self._written(self._array(target), [], place, self._term(value))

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
        dims = self._dims_for(extents)
        return self._written(target, dims, place(dims), part.element(self._a, dims))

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

    def _generic(self, op: ir.Operation) -> Array:
        a, parsed = self._a, generic.parse(self._b, op)
        work = parsed.generic
        extents = [self._term(n) for n in work.extents]
        dims = self._dims_for(extents)

        def place(expr: affine.Expr) -> Term:
            return a.linear(*((n, dims[d]) for d, n in expr.terms), offset=expr.offset)

        for argument, (value, access) in zip(parsed.arguments, work.inputs, strict=True):
            found = self._get(value)
            is_array = isinstance(found, Array)
            self._values[argument] = found.element(a, [*map(place, access)]) if is_array else found
        for inner in parsed.code:
            if inner.name == "linalg.index":
                self._values[inner.result] = dims[inner.attributes["dim"].value]
            else:
                (self._values[inner.result],) = self._results(inner)
        term, kept = self._term(parsed.term), dims[: work.rank]
        if work.kind:
            reduced = [d for d in dims[work.rank :] if d.op == "dim"]
            self._require_cheap_if_masked(points(reduced))
            total = a.reduce(work.kind, reduced, a.true, term)
            start = self._array(work.init).element(a, kept)
            is_neutral = start is a.neutral(work.kind, total.type)
            term = total if is_neutral else a.combine(work.kind, start, total)
        return arrays.of_term(a, kept, extents[: work.rank], term)

    # Control flow.

    def _require_cheap_if_masked(self, count: int) -> None:
        """Masked work is always done. So a long loop stays under a condition that may be rare."""

        def is_common(fact: Term) -> bool:
            is_simple = fact.op == "nonneg" or (fact.op == "not" and fact.args[0].op == "zero")
            return is_simple and bool(fact.dims) and not fact.is_data

        if count > 4 * _TINY and not all(map(is_common, self._a.facts)):
            raise Refusal("a branch holds a loop, which may seldom run")

    def _branch(self, op: ir.Operation) -> list[Value]:
        a, condition, blocks = self._a, self._term(op.operands[0]), walk.blocks(op)
        condition = a.select(condition, a.true, a.false)
        if condition.op == "const":
            return self._run(blocks[not condition.data], []) if blocks[not condition.data :] else []
        masks, sides = (condition, a.negation(condition)), []
        for block, mask in zip(blocks, masks, strict=False):
            with a.given(mask):
                sides.append(self._run(block, []))
        return [self._merged(masks, *pair) for pair in zip(*sides, strict=True)]

    def _merged(self, masks: tuple[Term, Term], one: Value, other: Value) -> Value:
        a = self._a
        if isinstance(one, Term) and isinstance(other, Term):
            return a.select(masks[0], one, other)
        assert isinstance(one, Array) and isinstance(other, Array)
        if one.formula is not other.formula:
            if one.extents != other.extents:
                raise Refusal("an array's length depends on a branch")
            return Array(
                one.extents,
                one.type,
                lambda at: a.select(masks[0], one.element(a, at), other.element(a, at)),
            )
        pairs = zip(one.writes, other.writes, strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0] is pair[1], pairs)))
        array = one.after(one.writes[:shared])
        for side, mask in zip((one, other), masks, strict=True):
            for write in side.writes[shared:]:
                array = array.written(a, replace(write, mask=a.both(mask, write.mask)))
        return array

    def _inner_loop(self, op: ir.Operation) -> list[Value]:
        a, inits = self._a, [self._get(x) for x in walk.operands(op)[3:]]
        lower, upper, step = map(self._term, walk.operands(op)[:3])
        trips = a.minus(upper, lower).number if step.number == 1 else None
        if trips is None or trips > 1:
            count = len(self.checks)
            try:
                return self._loop(op, inits)
            except Refusal:
                if trips is None or trips > _TINY:
                    raise
                del self.checks[count:]
        for number in range(trips):
            inits = self._run(walk.body(op), [a.shifted(lower, number), *inits])
        return inits

    def nest(self, op: ir.Operation) -> list[Value]:
        """The results of the outermost loop."""
        pairs = zip(walk.operands(op)[3:], walk.arguments(walk.body(op))[1:], strict=True)
        inits = [
            self._outside.initial(number, value, is_bounded=counters.is_summed(argument))
            for number, (value, argument) in enumerate(pairs)
        ]
        return self._loop(op, inits)

    def _loop(self, op: ir.Operation, inits: Sequence[Value]) -> list[Value]:
        a, block, first_check = self._a, walk.body(op), len(self.checks)
        box = domain(a, op, self._term)
        self._require_cheap_if_masked(points([box.dim]))
        self.outermost = self.outermost or box.dim

        given, results = list(inits), list(inits)
        steps = counters.steps(a, op, box, self._term)
        carried: dict[int, Carried] = {}
        for number, init in enumerate(inits):
            if number in steps:
                start = init if self._dims else self._term(op.operands[3 + number])
                assert isinstance(start, Term)
                given[number] = a.plus(start, counters.total(a, box, steps[number], box.position))
                results[number] = a.plus(start, counters.total(a, box, steps[number], box.count))
                continue
            hole = a.fresh("hole", init.type)
            given[number] = (
                arrays.of_tensor(a, hole, init.extents) if isinstance(init, Array) else hole
            )
            carried[number] = Carried(hole, init, given[number], given[number])
            if counters.is_summed(block.arguments[1 + number]) and isinstance(init, Term):
                if a.is_exact(init):
                    a.ranges[hole] = a.span(init)[0] - _COUNTED, a.span(init)[1] + _COUNTED

        self._dims.append(box.dim)
        try:
            with a.given(box.mask):
                ends = self._run(block, [box.index, *given])
        finally:
            self._dims.pop()
        for number, each in carried.items():
            each.after = ends[number]

        analysis = functools.cache(lambda: roles.analyze(op, whole=True))

        def is_disjoint(each: Carried) -> bool:
            number = next(k for k, x in carried.items() if x is each)
            return analysis().roles[number] == Role("disjoint")

        checks = self.checks[first_check:]
        closing = Closing(a, box, list(carried.values()), is_disjoint)
        closed = closing.results([x for check in checks for x in check[1:]], self._is_derived)
        self.checks[first_check:] = [
            Check(x.dims, closing.closed(x.mask), closing.closed(x.condition)) for x in checks
        ]
        for (number, each), result in zip(carried.items(), closed, strict=True):
            results[number] = result
            if isinstance(result, Term) and each.hole in a.ranges:
                (low, high), (least, most) = a.span(result), a.ranges[each.hole]
                if low < least or high > most:
                    raise Refusal("a Python integer may overflow")
        return results
