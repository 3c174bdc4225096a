"""diff.fft. Its row in `traits.TABLE` has its properties."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import marks, tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, static
from loopgrad.ir.types import element_of, integer_attr, shape_of, tensor_type

NAME = "diff.fft"


class Fft(NamedTuple):
    """A transform of the parts of a tensor: a real one has one part, and a complex one has two."""

    axis: int
    length: int | None
    """None if it is known only at run time. Half of a spectrum is then padded to that length."""
    inputs: int = 2
    results: int = 2

    def result_extents(self, b: Builder, part: ir.Value) -> list[Index]:
        extents = tensor.extents(b, part)
        if self.length is not None:
            extents[self.axis] = self.length // 2 + 1 if self.inputs == 1 else self.length
        return extents

    def emit(self, b: Builder, parts: Sequence[ir.Value]) -> list[ir.Value]:
        extents = self.result_extents(b, parts[0])
        parts = [tensor.cast(b, part, shape_of(parts[0])) for part in parts]
        types = [tensor_type(static(extents), element_of(parts[0]))] * self.results
        attributes = {"axis": integer_attr(self.axis)}
        if self.length is None:
            types, attributes[marks.ANY_LENGTH] = [parts[0].type] * self.results, ir.UnitAttr.get()
        results = walk.results(b.op(NAME, parts, types, attributes))
        b.extents.update((result, extents) for result in results)
        return results

    def emit_transposed(self, b: Builder, parts: Sequence[ir.Value]) -> list[ir.Value]:
        """The transpose as a real linear map. For complex tensors, it is the backward transform."""
        if self.inputs == self.results:
            return self.emit(b, parts[::-1])[::-1]
        return self._replace(inputs=self.results, results=self.inputs).emit(b, parts)


def parse(op: ir.Operation) -> Fft:
    axis, inputs, results = op.attributes["axis"].value, len(op.operands), len(op.results)
    length = shape_of(op.results[0] if results == 1 else op.operands[0])[axis]
    return Fft(axis, None if marks.ANY_LENGTH in op.attributes else length, inputs, results)
