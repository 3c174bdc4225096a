"""The linear filters of scipy.ndimage, and its running extrema."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from loopgrad import staging
from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import axes_of, axis_of, is_sequence, items_of, one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.numpy.reductions import root
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.scipy import sliding
from loopgrad.frontend.tracer.conversions import constant_of
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Traced, asarray, new_array
from loopgrad.ops import elementwise, windows

_PADDINGS = {
    **dict.fromkeys(("reflect", "grid-mirror"), "symmetric"),
    **dict.fromkeys(("constant", "grid-constant"), "constant"),
    **dict.fromkeys(("wrap", "grid-wrap"), "wrap"),
    "nearest": "edge",
    "mirror": "reflect",
}
"""For each mode, that of `np.pad`."""
_NEGLIGIBLE = np.finfo(float).eps
"""SciPy's `correlate` and `convolve` ignore a weight that is no larger."""

_filters = functools.partial(provides, c_order=True, takes_complex=True)


def _per_axis(value: Any, axes: Sequence[int]) -> list[Any]:
    if not is_sequence(value):
        return [value] * len(axes)
    if len(items := items_of(value)) != len(axes):
        raise ValueError("a sequence must have one item for each axis that is filtered")
    return items


def _result_type(input: Any, output: Any, *others: Any) -> Any:
    if output is not None:
        return output.dtype if isinstance(output, Array) else np.dtype(output)
    is_complex = any(x.dtype.kind == "c" for x in others)
    return np.result_type(input.dtype, np.complex64) if is_complex else input.dtype


def _deliver(found: Any, input: Any, output: Any) -> Any:
    dtype = _result_type(input, output, found)
    if dtype.kind == "b":  # SciPy truncates, as for an integer.
        found = found.astype(np.uint8)
    if not isinstance(output, Array):
        return found.astype(dtype)
    if output.ndim != found.ndim:
        raise ValueError("`output` must have the shape of the input")
    for pair in zip(output.extents, found.extents, strict=True):
        elementwise.agree(current().b, pair, "`output` must have the shape of the input")
    output[...] = found
    return output


def _extended(x: Any, sizes: Any, origins: Any, modes: Any, cval: Any) -> Any:
    """With the margins that a window needs. There is a size, an origin and a mode for each axis."""
    widths = []
    for size, origin, mode in zip(sizes, origins, modes, strict=True):
        one_of("mode", mode, *_PADDINGS)
        before = size // 2 + origin
        require((before >= 0) & (before < size), ValueError, "the origin is outside the window")
        widths.append((before, size - 1 - before))
    for mode in dict.fromkeys(modes):
        own = [pair if each == mode else (0, 0) for pair, each in zip(widths, modes, strict=True)]
        x = sliding.padded(x, own, _PADDINGS[mode], cval)
    return x


def _on_axes(rank: int, axes: Sequence[int], values: Sequence[Any], default: Any) -> list[Any]:
    return [dict(zip(axes, values, strict=True)).get(k, default) for k in range(rank)]


def _working(x: Any, dtype: Any, *others: Any) -> Any:
    """SciPy computes in float64. Where the result has 32 bits, that is only rounding."""
    least = np.float32 if dtype in (np.float32, np.complex64) else np.float64
    is_complex = any(each.dtype.kind == "c" for each in others)
    return x.astype(np.result_type(x.dtype, least, np.complex64 if is_complex else bool))


def _kernel(weights: Any) -> Any:
    """Real if it is known, and otherwise traced."""
    if isinstance(weights, np.ndarray):
        return weights
    known = constant_of(weights := asarray(weights))
    return weights if known is None else known


def _along(x: Any, weights: Any, axis: int, dtype: Any, mode: str, cval: Any, origin: Any) -> Any:
    """The correlation along one axis, before it is rounded to `dtype`."""
    kernel = weights[(..., *[None] * (x.ndim - 1 - axis))][(None,) * axis]
    origins = _on_axes(x.ndim, [axis], [origin], 0)
    extended = _extended(_working(x, dtype, weights), kernel.shape, origins, [mode] * x.ndim, cval)
    return sliding.slide(extended, kernel)


def _oriented(weights: Any, origins: list[Any], flips: bool) -> tuple[Any, list[Any]]:
    """The weights and origins of a plain sum of products, for a convolution or a correlation."""
    require(weights.size > 0, ValueError, "there are no weights")
    if not flips:
        return weights.conj() if weights.dtype.kind == "c" else weights, origins
    pairs = zip(weights.shape, origins, strict=True)
    return np.flip(weights), [size % 2 - 1 - origin for size, origin in pairs]


def _filter_1d(
    flips: bool,
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    input, weights = asarray(input), _kernel(weights)
    if weights.ndim != 1:
        raise ValueError("the weights must have one axis")
    weights, (origin,) = _oriented(weights, [origin], flips)
    axis, dtype = axis_of(axis, input.ndim), _result_type(input, output, weights)
    return _deliver(_along(input, weights, axis, dtype, mode, cval, origin), input, output)


def _filter(
    flips: bool,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    input, weights = asarray(input), _kernel(weights)
    axes = axes_of(axes, input.ndim)
    if weights.ndim != len(axes):
        raise ValueError("the weights must have one axis for each that is filtered")
    origins = _per_axis(origin, axes)
    if len(axes) < input.ndim:
        weights = np.expand_dims(weights, [k for k in range(input.ndim) if k not in axes])
        origins = _on_axes(input.ndim, axes, origins, 0)
    weights, origins = _oriented(weights, origins, flips)
    x = _working(input, _result_type(input, output, weights), weights)
    weights = weights.astype(x.dtype)
    ignored = np.where(abs(weights) > _NEGLIGIBLE, 0, weights)
    if isinstance(ignored, Traced):
        ignored = current().call(staging.StopGradient(), (ignored,), {})
    x = _extended(x, weights.shape, origins, [mode] * x.ndim, cval)
    return _deliver(sliding.slide(x, weights - ignored, skips_zeros=True), input, output)


_filters(ndimage.correlate1d)(functools.partial(_filter_1d, False))
_filters(ndimage.convolve1d)(functools.partial(_filter_1d, True))
_filters(ndimage.correlate)(functools.partial(_filter, False))
_filters(ndimage.convolve)(functools.partial(_filter, True))


# Gaussians.


def _gaussian(sigma: Any, order: Any, truncate: Any, radius: Any) -> Any:
    """The taps of a correlation with a Gaussian's derivative. They are real if all is known."""
    if (order := operator.index(order)) < 0:
        raise ValueError("the order must not be negative")
    sigma = FUNCTIONS[float](sigma)
    radius = FUNCTIONS[int](truncate * sigma + 0.5) if radius is None else radius
    require(radius >= 0, ValueError, "the radius must not be negative")
    is_known = not isinstance(sigma, Traced) and not isinstance(radius, Traced)
    x = (np.arange if is_known else FUNCTIONS[np.arange])(radius, -radius - 1, -1)
    bell = np.exp(-0.5 / (sigma * sigma) * x**2)
    earlier, taps = 0.0, bell / bell.sum()
    for k in range(order):  # The recurrence of Hermite's polynomials.
        earlier, taps = taps, -(x * taps + k * earlier) / (sigma * sigma)
    return taps


@_filters(ndimage.gaussian_filter1d)
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    taps = _gaussian(sigma, order, truncate, radius)
    return _filter_1d(False, input, taps, axis, output, mode, cval)


@_filters(ndimage.gaussian_filter)
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    x = input = asarray(input)
    axes, dtype = axes_of(axes, x.ndim), _result_type(input, output)
    options = (_per_axis(each, axes) for each in (sigma, order, mode, radius))
    for axis, width, degree, own_mode, reach in zip(axes, *options, strict=True):
        is_wide = width > 1e-15
        if isinstance(is_wide, Traced):
            taps = _gaussian(np.where(is_wide, width, 0.01)[()], degree, truncate, reach)
            found = _filter_1d(False, x, taps, axis, dtype, own_mode, cval)
            x = np.where(is_wide, found, x.astype(dtype))
        elif is_wide:
            taps = _gaussian(width, degree, truncate, reach)
            x = _filter_1d(False, x, taps, axis, dtype, own_mode, cval)
    return _deliver(x, input, output)


def _of_derivatives(
    degree: int,
    combine: Callable[[list[Any]], Any],
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    """A function of the smoothed derivative along each axis."""
    input = asarray(input)
    axes, dtype = range(input.ndim), _result_type(input, output)
    derivatives = [
        _gaussian_filter(
            input,
            sigma,
            [degree * (k == axis) for k in axes],
            dtype,
            own,
            cval,
            truncate,
            radius=radius,
        )
        for axis, own in enumerate(_per_axis(mode, axes))
    ]
    return _deliver(combine(derivatives), input, output)


_filters(ndimage.gaussian_laplace)(functools.partial(_of_derivatives, 2, sum))
_filters(ndimage.gaussian_gradient_magnitude)(
    functools.partial(_of_derivatives, 1, lambda slopes: root(sum(x * x for x in slopes)))
)


# Differences.


@_filters(ndimage.laplace)
def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    input, taps = asarray(input), np.array([1.0, -2.0, 1.0])
    axes, dtype = axes_of(axes, input.ndim), _result_type(input, output)
    pairs = zip(axes, _per_axis(mode, axes), strict=True)
    terms = [_filter_1d(False, input, taps, axis, dtype, own, cval) for axis, own in pairs]
    return _deliver(functools.reduce(operator.add, terms or [input]), input, output)


def _edges(
    centre: float,
    input: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    """A difference along one axis, smoothed along the others."""
    x = input = asarray(input)
    axis, modes = axis_of(axis, x.ndim), _per_axis(mode, range(x.ndim))
    for k in (axis, *(k for k in range(x.ndim) if k != axis)):
        taps = np.array([-1.0, 0.0, 1.0] if k == axis else [1.0, centre, 1.0])
        x = _filter_1d(False, x, taps, k, _result_type(input, output), modes[k], cval)
    return _deliver(x, input, output)


_filters(ndimage.sobel)(functools.partial(_edges, 2.0))
_filters(ndimage.prewitt)(functools.partial(_edges, 1.0))


# Means and extrema of a box.


def _box_1d(
    kind: str,
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    input, size = asarray(input), operator.index(size)
    axis, dtype = axis_of(axis, input.ndim), _result_type(input, output)
    if size < 1:
        raise ValueError("the size of a filter must be positive")
    if kind == "mean":
        found = _along(input, np.ones(size), axis, dtype, mode, cval, origin) / size
        return _deliver(found, input, output)
    sizes, origins = (_on_axes(input.ndim, [axis], [x], y) for x, y in ((size, 1), (origin, 0)))
    x = _extended(_working(input, dtype), sizes, origins, [mode] * input.ndim, cval)
    steps = [1] * x.ndim
    found = windows.pool(current().b, kind, x.read(), x.element, sizes, steps, steps)
    return _deliver(new_array(found, x.element), input, output)


def _box(
    kind: str,
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    x = input = asarray(input)
    axes, dtype = axes_of(axes, x.ndim), _result_type(input, output)
    options = (_per_axis(each, axes) for each in (size, mode, origin))
    for axis, length, own_mode, shift in zip(axes, *options, strict=True):
        if (length := int(length)) > 1:
            x = _box_1d(kind, x, length, axis, dtype, own_mode, cval, shift)
    return _deliver(x, input, output)


def _extrema(
    kind: str, input: Any, size: Any = None, footprint: Any = None, *args: Any, **options: Any
) -> Any:
    if footprint is not None or size is None:
        raise CompileError("`footprint` is not supported in compiled code", "give a `size`")
    return _box(kind, input, size, *args, **options)


_filters(ndimage.uniform_filter1d)(functools.partial(_box_1d, "mean"))
_filters(ndimage.maximum_filter1d)(functools.partial(_box_1d, "max"))
_filters(ndimage.minimum_filter1d)(functools.partial(_box_1d, "min"))
_filters(ndimage.uniform_filter)(functools.partial(_box, "mean"))
_filters(ndimage.maximum_filter)(functools.partial(_extrema, "max"))
_filters(ndimage.minimum_filter)(functools.partial(_extrema, "min"))
