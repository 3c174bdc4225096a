"""Recognizing a kernel as a 3 x 3 convolution, or as its gradient by the filter."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import DType
from loopgrad.ir import affine, tensor, walk
from loopgrad.ir.affine import Access, Expr
from loopgrad.ir.builder import Builder
from loopgrad.ir.generic import Input
from loopgrad.ir.sched import kernel
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import element_of, info, scalar_type, tensor_type

TAPS = 3


class Layer(NamedTuple):
    """The sizes of a convolution. The height and the width are those of its result."""

    images: int
    height: int
    width: int
    channels: int
    filters: int
    element: DType
    is_by_filter: bool
    """Whether it takes the result's cotangent and gives the filter's, and not the reverse."""

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.images, self.height + TAPS - 1, self.width + TAPS - 1, self.channels

    @property
    def filter_shape(self) -> tuple[int, ...]:
        return TAPS, TAPS, self.channels, self.filters

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.images, self.height, self.width, self.filters


@dataclass(frozen=True)
class Convolution:
    op: ir.Operation
    work: Kernel
    total: ir.Operation
    """Its `sched.reduce`."""
    layer: Layer
    image: Input
    other: Input
    of_filter: Access
    of_result: Access
    """The kernel's dimension for each axis of the layer's filter, and of its result."""

    def operands(self, b: Builder) -> list[ir.Value]:
        """The image and the other factor, with the shapes that the layer names."""
        layer = self.layer
        if layer.is_by_filter:
            other = _arranged(b, self.other, self.of_result, layer.result_shape)
        else:
            other = _arranged(b, self.other, self.of_filter, layer.filter_shape)
        window = (
            tensor.Range(expr.offset, n)
            for expr, n in zip(self.image[1], layer.image_shape, strict=True)
        )
        return [tensor.extract_slice(b, self.image[0], tuple(window)), other]

    def finish(self, b: Builder, sums: ir.Value) -> list[ir.Value]:
        """The kernel's results, from the layer's."""
        work, start = self.work, self.total.operands[1]
        access = self.of_filter if self.layer.is_by_filter else self.of_result
        is_zero = b.known(start) == 0
        is_plain = is_zero and walk.operands(walk.terminator(work.block)) == [self.total.result]
        if is_plain and access == affine.without_units(work.extents[: work.rank]):
            return [sums]
        outer = zip(walk.arguments(work.block), work.inputs, strict=True)
        kept = {x: source for x, source in outer if not work.is_reduced(source[1])}
        block = b.block([*walk.types(kept), scalar_type(element_of(sums))])
        *elements, total = walk.arguments(block)
        mapping = dict(zip(kept, elements, strict=True))
        with b.at(block):
            for op in walk.ops(work.block):
                if op == self.total:
                    given = mapping.get(start, start)
                    mapping[op.result] = total if is_zero else b.arith("addf", given, total)
                elif op != self.total.operands[0].owner:
                    b.clone(op, mapping)
        inputs, extents = [*kept.values(), (sums, access)], work.extents[: work.rank]
        rest = replace(work, extents=extents, reductions=0, inputs=inputs, block=block)
        return walk.results(kernel.emit(b, rest))


def _arranged(b: Builder, source: Input, axes: Access, shape: tuple[int, ...]) -> ir.Value:
    """A tensor whose axes are these dimensions of a kernel, with the elements of its input."""
    (value, access), order = source, [-1 if x.plain is None else x.plain for x in axes]
    type_ = tensor_type(shape, element_of(value))
    if access == axes and value.type == type_:
        return value
    moved = affine.compose(access, affine.renumbering(order, max(order) + 1))
    return kernel.copy(b, shape, (value, moved), (type_, affine.identity(len(shape)))).result


def _product(work: Kernel) -> tuple[ir.Operation, list[Input]] | None:
    """The reduction and the factors of a kernel that does nothing else for each term."""
    inner = [op for op, is_inner in work.staged_code() if is_inner]
    if [op.name for op in inner] != ["arith.mulf", "sched.reduce"]:
        return None
    (term, total), inputs = inner, dict(zip(walk.arguments(work.block), work.inputs, strict=True))
    factors = [inputs[x] for x in walk.operands(term) if x in inputs]
    is_sum = kernel.reduction_kind(total) == "add" and total.operands[0] == term.result
    is_full = all(work.is_reduced(access) for _, access in factors)
    return (total, factors) if is_sum and is_full and len(factors) == 2 else None


def _place_and_tap(expr: Expr, extents: list[int]) -> tuple[int, int] | None:
    if [factor for _, factor in expr.terms] != [1, 1]:
        return None
    tap, place = sorted((d for d, _ in expr.terms), key=lambda d: extents[d] != TAPS)
    return (place, tap) if extents[tap] == TAPS and extents[place] % 2 == 0 else None


def find(op: ir.Operation) -> Convolution | None:
    work = kernel.parse(op)
    extents = [n for n in work.extents if isinstance(n, int) and n > 0]
    if len(extents) < len(work.extents) or (product := _product(work)) is None:
        return None
    total, factors = product
    image, other = sorted(factors, key=lambda each: all(len(x.terms) < 2 for x in each[1]))
    if len(image[1]) != 4 or info(image[0]).element.is_half or work.plan is not None:
        return None
    rows, columns = (_place_and_tap(expr, extents) for expr in image[1][1:3])
    batch, channel = (Expr(image[1][axis].terms) for axis in (0, 3))
    free = affine.dimensions(other[1]) - affine.dimensions(image[1])
    if rows is None or columns is None or channel.plain is None or len(free) != 1:
        return None
    (i, p), (j, q), (o,), c, n = rows, columns, free, channel.plain, batch.plain
    of_filter, of_result = affine.access([p, q, c, o]), (batch, *affine.access([i, j, o]))
    used = [*([] if n is None else [n]), i, j, p, q, c, o]
    if sorted(used) != [d for d, size in enumerate(extents) if size > 1] or (
        batch.terms and n is None
    ):
        return None
    is_by_filter = p < work.rank
    kept, given = (of_filter, of_result) if is_by_filter else (of_result, of_filter)
    if affine.dimensions(kept) != {d for d in used if d < work.rank}:
        return None
    if affine.dimensions(given) != affine.dimensions(other[1]):
        return None
    sizes = 1 if n is None else extents[n], extents[i], extents[j], extents[c], extents[o]
    layer = Layer(*sizes, element_of(image[0]), is_by_filter)
    return Convolution(op, work, total, layer, image, other, of_filter, of_result)
