"""Where the terms of a gather's cotangent go, as a loop over windows of its source."""

from __future__ import annotations

import math
from collections.abc import Sequence, Set

from mlir import ir

from loopgrad.autodiff.residuals import can_recompute
from loopgrad.ir import affine, generic, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, static
from loopgrad.ir.outlining import is_in_loop
from loopgrad.ir.types import info

_FEW_OPS = 4
_SPARSE = 4
"""A gather reads a small part of a tensor that has this many elements for each of its points."""


def element_at(
    b: Builder, source: generic.Input, point: Sequence[Index], depth: int = 2
) -> ir.Value:
    """An input's element. Outside loops and branches, a few cheap ops that make it are done here.

    That spares a pass over memory for an array that only the scatter needs.
    """
    value, access = source
    op = walk.definer(value, "linalg.generic")
    if depth and op is not None and op.parent.operation.name == "func.func" and can_recompute(op):
        parsed = generic.parse(b, op)
        inputs = parsed.generic.inputs
        if len(inputs) <= 2 and len(parsed.code) <= _FEW_OPS:
            place = [expr.evaluate(b, point) for expr in access]
            elements = [element_at(b, each, place, depth - 1) for each in inputs]
            return parsed.generic.body(elements, place.__getitem__)
    return generic.element_at(b, source, point)


class Gather:
    """A `tensor.extract` in the body of a generic.

    The last axes of the source may each be indexed by a dimension of their own, as the columns of
    an embedding are. A window spans those, and a loop runs over the dimensions that place it.
    """

    def __init__(self, parsed: generic.Parsed, read: ir.Operation) -> None:
        self._parsed = parsed
        self.source, *indices = walk.operands(read)
        self._needs: dict[ir.Value, set[int]] = {
            argument: affine.dimensions(access)
            for argument, (_, access) in zip(parsed.arguments, parsed.generic.inputs, strict=True)
        }
        for op in parsed.code:
            own = _dimension(op.result)
            self._needs[op.result] = self._dimensions(walk.operands(op)) if own is None else {own}
        self.spanned: list[int] = []
        while indices and (last := _dimension(indices[-1])) is not None:
            if last in self._dimensions(indices[:-1]):
                break
            self.spanned.insert(0, last)
            indices.pop()
        self._placing = indices
        self.looped = sorted(self._dimensions(indices))

    def _dimensions(self, values: list[ir.Value]) -> set[int]:
        """The dimensions along which some values of the body vary."""
        return {d for value in values for d in self._needs.get(value, ())}

    def window(self, b: Builder, point: dict[int, Index]) -> tensor.Window:
        """The part of the source that is read at a position of the looped dimensions."""
        parsed, work = self._parsed, self._parsed.generic
        needed = set(self._placing)
        code: list[ir.Operation] = []
        for op in reversed(parsed.code):
            if op.result in needed:
                needed.update(walk.operands(op))
                code.insert(0, op)
        place = [point.get(d, 0) for d in range(len(work.extents))]
        values = {
            argument: element_at(b, source, place)
            for argument, source in zip(parsed.arguments, work.inputs, strict=True)
            if argument in needed
        }
        generic.evaluate(b, code, values, place.__getitem__)
        starts = (tensor.Range(b.index.fold(values.get(x, x))) for x in self._placing)
        return *starts, *tensor.whole([work.extents[d] for d in self.spanned])


def samples_state(parsed: generic.Parsed, active: Set[ir.Value]) -> bool:
    """Whether a generic gathers what may be a small part of an active tensor that a loop changes.

    Its transpose would read that tensor again, so the loop would store each version of it whole.
    """
    reads = [op for op in parsed.code if op.name == "tensor.extract" and op.result in active]
    for source in (op.operands[0] for op in reads):
        if is_in_loop(source):
            points = static(parsed.generic.extents)
            if None in points or not info(source).is_static:
                if walk.definer(parsed.term, "tensor.extract") is None:
                    return True
            elif info(source).size() > _SPARSE * math.prod(filter(None, points)):
                return True
    return False


def _dimension(index: ir.Value) -> int | None:
    op = walk.definer(index, "linalg.index")
    return None if op is None else int(op.attributes["dim"].value)
