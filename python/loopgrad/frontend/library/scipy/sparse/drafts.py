"""A LIL or DOK matrix that a program fills at places that are known only at run time.

It is held as a dense array, with a mask of the elements that have been assigned. The mask depends
only on integers, so the pattern of the finished matrix can still be guessed when compiling.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, ClassVar

import numpy as np

from loopgrad.frontend.library import guesses
from loopgrad.frontend.library.native import materialize_all
from loopgrad.frontend.library.records import LibraryRecord
from loopgrad.frontend.library.scipy.sparse import dense, entries, patterns
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import Traced, asarray, is_scalar
from loopgrad.support import trees

MOST_ELEMENTS = 1 << 26

_USES_DRAFTS: frozenset[Hashable] = frozenset([(__name__,)])
"""If this is in `Trace.static`, each LIL or DOK matrix is a draft."""


def _can_be_draft(a: Sparse) -> bool:
    return a.format in ("lil", "dok") and math.prod(a.shape) <= MOST_ELEMENTS


def prefer_draft(a: Sparse) -> None:
    """Start the trace again, if that makes a draft of this matrix."""
    if _can_be_draft(a):
        prefer_static(_USES_DRAFTS)


def _mask(a: Sparse) -> Any:
    return entries.spread(a, ~entries.zeros(a.values.shape, bool))


def drafted(a: Sparse) -> Any:
    """What the trace uses for a matrix that has just been made."""
    if not (_USES_DRAFTS <= current().static and _can_be_draft(a)):
        return a
    pattern = patterns.at_run_time(a.model(), is_summed=True)
    return Draft({"pattern": pattern, "values": entries.spread(a, a.values), "mask": _mask(a)})


def finished(value: Any) -> Any:
    """A draft as a sparse matrix, and anything else as it is."""
    if not isinstance(value, Draft):
        return value
    model, places = value._real, np.nonzero(value.parts["mask"])
    rows, columns = guesses.integers(*places) or places
    if not isinstance(rows, Traced):
        model = type(model)(patterns.ones_at(rows, columns, model.shape))
    values = entries.take(value.parts["values"].flatten(), rows * int(model.shape[1]) + columns)
    return entries.assemble(model, rows, columns, values).pruned()


class Draft(LibraryRecord):
    FUNCTIONS: ClassVar[dict[Any, Callable[..., Any]]] = {}
    _instead_of_array = Sparse._instead_of_array

    @property
    def _real(self) -> Any:
        return self.parts["pattern"].model

    @property
    def _shown(self) -> str:
        return f"a {type(self._real).__name__}"

    def described(self) -> tuple[str, list[Any]]:
        found: tuple[str, list[Any]] = finished(self).described()
        return found

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "parts":
            raise AttributeError(name)
        if name in ("shape", "dtype", "ndim"):
            return getattr(self.parts["values"], name)
        if name == "setdiag":
            return functools.partial(self._set_diagonal)
        return getattr(finished(self), name)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, trees.Field):
            return self.parts[key]
        found = self.parts["values"][key := materialize_all(key)]
        if np.ndim(found) == 1:
            return finished(self)[key]
        if not np.ndim(found):
            return found
        like = type(self._real)(tuple(map(int, found.shape)))
        pattern, mask = patterns.at_run_time(like, is_summed=True), self.parts["mask"][key]
        return Draft({"pattern": pattern, "values": found.copy(), "mask": mask.copy()})

    def __setitem__(self, key: Any, value: Any) -> None:
        values, key = self.parts["values"], materialize_all(key)
        is_stored = not (is_scalar(value) and not isinstance(value, Traced) and value == 0)
        if isinstance(value, Draft):
            value, is_stored = value.parts["values"], value.parts["mask"]
        value = value.toarray() if isinstance(value, Sparse) else dense.plain(value)
        if np.ndim(value) == 2 and np.ndim(values[key]) == 1:  # A row or a column.
            value = asarray(value).flatten()
        values[key], self.parts["mask"][key] = value, is_stored

    def _set_diagonal(self, values: Any, k: Any = 0) -> None:
        k, (height, width) = int(k), self._real.shape
        rows = np.arange(max(-k, 0), min(height, width - k))
        if np.ndim(values):
            values = asarray(values)[: len(rows)]
            rows = rows[: len(values)]
        self[asarray(rows), asarray(rows + k)] = values

    def in_place(self, name: str, other: Any) -> Any:
        if name in ("iadd", "isub") and (isinstance(other, Draft | Sparse) or is_scalar(other)):
            total = getattr(finished(self), f"__{name[1:]}__")(other)
            self.parts["values"][...] = entries.spread(total, total.values)
            self.parts["mask"][...] = _mask(total)
        elif name in ("imul", "itruediv") and is_scalar(other):
            values = self.parts["values"]
            values[...] = values * other if name == "imul" else values / other
        else:
            return NotImplemented
        return self


def _operator(name: str) -> Callable[..., Any]:
    def apply(draft: Draft, *others: Any) -> Any:
        if name in ("add", "sub") and isinstance(other := dense.plain(others[0]), Traced):
            if other.ndim:  # As in `K[np.ix_(nodes, nodes)] += local`, which needs no pattern.
                found = getattr(draft.parts["values"], f"__{name}__")(other)
                is_array = type(draft._real).__name__.endswith("array")
                return found if is_array else dense.DenseMatrix(found)
        return getattr(finished(draft), f"__{name}__")(*others)

    return apply


for (
    _name
) in "add sub mul truediv matmul pow radd rsub rmul rmatmul neg abs eq iter len bool".split():
    setattr(Draft, f"__{_name}__", _operator(_name))
