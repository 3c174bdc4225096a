"""Moving, adding, dropping, reversing and broadcasting axes. All of these give views."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from loopgrad.frontend.library.arguments import (
    axes_of,
    axis_of,
    extents_of,
    is_numpy_scalar,
    items_of,
)
from loopgrad.frontend.library.building import read_only
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer import views
from loopgrad.frontend.tracer.dispatch import PROPERTIES
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray
from loopgrad.ir.index import Index, is_
from loopgrad.ops import elementwise


def _permuted(a: Any, axes: Iterable[int | None]) -> Any:
    return a.view(views.Permute(tuple(axes)))


@provides(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    if is_numpy_scalar(a) and axes is None:
        return a
    a = asarray(a)
    order = range(a.ndim)[::-1] if axes is None else axes_of(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("the axes do not match the array")
    return _permuted(a, order)


@provides(method="transpose")
def _transpose_method(a: Any, *axes: Any) -> Any:
    return _transpose(a, axes[0] if len(axes) == 1 else axes or None)


@provides(np.swapaxes, method="swapaxes")
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    a = asarray(a)
    first, second = axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    return _permuted(a, ({first: second, second: first}.get(k, k) for k in range(a.ndim)))


@provides(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Any) -> Any:
    return _swapaxes(x, -2, -1)


PROPERTIES["T"] = _transpose
PROPERTIES["mT"] = _matrix_transpose


@provides(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = asarray(a)
    moved = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    others = (k for k in range(a.ndim) if k not in moved.values())
    return _permuted(a, [moved[k] if k in moved else next(others) for k in range(a.ndim)])


@provides(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    a = asarray(a)
    rank = a.ndim + len(items_of(axis))
    added, old = axes_of(axis, rank), iter(range(a.ndim))
    return _permuted(a, [None if k in added else next(old) for k in range(rank)])


@provides(np.squeeze, method="squeeze")
def _squeeze(a: Any, axis: Any = None) -> Any:
    if is_numpy_scalar(a):
        return a
    b, a = current().b, asarray(a)
    if axis is None:
        dropped = tuple(k for k, n in enumerate(a.extents) if is_(n, 1))
        problem = "squeeze needs `axis` when an extent that varies at run time is 1"
        for n in a.extents:
            if not isinstance(n, int):
                b.check(b.index.compare("ne", n, 1), ValueError, problem)
    else:
        dropped = axes_of(axis, a.ndim)
        for k in dropped:
            elementwise.agree(b, [1, a.extents[k]], "only an axis of length 1 can be squeezed out")
    return a[(*(0 if k in dropped else slice(None) for k in range(a.ndim)), ...)]


def at_least(rank: int, a: Any) -> Any:
    """`a`, with unit axes where np.atleast_1d, 2d or 3d puts them."""
    a = asarray(a)
    while a.ndim < rank:
        a = a[None] if a.ndim < 2 else a[..., None]
    return a


def _each_at_least(rank: int, *arys: Any) -> Any:
    found = tuple(at_least(rank, a) for a in arys)
    return found[0] if len(found) == 1 else found


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    provides(_function)(functools.partial(_each_at_least, _rank))


@provides(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    m = asarray(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


provides(np.flipud)(lambda m: _flip(m, 0))
provides(np.fliplr)(lambda m: _flip(m, 1))


@provides(np.rot90)
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    m = asarray(m)
    first, second = axes_of(axes, m.ndim)
    for _ in range(int(k) % 4):
        m = _swapaxes(_flip(m, second), first, second)
    return m


def _broadcast(a: Any, extents: list[Index]) -> Any:
    value = elementwise.broadcast_to(current().b, a.read(), extents)
    return read_only(a, value, "broadcasting", views.Move("broadcast", tuple(extents)))


@provides(np.broadcast_to, fold=False)
def _broadcast_to(array: Any, shape: Any) -> Any:
    return _broadcast(asarray(array), extents_of(shape))


@provides(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Any:
    b, arrays = current().b, list(map(asarray, args))
    extents = elementwise.broadcast_extents(b, [a.extents for a in arrays])

    def fits(a: Any) -> bool:
        return a.ndim == len(extents) and b.index.equal(a.extents, extents)

    return tuple(a if fits(a) else _broadcast(a, extents) for a in arrays)
