"""How a kernel is cut into blocks of rows."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from mlir import ir

from loopgrad.ir import affine, memref, tensor, walk
from loopgrad.ir.generic import Input
from loopgrad.ir.index import Index, ceil_div, is_, static
from loopgrad.ir.sched.kernel import Kernel
from loopgrad.ir.types import Shape, element_of, info, shape_of
from loopgrad.targets.cpu.tiling.flow import is_buffer

TYPICAL_POINTS = 1 << 23
"""The guess at the size of an array whose extents are known only at run time."""
_MOST_SLABS = 32  # As in lib/Tiling/Queue.cpp.
_BLOCK_BYTES = 4096  # The least that an iteration should step through.
_PLANE_BYTES, _LINE_BYTES = 128 << 10, 512  # The least for which a second axis is cut.
_PARTS = 64  # A view that covers less than one such part of the largest array is not cut.
_WEIGHT_BYTES = 64 << 10  # The most of a factor that a product may read again for each row.


class Sizes:
    """Estimates for the arrays of one loop."""

    def __init__(self, kernels: Iterable[Kernel]) -> None:
        shapes = [shape_of(x) for work in kernels for x, _ in buffers_of(work)]
        open_ = [shape for shape in shapes if None in shape]
        shape = max(open_, key=lambda each: (each.count(None), len(each)), default=(None,))
        known = math.prod(n or 1 for n in shape)
        self.extent = max(_PARTS, round((TYPICAL_POINTS / known) ** (1 / shape.count(None))))
        """What a run-time extent counts as."""
        self.largest = max(map(self.count, shapes), default=0)
        """The elements of the largest view that a kernel takes."""

    def count(self, shape: Iterable[Index | None]) -> int:
        return math.prod(n if isinstance(n, int) else self.extent for n in shape)

    def bytes(self, value: ir.Value) -> int:
        return info(value).bytes(self.extent)

    def is_large(self, value: ir.Value) -> bool:
        return info(value).size(self.extent) * _PARTS >= self.largest

    def stride(self, view: ir.Value, axis: int) -> int:
        """The bytes from one position of an axis to the next."""
        known = memref.layout(view.type)[0][axis]
        elements = self.count(frame_of(view).extents[axis + 1 :]) if known is None else known
        return elements * element_of(view).itemsize


class Frame(NamedTuple):
    """Where a view's axes lie in the buffer that it is a slice of."""

    extents: Shape
    starts: tuple[int, ...]
    """Run-time offsets count as 0."""


def frame_of(view: ir.Value) -> Frame:
    if (op := walk.definer(view, "memref.subview")) is None:
        return Frame(shape_of(view), (0,) * len(shape_of(view)))
    axes = zip(tensor.window_of(op), *frame_of(op.operands[0]), strict=True)
    kept = [(n, start + (static([x.start])[0] or 0)) for x, n, start in axes if x.size is not None]
    return Frame(tuple(n for n, _ in kept), tuple(start for _, start in kept))


class Part(NamedTuple):
    """Along an operand's `axis`, row `i` of a kernel takes `1 + halo` positions at `i * factor`."""

    axis: int
    factor: int
    halo: int


class Cut(NamedTuple):
    dimension: int
    rows: int
    """In each block."""
    parts: list[Part | None]
    """For each input and then each output. None if every block takes all of it."""
    inner: Cut | None = None
    """Where a row is a large plane, how that is cut again."""

    @property
    def levels(self) -> list[Cut]:
        return [self, self.inner] if self.inner else [self]


def operands_of(work: Kernel) -> list[Input]:
    return [*work.inputs, *work.outputs]


def buffers_of(work: Kernel) -> list[Input]:
    return [each for each in operands_of(work) if is_buffer(each[0])]


def row_axis(view: ir.Value) -> int:
    """The first axis that is not a short one in front of a long one, as that of stacked fields."""
    extents, slabs = frame_of(view).extents, 1
    for axis, extent in enumerate(extents[:-1]):
        slabs *= extent or _MOST_SLABS + 1
        longest = max(n or math.inf for n in extents[axis + 1 :])
        if slabs > _MOST_SLABS or 4 * (extent or 0) > longest:
            return axis
    return len(extents) - 1


def is_narrow(work: Kernel, sizes: Sizes) -> bool:
    """Whether a kernel keeps to a few rows of each array, as a boundary row or a source does."""

    def span(view: ir.Value) -> int:
        axis = row_axis(view)
        rows = sizes.count(shape_of(view)[axis : axis + 1])
        return 0 if rows == 1 else rows * abs(sizes.stride(view, axis)) // element_of(view).itemsize

    is_short = sizes.count(work.extents) <= max(1 << 16, sizes.largest // 4)
    return is_short and all(span(x) * _PARTS <= sizes.largest for x, _ in buffers_of(work))


def _part(work: Kernel, d: int, source: Input) -> Part | None:
    """None unless rows of the kernel take rows of the operand, in the same order."""
    view, access = source
    axes = [axis for axis, expr in enumerate(access) if d in affine.dimensions((expr,))]
    factors = dict(access[axes[0]].terms)
    factor, others = factors.pop(d), static(work.extents[k] for k in factors)
    if len(axes) > 1 or factor < 0 or None in others:
        return None
    strides = memref.layout(view.type)[0]
    inner = zip(strides[axes[0] + 1 :], shape_of(view)[axes[0] + 1 :], strict=True)
    if (own := strides[axes[0]]) is not None and any(n != 1 and (x or 0) > own for x, n in inner):
        return None
    reach = sum(max(0, k * ((n or 0) - 1)) for k, n in zip(factors.values(), others, strict=True))
    return Part(axes[0], factor, access[axes[0]].offset + reach)


def _along(work: Kernel, expr: affine.Expr, sizes: Sizes) -> tuple[Cut, int] | None:
    """A cut into single rows along a subscript, and the most bytes by which those are apart."""
    d = max((k for k, _ in expr.terms), key=lambda k: sizes.count([work.extents[k]]), default=None)
    if d is None:
        return None
    parts, widest = list[Part | None](), 1
    for value, how in operands_of(work):
        if d not in affine.dimensions(how):
            if work.reductions and is_buffer(value) and sizes.bytes(value) > _WEIGHT_BYTES:
                return None
            parts.append(None)
        elif (part := _part(work, d, (value, how))) is None:
            return None
        else:
            parts.append(part)
            is_known = memref.layout(value.type)[0][part.axis] is not None
            stride = sizes.stride(value, part.axis) * part.factor if is_known else _BLOCK_BYTES
            widest = max(widest, stride)
    return Cut(d, 1, parts), widest


def has_large_planes(plane_bytes: int, line_bytes: int, largest: int) -> bool:
    """Whether rows of that size, which consist of such lines, are cut again."""
    is_long = line_bytes >= max(16, min(_LINE_BYTES, largest // 256))
    return is_long and plane_bytes >= min(_PLANE_BYTES, largest // 16)


def _inner(work: Kernel, outer: Cut, plane: int, expr: affine.Expr, sizes: Sizes) -> Cut | None:
    if outer.rows > 1 or (found := _along(work, expr, sizes)) is None:
        return None
    cut, line = found
    d, extent = cut.dimension, work.extents[cut.dimension]
    if not (
        isinstance(extent, int) and extent > 1 and has_large_planes(plane, line, sizes.largest)
    ):
        return None
    pairs = zip(outer.parts, cut.parts, strict=True)
    if d == outer.dimension or any(x and y and y.axis <= x.axis for x, y in pairs):
        return None
    return cut if (d < work.rank) == (outer.dimension < work.rank) else None


def cut_of(work: Kernel, sizes: Sizes) -> Cut | None:
    """None if the kernel has no rows, or would be much slower a few rows at a time."""
    arrays = [each for each in buffers_of(work) if each[1]]
    if not arrays or any(is_(n, 0) for n in work.extents):
        return None
    view, access = max(arrays, key=lambda each: sizes.count(frame_of(each[0]).extents))
    axis = row_axis(view)
    if (found := _along(work, access[axis], sizes)) is None:
        return None
    cut, widest = found
    for (value, _), part in zip(operands_of(work), cut.parts, strict=True):
        if part and part.axis > row_axis(value) and shape_of(value)[row_axis(value)] != 1:
            return None
    rows = ceil_div(max(1, min(_BLOCK_BYTES, sizes.largest // 16)), widest)
    cut = cut._replace(rows=min(rows, sizes.count([work.extents[cut.dimension]])))
    if axis + 1 < len(access):
        cut = cut._replace(inner=_inner(work, cut, widest, access[axis + 1], sizes))
    if cut.dimension >= work.rank:  # Each block then has partial results.
        blocks = (ceil_div(sizes.count([work.extents[x.dimension]]), x.rows) for x in cut.levels)
        if sizes.count([*work.extents[: work.rank], *blocks]) > max(1024, sizes.largest // 16):
            return None
    return cut
