"""The functions of `scipy.fftpack` that differ from their successors only in their parameters."""

from __future__ import annotations

from typing import Any

from scipy import fft, fftpack

from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.fourier import scipy  # noqa: F401  It registers the successors.
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS


def _register_fourier(name: str) -> None:
    def one(x: Any, n: Any = None, axis: Any = -1, overwrite_x: Any = False) -> Any:
        return FUNCTIONS[getattr(fft, name)](x, n, axis)

    def many(x: Any, shape: Any = None, axes: Any = None, overwrite_x: Any = False) -> Any:
        axes = range(len(x.shape)) if axes is None else axes
        return FUNCTIONS[getattr(fft, f"{name}n")](x, shape, axes)

    def two(x: Any, shape: Any = None, axes: Any = (-2, -1), overwrite_x: Any = False) -> Any:
        return many(x, shape, axes)

    for suffix, function in {"": one, "2": two, "n": many}.items():
        provides(getattr(fftpack, name + suffix), takes_complex=True, keeps_real=False)(function)


def _register_trigonometric(name: str) -> None:
    def one(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
    ) -> Any:
        one_of("norm", norm, None, "ortho")
        unscaled = "forward" if name.startswith("i") else "backward"  # Its inverses do not divide.
        return FUNCTIONS[getattr(fft, name)](x, type, n, axis, norm or unscaled)

    provides(getattr(fftpack, name), takes_complex=True)(one)


for _name in ("fft", "ifft"):
    _register_fourier(_name)
for _name in ("dct", "idct", "dst", "idst"):
    _register_trigonometric(_name)
