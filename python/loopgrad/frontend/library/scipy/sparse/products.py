"""Products of sparse matrices with dense arrays and with each other.

For a known pattern, the values are first laid out for the product: by diagonals if a few hold them
all, and otherwise in rows of equal length (ELLPACK), of which a long row takes several. A
loop does that once, ahead of itself.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from mlir import ir

from loopgrad.dtypes import INDEX
from loopgrad.errors import CompileError
from loopgrad.frontend.control.branches import branch
from loopgrad.frontend.library.complex_numbers.lifting import product
from loopgrad.frontend.library.hoisting import ahead_of_loops
from loopgrad.frontend.library.scipy.sparse import entries
from loopgrad.frontend.library.scipy.sparse.entries import take
from loopgrad.frontend.library.scipy.sparse.matrix import (
    Sparse,
    models,
    require_finite,
    without_dropped,
)
from loopgrad.frontend.library.scipy.sparse.patterns import Indices, Pattern
from loopgrad.frontend.tracer.complex_values import is_complex
from loopgrad.frontend.tracer.conversions import to_array, to_index, to_ir
from loopgrad.frontend.tracer.outlining import enclosing_orders
from loopgrad.frontend.tracer.trace import Trace, current
from loopgrad.frontend.tracer.values import new_array
from loopgrad.ir import control, tensor
from loopgrad.ir.index import Index
from loopgrad.ops import elementwise, indexing

_MOST_DIAGONALS = 32
_PADDING = 3
"""A padded element costs about a third of one that is gathered or scattered."""


def _along_rows(vector: Any, x: Any) -> Any:
    """Values that broadcast over the trailing axes of `x`."""
    return vector[(..., *[None] * (x.ndim - 1))]


class _Diagonals(NamedTuple):
    offsets: list[int]
    tables: list[Indices]
    """For each diagonal and row, the number of the entry, or -1."""

    def multiply(self, diagonals: list[Any], x: Any, shape: tuple[int, int]) -> Any:
        rows, columns = shape
        before, after = max(-self.offsets[0], 0), max(rows + self.offsets[-1] - columns, 0)
        padded = np.pad(x, [(before, after), *[(0, 0)] * (x.ndim - 1)])
        terms = []
        for offset, table, diagonal in zip(self.offsets, self.tables, diagonals, strict=True):
            part = padded[before + offset : before + offset + rows]
            if (table[max(-offset, 0) : columns - offset] < 0).any():  # 0 * inf would be NaN.
                part = np.where(_along_rows(to_array(table >= 0), x), part, x.dtype.type(0))
            terms.append(_along_rows(diagonal, x) * part)
        return functools.reduce(operator.add, terms)


def _gathered_sums(block: Any, columns: Any, x: Any) -> Any:
    def real(weights: Any, source: Any) -> Any:
        parts = weights.read(), columns.read(), source.read()
        return new_array(indexing.gathered_sums(current().b, *parts), source.element)

    return product(real, [block, x]) if is_complex(x) else real(block, x)


class _Rows(NamedTuple):
    """Each row is cut into pieces of one length. The first pieces of all rows come first."""

    tables: list[Indices]
    """Its one table has the numbers of the entries in each piece, padded with -1."""
    columns: Indices
    """The column of each of those. The padding points to a zero after the vector's end."""
    long_rows: Indices
    """The row of each further piece."""

    def multiply(self, values: list[Any], x: Any, shape: tuple[int, int]) -> Any:
        if (self.tables[0] < 0).any():
            x = np.pad(x, [(0, 1), *[(0, 0)] * (x.ndim - 1)])
        sums = _gathered_sums(values[0], entries.table(self.columns), x)
        if not len(self.long_rows):
            return sums
        return entries.add_at(sums[: shape[0]], self.long_rows, sums[shape[0] :])


def _piece_length(lengths: Indices) -> int:
    distinct, counts = np.unique(lengths, return_counts=True)

    def cost(width: int) -> int:
        further = int(counts @ (np.maximum(distinct - 1, 0) // width))
        return (len(lengths) + further) * width + _PADDING * further

    return min({*range(1, 33), int(np.median(lengths)) or 1, int(distinct[-1])}, key=cost)


def _plan(pattern: Pattern) -> _Diagonals | _Rows:
    (rows, columns), height = pattern.indices, pattern.model.shape[0]
    offsets, diagonal = np.unique(columns - rows, return_inverse=True)
    if len(offsets) <= _MOST_DIAGONALS and len(offsets) * height <= _PADDING * len(rows):
        tables = np.full((len(offsets), height), -1)
        tables[diagonal, rows] = entries.positions(rows)
        return _Diagonals(offsets.tolist(), list(tables))
    order, lengths = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=height)
    width, rows = _piece_length(lengths), rows[order]
    piece, place = np.divmod(entries.positions(rows) - (np.cumsum(lengths) - lengths)[rows], width)
    further = np.maximum(lengths - 1, 0) // width
    first_further = height + np.cumsum(further) - further
    table = np.full((height + further.sum(), width), -1)
    table[np.where(piece == 0, rows, first_further[rows] + piece - 1), place] = order
    padded = np.where(table < 0, pattern.model.shape[1], columns[table])
    return _Rows([table], padded, np.repeat(np.arange(height), further))


_PLANS: WeakKeyDictionary[Pattern, _Diagonals | _Rows] = WeakKeyDictionary()


def prefer_known_pattern(a: Any) -> None:
    """Before repeated products. Giving up a symbolic shape is worth a compile for each size."""
    if isinstance(a, Sparse) and a.pattern.extents and not current().declares_extents:
        raise CompileError(
            "a sparse product in a loop is several times as fast if its pattern is known",
            "pass `dynamic=True` to compile only once",
        )


def _scattered(a: Sparse, x: Any, stored: Any) -> Any:
    (rows, columns), totals = a.places, entries.zeros((a.shape[0], *x.shape[1:]), x.dtype)
    terms = _along_rows(a.values, x) * take(x, columns)
    terms = terms if stored is None else without_dropped(_along_rows(stored, x), terms)
    return entries.add_at(totals, rows, terms)


_STARTS: WeakKeyDictionary[Trace, dict[ir.Value, tuple[ir.Value, Index]]] = WeakKeyDictionary()
"""For each vector of run-time rows that came from an `indptr`: that, and the number of rows."""


def note_starts(lines: Any, indptr: Any, count: Any) -> None:
    _STARTS.setdefault(current(), {})[lines.read()] = indptr.read(), to_index(count)


def _starts_of(a: Sparse) -> ir.Value | None:
    """The `indptr` of a CSR matrix whose indices vary, if a product should loop over its rows.

    A derivative would store an element of the vector for each entry. An accelerator would launch
    each row by itself, and gets symbolic extents only if they are declared.
    """
    trace = current()
    if not a.pattern.extents or trace.declares_extents or any(enclosing_orders().values()):
        return None
    found = _STARTS.get(trace, {}).get(a.places[0].read())
    return found[0] if found and trace.b.index.equal(found[1:], a.pattern.extents[:1]) else None


def _row_by_row(a: Sparse, starts: ir.Value, x: Any) -> Any:
    """A loop over each row's entries, which needs neither a scatter nor each entry's row."""
    b, height = current().b, to_index(a.shape[0])
    values, columns, vector = (y.read() for y in (a.values.astype(x.dtype), a.places[1], x))

    def index_at(indices: ir.Value, k: Index) -> ir.Value:
        return b.convert(tensor.extract(b, indices, [k]), INDEX)

    def entry(k: ir.Value, total: list[ir.Value]) -> list[ir.Value]:
        factors = tensor.extract(b, values, [k]), tensor.extract(b, vector, [index_at(columns, k)])
        return [b.arith("addf", total[0], b.arith("mulf", *factors))]

    def row(i: ir.Value, found: list[ir.Value]) -> list[ir.Value]:
        bounds = index_at(starts, i), index_at(starts, b.index.add(i, 1)), 1
        (total,) = control.loop(b, bounds, [b.constant(0, x.element)], entry)
        return [tensor.insert(b, total, found[0], [i])]

    (sums,) = control.loop(b, (0, height, 1), [tensor.empty(b, [height], x.element)], row)
    b.extents[sums] = [height]
    return new_array(sums, x.element)


def _skipping_dropped(a: Sparse, x: Any, multiply: Callable[[], Any]) -> Any:
    """`multiply()`, unless a zero that SciPy has dropped could meet an infinity or a NaN."""
    if x.dtype.kind in "biu" or (stored := a.stored) is None:
        return multiply()
    has_all = to_ir(stored.all() if a.is_known else np.False_)
    is_plain = branch(has_all, None, [lambda: np.True_, lambda: np.isfinite(x).all()])
    if not current().assumes_finite_factors:
        return branch(to_ir(is_plain), None, [multiply, lambda: _scattered(a, x, stored)])
    require_finite(is_plain)
    return multiply()


def times_dense(a: Sparse, x: Any) -> Any:
    """`a @ x`, summed over the first axis of `x`."""
    if current().loop_starts():
        prefer_known_pattern(a)
    shown = elementwise.show_shape([*map(to_index, a.shape)]), elementwise.show_shape(x.extents)
    problem = "matmul: shapes {} and {} are not aligned".format(*shown)
    entries.require_same_size(a.shape[1], x.shape[0], problem)
    dtype = np.result_type(a.dtype, x.dtype, np.float32 if x.element.is_half else bool)
    x = x.astype(dtype).reshape(a.shape[1], *x.shape[1:])
    if x.ndim == 1 and dtype.kind == "f" and (starts := _starts_of(a)) is not None:
        return _skipping_dropped(a, x, lambda: _row_by_row(a, starts, x))
    if not a.is_known or not len(a.places[0]):
        return _skipping_dropped(a, x, lambda: _scattered(a, x, None))

    def laid_out(values: Any) -> tuple[_Diagonals | _Rows, list[Any]]:
        own = entries.summed(Sparse(a.pattern, values.astype(dtype)))
        if own.pattern not in _PLANS:
            _PLANS[own.pattern] = _plan(own.pattern)
        plan = _PLANS[own.pattern]
        return plan, [take(own.values, table) for table in plan.tables]

    plan, parts = ahead_of_loops(laid_out, a.values)
    return _skipping_dropped(a, x, lambda: plan.multiply(parts, x, a.shape))


def _is_diagonal(a: Sparse) -> bool:
    return a.is_known and np.array_equal(*a.places)


def without_zeros(a: Sparse) -> Sparse:
    """The result of an operation that drops zeros, once it has summed repeated entries."""
    if a.format == "dia":
        return a
    if a.pattern.is_summed:
        return a.pruned()
    return a.with_stored(entries.values_at(a.with_stored(None), *a.places) != 0)


def both_stored(one: Any, other: Any) -> Any:
    return other if one is None else one if other is None else one & other


def _diagonal_at(a: Sparse, places: Any) -> tuple[Any, Any]:
    """The elements of a diagonal matrix in some rows, and whether SciPy stores them."""

    def at(vector: Any) -> Any:
        return take(entries.sum_by(a.places[0], vector, max(a.shape)), places)

    stored = a.stored
    if stored is None and len(a.places[0]) < max(a.shape):
        stored = ~entries.zeros(a.values.shape, bool)
    return at(a.values), None if stored is None else at(stored)


def terms_of_product(a: Sparse, b: Sparse) -> Sparse:
    """`a @ b`, with an entry wherever two entries meet."""
    model, shape = operator.matmul(*models(a, b)), (a.shape[0], b.shape[1])
    entries.require_same_size(a.shape[1], b.shape[0], "matmul: dimension mismatch")
    a, b = (a, b) if model.format == "dia" else (a.listed(), b.listed())
    (rows, inner), (starts, columns) = a.places, b.places
    if not a.is_known and _is_diagonal(b) and b.shape[0] == b.shape[1]:
        columns, factors = inner, [(a.values, a.stored), _diagonal_at(b, inner)]
    elif not b.is_known and _is_diagonal(a) and a.shape[0] == a.shape[1]:
        rows, factors = starts, [_diagonal_at(a, starts), (b.values, b.stored)]
    else:
        # Each entry of `a` meets all the entries in one row of `b`.
        lengths = np.bincount(starts, minlength=b.shape[0])
        counts = take(lengths, inner)
        left = np.repeat(entries.positions(counts), counts)
        shifts = take(np.cumsum(lengths), inner) - np.cumsum(counts)
        right = take(
            np.argsort(starts, kind="stable"), entries.positions(left) + take(shifts, left)
        )
        rows, columns = take(rows, left), take(columns, right)
        factors = [(take(x.values, k), entries.stored_at(x, k)) for x, k in ((a, left), (b, right))]
    stored = both_stored(*(mask for _, mask in factors))
    values = without_dropped(stored, factors[0][0] * factors[1][0])
    return entries.assemble(model, rows, columns, values, shape=shape, stored=stored)


def times_sparse(a: Sparse, b: Sparse) -> Sparse:
    return without_zeros(terms_of_product(a, b))
