"""Building and reading the ops of the memref dialect."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import INDEX, DType
from loopgrad.ir import tensor, walk
from loopgrad.ir.builder import Builder
from loopgrad.ir.context import cached
from loopgrad.ir.index import Index, dynamic, static
from loopgrad.ir.types import (
    DYNAMIC,
    Shape,
    element_of,
    integers_attr,
    marked,
    optional,
    scalar_type,
    segments,
    shape_of,
)


@cached
def dense_type(shape: Shape, element: DType) -> ir.Type:
    return ir.MemRefType.get(marked(shape), scalar_type(element))


@cached
def strided_type(shape: Shape, element: DType, strides: Shape, offset: int | None) -> ir.Type:
    layout = ir.StridedLayoutAttr.get(DYNAMIC if offset is None else offset, marked(strides))
    return ir.MemRefType.get(marked(shape), scalar_type(element), layout)


@cached
def layout(type_: ir.Type) -> tuple[Shape, int | None]:
    """The strides and the offset, in elements."""
    strides, offset = type_.get_strides_and_offset()
    return optional(strides), optional([offset])[0]


def _times(x: Index | None, y: int | None) -> int | None:
    if (isinstance(x, int) and not x) or y == 0:  # As in MLIR's rule for a subview's type.
        return 0
    return x * y if isinstance(x, int) and y is not None else None


def is_dense(type_: ir.Type) -> bool:
    """Whether the elements are certainly in row-major order, without gaps."""
    if isinstance(type_.layout, ir.AffineMapAttr):
        return True
    expected: int | None = 1
    for size, stride in reversed(list(zip(optional(type_.shape), layout(type_)[0], strict=True))):
        if size != 1 and (stride is None or stride != expected):
            return False
        expected = _times(size, expected)
    return True


def allocate(b: Builder, name: str, extents: Sequence[Index], element: DType) -> ir.Value:
    """A memref.alloc or a memref.alloca."""
    sizes = dynamic(extents)
    return b.value(name, sizes, dense_type(static(extents), element), segments(sizes, []))


def subview(b: Builder, source: ir.Value, window: tensor.Window) -> ir.Value:
    strides, offset = layout(source.type)
    for part, stride in zip(window, strides, strict=True):
        shift = 0 if isinstance(part.start, int) and not part.start else _times(part.start, stride)
        offset = None if offset is None or shift is None else offset + shift
    kept = tuple(
        _times(part.step, stride)
        for part, stride in zip(window, strides, strict=True)
        if part.size is not None
    )
    type_ = strided_type(static(tensor.window_extents(window)), element_of(source), kept, offset)
    groups, attributes = tensor.window_operands(window)
    operands = [source, *(value for group in groups for value in group)]
    return b.value("memref.subview", operands, type_, attributes | segments([0], *groups))


def restride(
    b: Builder, source: ir.Value, shift: int, extents: Sequence[Index], strides: Sequence[Index]
) -> ir.Value:
    """A view of the same memory, that starts `shift` elements after `source` does."""
    element, index = element_of(source), scalar_type(INDEX)
    types = [dense_type((), element), *[index] * (1 + 2 * source.type.rank)]
    described = b.op("memref.extract_strided_metadata", [source], types)
    offset = b.index.value(b.index.add(described.results[1], shift))
    attributes = segments([0], [offset], dynamic(extents), dynamic(strides)) | {
        "static_offsets": integers_attr([DYNAMIC]),
        "static_sizes": integers_attr(marked(extents)),
        "static_strides": integers_attr(marked(strides)),
    }
    operands = [described.results[0], offset, *dynamic(extents), *dynamic(strides)]
    type_ = strided_type(static(extents), element, static(strides), None)
    return b.value("memref.reinterpret_cast", operands, type_, attributes)


def reshaped(b: Builder, source: ir.Value, shape: Sequence[int]) -> ir.Value:
    """A dense buffer under another static shape."""
    attributes = segments([0], [], [], []) | {
        "static_offsets": integers_attr([0]),
        "static_sizes": integers_attr(shape),
        "static_strides": integers_attr(marked(row_major(b, shape))),
    }
    type_ = dense_type(tuple(shape), element_of(source))
    return b.value("memref.reinterpret_cast", [source], type_, attributes)


def origin(view: ir.Value) -> tuple[ir.Value, int]:
    """The buffer that a view is of, and the view's offset in it, in elements.

    It looks through views only as long as their offsets are static.
    """
    op = walk.definer(view)
    if op is None:
        return view, 0
    shift: int | None = None
    if op.name in ("memref.cast", "memref.collapse_shape", "memref.expand_shape"):
        shift = 0
    elif op.name == "memref.subview":
        starts = (part.start for part in tensor.window_of(op))
        steps = list(map(_times, starts, layout(op.operands[0].type)[0]))
        shift = None if None in steps else sum(filter(None, steps))
    elif op.name == "memref.reinterpret_cast" and len(op.operands) > 1:  # As `restride` makes it.
        base, offset = walk.operands(op)[:2]
        moved = walk.definer(offset, "arith.addi")
        offset, step = (offset, 0) if moved is None else (moved.operands[0], moved.operands[1])
        op = walk.definer(base, "memref.extract_strided_metadata")
        if op is not None and offset == op.results[1]:
            known = step if isinstance(step, int) else walk.constant(step)
            shift = None if known is None else int(known)
    if op is None or shift is None:
        return view, 0
    root, start = origin(op.operands[0])
    return root, start + shift


def extents_of(b: Builder, memory: ir.Value) -> list[Index]:
    return [
        b.value("memref.dim", [memory, b.index.value(axis)]) if n is None else n
        for axis, n in enumerate(shape_of(memory))
    ]


def row_major(b: Builder, extents: Sequence[Index]) -> list[Index]:
    """The strides of a dense array."""
    return [b.index.product(extents[axis + 1 :]) for axis in range(len(extents))]


def load(b: Builder, source: ir.Value, indices: Sequence[Index]) -> ir.Value:
    positions = map(b.index.value, indices)
    return b.value("memref.load", [source, *positions], scalar_type(element_of(source)))


def store(b: Builder, scalar: ir.Value, target: ir.Value, indices: Sequence[Index]) -> None:
    b.op("memref.store", [scalar, target, *map(b.index.value, indices)])
