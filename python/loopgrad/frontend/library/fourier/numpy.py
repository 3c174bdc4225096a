"""`np.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.arguments import axis_of, count_of, items_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.fourier.transforms import KINDS, Kind
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.values import asarray, from_index


def _register(name: str, kind: Kind) -> None:
    def narrowed(a: Any, found: Any) -> Any:
        is_half = kind.real_side == "result" and asarray(a).dtype == np.float16
        return found.astype(np.float16) if is_half else found

    def one(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        return narrowed(a, kind.along_axis(a, n, axis, norm))

    def two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return kind.along_axes(a, s, axes, norm)

    def many(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        return kind.along_axes(a, s, axes, norm)

    for suffix, function in {"": one, "2": two, "n": many}.items():
        if original := getattr(np.fft, name + suffix, None):
            provides(original, out=True, takes_complex=True, keeps_real=False)(function)


for _name, _kind in KINDS.items():
    _register(_name, _kind)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    x = asarray(x)
    axes = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in items_of(axes)]
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], list(axes))


@provides(np.fft.fftshift, takes_complex=True)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@provides(np.fft.ifftshift, takes_complex=True)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)


def _spacing(n: Any, d: Any) -> Any:
    require(n != 0, ZeroDivisionError, "there are no frequencies for a length of 0")
    return 1.0 / (n * d)


@provides(np.fft.fftfreq)
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    n = from_index(count_of(n))
    places = FUNCTIONS[np.arange](n)
    return np.where(places < (n + 1) // 2, places, places - n) * _spacing(n, d)


@provides(np.fft.rfftfreq)
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    n = from_index(count_of(n))
    return FUNCTIONS[np.arange](n // 2 + 1) * _spacing(n, d)
