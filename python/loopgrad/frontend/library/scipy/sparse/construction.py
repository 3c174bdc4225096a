"""The classes of scipy.sparse, and the functions that build matrices."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from loopgrad.errors import CompileError
from loopgrad.frontend.library import guesses
from loopgrad.frontend.library.arguments import is_sequence
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.registry import provides
from loopgrad.frontend.library.scipy.sparse import (
    dense,
    drafts,
    entries,
    formats,
    patterns,
    products,
)
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse, adopt, models, without_dropped
from loopgrad.frontend.tracer.conversions import constant_of
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import Traced, asarray, is_scalar
from loopgrad.ir.index import is_
from loopgrad.ops import elementwise

_MOST_KNOWN_ELEMENTS = 1 << 16
"""The places of a larger dense matrix's elements are computed, rather than stored in the code."""
_MAY_BE_BSR = Limitation("the format of this product needs its run-time shape")


def _sizes(shape: Any) -> Any:
    return None if shape is None else tuple(map(operator.index, shape))


def _shape(shape: Any) -> Any:
    """As `_sizes`, where the extents may be symbolic."""
    return None if shape is None else tuple(map(patterns.extent, shape))


def _same_length(*vectors: Any) -> None:
    problem = "the values and the indices must be vectors of one length"
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(problem)
    elementwise.agree(current().b, [x.extents[0] for x in vectors], problem)


def _indices(shape: Any, *given: Any) -> list[Any]:
    """Index vectors: real ones if they can be worked out when compiling, and else traced ones."""
    arrays = [x if x.element.is_integer else x.astype(np.int64) for x in map(asarray, given)]
    return arrays if patterns.is_symbolic(shape) else guesses.integers(*arrays) or arrays


def with_run_time_indices(
    kind: type, shape: Any, rows: Any, columns: Any, values: Any, *, is_summed: bool
) -> Sparse:
    for indices, size in zip((rows, columns), _needed(shape), strict=True):
        _require_within(indices, size)
    return _unchecked(kind, shape, rows, columns, values, is_summed=is_summed)


def _require_within(indices: Any, size: Any) -> None:
    problem = "an index of a sparse matrix is negative, or exceeds its shape"
    require((indices >= 0) & (indices < size), ValueError, Limitation(problem))


def _unchecked(
    kind: type, shape: Any, rows: Any, columns: Any, values: Any, *, is_summed: bool
) -> Sparse:
    model = kind(patterns.ANY_SHAPE if len(shape) == 2 else shape)
    return entries.unplanned(model, rows, columns, values, shape, is_summed=is_summed)


def _needed(shape: Any) -> Any:
    if shape is None:
        raise CompileError(
            "the shape of this sparse matrix would depend on run-time indices", "pass `shape=`"
        )
    return shape


def _from_triplets(kind: type, shape: Any, values: Any, rows: Any, columns: Any) -> Sparse:
    _same_length(values, asarray(rows), asarray(columns))
    rows, columns = _indices(shape, rows, columns)
    if isinstance(rows, Traced):
        is_coo = kind.__name__.startswith("coo")
        own = values if is_coo else values.copy()
        return with_run_time_indices(kind, shape, rows, columns, own, is_summed=is_coo)
    model = kind((np.ones(len(rows)), (rows, columns)), shape)
    if model.format == "coo":
        return Sparse(patterns.split(model)[0], _with_length(values, len(rows)))
    places = rows.astype(np.int64), columns.astype(np.int64)
    return entries.assemble(model, *places, _with_length(values, len(rows)))


def _with_length(values: Any, length: int) -> Any:
    """A vector that has this length, as one whose extent is known."""
    return values if isinstance(values.extents[0], int) else values.reshape(length)


def from_compressed(kind: type, shape: Any, values: Any, indices: Any, indptr: Any) -> Sparse:
    """A matrix in the format CSR or CSC, from its arrays at run time."""
    is_csr = kind.__name__.startswith("csr")
    count = _needed(shape)[not is_csr]
    entries.require_same_size(count + 1, indptr.size, "`indptr` has the wrong length")
    lengths = np.diff(indptr := indptr.astype(np.int64))
    is_valid = (indptr[0] == 0) & (indptr[-1] == indices.shape[0]) & np.all(lengths >= 0)
    require(is_valid, ValueError, Limitation("`indptr` must rise from 0 to the number of entries"))
    starts = entries.zeros(indices.shape[0] + 1, np.int64)
    ones = entries.zeros(count, np.int64) + 1
    lines = np.cumsum(entries.add_at(starts, indptr[1:], ones))[:-1]
    rows, columns = (lines, indices) if is_csr else (indices, lines)
    _require_within(indices, shape[is_csr])
    made = _unchecked(kind, shape, rows, columns, values, is_summed=True)
    products.note_starts(made.places[not is_csr], indptr, count)
    return made


def _from_three_arrays(kind: type, shape: Any, values: Any, indices: Any, indptr: Any) -> Sparse:
    _same_length(values, asarray(indices))
    indices, indptr = _indices(shape, indices, indptr)
    if isinstance(indices, Traced):
        return from_compressed(kind, shape, values, indices, indptr)
    model = kind((np.ones(len(indices)), indices, indptr), shape)
    model.check_format()
    values = _with_length(values, len(indices))
    return Sparse(
        patterns.split(model)[0], values if model.nnz == len(indices) else values[: model.nnz]
    )


def from_dense(kind: type, array: Any) -> Sparse:
    """An element that is zero is an entry too, unless it is a constant or has no derivative."""
    array = asarray(dense.plain(array))
    if (known := constant_of(array)) is not None:
        return adopt(kind(known))
    array = array if issubclass(kind, sparse.sparray) else np.atleast_2d(array)
    model = kind(_sizes(array.shape))
    patterns.check_rank(model)
    if not array.element.is_differentiable:
        rows, columns = np.nonzero(array)
        return _from_triplets(kind, model.shape, array[rows, columns], rows, columns)
    count, width = int(np.prod(model.shape)), max(int(model.shape[1]), 1)
    if count <= _MOST_KNOWN_ELEMENTS:
        model, places = kind(np.ones(model.shape)), np.arange(count)
    else:
        places = FUNCTIONS[np.arange](count)
    rows, columns = places // width, places % width
    return products.without_zeros(entries.assemble(model, rows, columns, array.flatten()))


def _construct(
    kind: type, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Any:
    shape, name, arg1 = _shape(shape), kind.__name__[:3], drafts.finished(arg1)
    if isinstance(arg1, Sparse):
        made = formats.converted(arg1, kind)
        if name in (arg1.format, "coo") and not copy and dtype in (None, arg1.dtype):
            is_same = arg1.is_known and name == arg1.format
            made = made.with_values(arg1.values) if is_same else formats.sharing(arg1, made)
    elif not isinstance(arg1, tuple):
        made = from_dense(kind, arg1)
    elif all(map(is_scalar, arg1)):
        made = adopt(kind(_sizes(arg1), dtype=dtype))
    elif name == "dia":
        values, offsets = arg1
        offsets = _offsets(offsets)
        made = _banded(lambda x: kind((x, offsets), shape), values, is_ragged=False)
    else:
        values = FUNCTIONS[np.array](arg1[0], dtype, copy=copy or None)
        if len(arg1) == 3 and name in ("csr", "csc"):
            return _from_three_arrays(kind, shape, values, *arg1[1:])
        if len(arg1) != 2 or name in ("lil", "dok"):
            raise ValueError(f"a {kind.__name__} cannot be made from this tuple")
        return _from_triplets(kind, shape, values, *arg1[1])
    if shape is not None and _sizes(shape) != _sizes(made.shape):
        raise ValueError(f"the shape {shape} is not that of the matrix, {made.shape}")
    return drafts.drafted(made if dtype is None else formats.as_type(made, dtype, copy=False))


def _provides(name: str, function: Callable[..., Any]) -> None:
    """Register a function that takes SciPy's own as its first argument."""
    original = getattr(sparse, name)
    provides(original, fold=False, c_order=True, takes_complex=True)(
        functools.partial(function, original)
    )


for _format, _kind in itertools.product(
    (*patterns.PLAIN_FORMATS, "dia", "lil", "dok"), ("array", "matrix")
):
    _provides(f"{_format}_{_kind}", _construct)
for _name in "issparse isspmatrix isspmatrix_csr isspmatrix_csc isspmatrix_coo".split():
    _provides(_name, lambda original, x: isinstance(x, Sparse | drafts.Draft) and original(x._real))


# Diagonals.


def _offsets(offsets: Any) -> Any:
    if not is_sequence(offsets):
        return operator.index(offsets)
    if not isinstance(offsets, Traced):
        return [*map(operator.index, offsets)]
    if (known := guesses.integers(offsets)) is None:
        raise CompileError(
            "the offsets of diagonals must be known when compiling", "give them as a list of ints"
        )
    return known[0]


def _banded(build: Callable[[Any], Any], diagonals: Any, *, is_ragged: bool) -> Any:
    """What SciPy builds from an array, or from a list of numbers and vectors if `is_ragged`."""
    is_ragged &= isinstance(diagonals, list | tuple)
    parts = [*map(asarray, diagonals)] if is_ragged else [asarray(diagonals)]

    def built(stand_in: Callable[[Any], Any]) -> Any:
        return build([*map(stand_in, parts)] if is_ragged else stand_in(parts[0]))

    if all(constant_of(x) is not None for x in parts):
        return adopt(built(lambda x: constant_of(x).copy()[()]))
    dtype = built(lambda x: np.zeros(_sizes(x.shape), x.dtype)[()]).dtype
    numbering = entries.Numbering()
    return numbering.resolve(built(numbering.of), dtype)


def _symbolic_band(build: Any, diagonals: Any, offsets: Any, shape: Any) -> Sparse | None:
    """As `scipy.sparse.diags`, which is `build`. None unless the shape is symbolic."""
    is_one = not is_sequence(offsets)
    if not current().symbolic_extents or (is_one and np.ndim(asarray(diagonals)) > 1):
        return None
    given, offsets = ([diagonals], [offsets]) if is_one else (diagonals, [*map(int, offsets)])
    parts: list[Any] = [np.atleast_1d(asarray(x)) for x in given]
    shape = shape or (patterns.extent(parts[0].shape[0] + abs(offsets[0])),) * 2
    if not patterns.is_symbolic(shape):
        return None
    side = max(map(abs, offsets)) + 1
    small = [np.ones((1,) * x.ndim, x.dtype) for x in parts]
    model, pieces = build(small, offsets=offsets, shape=(side, side)), []
    for offset, part in zip(offsets, parts, strict=True):
        length = FUNCTIONS[min](shape[0] + offset, shape[1] - offset, *shape)
        require(length >= 0, ValueError, f"the offset {offset} is out of bounds")
        if not is_(part.extents[0], 1):
            entries.require_same_size(part.shape[0], length, "a diagonal has the wrong length")
        rows = FUNCTIONS[np.arange](length) + max(-offset, 0)
        pieces.append((rows, rows + offset, np.broadcast_to(part, rows.shape).astype(model.dtype)))
    rows, columns, values = map(np.concatenate, zip(*pieces, strict=True))
    return entries.unplanned(model, rows, columns, values, shape, is_summed=True)


def _eye(
    original: Any, m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: str | None = None
) -> Any:
    shape, k = _shape((m, m if n is None else n)), operator.index(k)
    if not patterns.is_symbolic(shape):
        return drafts.drafted(adopt(original(*shape, k=k, dtype=dtype, format=format)))
    build = sparse.diags if original is sparse.eye else sparse.diags_array
    made = _symbolic_band(functools.partial(build, dtype=dtype), np.ones(1, dtype), k, shape)
    assert made is not None
    return formats.as_format(made, format)


def _diags(
    original: Any,
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: str | None = None,
    **options: Any,
) -> Any:
    dtype, offsets, shape = options.get("dtype"), _offsets(offsets), _shape(shape)
    if dtype is not None:  # SciPy would cast the numbers that stand for the values.
        options = {**options, "dtype": None}
    build = functools.partial(original, **options)
    made = _symbolic_band(build, diagonals, offsets, shape)
    if made is None:
        made = _banded(lambda x: build(x, offsets=offsets, shape=shape), diagonals, is_ragged=True)
    return formats.as_format(made if dtype is None else formats.as_type(made, dtype), format)


def _spdiags(
    original: Any, data: Any, diags: Any, m: Any = None, n: Any = None, format: str | None = None
) -> Any:
    m, n = (x if x is None else _sizes(x) if is_sequence(x) else operator.index(x) for x in (m, n))
    offsets = _offsets(diags)
    made = _banded(lambda x: original(x, offsets, m, n), data, is_ragged=False)
    return formats.as_format(made, format)


_provides("diags", _diags)
_provides("diags_array", _diags)
_provides("spdiags", _spdiags)
_provides("eye", _eye)
_provides("eye_array", _eye)
_provides(
    "identity", lambda _, n, dtype="d", format=None: _eye(sparse.eye, n, None, 0, dtype, format)
)


# Matrices made of others.


def as_sparse(value: Any) -> Sparse:
    value = drafts.finished(value)
    return value.listed() if isinstance(value, Sparse) else from_dense(sparse.coo_matrix, value)


def _with_all_entries(a: Sparse) -> Sparse:
    return Sparse(patterns.split(sparse.coo_array(np.ones(a.shape)))[0], a.toarray().flatten())


def _kron(original: Any, A: Any, B: Any, format: str | None = None) -> Sparse:
    a, b = as_sparse(A), as_sparse(B)
    shape = tuple(m * n for m, n in zip(a.shape, b.shape, strict=True))
    if patterns.is_symbolic(shape) and format is None:  # SciPy chooses BSR if `b` is dense enough.
        require(2 * b.values.shape[0] < b.shape[0] * b.shape[1], ValueError, _MAY_BE_BSR)
        require(a.values.shape[0] * b.values.shape[0] > 0, ValueError, _MAY_BE_BSR)
    model = original(*models(a, b), format)
    if model.format == "bsr" and b.is_known and (a.stored is not None or b.stored is not None):
        b = _with_all_entries(b)  # As a block has.
    pairs = zip(a.places, b.places, b.shape, strict=True)
    rows, columns = ((x[:, None] * size + y).flatten() for x, y, size in pairs)
    values, masks = np.outer(a.values, b.values), (a.stored, b.stored)
    stored = products.both_stored(None if masks[0] is None else masks[0][:, None], masks[1])
    if stored is not None:
        stored = np.broadcast_to(stored, values.shape).flatten()
    values = without_dropped(stored, values.flatten())
    return entries.assemble(model, rows, columns, values, shape=shape, stored=stored)


@provides(sparse.kronsum, fold=False, c_order=True, takes_complex=True)
def _kronsum(A: Any, B: Any, format: str | None = None) -> Any:
    a, b = as_sparse(A), as_sparse(B)
    eye = sparse.eye_array if a.is_array or b.is_array else sparse.eye
    left, right = (_eye(eye, x.shape[0], dtype=x.dtype) for x in (b, a))
    terms = _kron(sparse.kron, left, a, "coo"), _kron(sparse.kron, b, right, "coo")
    return formats.as_format(operator.add(*terms), format)


def _joined(grid: list[list[Sparse | None]], model: Any, dtype: Any) -> Sparse:
    """Blocks in rows and columns. SciPy has checked that their shapes fit."""
    blocks = {(i, j): x for i, row in enumerate(grid) for j, x in enumerate(row) if x is not None}
    places = []
    for axis in (0, 1):
        sizes = {place[axis]: x.shape[axis] for place, x in blocks.items()}
        starts = np.cumsum([0, *(sizes.get(k, 0) for k in range(max(sizes)))]).tolist()
        places.append(np.concatenate([x.places[axis] + starts[k[axis]] for k, x in blocks.items()]))
    vectors = [x.values for x in blocks.values()]
    stored = entries.joined_masks(vectors, [x.stored for x in blocks.values()])
    values = np.concatenate(vectors)
    values = values if dtype is None else values.astype(dtype)
    rows, columns = places
    return entries.assemble(model, rows, columns, values, stored=stored)


def _bmat(original: Any, blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    grid = [[None if x is None else as_sparse(x) for x in row] for row in blocks]
    models = [[None if x is None else x.model() for x in row] for row in grid]
    return _joined(grid, original(models, format=format), dtype)


def _stack(original: Any, blocks: Any, format: str | None = None, dtype: Any = None) -> Sparse:
    parts: list[Any] = [*map(as_sparse, blocks)]
    if original is sparse.block_diag:
        grid = [[*[None] * k, x] for k, x in enumerate(parts)]
    else:
        grid = [parts] if original is sparse.hstack else [[x] for x in parts]
    return _joined(grid, original([x.model() for x in parts], format), dtype)


def _triangle(original: Any, A: Any, k: Any = 0, format: str | None = None) -> Any:
    a, k = as_sparse(A), operator.index(k)
    rows, columns = a.places
    kept = columns - rows >= k if original is sparse.triu else columns - rows <= k
    model, numbers = original(*models(a), k, format), np.flatnonzero(kept)
    parts = (entries.take(x, numbers) for x in (rows, columns, a.values))
    return entries.assemble(model, *parts, shape=a.shape, stored=entries.stored_at(a, numbers))


_provides("kron", _kron)
for _name in ("bmat", "block_array"):
    _provides(_name, _bmat)
for _name in ("vstack", "hstack", "block_diag"):
    _provides(_name, _stack)
for _name in ("triu", "tril"):
    _provides(_name, _triangle)
