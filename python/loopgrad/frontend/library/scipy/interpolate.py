"""SciPy's interpolators of one variable, at run-time points.

One that was made from constants is read as a piecewise polynomial. A spline is linear in its
values, so for run-time values SciPy interpolates the unit vectors, and those are combined.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from scipy import interpolate

from loopgrad.errors import CompileError
from loopgrad.frontend.library import native
from loopgrad.frontend.library.arguments import inexact, one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.extras.common import extends, ndim_of, same_length, shape_of
from loopgrad.frontend.tracer.dispatch import FUNCTIONS, unsupported
from loopgrad.frontend.tracer.values import asarray
from loopgrad.staging import Native


def _piecewise(knots: Any, rows: Any, x: Any, extrapolate: Any) -> Any:
    """`rows` has the pieces' coefficients from the highest power down, as a `PPoly` does."""
    x, knots = asarray(x).astype(np.float64), asarray(knots)
    if extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    places = np.searchsorted(knots[1:-1], x, "right")
    columns = (..., *[None] * (ndim_of(rows[0]) - 1))
    offset, found = asarray(x - knots[places])[columns], 0.0
    for row in rows:
        found = found * offset + asarray(row)[places]
    is_missing = np.isnan(x) if extrapolate else (x < knots[0]) | (x > knots[-1])
    return np.where(asarray(is_missing)[columns], math.nan, found)


def _as_pieces(spline: Any) -> Any:
    if isinstance(spline, interpolate.PPoly):
        return spline
    degree = spline.k
    knots = np.unique(spline.t[degree : len(spline.t) - degree])
    rows = [spline(knots[:-1], n) / math.factorial(n) for n in range(degree, -1, -1)]
    return interpolate.PPoly(np.array(rows), knots, spline.extrapolate)


def _call_spline(
    spline: Any, x: Any, nu: Any = 0, extrapolate: Any = None, *, y: Any = None
) -> Any:
    """With `y`, the spline is that of the unit vectors."""
    one_of("axis", spline.axis, 0)
    if not isinstance(spline, interpolate.PPoly | interpolate.BSpline):
        raise unsupported(spline)
    pieces = _as_pieces(spline).derivative(operator.index(nu))
    if pieces.x[0] > pieces.x[-1] or nu < 0:
        raise CompileError(
            "a spline's knots must rise, and `nu` must not be negative",
            "make it from sorted points, and call `antiderivative()` for an integral",
        )
    rows = pieces.c if y is None else np.tensordot(pieces.c, y, 1)
    return _piecewise(pieces.x, rows, x, spline.extrapolate if extrapolate is None else extrapolate)


def _of_unit_vectors(kind: Any, x: Any, y: Any, **options: Any) -> Any:
    error = CompileError(
        "the points and options of a spline must be constants",
        "use `np.interp` for points that vary, or let only the values vary",
    )
    same_length("`x` and `y` must be of one length", shape_of(x)[0], y.shape[0])
    return native.fold(kind, (x, np.eye(len(y))), options, error)


class _Spline(Native):
    """A spline whose values are known only at run time."""

    _shown = "a spline"

    def __init__(self, units: Any, y: Any) -> None:
        super().__init__(functools.partial(_call_spline, units, y=y))
        self.derivative = Native(lambda nu=1: _Spline(units.derivative(nu), y))
        self.antiderivative = Native(lambda nu=1: _Spline(units.antiderivative(nu), y))


@extends(interpolate.CubicSpline)
def _cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> _Spline:
    one_of("axis", axis, 0)
    one_of("bc_type", bc_type, "not-a-knot", "natural", "clamped")
    y = inexact(y).copy()
    require(np.isfinite(y), ValueError, "`y` must be finite")
    options = {"bc_type": bc_type, "extrapolate": extrapolate}
    return _Spline(_of_unit_vectors(interpolate.CubicSpline, x, y, **options), y)


_DEGREES = {"slinear": 1, "quadratic": 2, "cubic": 3}


def _interpolant(xs: Any, ys: Any, spline: Any, bounds_error: Any, fill_value: Any, x: Any) -> Any:
    """Of `interp1d`, for sorted points. Without a spline it is linear."""
    if ndim_of(ys) != 1:
        raise CompileError("interp1d takes only a vector of values here", "make one for each row")
    x = inexact(x)
    if spline is None:
        found = _piecewise(xs, [np.diff(ys) / np.diff(xs), ys[:-1]], x, True)
    else:
        found = spline(x)
    if isinstance(fill_value, str):
        one_of("fill_value", fill_value, "extrapolate")
        return found
    if bounds_error is None or bounds_error:
        require(
            ~((x < xs[0]) | (x > xs[-1])), ValueError, "a point is outside the interpolation range"
        )
    below, above = fill_value if isinstance(fill_value, tuple) else (fill_value, fill_value)
    return np.where(x < xs[0], below, np.where(x > xs[-1], above, found))


def _call_interp1d(real: Any, x: Any) -> Any:
    if not isinstance(real, interpolate.interp1d):
        raise unsupported(real)
    one_of("kind", real._kind, "linear", "spline")
    spline = None if real._kind == "linear" else lambda x: _call_spline(real._spline, x)[..., 0]
    return _interpolant(real.x, real.y, spline, real.bounds_error, real.fill_value, x)


@extends(interpolate.interp1d)
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    *,
    bounds_error: Any = None,
    fill_value: Any = math.nan,
    assume_sorted: bool = False,
) -> Native:
    one_of("kind", kind, "linear", *_DEGREES)
    x, y = inexact(x), inexact(y)
    same_length("`x` and `y` must be of one length", *x.shape, y.shape[-1])
    order = slice(None) if assume_sorted else np.argsort(x)
    x, y, spline = x[order].copy(), y[..., order].copy(), None
    if kind != "linear":
        spline = _Spline(
            _of_unit_vectors(interpolate.make_interp_spline, x, y, k=_DEGREES[kind]), y
        )
    return Native(functools.partial(_interpolant, x, y, spline, bounds_error, fill_value))


FUNCTIONS[interpolate.PPoly.__call__] = FUNCTIONS[interpolate.BSpline.__call__] = _call_spline
FUNCTIONS[interpolate.interp1d.__call__] = _call_interp1d
