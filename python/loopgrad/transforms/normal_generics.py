"""Rewriting any linalg.generic on tensors into the normal form of `ir.generic`, or into loops."""

from __future__ import annotations

from mlir import ir

from loopgrad.dtypes import BOOL
from loopgrad.ir import affine, generic, tensor, traits, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index
from loopgrad.ir.passes import InvalidIR
from loopgrad.ir.types import element_of, is_tensor, shape_of

_OTHER_SCALAR_OPS = "linalg.index", "tensor.extract", "diff.stop_gradient"


class _AnyGeneric:
    """A generic in any form: it may have several results, and any linear indexing maps."""

    def __init__(self, b: Builder, op: ir.Operation) -> None:
        values, block = walk.operands(op), walk.body(op)
        accesses = affine.from_attribute(op.attributes["indexing_maps"])
        if accesses is None or not len(op.results):
            raise InvalidIR(op, "a generic must work on tensors, through linear indexing maps")
        self.b = b
        self.sources = list(zip(values, accesses, strict=True))
        self.first_output = len(values) - len(op.results)
        self.extents = generic.loop_extents(b, values, accesses)
        self.reduced = list(generic.reduced_dimensions(op))
        self.arguments = walk.arguments(block)
        *self.code, end = walk.ops(block)
        self.yielded = walk.operands(end)
        self.scalars = generic.captured_scalars(b, block)

    def kept(self, access: Access) -> list[int] | None:
        """The loop dimension of each axis of an output, if they permute the parallel dimensions."""
        found = [expr.plain for expr in access if expr.plain is not None]
        complete = sorted(found + self.reduced) == list(range(len(self.extents)))
        return found if complete and len(found) == len(access) else None

    def combiner(self, number: int) -> ir.Operation | None:
        """The op that adds a term to an output, if the output's old value is used only there."""
        total, result = self.arguments[self.first_output + number], self.yielded[number]
        op = walk.definer(result)
        if op is None or op.name not in generic.KINDS or len(walk.uses(result)) != 1:
            return None
        if element_of(result) == BOOL and generic.KINDS[op.name] not in ("and", "or"):
            return None
        return op if [user for user, _ in walk.uses(total)] == [op] else None

    def is_normal(self) -> bool:
        rank = len(self.extents) - len(self.reduced)
        if len(self.yielded) > 1 or self.scalars or self.sources[-1][1] != affine.identity(rank):
            return False
        if self.reduced:
            return self.combiner(0) in self.code[-1:]
        is_empty = walk.definer(self.sources[-1][0], "tensor.empty") is not None
        return is_empty and not walk.uses(self.arguments[-1])

    def output(self, number: int, kept: list[int]) -> ir.Value:
        """Emit a generic in normal form that computes one of the results."""
        b, position = self.b, self.first_output + number
        init, term, kind = self.sources[position][0], self.yielded[number], None
        if self.reduced:
            combiner = self.combiner(number)
            assert combiner is not None
            kind = generic.KINDS[combiner.name]
            term = combiner.operands[combiner.operands[0] == self.arguments[position]]

        def body(elements: list[ir.Value], at: generic.Position) -> ir.Value:
            mapping = dict(zip(self.arguments + self.scalars, elements, strict=True))
            generic.evaluate(b, self.code, mapping, at)
            return mapping.get(term, term)

        inputs = [*self.sources, *((scalar, ()) for scalar in self.scalars)]
        work = generic.Generic(self.extents, inputs, body).reorder(kept, self.reduced)
        if kind:
            extents = [*tensor.extents(b, init), *work.extents[len(kept) :]]
            work = generic.Generic(extents, work.inputs, work.body, kind, work.reductions, init)
        return tensor.cast(b, generic.emit(b, work), shape_of(init))

    def as_loops(self) -> list[ir.Value]:
        b, inputs = self.b, self.sources[: self.first_output]
        values, accesses = zip(*self.sources[self.first_output :], strict=True)

        def step(point: list[Index], carried: list[ir.Value]) -> list[ir.Value]:
            outputs = list(zip(carried, accesses, strict=True))
            elements = [generic.element_at(b, source, point) for source in inputs + outputs]
            mapping = dict(zip(self.arguments, elements, strict=True))
            generic.evaluate(b, self.code, mapping, point.__getitem__)
            return [
                tensor.insert(b, mapping.get(x, x), out, [e.evaluate(b, point) for e in access])
                for x, (out, access) in zip(self.yielded, outputs, strict=True)
            ]

        return generic.over_points(b, self.extents, values, step)


def _is_scalar_code(op: ir.Operation) -> bool:
    known = traits.is_arithmetic(op.name) or op.name in _OTHER_SCALAR_OPS
    return known and len(op.results) == 1 and not is_tensor(op.result)


def rewrite(b: Builder, op: ir.Operation) -> list[ir.Value] | None:
    """The results of a generic's replacement, or None if it is in normal form."""
    parsed = _AnyGeneric(b, op)
    kept = [parsed.kept(access) for _, access in parsed.sources[parsed.first_output :]]
    combined = not parsed.reduced or all(map(parsed.combiner, range(len(kept))))
    if None in kept or not combined or not all(map(_is_scalar_code, parsed.code)):
        return parsed.as_loops()
    if parsed.is_normal():
        return None
    return [parsed.output(number, order or []) for number, order in enumerate(kept)]
