"""Moving and summing the entries of sparse matrices.

The index arrays here are real where a pattern is known, and traced where it is not. The same NumPy
code then runs either when compiling or in the compiled program.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from loopgrad.dtypes import I32
from loopgrad.errors import CompileError
from loopgrad.frontend.library.scipy.sparse import patterns
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse
from loopgrad.frontend.library.scipy.sparse.patterns import Indices
from loopgrad.frontend.tracer.complex_values import from_parts, is_complex, map_parts, split
from loopgrad.frontend.tracer.conversions import to_array, to_index
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Traced, asarray, new_array
from loopgrad.ops import elementwise, indexing, scalar

_MOST_RUNS = 8
"""A gather of so few runs of neighbouring elements is made of slices, and needs no table."""


def zeros(shape: Any, dtype: Any) -> Any:
    return FUNCTIONS[np.zeros](shape, dtype)


def require_same_size(one: Any, other: Any, problem: str) -> None:
    elementwise.agree(current().b, [to_index(one), to_index(other)], problem)


def up_to(count: Any) -> Any:
    """`np.arange`, which is a real array if the count is a constant."""
    return (FUNCTIONS[np.arange] if isinstance(count, Traced) else np.arange)(count)


def positions(like: Any) -> Any:
    """`np.arange` of a vector's length. It is traced if the vector is."""
    return (FUNCTIONS[np.arange] if isinstance(like, Traced) else np.arange)(like.shape[0])


def table(places: Any) -> Any:
    """Indices as a traced array. Known ones take 32 bits if they fit."""
    if isinstance(places, Traced):
        return places
    return to_array(places, I32 if places.max(initial=0) <= I32.highest else None)


def _selection(array: Any, places: Any) -> indexing.Selection:
    return indexing.Selection(current().b, array.extents, {0: table(places).read()}, 0, check=False)


def _runs(places: Indices) -> list[Indices] | None:
    """A vector cut into runs of consecutive indices and runs of -1, unless they are many."""
    missing = places < 0
    goes_on = np.where(missing[:-1], missing[1:], np.diff(places) == 1)
    cuts = np.flatnonzero(~goes_on) + 1
    return np.split(places, cuts) if len(cuts) < _MOST_RUNS else None


def take(values: Any, places: Any) -> Any:
    """`values[places]`, with no check of the bounds. A known index of -1 gives zero."""
    if not isinstance(values, Traced) and not isinstance(places, Traced):
        return values[places]
    values = asarray(values)
    if isinstance(places, Traced):
        gather = _selection(values, places).gather
        return map_parts(lambda part: new_array(gather(part.read()), part.element), values)
    rest = values.shape[1:]
    if (places < 0).all():
        return zeros((*places.shape, *rest), values.dtype)
    if places.ndim == 1 and (runs := _runs(places)):
        return np.concatenate(
            [
                zeros((len(run), *rest), values.dtype)
                if run[0] < 0
                else values[int(run[0]) : int(run[-1]) + 1]
                for run in runs
            ]
        )
    known = table(places)
    if places.min() >= 0:
        return take(values, known)
    is_there = (known >= 0)[(..., *[None] * len(rest))]
    return np.where(is_there, take(values, np.maximum(known, 0)), values.dtype.type(0))


def add_at(totals: Any, places: Any, terms: Any) -> Any:
    """A copy of `totals` after `np.add.at`, with no check of the bounds."""
    if is_complex(totals):
        return from_parts(
            *(add_at(x, places, y) for x, y in zip(split(totals), split(terms), strict=True))
        )
    add = functools.partial(scalar.ufunc("add", totals.element), current().b)
    found = _selection(totals, places).scatter(totals.read(), terms.read(), add)
    current().b.extents[found] = totals.extents
    return new_array(found, totals.element)


def sum_by(places: Any, terms: Any, count: Any) -> Any:
    """For each of `count` places, the sum of the terms that have it."""
    if not isinstance(places, Traced) and np.bincount(places).max(initial=0) <= 1:
        sources = np.full(count, -1)
        sources[places] = positions(places)
        return take(terms, sources)
    return add_at(zeros((count, *terms.shape[1:]), terms.dtype), places, terms)


def _any_by(places: Any, stored: Any, count: Any) -> Any:
    return None if stored is None else sum_by(places, stored, count)


def stored_at(a: Sparse, numbers: Any) -> Any:
    """`Sparse.stored` for some of the entries."""
    return None if (stored := a.stored) is None else take(stored, numbers)


def joined_masks(vectors: Sequence[Any], masks: Sequence[Any]) -> Any:
    """`Sparse.stored` for the concatenation of some vectors of values, given that of each."""
    if all(mask is None for mask in masks):
        return None
    pairs = zip(vectors, masks, strict=True)
    return np.concatenate([~zeros(values.shape, bool) if x is None else x for values, x in pairs])


def spread(a: Sparse, values: Any) -> Any:
    """The dense array that has these values at the matrix's entries."""
    (rows, columns), (height, width) = a.places, a.shape
    totals = add_at(zeros(height * width, values.dtype), rows * width + columns, values)
    return totals.reshape(a.shape).copy()


def _frozen(indices: Any) -> Any:
    found = asarray(indices).astype(np.int64)
    found.storage.refusal = CompileError(
        "the indices of a sparse matrix cannot be changed", "build a new matrix from a copy of them"
    )
    return found


def unplanned(
    like: Any,
    rows: Any,
    columns: Any,
    values: Any,
    shape: Any = None,
    *,
    is_summed: bool,
    stored: Any = None,
) -> Sparse:
    """A matrix with indices at run time, whose pattern is as in `patterns.at_run_time`."""
    pattern = patterns.at_run_time(like, shape, is_summed=is_summed)
    places = _frozen(rows), _frozen(columns)
    return Sparse(pattern, values, stored=stored, indices=places)


def assemble(
    model: Any, rows: Any, columns: Any, values: Any, *, shape: Any = None, stored: Any = None
) -> Sparse:
    """The matrix in which each value is added at its place.

    `model` is the same operation's result on the operands' models. If those gave only the
    classes, the `shape` is needed too. `stored` goes with the values, as in `Sparse`.
    """
    if isinstance(rows, Traced) or isinstance(columns, Traced) or patterns.is_symbolic(shape):
        return unplanned(model, rows, columns, values, shape, is_summed=False, stored=stored)
    pattern, _ = patterns.split(model)
    places, count = pattern.match(rows, columns), len(pattern.indices[0])
    assert (places >= 0).all(), "a model has an entry wherever its matrix may have one"
    stored = None if model.format == "dia" else _any_by(places, stored, count)
    return Sparse(pattern, sum_by(places, values, count), stored=stored)


def _keys(a: Sparse, rows: Any, columns: Any) -> Any:
    """Numbers that sort places as the matrix's format does."""
    return columns * a.shape[0] + rows if a.format == "csc" else rows * a.shape[1] + columns


def summed(a: Sparse) -> Sparse:
    """The same matrix with one entry for each place. Run-time indices are also sorted."""
    if not a.pattern.may_repeat:
        return a
    rows, columns = a.places
    if a.is_known:
        (model := a.model()).sum_duplicates()
        return assemble(model, rows, columns, a.values, stored=a.stored)
    order = np.argsort(keys := _keys(a, rows, columns))
    keys = take(keys, order)
    is_new = keys != np.concatenate([[-1], keys])[:-1]
    kept = order[is_new]
    numbers, count = np.cumsum(is_new) - 1, kept.shape[0]
    values = sum_by(numbers, take(a.values, order), count)
    stored = _any_by(numbers, stored_at(a, order), count)
    places = take(rows, kept), take(columns, kept)
    return unplanned(a._real, *places, values, a.shape, is_summed=True, stored=stored)


def canonical(a: Sparse) -> Sparse:
    """As `summed`, and known indices are sorted too."""
    if not a.is_known or a.format not in patterns.PLAIN_FORMATS:
        return summed(a)
    (model := a.model()).sum_duplicates()
    if patterns.split(model)[0] is a.pattern:
        return a
    return assemble(model, *a.places, a.values, stored=a.stored)


def sorted_in_place(a: Sparse) -> Sparse:
    """As `canonical`, for an operation with which SciPy leaves its operand so."""
    made = canonical(a)
    if a.is_known and made.pattern is not a.pattern:
        patterns.REORDERED.add(a.pattern)
    return made


def values_at(a: Sparse, rows: Any, columns: Any) -> Any:
    """The elements at places that are in bounds."""
    a = summed(a)
    if a.is_known and not isinstance(rows, Traced) and not isinstance(columns, Traced):
        return take(a.values, a.pattern.find(rows, columns))
    keys, wanted, values = _keys(a, *a.places), asarray(_keys(a, rows, columns)), a.values
    if a.is_known:
        order = np.argsort(keys)
        keys, values = to_array(keys[order]), take(values, order)
    # A last entry beyond all places stands for those that are missing.
    keys = np.append(keys, a.shape[0] * a.shape[1])
    found = asarray(np.searchsorted(keys, wanted))
    values = take(np.concatenate([values, zeros(1, a.dtype)]), found)
    return np.where(take(keys, found) == wanted, values, a.dtype.type(0))


class Numbering:
    """Runs an operation that only moves values, in SciPy, on the values' numbers."""

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._count = 0
        self._stored: list[Any] = []
        """For each vector of values, its `Sparse.stored`."""

    def of(self, operand: Any) -> Any:
        """What SciPy gets for a known sparse matrix, a dense array or a number."""
        if isinstance(operand, Sparse):
            operand = summed(operand)
            self._stored.append(operand.stored)
            return operand.pattern.filled(self._numbers(operand.values, len(operand.places[0])))
        operand = asarray(operand)
        shape = tuple(map(int, operand.shape))
        self._stored.append(None)
        return self._numbers(operand.flatten(), int(np.prod(shape))).reshape(shape)[()]

    def _numbers(self, values: Any, count: int) -> Any:
        first = self._count + 1
        self._values.append(values)
        self._count += count
        return np.arange(first, first + count, dtype=float)

    def resolve(self, found: Any, dtype: Any) -> Any:
        """SciPy's result, sparse or dense, with each number replaced by its value."""
        pool = np.concatenate([each.astype(dtype) for each in self._values])
        if not sparse.issparse(found):
            numbers = np.asarray(found).astype(np.int64)
            return take(pool, numbers.ravel() - 1).reshape(numbers.shape)
        pattern, numbers = patterns.split(found)
        made = Sparse(pattern, take(pool, sources := numbers.astype(np.int64) - 1))
        if found.format in ("lil", "dok"):
            return made.pruned()
        stored = None if found.format == "dia" else joined_masks(self._values, self._stored)
        return made if stored is None else made.with_stored(take(stored, sources))


def moved(operation: Callable[[Any], Any], a: Sparse) -> Any:
    """An operation of SciPy's that only picks and moves the entries of one known matrix."""
    numbering = Numbering()
    return numbering.resolve(operation(numbering.of(a)), a.dtype)
