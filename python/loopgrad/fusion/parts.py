"""Building a kernel on tensors from part of another's body."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.ir import affine, walk
from loopgrad.ir.affine import Access
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index, static
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import element_of, integer_attr, scalar_type, tensor_type


class Part:
    """A new kernel. `point` gives each of the old one's dimensions by the new one's.

    Values in `given` are read from other tensors, and are not computed.
    """

    def __init__(
        self, b: Builder, old: Kernel, point: Access, given: Mapping[ir.Value, Input] = {}
    ) -> None:
        self._b, self._point, self._block = b, point, b.block()
        self._code = {op.result: op for op in old.code}
        pairs = zip(walk.arguments(old.block), old.inputs, strict=True)
        self._sources = {
            x: (value, affine.compose(how, point)) for x, (value, how) in pairs
        } | dict(given)
        self._inputs: list[Input] = []
        self._new: dict[ir.Value, ir.Value] = {}

    def read(self, source: Input) -> ir.Value:
        self._inputs.append(source)
        return self._block.add_argument(scalar_type(element_of(source[0])), self._b.location)

    def _position(self, d: int) -> ir.Value:
        return self._b.value("sched.index", [], scalar_type(INDEX), {"dimension": integer_attr(d)})

    def value(self, old: ir.Value) -> ir.Value:
        b, op = self._b, self._code.get(old)
        if old in self._new:
            return self._new[old]
        if old in self._sources:
            self._new[old] = self.read(self._sources[old])
        elif op is None:
            return old
        elif op.name == "sched.index":
            expr = self._point[op.attributes["dimension"].value]
            terms = (b.index.mul(self._position(d), factor) for d, factor in expr.terms)
            self._new[old] = b.index.value(b.index.sum([*terms, expr.offset]))
        else:
            self._new[old] = b.clone(op, {x: self.value(x) for x in walk.operands(op)}).result
        return self._new[old]

    def define(self, old: ir.Value, new: ir.Value) -> None:
        self._new[old] = new

    def reduce(self, like: ir.Operation, term: ir.Value, start: ir.Value) -> ir.Value:
        return self._b.value(
            "sched.reduce", [term, start], attributes={"kind": like.attributes["kind"]}
        )

    def emit(
        self,
        extents: Sequence[Index],
        reductions: int,
        results: Callable[[], Sequence[ir.Value]],
        outputs: Sequence[kernel.Output] | None = None,
    ) -> list[ir.Value]:
        """`results` builds the body. By default each is a tensor over the kept dimensions."""
        b, rank = self._b, len(extents) - reductions
        with b.at(self._block):
            found = results()
            b.op("sched.yield", found)
        shape = static(extents[:rank])
        outputs = outputs or [
            (tensor_type(shape, element_of(x)), affine.identity(rank)) for x in found
        ]
        return walk.results(
            kernel.emit(b, Kernel(extents, reductions, self._inputs, outputs, self._block))
        )


def yielded(work: Kernel) -> list[ir.Value]:
    return walk.operands(walk.terminator(work.block))


def sums_of(work: Kernel) -> list[ir.Operation]:
    return [op for op in work.code if op.name == "sched.reduce"]
