"""The facts about a kernel that decide how to run it, as plain numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir

from loopgrad.dtypes import F32, F64, INDEX
from loopgrad.ir import control, memref, traits, walk
from loopgrad.ir.generic import Input
from loopgrad.ir.index import dynamic, static
from loopgrad.ir.sched.kernel import Kernel, reduction_kind
from loopgrad.ir.types import Shape, element_of, info, scalar_type

TYPICAL_EXTENT = 256
"""The guess at an extent that is known only at run time."""
TINY_POINTS, SMALL_POINTS = 16, 1 << 16
"""On an accelerator, the most that one thread runs, and the most that one block or core does."""
_COSTLY_OP = 20  # In plain arithmetic ops.


def transposed_dimension(strides: Shape, vector: int) -> int | None:
    """The dimension to unroll, so that strided vectors come from a transpose, not from gathers."""
    if 1 not in strides or strides[vector] in (None, -1, 0, 1):
        return None
    return strides.index(1)


@dataclass(frozen=True)
class Operand:
    strides: Shape
    """How many elements apart neighbours along each dimension are; None if that is dynamic."""
    itemsize: int
    is_output: bool = False
    array: int = 0
    offset: int = 0
    """The first operand that views the same array, and this one's offset there. See `identify`."""

    def moves_along(self, d: int) -> bool:
        return self.strides[d] != 0

    def is_scattered_along(self, d: int) -> bool:
        return self.strides[d] not in (-1, 0, 1)


@dataclass(frozen=True)
class KernelShape:
    extents: Shape
    rank: int
    """The number of dimensions that are not reduced."""
    operands: tuple[Operand, ...]
    """The inputs, then the outputs."""
    itemsize: int
    """Of the widest number that it computes with."""
    inner_ops: int
    """The arithmetic at each point."""
    outer_ops: int
    """With reductions, the further arithmetic for each result."""
    sums: int
    """The number of reductions."""
    is_costly: bool
    typical: tuple[int, ...] = ()
    """The mean extents in a run, if some are dynamic and it has been seen."""
    product: tuple[int, ...] = ()
    """If its only reduction is an f32 sum of the product of two inputs: their numbers, and then
    1 if the kernel does nothing else."""
    is_open_ended: bool = False
    """Whether it has dynamic extents that no loop computes. Those are sizes of the data, which may
    be anything, whereas the others mostly belong to the small steps of a loop."""

    def size(self, dimensions: Iterable[int]) -> int:
        extents = self.typical or self.extents
        return math.prod(TYPICAL_EXTENT if (n := extents[d]) is None else n for d in dimensions)

    @property
    def kept(self) -> range:
        return range(self.rank)

    @property
    def reduced(self) -> range:
        return range(self.rank, len(self.extents))

    def is_inner(self, operand: Operand) -> bool:
        """Whether an operand is touched at each point, rather than once for each result."""
        return not self.reduced or any(map(operand.moves_along, self.reduced))

    def footprint(self, operand: Operand) -> int:
        """The bytes of an operand that the kernel touches."""
        return self.size(filter(operand.moves_along, range(len(self.extents)))) * operand.itemsize

    def reuse(self, operand: Operand) -> list[int]:
        """The dimensions of the result along which the operand's elements are used again."""
        return [d for d in self.kept if not operand.moves_along(d) and self.extents[d] != 1]


def strides_of(source: Input, extents: Shape) -> tuple[Shape, int | None]:
    """An operand's stride along each dimension, and the offset of its first element."""
    value, access = source
    described = info(value)
    if described.kind == "scalar":
        return (0,) * len(extents), 0
    type_ = (
        value.type
        if described.kind == "memref"
        else memref.dense_type(described.shape, described.element)
    )
    strides: list[int | None] = [0] * len(extents)
    offset: int | None = 0
    for expr, step in zip(access, memref.layout(type_)[0], strict=True):
        if expr.offset:
            offset = None if offset is None or step is None else offset + expr.offset * step
        for d, factor in expr.terms:
            if extents[d] != 1:
                known = strides[d]
                strides[d] = None if known is None or step is None else known + factor * step
    return tuple(strides), offset


def _unconverted(value: ir.Value, name: str) -> ir.Value:
    op = walk.definer(value, name)
    return value if op is None else op.operands[0]


def _product(kernel: Kernel) -> tuple[int, ...]:
    total, *others = (op for op in kernel.code if op.name == "sched.reduce")
    term, numbers = walk.definer(total.operands[0], "arith.mulf"), walk.arguments(kernel.block)
    if others or term is None or reduction_kind(total) != "add":
        return ()
    factors = [_unconverted(x, "arith.extf") for x in walk.operands(term)]
    if element_of(total.result) != F32 or len({x.type for x in factors}) > 1:
        return ()
    if not set(factors).issubset(numbers):
        return ()
    start, yielded = total.operands[1], walk.operands(walk.terminator(kernel.block))
    start = kernel.inputs[numbers.index(start)][0] if start in numbers else start
    is_only_product = [_unconverted(x, "arith.truncf") for x in yielded] == [total.result]
    is_only_product = (
        is_only_product and walk.constant(start) == 0 and element_of(yielded[0]) != F64
    )
    return (*map(numbers.index, factors), int(is_only_product))


def _is_block_size(op: ir.Operation) -> bool:
    """Whether an op is `min(total - k * size, size)`, which differs only in a loop's last block."""
    rest = walk.definer(op.operands[0], "arith.subi") if op.name == "arith.minsi" else None
    start = None if rest is None else walk.definer(rest.operands[1], "arith.muli")
    return start is not None and start.operands[1] == op.operands[1]


def _is_invariant(extent: ir.Value) -> bool:
    """Whether an extent is the same in every iteration of the loops around it, or nearly."""
    around = walk.enclosing(walk.terminator(walk.block_of(extent)))
    if not any(op.name in control.LOOPS for op in around):
        return True
    op = walk.definer(extent)
    if op is not None and op.name == "memref.dim":
        return True  # A loop's buffers seldom change their size.
    if op is not None and _is_block_size(op):
        return _is_invariant(op.operands[1])
    return (
        op is not None
        and traits.is_arithmetic(op.name)
        and all(map(_is_invariant, walk.operands(op)))
    )


def shape_of_kernel(kernel: Kernel, outputs: list[ir.Value]) -> KernelShape:
    extents = static(kernel.extents)
    targets = [(value, access) for value, (_, access) in zip(outputs, kernel.outputs, strict=True)]
    operands = tuple(
        Operand(
            strides_of(source, extents)[0], element_of(source[0]).itemsize, k >= len(kernel.inputs)
        )
        for k, source in enumerate([*kernel.inputs, *targets])
    )
    # An index that is the same at all points only takes part in subscripts and masks.
    sources = (value for value, _ in [*kernel.inputs, *targets])
    widths = [element_of(x).itemsize for x in sources if x.type != scalar_type(INDEX)]
    work, sums, is_costly = [0, 0], 0, False
    for op, inner in kernel.staged_code():
        name, element = op.name, element_of(op.result)
        is_costly |= traits.is_costly(name)
        work[inner] += _COSTLY_OP if traits.is_costly(name) else 1
        sums += name == "sched.reduce"
        if element != INDEX:
            widths.append(element.itemsize)
    counts, product = (work[1], work[0], sums), _product(kernel) if sums else ()
    sizes = dynamic(kernel.extents)
    return KernelShape(
        extents,
        kernel.rank,
        operands,
        max([4, *widths]),
        *counts,
        is_costly,
        product=product,
        is_open_ended=bool(sizes) and all(map(_is_invariant, sizes)),
    )
