"""The convolutions, correlations, filters and frequency responses of scipy.signal."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import fft, signal

from loopgrad.dtypes import is_integer
from loopgrad.frontend.library.arguments import axes_of, axis_of, inexact, one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.scipy import sliding
from loopgrad.frontend.tracer.conversions import constant_of
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import Traced, asarray, dtype_of

_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}
_FFT_COST = 20
"""A convolution by FFT of length n takes as long as so many times n log2 n direct terms."""

_filters = functools.partial(provides, c_order=True, takes_complex=True)


def _operands(in1: Any, in2: Any, mode: str) -> tuple[Any, Any]:
    one_of("mode", mode, "full", "same", "valid")
    first, second = asarray(in1), asarray(in2)
    first, second = (x.astype(np.result_type(first.dtype, second.dtype)) for x in (first, second))
    if first.ndim != second.ndim:
        raise ValueError("both arrays must have the same number of axes")
    require(
        (first.size > 0) & (second.size > 0), ValueError, Limitation("neither array may be empty")
    )
    return first, second


def _reversed(x: Any) -> Any:
    return np.flip(x.conj() if x.dtype.kind == "c" else x)


def _covers(x: Any, y: Any) -> Any:
    return functools.reduce(np.logical_and, (m >= n for m, n in zip(x, y, strict=True)), True)


def _larger_first(x: Any, y: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """The operands of the mode "valid". If extents vary at run time, the first must be larger."""
    own, other = ([each.shape[k] for k in axes] for each in (x, y))
    is_first, is_second = _covers(own, other), _covers(other, own)
    if not isinstance(is_first, Traced) and not is_first and is_second:
        return y, x
    problem = "in the mode 'valid', the first array must be at least as large along every axis"
    require(is_first, ValueError, Limitation(problem))
    return x, y


def _direct(
    x: Any, y: Any, mode: str, padding: str = "constant", filler: Any = 0, *, is_late: bool = False
) -> Any:
    """With `is_late`, the mode "same" starts one later along an axis where `y` has even length."""
    if not x.ndim:
        return (x * y)[()]
    if mode == "valid":
        x, y = _larger_first(x, y, tuple(range(x.ndim)))
    elif mode == "full":
        x = sliding.padded(x, [(n - 1, n - 1) for n in y.shape], padding, filler)
    else:
        widths = [(n // 2, (n - 1) // 2)[:: -1 if is_late else 1] for n in y.shape]
        x = sliding.padded(x, widths, padding, filler)
    known = constant_of(y)
    return sliding.slide(x, np.flip(y if known is None else known))


def _prefers_fft(x: Any, y: Any, mode: str) -> bool:
    if not (x.ndim and x.element.is_differentiable and isinstance(x.size * y.size, int)):
        return False
    pairs = list(zip(x.shape, y.shape, strict=True))
    full = math.prod(m + n - 1 for m, n in pairs)
    kept = {"full": full, "same": x.size, "valid": math.prod(abs(m - n) + 1 for m, n in pairs)}[
        mode
    ]
    taps = min(x.size, y.size) if mode == "valid" else y.size
    return bool(kept * taps > _FFT_COST * full * math.log2(full + 1))


def _by_fft(x: Any, y: Any, mode: str, axes: tuple[int, ...]) -> Any:
    """The other axes are broadcast."""
    if mode == "valid":
        x, y = _larger_first(x, y, axes)
    pairs = {k: (x.shape[k], y.shape[k]) for k in axes}
    is_real = x.dtype.kind != "c"
    trace = current()
    sizes = [trace.call(fft.next_fast_len, (m + n - 1, True), {}) for m, n in pairs.values()]
    forward, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    first, second = (trace.call(forward, (each, sizes, axes), {}) for each in (x, y))
    full = trace.call(back, (first * second, sizes, axes), {})
    window = [slice(None)] * x.ndim
    for k, (m, n) in pairs.items():
        start = {"full": 0, "same": (n - 1) // 2, "valid": n - 1}[mode]
        window[k] = slice(start, start + m if mode == "same" else m + n - 1 - start)
    return full[tuple(window)].astype(x.dtype)


@_filters(signal.convolve)
def _convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    one_of("method", method, "auto", "direct", "fft")
    x, y = _operands(in1, in2, mode)
    if mode == "full" and isinstance(x.size * y.size, int) and x.size < y.size:
        x, y = y, x
    if method != "direct" and _prefers_fft(x, y, mode):
        return _by_fft(x, y, mode, tuple(range(x.ndim)))
    return _direct(x, y, mode)


@_filters(signal.correlate)
def _correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve(in1, _reversed(asarray(in2)), mode, method)


@_filters(signal.fftconvolve, signal.oaconvolve)
def _fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    x, y = _operands(in1, in2, mode)
    if is_integer(x.dtype) or x.dtype == bool:
        x, y = x.astype(float), y.astype(float)
    # Along an axis where either has length 1, SciPy broadcasts them, even in the mode "valid".
    pairs = enumerate(zip(x.shape, y.shape, strict=True))
    units = [k for k, pair in pairs if any(isinstance(n, int) and n == 1 for n in pair)]
    axes = tuple(k for k in axes_of(axes, x.ndim) if k not in units)
    others = [k for k in range(x.ndim) if k not in axes]
    if all(isinstance(y.shape[k], int) and y.shape[k] == 1 for k in others):
        return _convolve(x, y, mode)
    found = _by_fft(x, y, mode, axes) if axes else x * y
    if mode != "same":
        return found
    starts = {k: (int(found.shape[k]) - int(x.shape[k])) // 2 for k in others}
    return found[
        tuple(slice(starts.get(k, 0), starts.get(k, 0) + n) for k, n in enumerate(x.shape))
    ]


def _in_two_axes(
    flips: bool, in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    one_of("boundary", boundary, *_BOUNDARIES)
    x, y = _operands(in1, in2, mode)
    if x.ndim != 2:
        raise ValueError("both arrays must have two axes")
    y = y if flips else _reversed(y)
    return _direct(x, y, mode, _BOUNDARIES[boundary], fillvalue, is_late=not flips)


_filters(signal.convolve2d)(functools.partial(_in_two_axes, True))
_filters(signal.correlate2d)(functools.partial(_in_two_axes, False))


# Recursive filters.


def _transposed_direct_form(b: Any, a: Any, x: Any, state: Any) -> Any:
    """Filter along the first axis. The last row of `state` stays zero. This is traced."""
    y = np.empty_like(x)
    for t in range(len(x)):
        out = b[0] * x[t] + state[0]
        state[:-1] = state[1:] + b[1:] * x[t] - a[1:] * out
        y[t] = out
    return y


@_filters(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    given = [*map(asarray, (b, a, x, *([] if zi is None else [zi])))]
    dtype = np.result_type(*(each.dtype for each in given), 1.0)
    b, a, x, *start = (np.atleast_1d(each.astype(dtype)) for each in given)
    if b.ndim != 1 or a.ndim != 1:
        raise ValueError("the coefficients must be vectors")
    require(a[0] != 0, ValueError, "the first coefficient of `a` must not be zero")
    axis, length = axis_of(axis, x.ndim), max(len(a), len(b))
    x, trailing = np.moveaxis(x, axis, 0), (..., *[None] * (x.ndim - 1))
    if len(a) == 1 and not start:
        delayed = sliding.padded(x, [(length - 1, 0), *[(0, 0)] * (x.ndim - 1)], "constant")
        return np.moveaxis(sliding.slide(delayed, (b[::-1] / a[0])[trailing]), 0, axis).copy()
    b, a = (np.pad(each / a[0], (0, length - len(each)))[trailing] for each in (b, a))
    state = FUNCTIONS[np.zeros]((length, *x.shape[1:]), dtype)
    if start:
        if start[0].ndim != x.ndim or int(start[0].shape[axis]) != length - 1:
            raise ValueError(f"`zi` must have {x.ndim} axes, and {length - 1} numbers along `axis`")
        state[:-1] = np.moveaxis(start[0], axis, 0)
    y = np.moveaxis(run(_transposed_direct_form, b, a, x, state), 0, axis).copy()
    return (y, np.moveaxis(state[:-1], 0, axis).copy()) if start else y


@_filters(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: Any = -1) -> Any:
    sos = np.atleast_2d(asarray(sos))
    if sos.ndim != 2 or int(sos.shape[1]) != 6:
        raise ValueError("`sos` must have six numbers for each section")
    require(sos[:, 3] == 1, ValueError, "`sos[:, 3]` must be all ones")
    for k in range(len(sos)):
        x = _lfilter(sos[k, :3], sos[k, 3:], x, axis)
    return x


def _forward_and_back(sweep: Any, x: Any, axis: Any, padtype: Any, width: Any) -> Any:
    """Filter in both directions, after mirroring `width` samples at each end."""
    one_of("padtype", padtype, "odd", "even", None)
    x, width = np.moveaxis(asarray(x), axis, 0), 0 if padtype is None else int(width)
    require(
        x.shape[0] > width, ValueError, f"the input must be longer than padlen, which is {width}"
    )
    before, after = x[1 : width + 1][::-1], x[::-1][1 : width + 1]
    if padtype == "odd":
        before, after = 2 * x[:1] - before, 2 * x[-1:] - after
    y = sweep(sweep(np.concatenate([before, x, after]))[::-1])[::-1]
    return np.moveaxis(y[width : width + x.shape[0]], 0, axis)


def _from_rest(b: Any, a: Any, x: Any, level: Any) -> Any:
    """Filter along the first axis, as if the input had always been at `level`."""
    return _lfilter(b, a, x - level, 0) + level * (b.sum() / a.sum())


@provides(signal.filtfilt, takes_complex=True)
def _filtfilt(
    b: Any, a: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None
) -> Any:
    b, a = (np.atleast_1d(asarray(each)) for each in (b, a))
    width = 3 * max(len(a), len(b)) if padlen is None else padlen
    return _forward_and_back(lambda y: _from_rest(b, a, y, y[:1]), x, axis, padtype, width)


@provides(signal.detrend, takes_complex=True)
def _detrend(data: Any, axis: Any = -1, type: str = "linear") -> Any:
    one_of("type", type, "linear", "l", "constant", "c")
    x = np.moveaxis(inexact(data), axis, -1)
    x = x - x.mean(-1, keepdims=True)
    if type[0] == "l":
        ramp = (FUNCTIONS[np.arange](x.shape[-1]) - (x.shape[-1] - 1) / 2).astype(x.real.dtype)
        x = x - (x @ ramp / np.maximum(ramp @ ramp, 0.5))[..., None] * ramp
    return np.moveaxis(x, -1, axis)


@provides(signal.savgol_filter)
def _savgol_filter(
    x: Any, window_length: Any, polyorder: Any, deriv: Any = 0, delta: Any = 1.0, axis: Any = -1
) -> Any:
    """SciPy's filter of one window gives the weights for the middle, and for both ends."""
    x, length = np.moveaxis(inexact(x), axis, -1), int(window_length)
    one_of("window_length % 2", length % 2, 1)
    require(x.shape[-1] >= length, ValueError, "window_length must not exceed the size of x")
    fits = signal.savgol_filter(np.eye(length), length, int(polyorder), int(deriv)).astype(x.dtype)
    half, kernel = length // 2, fits[:, length // 2].reshape(*[1] * (x.ndim - 1), length)
    first, last = x[..., :length] @ fits[:, :half], x[..., -length:] @ fits[:, half + 1 :]
    found = np.concatenate([first, sliding.slide(x, kernel), last], -1) / delta ** int(deriv)
    return np.moveaxis(found.astype(x.dtype), -1, axis)


@provides(signal.welch)
def _welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = 256,
    noverlap: Any = None,
    *,
    detrend: Any = "constant",
    scaling: str = "density",
    axis: Any = -1,
) -> Any:
    one_of("scaling", scaling, "density", "spectrum")
    x, length = np.moveaxis(inexact(x), axis, -1), int(nperseg)
    step = length - (length // 2 if noverlap is None else int(noverlap))
    require(step > 0, ValueError, "noverlap must be less than nperseg.")
    require(x.shape[-1] >= length, ValueError, Limitation("nperseg exceeds the input's length"))
    taper = signal.get_window(window, length)
    segments = np.lib.stride_tricks.sliding_window_view(x, length, -1)[..., ::step, :]
    segments = _detrend(segments, -1, detrend) if detrend else segments
    spectra = current().call(fft.rfft, (segments * taper.astype(x.dtype),), {})
    scale = 1 / (fs * (taper @ taper).item()) if scaling == "density" else taper.sum().item() ** -2
    sides = np.where(2 * np.arange(length // 2 + 1) % length, 2, 1).astype(x.dtype)
    power = np.mean(spectra.real**2 + spectra.imag**2, -2) * sides * scale
    return current().call(fft.rfftfreq, (length, 1 / fs), {}), np.moveaxis(power, -1, axis)


@_filters(signal.freqz, keeps_real=False)
def _freqz(
    b: Any, a: Any = 1, worN: Any = 512, whole: bool = False, *, fs: Any = 2 * math.pi
) -> Any:
    b, a = np.atleast_1d(asarray(b)), np.atleast_1d(asarray(a))
    one_of("np.ndim(b)", b.ndim, 1)
    one_of("np.ndim(a)", a.ndim, 1)
    if not np.ndim(worN) and is_integer(dtype_of(worN)):
        w = FUNCTIONS[np.linspace](0, fs if whole else fs / 2, worN, endpoint=False)
    else:
        w = np.atleast_1d(asarray(worN)) * 1.0
    delay = np.exp(-2j * math.pi / fs * w)
    return w, np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay)


@provides(signal.hilbert)
def _hilbert(x: Any, N: Any = None, axis: int = -1) -> Any:
    """The analytic signal, whose negative frequencies have moved to the positive ones."""
    call = current().call
    spectrum = np.moveaxis(call(fft.fft, (x, N, axis), {}), axis, -1)
    n = spectrum.shape[-1]
    k = FUNCTIONS[np.arange](n)
    gain = (np.sign(n - 2 * k) * np.sign(k) + 1).astype(spectrum.real.dtype)
    return np.moveaxis(call(fft.ifft, (spectrum * gain,), {}), -1, axis)
