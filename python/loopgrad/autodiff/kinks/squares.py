"""Differentiating the square of an absolute value or of a root as the smooth function it is.

Each value `r` on the way from a root to its square gets two *cofactors*: smooth values whose
product is `r * r`. Those of `abs(x)` are `x` and `x`, and those of `sqrt(q)` are `q` and 1. They
are scaled, selected, stored and carried through loops along with `r`, much as a tangent is. Two
are kept, not their product, because that could overflow where `r` is scaled down later.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace

from mlir import ir

from loopgrad.autodiff.activity import Flow
from loopgrad.autodiff.kinks import elements, roots
from loopgrad.autodiff.kinks.elements import Element
from loopgrad.autodiff.kinks.roots import Factor, Roots
from loopgrad.ir import control, functions, generic, tensor, traits, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder, finish_function
from loopgrad.ir.index import Index
from loopgrad.ir.types import shape_of
from loopgrad.transforms.simplify import simplify

_Versions = Sequence[ir.Value]
"""A value, then its two cofactors."""
_Reader = Callable[[Element], _Versions]

_CHECKPOINT = "diff.checkpoint"
_COSINE_TERMS = 8  # They give the derivatives up to order 17.


def _with_value(b: Builder, smooth: ir.Value, original: ir.Value) -> ir.Value:
    """`smooth`, moved by a rounding error so that the program still computes the same bits."""
    is_finite = b.compare("lt", b.value("math.absf", [smooth]), math.inf)
    error = b.select(is_finite, b.arith("subf", original, smooth), 0)
    return b.arith("addf", smooth, b.value("diff.stop_gradient", [error]))


def _product(b: Builder, product: Factor, read: _Reader) -> ir.Value:
    """The same product, with the two cofactors in place of each pair of equal factors."""
    counts, seen = Counter(roots.leaves(product, divisors=False)), Counter[Element]()

    def emit(factor: Factor, *, is_divisor: bool = False) -> ir.Value:
        if not isinstance(factor, Element):
            scaled = roots.SCALING[factor.op.name]
            parts = [emit(x, is_divisor=k not in scaled) for k, x in enumerate(factor.parts)]
            return b.value(factor.op.name, parts, factor.op.result.type)
        if is_divisor or seen[factor] == counts[factor] // 2 * 2:
            return read(factor)[0]
        seen[factor] += 1
        return read(factor)[2 - seen[factor] % 2]

    return emit(product)


def _power(b: Builder, base: _Versions, exponent: ir.Value) -> ir.Value:
    square, known = b.arith("mulf", *base[1:]), b.known(exponent)
    if known is not None:
        return square if known == 2 else b.value("math.powf", [square, b.like(known / 2, square)])
    half = b.arith("mulf", exponent, 0.5)
    is_even = b.both(b.compare("eq", half, b.value("math.floor", [half])), b.compare("gt", half, 0))
    chosen = [b.select(is_even, square, base[0]), b.select(is_even, half, exponent)]
    return b.value("math.powf", chosen)


def _cosine(b: Builder, name: str, angle: _Versions, original: ir.Value) -> ir.Value:
    """At zero, `cos` or `cosh` is its power series in the square of the angle."""
    is_zero = b.compare("eq", angle[0], 0)
    square = b.select(is_zero, b.arith("mulf", *angle[1:]), 0)
    total, sign = b.like(1, square), -1 if name == "math.cos" else 1
    for k in range(_COSINE_TERMS, 0, -1):
        scaled = b.arith("mulf", square, sign / (2 * k * (2 * k - 1)))
        total = b.arith("addf", b.arith("mulf", scaled, total), 1)
    return b.select(is_zero, total, original)


def _shifted(b: Builder, which: int, value: ir.Value, root: _Versions, shift: ir.Value) -> ir.Value:
    """A cofactor of `root - shift`. Where both are 0, its square is that of each, added.

    The mixed term is left out, since it is a true kink whose derivatives count as 0.
    """
    is_zero = b.both(b.compare("eq", root[0], 0), b.compare("eq", shift, 0))
    if which == 2:
        return b.select(is_zero, 1, value)
    square = b.arith("addf", b.arith("mulf", *root[1:]), b.arith("mulf", shift, shift))
    return b.select(is_zero, square, value)


def _leading_part(b: Builder, value: ir.Value, point: Access, extents: Sequence[Index]) -> ir.Value:
    """Cut each axis that one dimension indexes to that dimension's extent, as a generic needs.

    An element that was followed back through `x[:n]` is in a longer tensor.
    """
    if not point:
        return value
    axes = zip(point, tensor.extents(b, value), strict=True)
    sizes = [own if index.plain is None else extents[index.plain] for index, own in axes]
    return tensor.extract_slice(b, value, tensor.whole(sizes))


class _Rewriter:
    def __init__(self, b: Builder, found: Roots) -> None:
        self.b, self.roots = b, found
        self.cofactors: dict[ir.Value, Sequence[ir.Value]] = {}
        self.replaced: list[tuple[ir.Operation, list[ir.Value]]] = []
        self._renamed: dict[ir.Value, ir.Value] = {}

    def versions(self, value: ir.Value) -> _Versions:
        value = self._renamed.get(value, value)
        return [value, *self.cofactors.get(value, (value, value))]

    # Scalar code. `given` has the versions of an op's operands.

    def _squared(
        self, op: ir.Operation, original: ir.Value, given: Sequence[_Versions], read: _Reader
    ) -> ir.Value:
        b, factor = self.b, self.roots.squares[op.result]
        if (exponent := self.roots.exponents.get(op.result)) is not None:
            q = read(next(roots.leaves(factor, divisors=False)))[0]
            smooth = q if exponent == 1 else b.value("math.powf", [q, b.like(exponent, q)])
            return _with_value(b, smooth, original)
        if op.name in roots.EVEN:
            return _cosine(b, op.name, given[0], original)
        if op.name == "math.powf":
            return _with_value(b, _power(b, given[0], given[1][0]), original)
        smooth = _product(b, factor, read)
        is_exact = self.roots.rounded.isdisjoint(
            x.value for x in roots.leaves(factor, divisors=False)
        )
        return smooth if is_exact else _with_value(b, smooth, original)

    def _copy(self, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value:
        made = self.b.clone(op, {})
        for number, value in enumerate(operands):
            made.operands[number] = value
        return made.result

    def _cofactor(
        self,
        op: ir.Operation,
        which: int,
        value: ir.Value,
        given: Sequence[_Versions],
        read: _Reader,
    ) -> ir.Value:
        b, own = self.b, [each[which] for each in given]
        if op.result in self.roots.radicands:
            q = read(self.roots.radicands[op.result])[0]
            return q if which == 1 else b.select(b.compare("lt", q, 0), math.nan, b.like(1, q))
        if (number := self.roots.shifts.get(op.result)) is not None:
            return _shifted(b, which, value, given[number], given[1 - number][0])
        if op.name in roots.SIGNING:
            return own[0]
        if op.name in traits.EXTREMA and (number := self.roots.unclamped(op)) is not None:
            return own[number]
        if op.name in traits.EXTREMA:  # A tie is a true kink, and stays one.
            first, second = (b.compare("eq", each[0], value) for each in given)
            return b.select(b.arith("xori", first, second), b.select(first, *own), value)
        if op.name == "arith.divf":
            own[1] = given[1][0]
        return self._copy(op, own)

    def _scalar(self, op: ir.Operation, given: Sequence[_Versions], read: _Reader) -> _Versions:
        """The versions of the result of a scalar op, or of one that only moves elements."""
        value = op.result
        if value in self.roots.squares or elements.generic_of(value) is not None:
            value = self._copy(op, [each[0] for each in given])
        if op.result in self.roots.squares:
            value = self._squared(op, value, given, read)
        if op.result not in self.roots.needed:
            return [value] * 3
        return [value, *(self._cofactor(op, which, value, given, read) for which in (1, 2))]

    # Generics and control flow.

    def _generic(self, op: ir.Operation) -> _Versions:
        b, parsed = self.b, generic.parse(self.b, op)
        work = parsed.generic
        wanted = [Element(*source) for source in work.inputs]
        for inner in parsed.code:
            if inner.result in self.roots.squares:
                wanted += roots.leaves(self.roots.squares[inner.result], divisors=True)
            if inner.result in self.roots.radicands:
                wanted.append(self.roots.radicands[inner.result])
        outer = [x for x in dict.fromkeys(wanted) if elements.generic_of(x.value) is None]
        inputs = [
            (_leading_part(b, each, x.point, work.extents), x.point)
            for x in outer
            for each in self.versions(x.value)
        ]

        def body(which: int, given: list[ir.Value], at: generic.Position) -> ir.Value:
            loaded = {x: given[3 * k : 3 * k + 3] for k, x in enumerate(outer)}
            local: dict[ir.Value, _Versions] = {
                argument: loaded[Element(*source)]
                for argument, source in zip(parsed.arguments, work.inputs, strict=True)
            }

            def of(value: ir.Value) -> _Versions:
                return local.get(value) or self.versions(value)

            for inner in parsed.code:
                if inner.name == "linalg.index":
                    local[inner.result] = [b.index.value(at(inner.attributes["dim"].value))] * 3
                else:
                    operands = list(map(of, walk.operands(inner)))
                    local[inner.result] = self._scalar(
                        inner, operands, lambda x: loaded.get(x) or local[x.value]
                    )
            return of(parsed.term)[which]

        def emit(which: int) -> ir.Value:
            made = replace(work, inputs=inputs, body=lambda xs, at: body(which, xs, at))
            return tensor.cast(b, generic.emit(b, made), shape_of(op.result))

        value = emit(0) if self._has_square(op) else op.result
        return [value, emit(1), emit(2)] if op.result in self.roots.needed else [value] * 3

    def _structured(self, op: ir.Operation) -> None:
        b, blocks, old = self.b, walk.blocks(op), walk.results(op)
        carries = [x for x in control.carries(op) if not self.roots.needed.isdisjoint(x.targets)]
        targets = [target for carry in carries for target in carry.targets]
        for x in targets:
            if isinstance(x, ir.BlockArgument):
                self.cofactors[x] = [x.owner.add_argument(x.type, op.location) for _ in range(2)]
        for block in blocks:
            self.run(walk.ops(block))
        if not carries:
            return

        def passed_by(source: ir.Operation) -> list[ir.Value]:
            numbers = (k for carry in carries for each, k in carry.sources if each == source)
            return [x for k in numbers for x in self.versions(source.operands[k])[1:]]

        yields = [passed_by(walk.terminator(block)) for block in blocks]
        new, extra = control.extend(b, op, passed_by(op), yields)
        self._renamed.update(zip(old, walk.results(new), strict=False))
        leaving = [self._renamed[x] for x in targets if x in self._renamed]
        self.cofactors.update({x: extra[2 * k : 2 * k + 2] for k, x in enumerate(leaving)})

    def _checkpoint(self, op: ir.Operation) -> None:
        """Have it return the cofactors of its roots too."""
        b, old = self.b, walk.results(op)
        numbers = [k for k, x in enumerate(old) if x in self.roots.needed]
        callee = _opened(op)
        _rewrite(callee, _moving(callee), numbers)
        with b.before(op):
            attributes = {name: op.attributes[name] for name in op.attributes}
            attributes["callee"] = functions.symbol(callee)
            types = functions.result_types(callee)
            new = walk.results(b.op(op.name, walk.operands(op), types, attributes))
        extra = new[len(old) :]
        self.cofactors.update({old[n]: extra[2 * k : 2 * k + 2] for k, n in enumerate(numbers)})
        self.replaced.append((op, new[: len(old)]))

    def _has_square(self, op: ir.Operation) -> bool:
        code = walk.ops(walk.body(op)) if op.name == "linalg.generic" else [op]
        return any(x in self.roots.squares for each in code for x in walk.results(each))

    def run(self, code: Sequence[ir.Operation]) -> None:
        for op in code:
            if op.name in control.STRUCTURED:
                self._structured(op)
            elif op.name == _CHECKPOINT and not self.roots.needed.isdisjoint(walk.results(op)):
                self._checkpoint(op)
            elif self._has_square(op) or not self.roots.needed.isdisjoint(walk.results(op)):
                with self.b.at(ir.InsertionPoint.after(op)):
                    self.b.location = op.location
                    if op.name == "linalg.generic":
                        value, *cofactors = self._generic(op)
                    else:
                        given = list(map(self.versions, walk.operands(op)))
                        value, *cofactors = self._scalar(
                            op, given, lambda x: self.versions(x.value)
                        )
                if op.result in self.roots.needed:
                    self.cofactors[op.result] = cofactors
                if value != op.result:
                    self.replaced.append((op, [value]))


def may_have_roots(entry: ir.Block) -> bool:
    return bool(walk.find(entry, *roots.SIGNING, "math.sqrt", "math.powf", _CHECKPOINT))


def _opened(checkpoint: ir.Operation) -> ir.Operation:
    """A simplified copy of its callee."""
    callee, types = functions.callee(checkpoint), walk.types(walk.operands(checkpoint))
    copy = functions.define(
        checkpoint, "roots", types, lambda b, xs: functions.inline(b, callee, xs)
    )
    simplify(copy)
    return copy


def _moving(function: ir.Operation) -> set[ir.Value]:
    entry = walk.body(function)
    return Flow(entry).after(walk.arguments(entry))


def _received(entry: ir.Block, active: Set[ir.Value]) -> Iterator[ir.Value]:
    """The results of checkpoints that are roots."""
    for op in walk.find(entry, _CHECKPOINT):
        results = walk.results(op)
        if not active.isdisjoint(results) and may_have_roots(walk.body(functions.callee(op))):
            callee = _opened(op)
            block, moving = walk.body(callee), _moving(callee)
            rooted = Roots(block, moving, list(_received(block, moving))).rooted
            flags = [x in rooted for x in walk.operands(walk.terminator(block))]
            callee.erase()
            yield from (x for x in itertools.compress(results, flags) if x in active)


def _rewrite(function: ir.Operation, active: Set[ir.Value], returned: Sequence[int]) -> bool:
    """The function also returns the cofactors of the results with the numbers `returned`."""
    entry = walk.body(function)
    code, end = walk.ops(entry), walk.terminator(entry)
    found = Roots(
        entry, active, list(_received(entry, active)), [end.operands[k] for k in returned]
    )
    if not (found.squares or returned):
        return False
    with Builder(entry, function.location) as b:
        rewriter = _Rewriter(b, found)
        rewriter.run(code)
        if returned:
            cofactors = [x for k in returned for x in rewriter.versions(end.operands[k])[1:]]
            results = [*walk.operands(end), *cofactors]
            end.erase()
            with b.at(entry):
                finish_function(b, function, results)
        for op, values in rewriter.replaced:
            b.replace(op, values)
    return True


def smooth_squares(function: ir.Operation, active: Set[ir.Value]) -> bool:
    """Rewrite the active squares of a function, and say whether it has any."""
    return _rewrite(function, active, [])
