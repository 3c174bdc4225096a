"""Reading and assigning parts of a sparse matrix."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from loopgrad.errors import CompileError
from loopgrad.frontend.library import guesses
from loopgrad.frontend.library.native import materialize_all
from loopgrad.frontend.library.scipy.sparse import (
    dense,
    drafts,
    entries,
    formats,
    patterns,
    products,
)
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse, method
from loopgrad.frontend.tracer.dispatch import FUNCTIONS
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Traced, asarray, is_scalar


def _pair(key: Any) -> list[Any]:
    """A slice, an integer or a traced array for each axis."""
    key = materialize_all(key)
    items = [*key] if isinstance(key, tuple) else [key]
    if len(items) > 2 or any(x is None or x is ... or isinstance(x, Sparse) for x in items):
        raise CompileError(
            "this subscript of a sparse matrix is not supported in compiled code",
            "give an integer, a slice or an array for the rows, and one for the columns",
        )
    items = [x if isinstance(x, slice) or is_scalar(x) else asarray(x) for x in items]
    return [*items, slice(None)][:2]


def _known(items: list[Any]) -> tuple[Any, ...] | None:
    """A subscript in real values, if they can be worked out when compiling."""
    arrays = [x for x in items if isinstance(x, Traced) and x.ndim]
    if any(isinstance(x, Traced) and not x.ndim for x in items):
        return None
    if (found := guesses.integers(*arrays)) is None:
        return None
    rest = iter(found)
    return tuple(next(rest) if isinstance(x, Traced) else x for x in items)


def _in_scipy(operation: Callable[..., Any], *args: Any) -> Any:
    try:
        return operation(*args)
    except IndexError as error:
        current().fail(IndexError, str(error))


def _selector(places: Any, a: Sparse, size: Any) -> Sparse:
    """The matrix whose product picks some rows."""
    places = places.flatten()
    count = patterns.extent(places.shape[0])
    ones = entries.zeros(count, a.dtype) + a.dtype.type(1)
    model, rows = sparse.csr_array(patterns.ANY_SHAPE), entries.positions(places)
    return entries.unplanned(model, rows, places, ones, (count, size), is_summed=True)


@method("__getitem__")
def _get_item(a: Sparse, key: Any) -> Any:
    items = _pair(key)
    if a.is_known and (known := _known(items)) is not None:
        found = entries.moved(lambda numbered: _in_scipy(operator.getitem, numbered, known), a)
        if isinstance(found, Sparse) or not found.ndim:
            return found if isinstance(found, Sparse) else found[()]
        return dense.like(a, found)
    rows, columns = (FUNCTIONS[np.arange](n)[x] for n, x in zip(a.shape, items, strict=True))
    has_slice = any(isinstance(x, slice) for x in items)
    if not has_slice and max(np.ndim(rows), np.ndim(columns)) < 2:
        found = entries.values_at(a, rows, columns)
        return found[()] if a.is_array or not found.ndim else dense.like(a, found[None])
    if a.is_array and not (np.ndim(rows) and np.ndim(columns)):
        a._refuse("a row or a column with one axis")
    if not has_slice and (np.shape(rows)[1:] != (1,) or np.shape(columns)[:-1] not in ((), (1,))):
        a._refuse("this subscript with run-time indices")
    left, right = map(_selector, map(asarray, (rows, columns)), (a, a), a.shape)
    picked = products.terms_of_product(left, a)  # Unlike a product, this keeps explicit zeros.
    found = products.terms_of_product(picked, formats.transpose(right))
    return formats.converted(found, type(a._real))


method("getrow")(lambda a, i: _get_item(formats.as_format(a, "csr"), (i, slice(None))))
method("getcol")(lambda a, j: _get_item(a, (slice(None), j)))


def _changed(a: Sparse, change: Callable[[Any, Any], Any], value: Any) -> None:
    """Apply one of SciPy's changes in place, given the matrix and a value."""
    numbering, value = entries.Numbering(), drafts.finished(value)
    numbered = numbering.of(a)
    is_zero = is_scalar(value) and not isinstance(value, Traced) and value == 0
    if isinstance(value, Sparse) and not value.is_known:
        value = formats.to_dense(value)
    _in_scipy(change, numbered, 0 if is_zero else numbering.of(dense.plain(value)))
    formats.become(a, numbering.resolve(numbered, a.dtype))


def _refuse_change(a: Sparse) -> CompileError:
    drafts.prefer_draft(a)
    return CompileError(
        "an entry of a sparse matrix cannot be assigned where its indices vary at run time",
        f"use `.tolil()` for up to {drafts.MOST_ELEMENTS:,} elements, zeros included; or collect "
        "triplets in arrays or lists, and make `csr_array((values, (rows, columns)), shape)`",
    )


@method("__setitem__")
def _set_item(a: Sparse, key: Any, value: Any) -> None:
    if not a.is_known or (known := _known(_pair(key))) is None:
        raise _refuse_change(a)
    _changed(
        a, lambda numbered, new: operator.setitem(numbered, known, new), materialize_all(value)
    )


@method("setdiag")
def _set_diagonal(a: Sparse, values: Any, k: Any = 0) -> None:
    if not a.is_known:
        raise _refuse_change(a)
    _changed(a, lambda numbered, new: numbered.setdiag(new, operator.index(k)), values)
