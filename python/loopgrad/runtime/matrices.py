"""Building SciPy's and NumPy's matrices from the arrays that compiled code returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def dense(array: NDArray[Any]) -> Any:
    return np.asarray(array).view(np.matrix)


def sparse(
    name: str, shape: Sequence[int], is_exact: bool, drops_zeros: bool, *entries: Any
) -> Any:
    """A matrix of the named class. With `is_exact`, it stores the entries in the order given."""
    import scipy.sparse  # Only programs that return such a matrix need SciPy.

    kind, (values, *places) = getattr(scipy.sparse, name), map(np.asarray, entries)
    if is_exact and not name.startswith("coo"):
        axis = int(name.startswith("csc"))
        starts = np.searchsorted(places[axis], np.arange(shape[axis] + 1)).astype(places[0].dtype)
        made = kind((values, places[1 - axis], starts), tuple(shape))
    else:
        made = scipy.sparse.coo_array((values, tuple(places)), tuple(shape))
        if not is_exact:
            made.sum_duplicates()
    if drops_zeros:
        made.eliminate_zeros()
    return kind(made)
