"""The rules of scipy.integrate for sampled functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from loopgrad.frontend.library.arguments import inexact, one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.creation import full
from loopgrad.frontend.library.numpy.extras.common import extends, ndim_of, same_length
from loopgrad.frontend.tracer.conversions import result_type
from loopgrad.frontend.tracer.values import asarray


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples and the widths of the intervals, both along the last axis."""
    y = np.moveaxis(inexact(y), axis, -1)
    require(y.shape[-1] > 0, ValueError, "at least one sample is needed")
    if x is None:
        return y, full(y.shape[-1] - 1, dx, result_type(y, dx))
    x = inexact(x) if ndim_of(x) == 1 else np.moveaxis(inexact(x), axis, -1)
    same_length("`x` and `y` must be of one length", x.shape[-1], y.shape[-1])
    return y, np.diff(x)


extends(integrate.trapezoid)(
    lambda y, x=None, dx=1.0, axis=-1: np.trapezoid(asarray(y), x, dx, axis)
)


@extends(integrate.cumulative_trapezoid)
def _cumulative(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    one_of("initial", initial, None, 0)
    y, h = _samples(y, x, dx, axis)
    totals = np.cumsum(h * (y[..., 1:] + y[..., :-1]) / 2, -1)
    widths = [*[(0, 0)] * (y.ndim - 1), (int(initial is not None), 0)]
    return np.moveaxis(np.pad(totals, widths), -1, axis)


def _ratio(above: Any, below: Any) -> Any:
    """As in SciPy, it is 0 for an interval of no width."""
    return np.where(below == 0, 0, above / np.where(below == 0, 1, below))


@extends(integrate.simpson)
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    y, h = _samples(y, x, dx, axis)
    count = y.shape[-1]
    end = (count - 1) // 2 * 2
    left, right = h[..., 0:end:2], h[..., 1:end:2]
    both, ratio = left + right, _ratio(left, right)
    parabolas = (
        y[..., 0:end:2] * (2 - _ratio(1, ratio))
        + y[..., 1:end:2] * both * _ratio(both, left * right)
        + y[..., 2 : end + 1 : 2] * (2 - ratio)
    )
    # An odd interval at the end follows the parabola through the last three samples, or a line.
    # These slices are empty if there is none.
    last, earlier = h[..., end:], np.maximum(end - 1, 0)
    odd = last.shape[-1]
    before = h[..., earlier : earlier + odd]
    y0, y1, y2 = (y[..., k : k + odd] for k in (earlier, end, end + 1))
    curved = (
        y2 * _ratio(2 * last**2 + 3 * before * last, 6 * (last + before))
        + y1 * _ratio(last**2 + 3 * before * last, 6 * before)
        - y0 * _ratio(last**3, 6 * before * (before + last))
    )
    rest = np.where(count > 2, curved, last * (y1 + y2) / 2)
    return np.sum(both / 6 * parabolas, -1) + np.sum(rest, -1)
