"""The matrix exponential, by scaling and squaring with a Padé approximant.

A tangent goes through the Fréchet derivative `L(A, E)`, by the recurrence of Al-Mohy and Higham,
which is what forward mode makes of this code. A cotangent goes through `L(Aᴴ, G)`, and likewise at
each order. The approximant matches 26 terms of the series, and the scaling leaves room for those.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from loopgrad.frontend.library.building import run
from loopgrad.frontend.library.linalg import triangular
from loopgrad.frontend.library.linalg.implicit import stopped, with_symmetric_jacobian
from loopgrad.frontend.library.linalg.matrices import adjoint, identity_like

_DEGREE = 13
_WEIGHTS = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_LARGEST_NORM = 4.0


def _size(a: Any) -> Any:
    """A bound on how fast the high powers grow. For a graded matrix it is far below the norm."""
    sizes, tiny = abs(a), np.finfo(a.dtype).tiny
    sums = sizes.sum(0)
    norm = np.max(sums, initial=_LARGEST_NORM)
    sizes, sums = sizes / norm, sums / norm
    for _ in range(4):
        sums = sums @ sizes
    fifth, sixth = (np.max(x, initial=tiny) for x in (sums, sums @ sizes))
    return norm * np.maximum(fifth ** (1 / 5), sixth ** (1 / 6))


def _squared(a: Any, times: Any) -> Any:
    for _ in range(times):
        a = a @ a
    return a


def _approximant(a: Any) -> Any:
    halvings = np.ceil(np.log2(_size(stopped(a)) / _LARGEST_NORM))
    halvings = np.where(np.isfinite(halvings) & (halvings > 0), halvings, 0)[()]
    a = a * np.exp2(-halvings)
    second = a @ a
    fourth = second @ second
    sixth = fourth @ second

    def series(c: list[float]) -> Any:
        low = c[0] * identity_like(a) + c[1] * second + c[2] * fourth + c[3] * sixth
        return low + sixth @ (c[4] * second + c[5] * fourth + c[6] * sixth)

    even, odd = series(_WEIGHTS[::2]), a @ series(_WEIGHTS[1::2])
    found = triangular.solve(even - odd, even + odd, None)
    return run(_squared, found, halvings.astype(np.int64))


def expm(a: Any) -> Any:
    """Its adjoint is the gradient of its trace's real part."""
    return adjoint(with_symmetric_jacobian(lambda x: adjoint(_approximant(x)), a))
