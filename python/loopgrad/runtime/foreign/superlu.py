"""Solving sparse systems with SciPy's SuperLU.

The last few factorizations are kept. An adjoint solve then reuses that of the forward solve, and
a loop with one matrix factorizes it once.
"""

from __future__ import annotations

import collections
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import linalg

_SINGULAR = "Matrix is exactly singular"


class _Factorization(NamedTuple):
    key: tuple[Any, ...]
    factors: Any
    """None for a singular matrix."""


_recent: collections.deque[_Factorization] = collections.deque(maxlen=4)


def _factors(rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any], size: int) -> Any:
    key = size, values.dtype, values.tobytes(), rows.tobytes(), columns.tobytes()
    for each in _recent.copy():  # Another thread may add one.
        if each.key == key:
            return each.factors
    matrix = sparse.csc_array((values, (rows, columns)), (size, size))
    matrix.eliminate_zeros()
    try:
        factors = linalg.splu(matrix)
    except RuntimeError:
        factors = None
    _recent.appendleft(_Factorization(key, factors))
    return factors


def _numbers(parts: NDArray[Any]) -> NDArray[Any]:
    """A view of an array whose last axis holds a real number, or the parts of a complex one."""
    is_complex = parts.shape[-1] == 2
    return (parts.view(np.result_type(parts.dtype, 1j)) if is_complex else parts)[..., 0]


def solver(how: str, raises: bool) -> Callable[..., list[Any]]:
    """`how` is "N", or "H" for the adjoint.

    For a singular matrix, it raises as `splu` does, or else warns as `spsolve` does.
    """

    def solve(rows: Any, columns: Any, values: Any, right: Any) -> list[Any]:
        x = _numbers(right)
        factors = _factors(rows, columns, _numbers(values), len(x))
        if factors is not None:
            x[...] = factors.solve(x, how)
        elif raises:
            raise RuntimeError(_SINGULAR)
        else:
            warnings.warn(_SINGULAR, linalg.MatrixRankWarning, stacklevel=1)
            x[...] = np.nan
        return []

    return solve
