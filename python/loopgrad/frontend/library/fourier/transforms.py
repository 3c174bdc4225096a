"""Transforms along one axis or several, with the padding and the scaling that the libraries add."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loopgrad.dtypes import F32, F64, DType
from loopgrad.frontend.library.arguments import axis_of, items_of, one_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.tracer.complex_values import from_parts, is_complex
from loopgrad.frontend.tracer.conversions import to_index, to_ir
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import Traced, asarray, from_index, new_array
from loopgrad.ir.diff.fft import Fft

Parts = list[Any]
"""A real array, or the real and the imaginary part of a complex one."""
Lengths = list[tuple[int, Any]]
"""Pairs of an axis and the length of its transform, which may be a run-time value."""

_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}
"""For each `norm`, the power of its length that a forward transform is divided by."""


def parts_of(a: Any) -> Parts:
    """In float32 if they are floats of at most that width, and otherwise in float64."""
    a = asarray(a)
    parts = [a.real, a.imag] if is_complex(a) else [a]
    element: DType = F32 if parts[0].element.computed_as == F32 else F64
    return [part.astype(element.numpy) for part in parts]


def joined(parts: Parts) -> Any:
    return from_parts(*parts) if len(parts) == 2 else parts[0]


def _length(n: Any) -> Any:
    """A Python int. A constant gets generated code, so it is one if it can be."""
    if not isinstance(n, Traced):
        return operator.index(n)
    prefer_static(n.origins)
    return from_index(to_index(n))


def places_to(n: Any) -> Any:
    """`np.arange(n)`, which is a real array if `n` is a constant."""
    return (FUNCTIONS[np.arange] if isinstance(n, Traced) else np.arange)(n)


def lengths_of(x: Any, s: Any, axes: Any, *, is_half: bool = False) -> Lengths:
    """Read `s` and `axes`. With `is_half`, the last of the axes holds half of a spectrum."""
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(items_of(s)), 0)
    axes = [axis_of(axis, x.ndim) for axis in items_of(axes)]
    given = [None] * len(axes) if s is None else items_of(s)
    if len(given) != len(axes):
        current().fail(ValueError, "the shape and the axes of a transform differ in length")
    found = []
    for k, (axis, n) in enumerate(zip(axes, given, strict=True), 1):
        if n is None:
            n = 2 * (x.shape[axis] - 1) if is_half and k == len(axes) else x.shape[axis]
        elif isinstance(n := _length(n), Traced):
            index = current().b.index
            n = from_index(
                index.select(index.compare("eq", to_index(n), -1), x.extents[axis], to_index(n))
            )
        elif n == -1:
            n = x.shape[axis]
        found.append((axis, checked_length(n)))
    return found


def checked_length(n: Any) -> Any:
    if not isinstance(length := _length(n), int):
        require(length >= 1, ValueError, "invalid number of FFT data points")
    elif length < 1:
        current().fail(ValueError, f"invalid number of FFT data points ({length})")
    return length


def scale_for(norm: Any, n: Any, *, inverse: bool) -> Any:
    one_of("norm", norm, *_POWERS)
    power = _POWERS[norm] - 1 if inverse else -_POWERS[norm]
    if isinstance(n, int):
        return float(n**power)
    return 1.0 / (n if power == -1 else FUNCTIONS[math.sqrt](n)) if power else 1.0


def along(x: Any, axis: int, start: int, stop: Any) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def resized(x: Any, axis: int, n: Any, start: int = 0) -> Any:
    """`n` elements along an axis: `start` zeros, those of `x`, and then zeros."""
    if not start and current().b.index.decide("ge", x.extents[axis], to_index(n)):
        return along(x, axis, 0, n)
    x = along(x, axis, 0, n - start)
    found = np.zeros_like(x, shape=(*x.shape[:axis], n, *x.shape[axis + 1 :]))
    along(found, axis, start, start + x.shape[axis])[...] = x
    return found


def weighted(x: Any, axis: int, weights: Any) -> Any:
    if not isinstance(weights, Traced) and np.all(weights == weights[0]):
        return x if weights[0] == 1 else x * float(weights[0])
    return x * weights.astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))


def emit(parts: Parts, axis: int, n: Any, results: int = 2) -> Parts:
    """`diff.fft`, of a signal of length `n`, or of half of its spectrum."""
    work = Fft(axis, None if isinstance(n, Traced) else n, len(parts), results)
    parts = [resized(part, axis, n) for part in parts] if work.length is None else parts
    found = work.emit(current().b, [to_ir(part) for part in parts])
    made = [new_array(value, parts[0].element) for value in found]
    is_padded = work.length is None and work.inputs == 1
    return [along(part, axis, 0, n // 2 + 1).copy() for part in made] if is_padded else made


def _complex(parts: Parts, lengths: Lengths, *, is_backward: bool) -> Parts:
    step = -1 if is_backward else 1  # Swapping the parts reverses the direction.
    for axis, n in lengths:
        parts = parts if len(parts) == 2 else [*parts, np.zeros_like(parts[0])]
        parts = emit([resized(part, axis, n) for part in parts[::step]], axis, n)[::step]
    return parts


def _conjugate(parts: Parts) -> Parts:
    return [parts[0], *(-part for part in parts[1:])]


class Kind(NamedTuple):
    """A family of transforms, such as `rfft`, `rfft2` and `rfftn`."""

    is_inverse: bool
    """Whether the exponent is positive, and the default `norm` divides by the length."""
    real_side: str | None = None
    """Whether the "input" or the "result" is real. The other is half of a spectrum."""

    def _from_real(self, parts: Parts, lengths: Lengths) -> Parts:
        if len(parts) == 2:
            current().fail(TypeError, "this transform takes real numbers, not complex ones")
        *others, (axis, n) = lengths
        parts = _complex(
            emit([resized(parts[0], axis, n)], axis, n), others[::-1], is_backward=False
        )
        return _conjugate(parts) if self.is_inverse else parts

    def _to_real(self, parts: Parts, lengths: Lengths, scale: Any) -> Any:
        *others, (axis, n) = lengths
        parts = parts if self.is_inverse else _conjugate(parts)
        parts = _complex(parts, others, is_backward=True)
        parts = parts if len(parts) == 2 else [*parts, np.zeros_like(parts[0])]
        places = places_to(n // 2 + 1)
        # Each frequency counts for its negative too, unless it is its own negative.
        weights = np.where((places == 0) | (2 * places == n), scale, 2 * scale)
        parts = [weighted(resized(part, axis, n // 2 + 1), axis, weights) for part in parts]
        return emit(parts, axis, n, results=1)[0]

    def _transform(self, parts: Parts, lengths: Lengths, norm: Any) -> Any:
        scale = 1.0
        for _, n in lengths:
            scale *= scale_for(norm, n, inverse=self.is_inverse)
        if self.real_side and not lengths:
            current().fail(ValueError, "a real transform needs at least one axis")
        if self.real_side == "result":
            return self._to_real(parts, lengths, scale)
        if self.real_side == "input":
            parts = self._from_real(parts, lengths)
        else:
            parts = _complex(parts, lengths[::-1], is_backward=self.is_inverse)
        return joined(
            [part * scale for part in parts] if isinstance(scale, Traced) or scale != 1 else parts
        )

    def along_axis(self, a: Any, n: Any, axis: Any, norm: Any) -> Any:
        return self.along_axes(a, [None if n is None else checked_length(n)], [axis], norm)

    def along_axes(self, a: Any, s: Sequence[Any] | None, axes: Any, norm: Any) -> Any:
        parts = parts_of(a)
        lengths = lengths_of(parts[0], s, axes, is_half=self.real_side == "result")
        return self._transform(parts, lengths, norm) if lengths or self.real_side else asarray(a)


KINDS = {
    "fft": Kind(False),
    "ifft": Kind(True),
    "rfft": Kind(False, "input"),
    "irfft": Kind(True, "result"),
    "hfft": Kind(False, "result"),
    "ihfft": Kind(True, "input"),
}
