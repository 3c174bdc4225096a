"""Joining, splitting, repeating, rolling and padding."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.control.iterables import check_unrolling
from loopgrad.frontend.control.lists import GrownList
from loopgrad.frontend.library.arguments import (
    axis_of,
    count_of,
    extents_of,
    is_sequence,
    items_of,
    one_of,
    promoted,
    promoted_arrays,
)
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.creation import arange, stepped
from loopgrad.frontend.library.numpy.shapes import at_least
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.conversions import constant_of, result_type, to_array, to_index, to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, asarray, from_index, new_array
from loopgrad.ir.types import shape_of
from loopgrad.ops import layout, padding

_NOTHING = "need at least one array to join"


def _as_one(arrays: Any, dtype: Any) -> Any:
    """The items of an array, or of a list of varying length, along the first axis of one array."""
    b, whole = current().b, promoted_arrays(arrays, dtype=dtype)[0]
    b.check(b.index.compare("gt", whole.extents[0], 0), ValueError, _NOTHING)
    return whole


def _listed(arrays: Any) -> list[Any]:
    if not isinstance(arrays, list | tuple):
        raise TypeError("the arrays to join must be in a list or a tuple")
    return list(arrays) or current().fail(ValueError, _NOTHING)


@provides(np.stack, out=True)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    if isinstance(arrays, Array | GrownList):
        whole = np.moveaxis(_as_one(arrays, dtype), 0, axis)
        made = to_array(whole)
        made.storage.row_major = made.ndim < 3 or isinstance(arrays, Array)
        return made
    parts, element = promoted(*_listed(arrays), dtype=dtype)
    return new_array(
        layout.stack(current().b, parts, axis_of(axis, len(shape_of(parts[0])) + 1)), element
    )


def _join(arrays: Any, shaped: Callable[[Any], Any], axis: int | None, dtype: Any) -> Any:
    """Concatenate the items, each reshaped by `shaped`. An axis of None means np.hstack's axis."""
    b = current().b
    if isinstance(arrays, GrownList) and (whole := arrays.end_to_end()) is not None:
        is_first_axis = axis == 0 or (axis is None and whole.ndim == 1)
        if is_first_axis and dtype is None and shaped(whole).ndim == whole.ndim:
            return whole
    if isinstance(arrays, Array | GrownList):
        whole = _as_one(arrays, dtype)
        count, extents = whole.extents[0], list(shaped(whole[0]).extents)
        axis = axis_of(int(len(extents) > 1) if axis is None else axis, len(extents))
        value = layout.reshape(b, whole.read(), [count, *extents])
        value = layout.rearrange(
            b, value, [*range(1, axis + 1), 0, *range(axis + 1, len(extents) + 1)]
        )
        extents[axis] = b.index.mul(extents[axis], count)
        made = new_array(layout.reshape(b, value, extents), whole.element)
        made.storage.row_major = whole.ndim < 3 or isinstance(arrays, Array)
        return made
    parts, element = promoted(*(shaped(asarray(a)) for a in _listed(arrays)), dtype=dtype)
    rank = len(shape_of(parts[0]))
    axis = axis_of(int(rank > 1) if axis is None else axis, rank)
    return new_array(layout.concatenate(b, parts, axis), element)


def _flat(a: Any) -> Any:
    return asarray(a).flatten()


@provides(np.concatenate, out=True)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    if isinstance(axis, Array) and axis.ndim:
        raise CompileError(
            "the second argument of np.concatenate is the axis",
            "put the arrays in one list, as in `np.concatenate([a, b])`",
        )
    return _join(arrays, _flat, 0, dtype) if axis is None else _join(arrays, asarray, axis, dtype)


def _stack_at_least(rank: int, axis: int | None, tup: Any, *, dtype: Any = None) -> Any:
    return _join(tup, functools.partial(at_least, rank), axis, dtype)


provides(np.hstack)(functools.partial(_stack_at_least, 1, None))
provides(np.vstack)(functools.partial(_stack_at_least, 2, 0))
provides(np.dstack)(functools.partial(_stack_at_least, 3, 2))


@provides(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return _join(tup, lambda a: at_least(2, a).T if np.ndim(a) < 2 else a, 1, None)


def _join_subscript(as_columns: bool, key: Any) -> Any:
    """What `np.r_[key]` or `np.c_[key]` gives."""
    items = [
        stepped(x) if isinstance(x, slice) else x
        for x in (key if isinstance(key, tuple) else (key,))
    ]
    if any(isinstance(item, str) for item in items):
        raise CompileError(
            "np.r_ and np.c_ take no strings beside run-time values", "use `np.concatenate`"
        )
    parts = [at_least(1, item) for item in items]
    parts = [a[:, None] if as_columns and a.ndim == 1 else a for a in parts]
    return np.concatenate(parts, -1 if as_columns else 0).astype(result_type(*items))


FUNCTIONS[type(np.r_)] = functools.partial(_join_subscript, False)
FUNCTIONS[type(np.c_)] = functools.partial(_join_subscript, True)


@provides(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return _concatenate([arr, values], axis)


def _depth(arrays: Any) -> int:
    return 1 + _depth(arrays[0]) if isinstance(arrays, list) else 0


@provides(np.block)
def _block(arrays: Any) -> Any:
    def ranks(part: Any) -> int:
        return max(map(ranks, part)) if isinstance(part, list) else asarray(part).ndim

    def join(part: Any, depth: int) -> Any:
        if isinstance(part, tuple | GrownList) or _depth(part) != depth:
            raise ValueError("np.block takes lists of fixed length, nested to one depth")
        if depth:
            return _concatenate([join(each, depth - 1) for each in part], -depth)
        return asarray(part)[(*[None] * (rank - asarray(part).ndim), ...)].copy()

    rank = max(_depth(arrays), ranks(arrays))
    return join(arrays, _depth(arrays))


# Splitting.


@provides(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary = asarray(ary)
    axis = axis_of(axis, ary.ndim)
    if is_sequence(indices_or_sections):
        cuts = [None, *items_of(indices_or_sections), None]
    else:
        count, ix = operator.index(indices_or_sections), current().b.index
        if count <= 0:
            raise ValueError("the number of sections must be positive")
        check_unrolling(count)
        each, extra = (part(ary.extents[axis], count) for part in (ix.divide, ix.remainder))
        cuts = [from_index(ix.add(ix.mul(each, k), ix.min(extra, k))) for k in range(count + 1)]
    return [ary[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


@provides(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    b, ary = current().b, asarray(ary)
    parts = _array_split(ary, indices_or_sections, axis)
    if not is_sequence(indices_or_sections):
        extra = b.index.remainder(ary.extents[axis], len(parts))
        problem = f"the axis does not split into {len(parts)} equal parts"
        if isinstance(extra, int) and extra:
            raise CompileError(problem, "use `np.array_split`")
        b.check(b.index.compare("eq", extra, 0), ValueError, problem)
    return parts


@provides(np.hsplit)
def _hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return _split(ary, indices_or_sections, int(asarray(ary).ndim > 1))


@provides(np.vsplit)
def _vsplit(ary: Any, indices_or_sections: Any) -> Any:
    if asarray(ary).ndim < 2:
        raise ValueError("np.vsplit takes an array with at least two axes")
    return _split(ary, indices_or_sections)


# Repeating, rolling and padding.


@provides(np.tile, fold=False)
def _tile(A: Any, reps: Any) -> Any:
    b, a, counts = current().b, asarray(A), extents_of(reps)
    value = layout.rearrange(b, a.read(), [*[None] * (len(counts) - a.ndim), *range(a.ndim)])
    return new_array(layout.tile(b, value, [*[1] * (a.ndim - len(counts)), *counts]), a.element)


@provides(np.repeat, method="repeat", fold=False, c_order=True)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    b, a = current().b, _flat(a) if axis is None else at_least(1, a)
    axis, problem = axis_of(0 if axis is None else axis, a.ndim), "repeats must not be negative"
    if not is_sequence(repeats):
        counts = [count_of(repeats, problem) if k == axis else 1 for k in range(a.ndim)]
        return new_array(layout.tile(b, a.read(), counts, each=True), a.element)
    each: Any = np.broadcast_to(promoted_arrays(repeats, dtype=np.int64)[0], a.shape[axis])
    require(each >= 0, ValueError, problem)
    known = constant_of(asarray(repeats))
    total = each.sum() if known is None else np.broadcast_to(known, a.shape[axis]).sum()
    return a.take(np.searchsorted(each.cumsum(), arange(total), "right"), axis)


@provides(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    b, a = current().b, asarray(a)
    if axis is None:
        return new_array(
            layout.reshape(b, _roll(a.flatten(), shift, 0).read(), a.extents), a.element
        )
    value, shifts, axes = a.read(), items_of(shift), items_of(axis)
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    for places, along in zip(shifts, axes, strict=True):
        value = layout.roll(b, value, to_index(places), axis_of(along, a.ndim))
    return new_array(value, a.element)


def _pairs(given: Any, rank: int) -> list[list[Any]]:
    """A number, a pair or a pair for each axis, as a pair for each axis."""
    rows = items_of(given)
    rows = [items_of(row) for row in rows] if all(map(is_sequence, rows)) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError("np.pad takes a number, a pair, or a pair for each axis")
    pairs = [[row[0], row[-1]] for row in rows]
    return pairs * rank if len(pairs) == 1 else pairs


_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _with_margins(a: Any, axis: int, widths: Any, mode: str, ends: list[Any]) -> Any:
    """Pad one axis with a statistic of each line, or with ramps from its edges to `ends`."""
    lines, margins = np.moveaxis(a, axis, 0), []
    for edge, width, end in zip((0, -1), map(from_index, widths), ends, strict=True):
        if mode == "linear_ramp":
            margin = FUNCTIONS[np.linspace](end, lines[edge], width, False, dtype=a.dtype)
        else:
            value = FUNCTIONS[_STATISTICS[mode]](lines, 0)
            value = np.round(value) if a.element.is_integer else value
            margin = FUNCTIONS[np.full]((width, *lines.shape[1:]), value, a.dtype)
        margins.append(margin)
    return np.moveaxis(_concatenate([margins[0], lines, margins[1][::-1]]), 0, axis)


@provides(np.pad, fold=False)
def _pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
) -> Any:
    one_of("mode", mode, "constant", *padding.MODES, "linear_ramp", *_STATISTICS)
    if mode != "linear_ramp":
        one_of("end_values", end_values, None)
    b, array, problem = current().b, asarray(array), "a pad width must not be negative"
    widths = [
        (count_of(n, problem), count_of(m, problem)) for n, m in _pairs(pad_width, array.ndim)
    ]
    value = array.read()
    if mode != "constant":
        one_of("constant_values", constant_values, None)
    if mode in padding.MODES:
        return new_array(padding.with_copies(b, value, widths, mode), array.element)
    if mode != "constant":
        for axis, ends in enumerate(_pairs(0 if end_values is None else end_values, array.ndim)):
            array = _with_margins(array, axis, widths[axis], mode, ends)
        return array.copy()
    if not is_sequence(constant_values):
        filler = to_ir(0 if constant_values is None else constant_values, array.element)
        return new_array(padding.with_constant(b, value, widths, filler), array.element)
    for axis, (first, last) in enumerate(_pairs(constant_values, array.ndim)):
        for side, number in (((widths[axis][0], 0), first), ((0, widths[axis][1]), last)):
            margins = [side if k == axis else (0, 0) for k in range(array.ndim)]
            value = padding.with_constant(b, value, margins, to_ir(number, array.element))
    return new_array(value, array.element)
