"""Operations that only move elements."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from loopgrad.dtypes import I64, INDEX
from loopgrad.errors import CompileError
from loopgrad.ir import affine, generic, tensor
from loopgrad.ir.builder import Builder
from loopgrad.ir.index import HIGHEST, Index, is_
from loopgrad.ir.types import element_of, is_tensor, shape_of
from loopgrad.ops import elementwise, scalar


def rearrange(b: Builder, value: ir.Value, axes: Sequence[int | None]) -> ir.Value:
    """Axis `k` of the result is `axes[k]`, or a new unit axis for None. Unlisted axes are units."""
    sizes = tensor.extents(b, value)
    if list(axes) == list(range(len(sizes))):
        return value
    if not axes:
        return tensor.extract(b, value, [0] * len(sizes))
    access = tuple(
        affine.dim(axes.index(axis)) if axis in axes else affine.Expr()
        for axis in range(len(sizes))
    )
    extents = [1 if axis is None else sizes[axis] for axis in axes]
    return generic.emit(b, generic.Generic(extents, [(value, access)], lambda xs, _: xs[0]))


def reshape(b: Builder, value: ir.Value, extents: Sequence[Index]) -> ir.Value:
    """The same elements in row-major order. The sizes must already agree."""
    sizes = tensor.extents(b, value)
    proper = [axis for axis, n in enumerate(sizes) if not is_(n, 1)]
    if b.index.equal((sizes[axis] for axis in proper), (n for n in extents if not is_(n, 1))):
        # Only unit axes differ. As a generic, this fuses with its neighbours.
        return rearrange(b, value, [None if is_(n, 1) else proper.pop(0) for n in extents])
    if not extents or not sizes:
        only = tensor.extract(b, value, [0] * len(sizes)) if sizes else value
        return elementwise.broadcast_to(b, only, extents)
    return tensor.reshape(b, value, extents)


def merge_axes(b: Builder, value: ir.Value, axes: Sequence[int]) -> ir.Value:
    """Some axes as one, in front of the others."""
    sizes = tensor.extents(b, value)
    others = [axis for axis in range(len(sizes)) if axis not in axes]
    extents = [b.index.product(sizes[axis] for axis in axes), *(sizes[axis] for axis in others)]
    return reshape(b, rearrange(b, value, [*axes, *others]), extents)


def read(b: Builder, value: ir.Value, window: tensor.Window) -> ir.Value:
    """A slice, or a scalar if the window keeps no axis."""
    if not window:
        return value
    if tensor.window_extents(window):
        return tensor.extract_slice(b, value, window)
    return tensor.extract(b, value, [part.start for part in window])


def write(b: Builder, target: ir.Value, window: tensor.Window, part: ir.Value) -> ir.Value:
    """`target` with a window replaced by `part`, which has the window's shape."""
    if not window:
        return part
    if is_tensor(part):
        return tensor.insert_slice(b, part, target, window)
    return tensor.insert(b, part, target, [each.start for each in window])


def _common_extents(b: Builder, values: Sequence[ir.Value], but: int | None) -> list[Index]:
    shown = " and ".join(dict.fromkeys(elementwise.show_shape(shape_of(v)) for v in values))
    problem = f"arrays of shapes {shown} cannot be joined"
    if len({len(shape_of(value)) for value in values}) > 1:
        raise CompileError(problem, "give them the same number of axes")
    columns = zip(*(tensor.extents(b, value) for value in values), strict=True)
    return [
        b.index.sum(sizes) if axis == but else elementwise.agree(b, sizes, problem)
        for axis, sizes in enumerate(columns)
    ]


def concatenate(b: Builder, values: Sequence[ir.Value], axis: int) -> ir.Value:
    extents = _common_extents(b, values, axis)
    result = tensor.empty(b, extents, element_of(values[0]))
    start: Index = 0
    for value in values:
        size = tensor.extents(b, value)[axis]
        if not is_(size, 0):
            window = tensor.replace_axis(tensor.whole(extents), axis, tensor.Range(start, size))
            result = write(b, result, window, value)
            start = b.index.add(start, size)
    return result


def stack(b: Builder, values: Sequence[ir.Value], axis: int) -> ir.Value:
    extents = _common_extents(b, values, None)
    extents.insert(axis, len(values))
    result = tensor.empty(b, extents, element_of(values[0]))
    for position, value in enumerate(values):
        window = tensor.replace_axis(tensor.whole(extents), axis, tensor.Range(position))
        result = write(b, result, window, value)
    return result


def _along(b: Builder, value: ir.Value, axis: int, start: Index, size: Index) -> tensor.Window:
    whole = tensor.whole(tensor.extents(b, value))
    return tensor.replace_axis(whole, axis, tensor.Range(start, size))


def roll(b: Builder, value: ir.Value, shift: Index, axis: int) -> ir.Value:
    """Move elements `shift` places up an axis. Those that leave one end come in at the other."""
    ix, sizes = b.index, tensor.extents(b, value)
    size, period = sizes[axis], ix.max(sizes[axis], 1)
    if isinstance(shift, int) and isinstance(period, int):
        moved: Index = shift % period
    else:
        rest = scalar.remainder(b, *(b.convert(ix.value(n), I64) for n in (shift, period)))
        moved = ix.assume(b.convert(rest, INDEX), 0, ix.range(period)[1] - 1)
    if is_(moved, 0):
        return value
    stay = ix.assume(ix.sub(size, moved), 0, HIGHEST)
    result = tensor.empty(b, sizes, element_of(value))
    for source, target, count in ((stay, 0, moved), (0, moved, stay)):
        part = read(b, value, _along(b, value, axis, source, count))
        result = write(b, result, _along(b, value, axis, target, count), part)
    return result


def tile(b: Builder, value: ir.Value, counts: Sequence[Index], *, each: bool = False) -> ir.Value:
    """Repeat every axis a number of times: as a whole, or `each` element where it stands."""
    extents: list[Index] = []
    access = []
    sizes = tensor.extents(b, value)
    for size, count in zip(sizes, counts, strict=True):
        copies = [] if is_(count, 1) else [count]
        access.append(affine.dim(len(extents) + (0 if each else len(copies))))
        extents += [size, *copies] if each else [*copies, size]
    work = generic.Generic(extents, [(value, tuple(access))], lambda xs, _: xs[0])
    return reshape(b, elementwise.compute(b, work), list(map(b.index.mul, sizes, counts)))


def diagonal(b: Builder, value: ir.Value, offset: Index, first: int, second: int) -> ir.Value:
    """The elements that are `offset` further along axis `second` than `first`, as the last axis."""
    ix, sizes = b.index, tensor.extents(b, value)
    starts = {first: ix.max(ix.sub(0, offset), 0), second: ix.max(offset, 0)}
    starts = {axis: ix.min(start, sizes[axis]) for axis, start in starts.items()}
    length = ix.max(ix.min(*(ix.sub(sizes[axis], start) for axis, start in starts.items())), 0)
    for axis, start in starts.items():
        value = read(b, value, _along(b, value, axis, start, length))
    others = [axis for axis in range(len(sizes)) if axis not in starts]
    access = affine.access(
        len(others) if axis in starts else others.index(axis) for axis in range(len(sizes))
    )
    extents = [*(sizes[axis] for axis in others), length]
    return generic.emit(b, generic.Generic(extents, [(value, access)], lambda xs, _: xs[0]))
