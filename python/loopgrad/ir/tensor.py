"""Building and reading the ops of the tensor dialect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mlir import ir

from loopgrad.dtypes import I64, INDEX, DType
from loopgrad.ir import walk
from loopgrad.ir.builder import Builder, Number
from loopgrad.ir.index import HIGHEST, Index, dynamic, is_, mixed, static
from loopgrad.ir.types import (
    Shape,
    describe,
    element_of,
    integers_attr,
    is_tensor,
    marked,
    optional,
    scalar_type,
    segments,
    shape_of,
    tensor_type,
)

INSERTIONS = ("tensor.insert", "tensor.insert_slice")
RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.cast")
VIEWS = ("tensor.extract_slice", *RESHAPES)
"""The ops whose result can share its first operand's memory."""
SIZED = (
    *(f"tensor.{name}" for name in "empty expand_shape extract_slice insert insert_slice".split()),
    "linalg.generic",
    "diff.foreign",
)
"""The ops for whose result `extents` needs no `tensor.dim`, since their operands tell."""


class Range(NamedTuple):
    """The part of one axis that a slice takes. With no size, it is an index and drops the axis."""

    start: Index
    size: Index | None = None
    step: Index = 1


Window = tuple[Range, ...]


def window_extents(window: Window) -> list[Index]:
    return [part.size for part in window if part.size is not None]


def whole(extents: Sequence[Index]) -> Window:
    return tuple(Range(0, n) for n in extents)


def replace_axis(window: Window, axis: int, part: Range) -> Window:
    return (*window[:axis], part, *window[axis + 1 :])


def window_operands(window: Window) -> tuple[list[list[ir.Value]], dict[str, ir.Attribute]]:
    """The operand groups and the attributes that describe a window, on a slice or subview op."""
    columns = {
        "static_offsets": [part.start for part in window],
        "static_sizes": [1 if part.size is None else part.size for part in window],
        "static_strides": [part.step for part in window],
    }
    attributes = {name: integers_attr(marked(column)) for name, column in columns.items()}
    return [dynamic(column) for column in columns.values()], attributes


def window_of(op: ir.Operation) -> Window:
    """The window of an extract_slice, an insert_slice or a subview."""
    inserts = op.name == "tensor.insert_slice"
    values = walk.operands(op)
    rest = iter(values[2:] if inserts else values[1:])
    starts, sizes, steps = (
        mixed(optional(walk.integers(op, name)), rest)
        for name in ("static_offsets", "static_sizes", "static_strides")
    )
    kept = list(shape_of(values[0] if inserts else op.result))
    window = []
    for start, size, step in zip(starts, sizes, steps, strict=True):
        if is_(size, 1) and kept[:1] != [1]:
            window.append(Range(start))
        else:
            window.append(Range(start, size, step))
            kept.pop(0)
    return tuple(window)


def same_window(b: Builder, one: Window, other: Window) -> bool:
    def numbers(window: Window) -> list[Index]:
        return [n for p in window for n in (p.start, -1 if p.size is None else p.size, p.step)]

    return b.index.equal(numbers(one), numbers(other))


def disjoint(b: Builder, one: Window, other: Window) -> bool:
    """Whether two windows of one tensor certainly share no element."""

    def ends_before(first: Range, second: Range) -> bool:
        size = 1 if first.size is None else first.size
        forward = is_(first.step, 1) and is_(second.step, 1)
        return forward and b.index.span((1, first.start), (1, size), (-1, second.start))[1] <= 0

    return any(ends_before(p, q) or ends_before(q, p) for p, q in zip(one, other, strict=True))


def extents(b: Builder, value: ir.Value) -> list[Index]:
    """The extents of a scalar or tensor. They avoid `tensor.dim`, which keeps a tensor alive."""
    shape = shape_of(value)
    if None not in shape:
        return list(shape)
    if value not in b.extents:
        b.extents[value] = _dynamic_extents(b, value, shape)
    return [n if isinstance(n, int) else b.latest(n) for n in b.extents[value]]


def _dynamic_extents(b: Builder, value: ir.Value, shape: Shape) -> list[Index]:
    op = walk.definer(value)
    name, operands = (None, []) if op is None else (op.name, walk.operands(op))
    if name in ("tensor.empty", "tensor.expand_shape"):
        return mixed(shape, operands if name == "tensor.empty" else operands[1:])
    if name == "tensor.extract_slice":
        return window_extents(window_of(op))
    if name in ("tensor.insert", "tensor.insert_slice"):
        return extents(b, operands[1])
    if op is not None and name == "linalg.generic":
        return extents(b, operands[value.result_number - len(op.results)])
    if op is not None and name == "diff.foreign":
        return extents(b, operands[op.attributes["operandSegmentSizes"][0] + value.result_number])
    with b.after(value):
        return [
            b.index.assume(
                b.value("tensor.dim", [value, b.index.value(axis)], scalar_type(INDEX)), 0, HIGHEST
            )
            if n is None
            else n
            for axis, n in enumerate(shape)
        ]


def empty(b: Builder, sizes: Sequence[Index], element: DType) -> ir.Value:
    return b.value("tensor.empty", dynamic(sizes), tensor_type(static(sizes), element))


def blank(b: Builder, type_: ir.Type) -> ir.Value:
    """A scalar or tensor that nothing will read, for a path that must pass something."""
    described = describe(type_)
    if described.kind == "scalar":
        return b.constant(0, type_)
    sizes = [b.index.value(0) if n is None else n for n in described.shape]
    return empty(b, sizes, described.element)


def filler(b: Builder, value: ir.Value) -> ir.Value | None:
    """The scalar that every element of a tensor is, if it was made by filling."""
    if value not in b.fills:
        b.fills[value] = None
        op = walk.definer(value, "linalg.generic")
        if op is not None and len(op.results) == 1 and len(walk.body(op).operations) == 1:
            block = walk.body(op)
            scalar = walk.terminator(block).operands[0]
            scalar = dict(zip(walk.arguments(block), walk.operands(op), strict=True)).get(
                scalar, scalar
            )
            b.fills[value] = None if is_tensor(scalar) else scalar
    found = b.fills[value]
    return None if found is None else b.latest(found)


def known_element(b: Builder, value: ir.Value) -> Number | None:
    """The number that a scalar is, or that every element of a tensor is."""
    scalar = filler(b, value) if is_tensor(value) else value
    return None if scalar is None else b.known(scalar)


def extract(b: Builder, source: ir.Value, indices: Sequence[Index]) -> ir.Value:
    if (scalar := filler(b, source)) is not None:
        return scalar
    positions = [b.index.value(index) for index in indices]
    last = walk.definer(source, "tensor.insert")
    if last is not None and walk.operands(last)[2:] == positions:
        return last.operands[0]
    return b.value("tensor.extract", [source, *positions], scalar_type(element_of(source)))


def _unread_write(b: Builder, value: ir.Value, name: str) -> ir.Operation | None:
    """The insertion that gave a tensor, if it is in this block and nothing has used its result.

    A later insertion at the same place can then bypass it. Bypassing one whose result is used
    would keep two versions of the tensor alive, which costs a copy.
    """
    op = walk.definer(value, name)
    return op if op is not None and op.block == b.ip.block and not walk.uses(value) else None


def insert(b: Builder, scalar: ir.Value, target: ir.Value, indices: Sequence[Index]) -> ir.Value:
    positions = [b.index.value(index) for index in indices]
    last = _unread_write(b, target, "tensor.insert")
    if last is not None and walk.operands(last)[2:] == positions:
        target = last.operands[1]
    return b.value("tensor.insert", [scalar, target, *positions], target.type)


def _is_whole(b: Builder, value: ir.Value, window: Window) -> bool:
    same_type = static(window_extents(window)) == shape_of(value)
    return same_type and same_window(b, window, whole(extents(b, value)))


def _is_empty(value: ir.Value, window: Window) -> bool:
    """Whether a window certainly has no element. MLIR rejects one that starts at an axis's end."""
    return any(
        part.size is not None
        and (is_(part.size, 0) or (size is not None and is_(part.start, size)))
        for part, size in zip(window, shape_of(value), strict=True)
    )


def extract_slice(b: Builder, source: ir.Value, window: Window) -> ir.Value:
    if _is_whole(b, source, window):
        return source
    if _is_empty(source, window):
        return empty(b, window_extents(window), element_of(source))
    type_ = tensor_type(static(window_extents(window)), element_of(source))
    last = walk.definer(source, "tensor.insert_slice")
    if last is not None and last.operands[0].type == type_:
        if same_window(b, window, window_of(last)):
            return last.operands[0]
    groups, attributes = window_operands(window)
    operands = [source, *(value for group in groups for value in group)]
    return b.value("tensor.extract_slice", operands, type_, attributes | segments([0], *groups))


def insert_slice(b: Builder, part: ir.Value, target: ir.Value, window: Window) -> ir.Value:
    if _is_empty(target, window):
        return target
    if _is_whole(b, target, window):
        return cast(b, part, shape_of(target))
    last = _unread_write(b, target, "tensor.insert_slice")
    if last is not None and same_window(b, window, window_of(last)):
        target = last.operands[1]
    origin = walk.definer(part, "tensor.extract_slice")
    if origin is not None and origin.operands[0] == target:
        if same_window(b, window, window_of(origin)):
            return target
    groups, attributes = window_operands(window)
    part = cast(b, part, static(window_extents(window)))
    operands = [part, target, *(value for group in groups for value in group)]
    attributes |= segments([0], [0], *groups)
    return b.value("tensor.insert_slice", operands, target.type, attributes)


def cast(b: Builder, value: ir.Value, shape: Shape) -> ir.Value:
    """The same tensor, with more or fewer of its extents in its type."""
    if shape_of(value) == shape:
        return value
    return b.value("tensor.cast", [value], tensor_type(shape, element_of(value)))


def grouping(groups: Sequence[Sequence[int]]) -> dict[str, ir.Attribute]:
    rows = [[ir.IntegerAttr.get(scalar_type(I64), axis) for axis in group] for group in groups]
    return {"reassociation": ir.ArrayAttr.get([ir.ArrayAttr.get(row) for row in rows])}


def groups_of(op: ir.Operation) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


def reshape(b: Builder, value: ir.Value, sizes: Sequence[Index]) -> ir.Value:
    """The same elements in row-major order, under other extents."""
    element, shape, old = element_of(value), static(sizes), shape_of(value)
    if b.index.equal(extents(b, value), sizes):
        return cast(b, value, shape)
    if 0 in shape or 0 in old:
        return empty(b, sizes, element)
    if not old or not shape:
        return insert(
            b, extract(b, value, [0] * len(old)), empty(b, sizes, element), [0] * len(shape)
        )

    def flat(of: Shape) -> Shape:
        return (None,) if None in of else (b.index.product(of),)

    if len(old) > 1:
        type_ = tensor_type(flat(old), element)
        value = b.value("tensor.collapse_shape", [value], type_, grouping([range(len(old))]))
    value = cast(b, value, flat(shape))
    if len(shape) > 1:
        attributes = grouping([range(len(shape))])
        attributes["static_output_shape"] = integers_attr(marked(sizes))
        type_ = tensor_type(shape, element)
        value = b.value("tensor.expand_shape", [value, *dynamic(sizes)], type_, attributes)
    b.extents.setdefault(value, list(sizes))
    return value
