"""The sliding sums of products that scipy.ndimage and scipy.signal are made of."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopgrad.frontend.library.complex_numbers.lifting import product
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Traced, asarray, new_array
from loopgrad.ops import windows

_MOST_UNROLLED = 33
"""A kernel of so few taps becomes a sum of slices, which fuses with the code around it."""


def padded(x: Any, widths: Sequence[Sequence[Any]], mode: str, filler: Any = 0) -> Any:
    """`np.pad`, which gives `x` itself if there is nothing to add."""
    if all(isinstance(n, int) and not n for pair in widths for n in pair):
        return x
    options = {"constant_values": filler} if mode == "constant" else {}
    return FUNCTIONS[np.pad](x, widths, mode, **options)


def _shifted(x: Any, kernel_shape: Sequence[int], place: Sequence[int]) -> Any:
    return x[tuple(slice(k, k + 1 - n or None) for k, n in zip(place, kernel_shape, strict=True))]


def _with_known_taps(x: Any, kernel: Any, skips_zeros: bool) -> Any:
    """Mirror images share their multiplication. Sums are in SciPy's order, for integer results."""
    places, taps = list(np.ndindex(kernel.shape)), kernel.ravel().astype(x.dtype)
    parts = [_shifted(x, kernel.shape, place) for place in places]
    pairs = list(zip(parts, taps, strict=True))
    if len(taps) % 2 and not skips_zeros and np.array_equal(taps, taps[::-1]):
        middle = len(taps) // 2
        pairs = [pairs[middle], *((parts[k] + parts[-1 - k], taps[k]) for k in range(middle))]
    terms = [part * tap for part, tap in pairs if tap or not skips_zeros]
    return functools.reduce(operator.add, terms) if terms else np.zeros_like(parts[0])


def _in_one_kernel(x: Any, kernel: Any, skips_zeros: bool) -> Any:
    def real(part: Any, taps: Any) -> Any:
        operands = part.read(), taps.read(), part.element
        return new_array(windows.weighted_sums(current().b, *operands, skips_zeros), part.element)

    return product(real, [x, kernel]) if is_complex(x) else real(x, kernel)


def slide(x: Any, kernel: Any, *, skips_zeros: bool = False) -> Any:
    """The sum of products wherever the kernel, real or traced, lies wholly inside `x`.

    With `skips_zeros`, a tap of zero does not pass on an infinity or a NaN.
    """
    is_small = isinstance(kernel.size, int) and kernel.size <= _MOST_UNROLLED
    if is_small and not isinstance(kernel, Traced):
        return _with_known_taps(x, kernel, skips_zeros)
    kernel = asarray(kernel).astype(x.dtype)
    if not is_small:
        return _in_one_kernel(x, kernel, skips_zeros)
    terms = []
    for place in np.ndindex(kernel.shape):
        part, tap = _shifted(x, kernel.shape, place), kernel[place]
        if skips_zeros:  # Finite elements stay, for the derivative by this tap.
            part = np.where((tap != 0) | np.isfinite(part), part, 0)
        terms.append(part * tap)
    return functools.reduce(operator.add, terms)
