"""Reshaping, which gives a view or a copy depending on how NumPy has laid the array out."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import count_of, is_numpy_scalar, items_of, one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer import views
from loopgrad.frontend.tracer.complex_values import is_complex, map_parts
from loopgrad.frontend.tracer.conversions import to_extent
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, asarray, from_index, new_array
from loopgrad.ir.index import Index, is_
from loopgrad.ops import elementwise, layout


def _numbers(indices: Sequence[Index]) -> list[int] | None:
    known = [n for n in indices if isinstance(n, int)]
    return known if len(known) == len(indices) else None


def _strides(a: Array) -> list[int] | None:
    """The strides, in elements, of a sliced and permuted C-order storage, if they are constants."""
    sizes = _numbers(a.storage.extents)
    if sizes is None:
        return None
    strides: list[int] | None = [math.prod(sizes[k + 1 :]) for k in range(len(sizes))]
    for step in a.steps:
        if strides is None or isinstance(step, views.Reshape):
            return None
        if isinstance(step, views.Permute):
            strides = [0 if axis is None else strides[axis] for axis in step.axes]
        else:
            pairs = zip(strides, step.window, strict=True)
            index = current().b.index
            strides = _numbers([index.mul(n, p.step) for n, p in pairs if p.size is not None])
    return strides


def _is_view(a: Array, extents: list[Index], *, dense: bool) -> bool | None:
    """Whether NumPy reshapes without a copy, if that is known. `dense` asks for no gaps at all."""
    b = current().b
    old, new = ([n for n in sizes if not is_(n, 1)] for sizes in (a.extents, extents))
    if not dense and (len(old) < 2 or b.index.equal(old, new)):
        return True
    sizes, wanted = _numbers(old), _numbers(new)
    merged = None
    if sizes is not None and wanted is not None:
        # An axis merges with the next one unless the new shape has a boundary in the same place.
        kept = set() if dense else set(itertools.accumulate(wanted, operator.mul))
        ends = itertools.accumulate(sizes[:-1], operator.mul)
        merged = [k for k, end in enumerate(ends) if end not in kept]
        if not (merged or dense):
            return True
    if not (views.keeps_order(a.steps) and (a.storage.row_major or len(a.storage.extents) < 2)):
        return None
    a.storage.reshaped = True
    if views.is_dense(b, a.storage.extents, a.steps):
        return True
    strides = _strides(a)
    if sizes is None or merged is None or strides is None:
        return None
    strides = [stride for stride, n in zip(strides, a.extents, strict=True) if not is_(n, 1)]
    adjacent = all(strides[k] == strides[k + 1] * sizes[k + 1] for k in merged)
    return adjacent and (not dense or strides[-1:] in ([], [1]))


def _reshaped(a: Array, extents: list[Index], *, dense: bool = False) -> Any:
    if dense and not is_complex(a) and a.storage.parts:  # NumPy interleaves it with the other part.
        a = a.snapshot()
    return map_parts(lambda part: _reshaped_part(part, extents, dense=dense), a)


def _reshaped_part(a: Array, extents: list[Index], *, dense: bool) -> Any:
    b, is_view = current().b, _is_view(a, extents, dense=dense)
    moves = (views.COMPACT,) if dense else ()
    if is_view:
        a = Array(a.storage, a.steps, (*a.moves, *moves)) if dense else a
        same = b.index.equal(a.extents, extents)
        return a if same else a.view(views.Reshape(tuple(extents)))
    value = layout.reshape(b, a.read(), extents)
    made = a.detached(value) if is_view is None else new_array(value, a.element)
    made.storage.row_major = is_view is not None
    made.storage.made_from = a, (*moves, views.Move("reshape", tuple(extents)))
    return made


def _resolved(a: Array, shape: Any) -> list[Index]:
    """The extents that `shape` asks for, with -1 worked out."""
    b, given = current().b, items_of(shape)
    ix, size = b.index, b.index.product(a.extents)
    free = [k for k, n in enumerate(map(to_extent, given)) if isinstance(n, int) and n < 0]
    if len(free) > 1:
        raise ValueError("only one extent of a new shape can be -1")
    extents = [1 if k in free else count_of(n) for k, n in enumerate(given)]
    shown = (elementwise.show_shape(sizes) for sizes in (a.extents, given))
    problem = "cannot reshape an array of shape {} into {}".format(*shown)
    if free:
        # Cancelling the extents that both shapes have keeps the rest a constant where it can be.
        above, below = list(a.extents), []
        for n in extents:
            same = next((k for k, m in enumerate(above) if ix.equal([m], [n])), None)
            if same is None:
                below.append(n)
            else:
                del above[same]
            b.check(ix.compare("ne", n, 0), ValueError, problem)
        extents[free[0]] = ix.divide(ix.product(above), ix.max(ix.product(below), 1))
    fits = ix.compare("eq", ix.product(extents), size)
    if b.known(fits) is not None and not b.known(fits):
        raise CompileError(problem, "give a shape with the same number of elements")
    b.check(fits, ValueError, problem)
    return extents


@provides(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C") -> Any:
    one_of("order", order, "C", "F")
    array = asarray(a)
    extents = _resolved(array, shape)
    if is_numpy_scalar(a) and not extents:
        return a
    return _reshaped(array, extents) if order == "C" else _reshaped(array.T, extents[::-1]).T


@provides(method="reshape")
def _reshape_method(a: Any, *shape: Any, order: str = "C") -> Any:
    return _reshape(a, shape[0] if len(shape) == 1 else shape, order)


def _in_order(a: Any, order: str) -> Any:
    one_of("order", order, "C", "F")
    return asarray(a) if order == "C" else asarray(a).T


@provides(np.ravel, method="ravel")
def _ravel(a: Any, order: str = "C") -> Any:
    a = _in_order(a, order)
    return _reshaped(a, [current().b.index.product(a.extents)], dense=True)


@provides(np.ascontiguousarray, fold=False, c_order=True)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    a = np.atleast_1d(FUNCTIONS[np.asarray](a, dtype))
    return _reshaped(a, a.extents, dense=True)


@provides(method="flatten", c_order=True)
def _flatten(a: Any, order: str = "C") -> Any:
    b, a = current().b, _in_order(a, order)
    return new_array(layout.reshape(b, a.read(), [b.index.product(a.extents)]), a.element)


@provides(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    places = []
    sizes = [from_index(count_of(n)) for n in items_of(shape)]
    rest = asarray(indices).astype(np.int64)[()]
    inside = (rest >= 0) & (rest < math.prod(sizes))
    require(inside, ValueError, "an index is out of bounds for the shape")
    for size in reversed(sizes):
        places.append(rest % size)
        rest = rest // size
    return tuple(reversed(places))
