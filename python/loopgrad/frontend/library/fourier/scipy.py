"""`scipy.fft`. `overwrite_x` and `workers` only give permission, so they change no result."""

from __future__ import annotations

from typing import Any

from scipy import fft

from loopgrad.frontend.library.arguments import one_of
from loopgrad.frontend.library.building import require, run
from loopgrad.frontend.library.fourier import numpy, transforms, trigonometric
from loopgrad.frontend.library.fourier.transforms import KINDS, Kind
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current, prefer_static


def _require_distinct(lengths: transforms.Lengths) -> None:
    if len(dict(lengths)) < len(lengths):
        current().fail(ValueError, "all axes must be unique")


def _register_fourier(name: str, kind: Kind) -> None:
    def one(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return kind.along_axis(x, n, axis, norm)

    def many(
        x: Any,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        _require_distinct(transforms.lengths_of(transforms.parts_of(x)[0], s, axes))
        return kind.along_axes(x, s, axes, norm)

    def two(
        x: Any,
        s: Any = None,
        axes: Any = (-2, -1),
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        return many(x, s, axes, norm)

    for suffix, function in {"": one, "2": two, "n": many}.items():
        provides(getattr(fft, name + suffix), takes_complex=True, keeps_real=False)(function)


def _register_trigonometric(name: str, *, inverse: bool) -> None:
    def many(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        one_of("type", type, 1, 2, 3, 4)
        parts = transforms.parts_of(x)
        _require_distinct(lengths := transforms.lengths_of(parts[0], s, axes))
        orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
        options = {"inverse": inverse, "orthogonal": orthogonal}
        for axis, n in lengths:
            parts = [
                trigonometric.transform(y, name, type, axis, n, norm, **options) for y in parts
            ]
        return transforms.joined(parts)

    def one(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        s = None if n is None else [transforms.checked_length(n)]
        return many(x, type, s, [axis], norm, orthogonalize=orthogonalize)

    for suffix, function in {"": one, "n": many}.items():
        provides(getattr(fft, "i" * inverse + name + suffix), takes_complex=True)(function)


for _name, _kind in KINDS.items():
    _register_fourier(_name, _kind)
for _name in ("dct", "dst"):
    _register_trigonometric(_name, inverse=False)
    _register_trigonometric(_name, inverse=True)
provides(fft.fftshift, takes_complex=True)(numpy.fftshift)
provides(fft.ifftshift, takes_complex=True)(numpy.ifftshift)
provides(fft.fftfreq)(numpy.fftfreq)
provides(fft.rfftfreq)(numpy.rfftfreq)


def _first_smooth(target: int, primes: tuple[int, ...]) -> int:
    """This is traced, and never run."""
    while True:
        rest = target
        for prime in primes:
            while rest > 1 and rest % prime == 0:
                rest //= prime
        if rest <= 1:
            return target
        target += 1


@provides(fft.next_fast_len)
def _next_fast_len(target: Any, real: bool = False) -> Any:
    prefer_static(target.origins)
    require(target >= 0, ValueError, "Target length must be positive")
    return run(_first_smooth, FUNCTIONS[int](target), (2, 3, 5) if real else (2, 3, 5, 7, 11))
