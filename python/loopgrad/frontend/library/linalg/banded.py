"""Solving with a banded matrix, which is stored by diagonals as SciPy's `solve_banded` takes it."""

from __future__ import annotations

from typing import Any

import numpy as np

from loopgrad.frontend.library.linalg import kernels, triangular
from loopgrad.frontend.library.linalg.implicit import stopped
from loopgrad.frontend.library.linalg.matrices import filled
from loopgrad.frontend.library.numpy.creation import arange

_MOST_UNROLLED = 9
"""The most diagonals whose products are written out one by one."""


def _is_used(bands: Any, above: int) -> Any:
    """The corners of the storage lie outside the matrix, and may hold anything."""
    count, n = bands.shape
    rows = arange(count)[:, None] + arange(n) - above
    return (rows >= 0) & (rows < n)


def _product(bands: Any, below: int, above: int, x: Any) -> Any:
    n, count = x.shape[0], below + above + 1
    terms = np.where(_is_used(bands, above), bands, 0)[..., None] * x
    padded = np.pad(terms, ((0, 0), (below, above), (0, 0)))
    if count <= _MOST_UNROLLED:
        return sum(padded[k, count - 1 - k : count - 1 - k + n] for k in range(count))
    numbers = arange(count)[:, None]
    return padded[numbers, arange(n) + (count - 1 - numbers)].sum(0)


def solve(bands: Any, below: int, above: int, b: Any) -> Any:
    """By elimination with partial pivoting, which widens the upper band by `below`."""
    spare = filled((below, bands.shape[1]), 0, bands.dtype)
    stored = np.concatenate([spare, np.where(_is_used(bands, above), stopped(bands), 0)])
    factors, swaps = kernels.choose("banded_lu", stored)(stored, below, above)
    triangular.require_regular(factors[below + above], "singular matrix")
    substitute = kernels.choose("banded_solve", stored)
    return triangular.solve_with(
        lambda x: _product(bands, below, above, x),
        lambda x, back: substitute(factors, swaps, below, above, x, back),
        b,
    )
