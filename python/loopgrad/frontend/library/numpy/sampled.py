"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from loopgrad.frontend.control.iterables import check_unrolling
from loopgrad.frontend.library.arguments import axes_of, axis_of, inexact, one_of, promoted
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.ordering import searchsorted, taken
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import asarray, from_index, new_array
from loopgrad.ops import convolution, elementwise


def _cut(a: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return a[(*[slice(None)] * axis, slice(start, stop))]


@provides(np.diff)
def _diff(a: Any, n: Any = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a, n = asarray(a), operator.index(n)
    axis = axis_of(axis, a.ndim)
    if n < 0:
        raise ValueError("the order must not be negative")
    check_unrolling(n)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [asarray(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = _cut(a, axis, 1, None), _cut(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _gaps(x: Any, f: Any, axis: int) -> Any:
    """The distances between the coordinates `x`, shaped to broadcast along an axis of `f`."""
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError("coordinates must have one axis")
    problem = "the coordinates do not match the length of their axis"
    elementwise.agree(current().b, [x.extents[0], f.extents[axis]], problem)
    return _diff(x)[(..., *[None] * (f.ndim - 1 - axis))]


def _slope(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    problem = f"a gradient needs at least {edge_order + 1} elements along its axis"
    require(f.shape[axis] > edge_order, ValueError, problem)
    if np.ndim(spacing):
        gaps = _gaps(inexact(spacing), f, axis)
        slopes = _diff(f, axis=axis) / gaps
        before, after = gaps[:-1], gaps[1:]
        left, right = _cut(slopes, axis, None, -1), _cut(slopes, axis, 1, None)
        inner = (after * left + before * right) / (before + after)
    else:
        slopes = _diff(f, axis=axis) / spacing
        inner = (_cut(f, axis, 2, None) - _cut(f, axis, None, -2)) / (2.0 * spacing)
    ends = _cut(slopes, axis, None, 1), _cut(slopes, axis, -1, None)
    if edge_order == 2:
        # A parabola's slope is linear, and between two samples its mean is that of their chord.
        ends = 2 * ends[0] - _cut(inner, axis, None, 1), 2 * ends[1] - _cut(inner, axis, -1, None)
    return np.concatenate([ends[0], inner, ends[1]], axis, dtype=f.dtype)


@provides(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    one_of("edge_order", edge_order, 1, 2)
    f = inexact(f)
    axes, spacings = axes_of(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("np.gradient takes one spacing, or one for each axis")
    found = tuple(_slope(f, h, k, edge_order) for h, k in zip(spacings, axes, strict=True))
    return found[0] if len(found) == 1 else found


@provides(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, along = asarray(y), axis
    axis = axis_of(axis, y.ndim)
    if x is not None:
        dx = _gaps(x, y, axis) if np.ndim(x) == 1 else _diff(x, axis=along)
    return (dx * (_cut(y, axis, 1, None) + _cut(y, axis, None, -1)) / 2.0).sum(axis)


@provides(np.interp, c_order=True)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (asarray(each).astype(np.float64, copy=False) for each in (x, xp, fp))
    if xp.ndim != 1 or fp.ndim != 1:
        raise ValueError("`xp` and `fp` must have one axis")
    elementwise.agree(current().b, xp.extents + fp.extents, "`xp` and `fp` differ in length")
    require(xp.shape[0] > 0, ValueError, "there are no sample points")
    if period is not None:
        require(period != 0, ValueError, "the period must not be zero")
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        order = np.argsort(xp)
        xp, fp = np.pad(xp[order], 1, "wrap"), np.pad(fp[order], 1, "wrap")
        xp[0], xp[-1] = xp[0] - abs(period), xp[-1] + abs(period)
    last, below, above = xp.shape[0] - 1, x < xp[0], x > xp[-1]
    low = np.clip(searchsorted(xp, x, "right") - 1, 0, last)
    high = np.minimum(low + 1, last)
    x0, x1, f0, f1 = (taken(a, k) if x.ndim else a[k] for a in (xp, fp) for k in (low, high))
    inside = np.where(below | above, x0, x)
    slope = (f1 - f0) / np.where(x0 == x1, 1.0, x1 - x0)
    found = slope * (inside - x0) + f0
    # An infinite sample gives NaN above. NumPy then takes the sample, or starts from the right one.
    rescued = np.where((inside == x0) | (f0 == f1), f0, slope * (inside - x1) + f1)
    found = np.where(np.isnan(found) & ((x == x) | (last == 0)), rescued, found)
    found = np.where(below, fp[0] if left is None else left, found)
    return np.where(above, fp[-1] if right is None else right, found)[()]


def _slide(flip: bool, a: Any, v: Any, mode: str) -> Any:
    one_of("mode", mode, "full", "same", "valid")
    b, a, v = current().b, np.atleast_1d(asarray(a)), np.atleast_1d(asarray(v))
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError("both arrays must have one axis")
    ix, (n,), (m,) = b.index, a.extents, v.extents
    shorter, longer = ix.min(n, m), ix.max(n, m)
    require(from_index(shorter) > 0, ValueError, "neither array may be empty")
    # The result is a part of the full one.
    spare = ix.max(ix.sub(shorter, 1), 0)
    if mode == "same":
        mirrored = 0 if flip else ix.select(ix.compare("lt", n, m), 1, 0)
        start, length = ix.divide(ix.add(spare, mirrored), 2), longer
    else:
        start = spare if mode == "valid" else 0
        length = ix.sub(ix.add(longer, spare), ix.mul(start, 2))
    (first, second), element = promoted(a, v if flip else v[::-1])
    return new_array(convolution.convolve(b, first, second, start, length), element)


provides(np.convolve)(lambda a, v, mode="full": _slide(True, a, v, mode))
provides(np.correlate)(lambda a, v, mode="valid": _slide(False, a, v, mode))
