"""The functions of scipy.special that are not ufuncs. Its ufuncs are in `ops.scalar`, by name."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special

from loopgrad.dtypes import BF16, F32
from loopgrad.frontend.library.arguments import inexact
from loopgrad.frontend.library.layers import public
from loopgrad.frontend.library.layers.normalization import finite_or_zero, peak
from loopgrad.frontend.library.registry import provides


@provides(special.logsumexp)
def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = inexact(a)
    if b is not None:
        a, b = np.broadcast_arrays(a, b * np.ones((), a.dtype))
        a = a.astype(b.dtype)
    largest = peak(a, axis)
    if b is None:
        shift = finite_or_zero(largest)
        terms = np.exp(a - shift)
    else:
        # An element with a zero weight adds nothing, even if its exponential is not finite.
        shift = finite_or_zero(peak(np.where(b == 0, -np.inf, a), axis))
        limit = math.log((F32 if a.element == BF16 else a.element).finfo.max) - 1
        terms = b * np.exp(np.where((b == 0) & ~(a - shift < limit), limit, a - shift))
    total = np.sum(terms, axis, keepdims=True)
    # Where all elements are -inf, the total is 0. Adding 1 there makes the derivative 0, not 0 / 0.
    is_empty = largest == -np.inf
    size = np.abs(total) if return_sign else total
    found = np.log(size + is_empty) + np.where(is_empty, largest, shift)
    results = [x if keepdims else np.sum(x, axis) for x in (found, np.sign(total))]
    return (results[0], results[1]) if return_sign else results[0]


provides(special.softmax)(lambda x, axis=None: public.softmax(x, axis))
provides(special.log_softmax)(lambda x, axis=None: public.log_softmax(x, axis))
