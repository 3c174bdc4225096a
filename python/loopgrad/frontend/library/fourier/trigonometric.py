"""The discrete cosine and sine transforms.

Each is `y[k] = 2 Σ w[j] x[j] cos(2π (k + a) (j + b) / m)`, or the same with a sine: a part of a
Fourier transform of length `m`, between two shifts of phase.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.fourier.transforms import (
    along,
    emit,
    places_to,
    resized,
    scale_for,
    weighted,
)
from loopgrad.frontend.tracer.trace import current


class _Definition(NamedTuple):
    a: float
    b: float
    extra: int = 0
    """`m` is twice the sum of this and the length."""


_DEFINITIONS = {
    ("dct", 1): _Definition(0, 0, -1),
    ("dct", 2): _Definition(0, 0.5),
    ("dct", 3): _Definition(0.5, 0),
    ("dct", 4): _Definition(0.5, 0.5),
    ("dst", 1): _Definition(1, 1, 1),
    ("dst", 2): _Definition(1, 0.5),
    ("dst", 3): _Definition(0.5, 1),
    ("dst", 4): _Definition(0.5, 0.5),
}


def _split(x: Any, axis: int, factors: Any) -> list[Any]:
    """The parts of a real array times complex factors."""
    return [weighted(x, axis, factors.real), weighted(x, axis, factors.imag)]


def transform(
    x: Any, name: str, kind: int, axis: int, n: Any, norm: Any, *, inverse: bool, orthogonal: bool
) -> Any:
    """SciPy's "dct" or "dst" of a real array, of the type `kind`."""
    a, b, extra = _DEFINITIONS[name, {2: 3, 3: 2}.get(kind, kind) if inverse else kind]
    m, places = 2 * (n + extra), places_to(n)
    problem = "a cosine transform of type 1 needs at least two points"
    if isinstance(m, int) and not m:
        current().fail(ValueError, problem)
    require(m > 0, ValueError, problem)

    def on_mirror(shift: float) -> Any:
        return (places + shift == 0) | (places + shift == m // 2)

    def phase(turns: Any) -> Any:
        return np.exp(-2j * np.pi / m * turns)

    # A point on a mirror of the extended signal has no image, so it counts half.
    before = np.where(on_mirror(b), 0.5**0.5 if orthogonal else 0.5, 1.0)
    after = np.where(on_mirror(a) & orthogonal, 0.5**0.5, 1.0)
    before = before * 2 * scale_for(norm, m, inverse=inverse)
    x, turn = resized(x, axis, n), 1j if name == "dst" else 1
    if a % 1 and not b % 1:
        parts = _split(x, axis, np.conj(turn * before * phase(a * (places + b))))
        parts = [resized(part, axis, m // 2 + 1, int(b)) for part in parts]
        return along(emit(parts, axis, m, results=1)[0], axis, 0, n).copy()
    parts = _split(x, axis, before * phase(a * places)) if a % 1 else [weighted(x, axis, before)]
    spectrum = emit([resized(part, axis, m) for part in parts], axis, m)
    re, im = (along(part, axis, int(a), int(a) + n) for part in spectrum)
    factors = turn * after * phase((places + a) * b)
    return weighted(re, axis, factors.real) - weighted(im, axis, factors.imag)
