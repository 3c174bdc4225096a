"""Tensors whose elements follow from their positions, as a triangular mask's do."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.ir import generic, tensor, traits, walk
from loopgrad.ir.builder import Builder, Number
from loopgrad.ir.index import Index, dynamic
from loopgrad.ir.types import element_of, is_tensor

_MOST_OPS = 96
_EQUALITIES = (0, 1)  # The predicates `eq` and `ne` of `arith.cmpi`.
_ON_INDICES = {"arith.addi": "add", "arith.subi": "sub", "arith.muli": "mul"}


def uniform_element(b: Builder, value: ir.Value) -> Number | None:
    """As `tensor.known_element`, but also for a literal, as ONNX gives its scalars."""
    op = walk.definer(value, "arith.constant") if is_tensor(value) else None
    if op is None:
        return tensor.known_element(b, value)
    data = op.attributes["value"]
    return data.get_splat_value().value if data.is_splat else None


class Formulas:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self._lengths: dict[ir.Value, float] = {}

    def __contains__(self, value: ir.Value) -> bool:
        return is_tensor(value) and self._length(value, _MOST_OPS) <= _MOST_OPS

    def _length(self, value: ir.Value, depth: int) -> float:
        """The ops that an element takes. It is infinite for a tensor that is no formula."""
        if not is_tensor(value):
            return 0
        if value not in self._lengths:
            op, length = walk.definer(value), math.inf
            if uniform_element(self._b, value) is not None:
                length = 0
            elif op is not None and depth and op.name == "tensor.extract_slice":
                length = 1 + self._length(op.operands[0], depth - 1)
            elif op is not None and depth and _is_cheap(op):
                length = len(walk.body(op).operations)
                for source in walk.operands(op)[:-1]:
                    length += self._length(source, depth - 1) if length <= _MOST_OPS else 0
            self._lengths[value] = length
        return self._lengths[value]

    def scalars(self, value: ir.Value) -> list[ir.Value]:
        """The numbers that a formula depends on."""
        op = walk.definer(value)
        if op is None or not is_tensor(value):
            return [value]
        sources = walk.operands(op)[: -1 if op.name == "linalg.generic" else None]
        own = dynamic(tensor.extents(self._b, value))
        return own + [x for source in sources for x in self.scalars(source)]

    def as_generic(self, value: ir.Value) -> generic.Generic:
        """A formula as one generic, which reads no tensor."""

        def body(_: list[ir.Value], at: generic.Position) -> ir.Value:
            point = [at(d) for d in range(len(extents))]
            return self._b.convert(self._element(value, point), element_of(value))

        extents = tensor.extents(self._b, value)
        return generic.Generic(extents, [], body)

    def _element(self, value: ir.Value, point: Sequence[Index]) -> ir.Value:
        """An i64 may come as an index. Unlike an i64, that does not shorten a kernel's vectors."""
        b, op = self._b, walk.definer(value)
        if op is None or not is_tensor(value):
            return value
        if (known := uniform_element(b, value)) is not None:
            return b.constant(known, element_of(value))
        if op.name == "tensor.extract_slice":
            places = iter(point)
            inner = [
                start if size is None else b.index.add(start, b.index.mul(next(places), step))
                for start, size, step in tensor.window_of(op)
            ]
            return self._element(op.operands[0], inner)
        parsed = generic.parse(b, op)
        found = {
            argument: self._element(source, [expr.evaluate(b, point) for expr in access])
            for argument, (source, access) in zip(
                parsed.arguments, parsed.generic.inputs, strict=True
            )
        }
        for inner in parsed.code:
            if inner.name == "linalg.index":
                found[inner.result] = b.index.value(point[inner.attributes["dim"].value])
            else:
                given = [found.get(x, x) for x in walk.operands(inner)]
                found[inner.result] = self._apply(inner, given)
        return found.get(parsed.term, parsed.term)

    def _apply(self, op: ir.Operation, given: list[ir.Value]) -> ir.Value:
        b, operands = self._b, walk.operands(op)
        if operands and element_of(operands[0]) in (I64, INDEX):
            if op.name == "arith.index_cast" and element_of(op.result) in (I64, INDEX):
                return given[0]
            if op.name in _ON_INDICES or op.name == "arith.cmpi":
                indices = [b.convert(x, INDEX) for x in given]
                if op.name == "arith.cmpi":
                    predicate = {"predicate": op.attributes["predicate"]}
                    return b.value(op.name, indices, op.result.type, predicate)
                return b.index.value(getattr(b.index, _ON_INDICES[op.name])(*indices, exact=False))
        pairs = zip(operands, given, strict=True)
        return b.clone(op, {old: b.convert(new, element_of(old)) for old, new in pairs}).result


def is_ordering(op: ir.Operation) -> bool:
    """Whether a generic compares integers by size. An equality hides no run of columns."""
    tests = walk.find(walk.body(op), "arith.cmpi")
    return any(test.attributes["predicate"].value not in _EQUALITIES for test in tests)


def has_ordering(formula: ir.Value) -> bool:
    op = walk.definer(formula)
    if op is None or not is_tensor(formula):
        return False
    is_generic = op.name == "linalg.generic"
    return (is_generic and is_ordering(op)) or any(map(has_ordering, walk.operands(op)))


def _is_cheap(op: ir.Operation) -> bool:
    if op.name != "linalg.generic" or generic.reduced_dimensions(op):
        return False
    return not any(traits.is_costly(x) or x == "tensor.extract" for x in traits.body_names(op))
