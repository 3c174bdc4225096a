"""Converting sparse matrices, and reading and replacing the arrays that they store."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.library.arguments import items_of
from loopgrad.frontend.library.building import require
from loopgrad.frontend.library.scipy.sparse import dense, drafts, entries, patterns
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse, attribute, method, models
from loopgrad.frontend.tracer.complex_values import parts_of, standing_for
from loopgrad.frontend.tracer.conversions import to_array
from loopgrad.frontend.tracer.trace import Limitation, current
from loopgrad.frontend.tracer.values import Array, asarray, element_for
from loopgrad.ops import elementwise


@method("copy")
def copy(a: Sparse) -> Sparse:
    return a.with_values(a.values.copy())


def converted(a: Sparse, convert: Callable[[Any], Any]) -> Sparse:
    """A copy in the class that a conversion of SciPy's gives."""
    a, model = a.pruned() if a.format in ("dia", "lil", "dok") else a, convert(*models(a))
    if a.is_known or model.format != "coo":
        return entries.assemble(model, *a.places, a.values.copy(), shape=a.shape, stored=a.stored)
    own = a if a.pattern.is_summed else entries.summed(a)
    parts = *own.places, own.values.copy(), a.shape
    return entries.unplanned(model, *parts, is_summed=True, stored=own.stored)


def sharing(source: Sparse, made: Sparse) -> Sparse:
    """A copy for which SciPy may share memory. A write to one of them invalidates the other."""
    return made.with_values(standing_for(source.values, made.values.copy()))


@method("asformat")
def as_format(a: Sparse, format: str | None, copy: bool = False) -> Any:
    if format in (None, a.format):
        return a.copy() if copy else a
    made = converted(a, lambda model: model.asformat(format))
    may_share = not copy and format == "coo" and a.format in ("csr", "csc")
    return sharing(a, made) if may_share else drafts.drafted(made)


for _format in (*patterns.PLAIN_FORMATS, "dia", "lil", "dok"):
    method(f"to{_format}")(
        functools.partial(lambda name, a, copy=False: as_format(a, name, copy), _format)
    )


@method("astype")
def as_type(a: Sparse, dtype: Any, *, copy: bool = True) -> Sparse:
    if np.dtype(dtype) == a.dtype:
        return a.copy() if copy else a
    return entries.canonical(a.with_values(a.values.astype(dtype)))


@attribute("T")
@method("transpose")
def transpose(a: Sparse, axes: Any = None, copy: bool = False) -> Sparse:
    if axes not in (None, (1, 0)):
        raise ValueError("a sparse matrix has only one transpose")
    values = a.values.copy() if copy or a.format not in patterns.PLAIN_FORMATS else a.values
    rows, columns = a.places
    return Sparse(a.pattern.transposed, values, stored=a.stored, indices=(columns, rows))


@method("reshape")
def _reshape(a: Sparse, *shape: Any) -> Sparse:
    sizes = items_of(shape[0]) if len(shape) == 1 else shape
    model = a.model().reshape(tuple(map(operator.index, sizes)))
    patterns.check_rank(model)
    if model.shape == a.shape:
        return a
    a = (a if a.pattern.is_summed else entries.summed(a)).listed()
    rows, columns = divmod(a.places[0] * a.shape[1] + a.places[1], int(model.shape[1]))
    return sharing(a, entries.assemble(model, rows, columns, a.values, stored=a.stored))


@method("toarray")
def to_dense(a: Sparse) -> Any:
    found = entries.spread(a, a.values)
    for part in parts_of(found):
        part.storage.row_major = a.format != "csc"
    return found


method("todense")(lambda a: dense.like(a, to_dense(a)))
Sparse.FUNCTIONS[np.transpose] = transpose


# The stored arrays.


def _read_only(array: Any, hint: str) -> Any:
    for part in parts_of(array):
        part.storage.refusal = CompileError("this array of a sparse matrix cannot be written", hint)
    return array


def _stored(a: Sparse, name: str, *formats: str) -> Sparse:
    """The matrix with just the entries that SciPy stores."""
    if a.format not in formats:
        raise CompileError(
            f"`.{name}` is not supported on {a._shown} in compiled code",
            f"convert it with `.to{formats[0]}()` first",
        )
    if a.pattern in patterns.REORDERED:
        raise CompileError(
            f"SciPy may have sorted this matrix's `.{name}` in place, during an earlier operation",
            "call its `.sum_duplicates()` as soon as it is made",
        )
    if not a.pattern.is_summed:
        a = entries.summed(a)
        _read_only(a.values, "its indices vary at run time, so build a new matrix")
    if (stored := a.stored) is not None:
        problem = (
            f"an entry is zero, so SciPy would leave it out of `.{name}`; compiled code keeps it "
            "for its derivative, so use methods such as `.multiply` and `.sum`, or `.toarray()`"
        )
        require(stored, ValueError, Limitation(problem))
    return a


@attribute("data")
def _data(a: Sparse) -> Any:
    return _stored(a, "data", *patterns.PLAIN_FORMATS).values


def _index_array(a: Sparse, indices: Any) -> Any:
    return _read_only(
        to_array(indices, element_for(a.pattern.index_type)), "build a new matrix from a copy of it"
    )


def _coordinate(axis: int, a: Sparse) -> Any:
    return _index_array(a, _stored(a, ("row", "col")[axis], "coo").places[axis])


attribute("row")(functools.partial(_coordinate, 0))
attribute("col")(functools.partial(_coordinate, 1))
attribute("coords")(lambda a: (a.row, a.col))


@attribute("indices")
def _indices(a: Sparse) -> Any:
    return _index_array(a, _stored(a, "indices", "csr", "csc").places[a.format == "csr"])


@attribute("indptr")
def _indptr(a: Sparse) -> Any:
    axis = int(a.format == "csc")
    lines = _stored(a, "indptr", "csr", "csc").places[axis]
    return _index_array(a, np.searchsorted(lines, entries.up_to(a.shape[axis] + 1)))


@attribute("nnz", "size")
def _count(a: Sparse) -> Any:
    if a.format == "dia":
        return int(a._real.nnz) if a.is_known else a._refuse("`.nnz` with run-time indices")
    own = a if a.pattern.is_summed else entries.summed(a)
    return (
        own.values.shape[0] if (stored := own.stored) is None else np.count_nonzero(stored).item()
    )


@method("nonzero")
def _nonzero(a: Sparse) -> Any:
    a = as_format(a, "csr") if a.format == "csc" else a  # SciPy gives those by rows too.
    a = as_format(a if a.pattern.is_summed else entries.summed(a), "coo", copy=True)
    kept = a.values != 0
    return tuple(_index_array(a, each)[kept] for each in a.places)


# Changes in place.


def become(a: Sparse, other: Sparse) -> None:
    """Give a matrix the entries of another. Only new values can be given inside any region."""
    mask, stored = a.parts["stored"], other.stored
    has_room = isinstance(mask, Array) or (mask is None and stored is None)
    if a.is_known and other.pattern is a.pattern and has_room:
        a.values[...] = other.values
        if mask is not None:
            mask[...] = True if stored is None else stored
    else:
        if not a.is_local:
            drafts.prefer_draft(a)
        a.replace_parts(other.parts, "to change only the values, write `A.data[:] = ...`")


@method("__set_data__")
def _set_data(a: Sparse, value: Any) -> None:
    own, value = _stored(a, "data", *patterns.PLAIN_FORMATS), asarray(value)
    if value is not own.values:
        problem = "`.data` must have one number for each entry"
        if value.ndim != 1:
            raise ValueError(problem)
        elementwise.agree(current().b, [own.values.extents[0], value.extents[0]], problem)
        made = Sparse(own.pattern, value, indices=own.places)
        a.replace_parts(made.parts, "write `A.data[:] = ...`")


@method("sum_duplicates")
def _sum_duplicates(a: Sparse) -> None:
    (model := models(a)[0]).sum_duplicates()
    made = entries.assemble(model, *a.places, a.values, shape=a.shape, stored=a.stored)
    if made.pattern is not a.pattern:
        become(a, made)


@method("sort_indices")
def _sort_indices(a: Sparse) -> None:
    if a.is_known and a.pattern.may_repeat:
        a._refuse("`.sort_indices()` of repeated entries")
    _sum_duplicates(a)


@method("eliminate_zeros")
def _eliminate_zeros(a: Sparse) -> None:
    own = a if a.pattern.is_summed else entries.summed(a)
    if own is a and isinstance(mask := a.parts["stored"], Array):
        mask[...] = a.values != 0
    else:
        become(a, own.pruned())
