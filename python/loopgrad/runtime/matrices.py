"""Building SciPy's and NumPy's matrices from the arrays that compiled code returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def dense(array: NDArray[Any]) -> Any:
    return np.asarray(array).view(np.matrix)


def sparse(name: str, shape: Sequence[int], is_exact: bool, stored: Any, *entries: Any) -> Any:
    """A matrix of the named class. With `is_exact`, it stores the entries in the order given.

    `stored` is None, or a mask of those to keep even if they are zero.
    """
    import scipy.sparse  # Only programs that return such a matrix need SciPy.

    def summed(vector: Any) -> Any:
        found = scipy.sparse.coo_array((vector, tuple(places)), tuple(shape))
        if not is_exact:
            found.sum_duplicates()
        return found

    kind, (values, *places) = getattr(scipy.sparse, name), map(np.asarray, entries)
    if stored is not None:
        every = summed(values)
        kept = summed(np.asarray(stored)).data | (every.data != 0)
        values, *places = (x[kept] for x in (every.data, every.row, every.col))
    if is_exact and not name.startswith("coo"):
        axis = int(name.startswith("csc"))
        starts = np.searchsorted(places[axis], np.arange(shape[axis] + 1)).astype(places[0].dtype)
        made = kind((values, places[1 - axis], starts), tuple(shape))
    else:
        made = summed(values)
    return kind(made)
