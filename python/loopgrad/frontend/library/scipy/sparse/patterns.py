"""What is known of a sparse matrix when compiling: its class, its shape, and often its indices."""

from __future__ import annotations

import functools
import hashlib
import operator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import count_of
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.trace import Trace, current, prefer_static
from loopgrad.frontend.tracer.values import Traced, from_index
from loopgrad.ir.index import Index

Indices = NDArray[np.int64]

PLAIN_FORMATS = "csr", "csc", "coo"
"""Those whose `.data` is a vector with one number for each entry."""
ANY_SHAPE = 2, 2
"""That of a model which gives only a class."""


@dataclass(frozen=True, eq=False)
class Pattern:
    """A trace has one object for equal patterns, so a loop can tell if a matrix keeps its own."""

    model: Any
    """A matrix of SciPy's with this class and shape, and a 1 at each entry that is known.

    An operation on models gives the class, the shape and the entries of its result, in SciPy's
    order, or raises SciPy's error.
    """
    rows: Indices | None
    columns: Indices | None
    """Where each entry is. None if only the run decides that."""
    is_summed: bool = True
    """False if entries that are known only at run time may repeat, where SciPy's would not."""
    extents: tuple[Index, Index] | None = None
    """The shape, if it has a symbolic extent. The model then gives only the class."""

    _is_plain = True

    @property
    def shape(self) -> tuple[Any, Any]:
        rows, columns = map(from_index, self.extents or map(int, self.model.shape))
        return rows, columns

    @property
    def _shown(self) -> str:
        count = "run-time" if self.rows is None else len(self.rows)
        return f"a sparse {self.model.format.upper()} matrix with {count} entries"

    @property
    def indices(self) -> tuple[Indices, Indices]:
        assert self.rows is not None
        assert self.columns is not None
        return self.rows, self.columns

    @property
    def index_type(self) -> np.dtype[Any]:
        """That of the index arrays that SciPy stores."""
        stored = getattr(self.model, "row" if self.model.format == "coo" else "indices", None)
        return np.dtype(np.int32 if stored is None else stored.dtype)

    @functools.cached_property
    def transposed(self) -> Pattern:
        """The transpose, with its entries in the same order."""
        extents = self.extents and self.extents[::-1]
        return _interned(self.model.T, self.columns, self.rows, self.is_summed, extents)

    @functools.cached_property
    def _sorted_keys(self) -> tuple[Indices, Indices]:
        rows, columns = self.indices
        keys = rows * self.model.shape[1] + columns
        order = np.argsort(keys, kind="stable")
        return keys[order], order

    @functools.cached_property
    def may_repeat(self) -> bool:
        """Whether two entries may be at one place, where they count as their sum."""
        return self.rows is None or not np.diff(self._sorted_keys[0]).all()

    def find(self, rows: Indices, columns: Indices) -> Indices:
        """The number of the entry at each place, or -1."""
        (keys, order), wanted = self._sorted_keys, rows * self.model.shape[1] + columns
        places = np.searchsorted(keys, wanted)
        is_there = np.append(keys, -1)[places] == wanted
        return np.where(is_there, np.append(order, -1)[places], -1)

    def match(self, rows: Indices, columns: Indices) -> Indices:
        """As `find`. If the places are just the entries', repeated ones pair off in their order."""
        (keys, order), wanted = self._sorted_keys, rows * self.model.shape[1] + columns
        if len(keys) == len(wanted):
            theirs = np.argsort(wanted, kind="stable")
            if np.array_equal(keys, wanted[theirs]):
                return order[np.argsort(theirs)]
        return self.find(rows, columns)

    def filled(self, values: NDArray[Any]) -> Any:
        """A matrix of SciPy's with these values at the entries."""
        model, (rows, columns) = self.model, self.indices
        if model.format in PLAIN_FORMATS:
            made = model.copy()
            made.data = values
        elif model.format == "dia":
            made = model.astype(values.dtype)
            order = np.argsort(made.offsets)
            diagonals = order[np.searchsorted(made.offsets, columns - rows, sorter=order)]
            made.data[diagonals, columns] = values
        else:
            options = {"blocksize": model.blocksize} if model.format == "bsr" else {}
            made = type(model)(sparse.coo_array((values, (rows, columns)), model.shape), **options)
        return made


_PATTERNS: WeakKeyDictionary[Trace, dict[Any, Pattern]] = WeakKeyDictionary()
REORDERED: WeakSet[Pattern] = WeakSet()
"""The patterns of the matrices that SciPy would by now have sorted, as a side effect."""


def _interned(
    model: Any,
    rows: Indices | None,
    columns: Indices | None,
    is_summed: bool = True,
    extents: Any = None,
) -> Pattern:
    digest = None if rows is None else hashlib.sha256(np.array([rows, columns]).data).digest()
    key = type(model), model.shape, getattr(model, "blocksize", None), digest, is_summed, extents
    # The index type is left out, since SciPy's operations change it as they like.
    return _PATTERNS.setdefault(current(), {}).setdefault(
        key, Pattern(model, rows, columns, is_summed, extents)
    )


def check_rank(matrix: Any) -> None:
    if matrix.ndim != 2:
        raise CompileError(
            "a sparse array must have two axes in compiled code",
            "keep both axes, as in `A[[i], :]`, and use a dense array for a vector",
        )


def split(matrix: Any) -> tuple[Pattern, NDArray[Any]]:
    """The pattern of a matrix of SciPy's, and the value of each entry."""
    check_rank(matrix)
    entries = matrix.tocoo(copy=True)
    rows, columns, values = entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data
    if matrix.format in ("lil", "dok"):
        model = type(matrix)(matrix.astype(bool).astype(float))
    else:
        model = matrix.copy()
        model.data = np.where((matrix.data != 0) | (matrix.format != "dia"), 1.0, 0.0)
    if matrix.format == "dia":  # Then each diagonal is a slice of the values.
        order = np.lexsort((columns, columns - rows))
        rows, columns, values = rows[order], columns[order], values[order]
    return _interned(model, rows, columns), values


def ones_at(rows: Indices, columns: Indices, shape: tuple[int, int]) -> Any:
    return sparse.coo_array((np.ones(len(rows)), (rows, columns)), shape)


def extent(size: Any) -> Any:
    """A side of a matrix. It may be a run-time value only where code for fixed sizes can serve."""
    if not (isinstance(size, Traced) and current().symbolic_extents):
        return operator.index(size)
    prefer_static(size.origins)
    return from_index(count_of(size))


def is_symbolic(shape: Any) -> bool:
    return shape is not None and any(isinstance(size, Traced) for size in shape)


def at_run_time(like: Any, shape: Any = None, *, is_summed: bool) -> Pattern:
    """The pattern of a matrix whose indices are not known, with the class of `like`.

    By default it has that shape too.
    """
    check_rank(like)
    if is_symbolic(shape):
        return _interned(type(like)(ANY_SHAPE), None, None, is_summed, tuple(map(to_index, shape)))
    return _interned(type(like)(like.shape if shape is None else shape), None, None, is_summed)
