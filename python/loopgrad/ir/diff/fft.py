"""diff.fft. Its row in `traits.TABLE` has its properties."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import Index, static
from loopgrad.ir.types import element_of, integer_attr, shape_of, tensor_type

NAME = "diff.fft"


class Fft(NamedTuple):
    """A transform of the parts of a tensor: a real one has one part, and a complex one has two."""

    axis: int
    length: int
    inputs: int = 2
    results: int = 2

    def result_extents(self, b: Builder, part: ir.Value) -> list[Index]:
        extents = tensor.extents(b, part)
        extents[self.axis] = self.length // 2 + 1 if self.inputs == 1 else self.length
        return extents

    def emit(self, b: Builder, parts: Sequence[ir.Value]) -> list[ir.Value]:
        extents = self.result_extents(b, parts[0])
        parts = [tensor.cast(b, part, shape_of(parts[0])) for part in parts]
        types = [tensor_type(static(extents), element_of(parts[0]))] * self.results
        results = walk.results(b.op(NAME, parts, types, {"axis": integer_attr(self.axis)}))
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
    assert length is not None, "the verifier requires a static length"
    return Fft(axis, length, inputs, results)
