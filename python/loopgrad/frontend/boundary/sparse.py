"""Capturing a matrix of scipy.sparse. Its values are an input, and its pattern is guarded.

Once a place has held several patterns of one shape, or its shape is symbolic, the indices become
inputs too.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopgrad.errors import CompileError
from loopgrad.frontend.boundary.places import Place
from loopgrad.frontend.library.scipy.sparse import construction, entries, patterns
from loopgrad.frontend.library.scipy.sparse.matrix import Sparse
from loopgrad.frontend.tracer.complex_values import map_parts, parts_of
from loopgrad.frontend.tracer.conversions import to_index
from loopgrad.frontend.tracer.storage import Storage
from loopgrad.frontend.tracer.trace import current
from loopgrad.frontend.tracer.values import Array, Traced, new_array
from loopgrad.ir import walk
from loopgrad.ir.index import dynamic
from loopgrad.staging.assumptions import History
from loopgrad.staging.extents import Axis, ExtentPolicy

Part = Callable[[str], Any]
"""Captures one of the matrix's attributes."""
Side = Callable[[int], Any]
"""Gives the extent of an axis, which is an input if it is symbolic. A fixed one is not guarded."""
Assume = Callable[[str, Any, str], None]
"""Guards that a step from the matrix gives an equal value. The last argument is the problem."""

_INDEX_ARRAYS = {
    **dict.fromkeys(("csr", "csc", "bsr"), ("indices", "indptr")),
    "coo": ("row", "col"),
    "dia": ("offsets",),
}
_MOST_PATTERNS = 2
"""SciPy sorts indices in place as it likes, so one change does not show that they vary."""


def _refuse_change() -> Any:
    raise CompileError(
        "compiled code cannot change the pattern of a sparse matrix from outside it, or rebind its "
        "`.data`",
        "change a `.copy()` of it, or write `A.data[:] = ...`",
    )


def _at_start(*arrays: Array, shape: Any = ()) -> Any:
    """Insert as early as some inputs and their extents are available."""
    parts = [part for array in arrays for part in parts_of(array)]
    values = [x for part in parts for x in (part.storage.initial, *dynamic(part.extents))]
    values += dynamic(map(to_index, shape))
    return current().b.after(functools.reduce(walk.later, values))


def _on_entry(array: Array) -> Any:
    return map_parts(lambda part: new_array(part.storage.initial, part.element), array)


def _outermost(array: Array, refusal: CompileError | None) -> Any:
    def own(part: Array) -> Array:
        storage = Storage(part.read(), part.element, outermost=True)
        storage.refusal = refusal
        return Array(storage)

    return map_parts(own, array)


def _with_known_pattern(matrix: Any, data: Array) -> Sparse:
    for extent in data.shape:
        operator.index(extent)  # The pattern fixes it.
    numbered = matrix.copy()
    numbered.data = np.arange(1.0, numbered.data.size + 1).reshape(numbered.data.shape)
    pattern, numbers = patterns.split(numbered)
    if matrix.format in patterns.PLAIN_FORMATS:
        return Sparse(pattern, data)
    with _at_start(data):
        values = entries.take(_on_entry(data).flatten(), numbers.astype(int) - 1)
        refusal = CompileError(
            f"compiled code cannot change a {type(matrix).__name__} from outside it",
            "convert it with `.tocsr()`",
        )
        return Sparse(pattern, _outermost(values, refusal))


def _with_indices(matrix: Any, shape: Any, data: Array, indices: list[Array], path: str) -> Sparse:
    """The indices are checked at the start of the function, wherever it first uses the matrix."""
    kind = type(matrix)
    with _at_start(data, *indices, shape=shape):
        values, first, second = map(_on_entry, (data, *indices))
        if matrix.format == "coo":
            made = construction.with_run_time_indices(
                kind, shape, first, second, values, is_summed=True
            )
        else:
            made = construction.from_compressed(kind, shape, values, first, second)
        rows, columns = (_outermost(x, x.storage.refusal) for x in made.places)
    rows.origins = columns.origins = frozenset([path])
    return Sparse(made.pattern, data, indices=(rows, columns))


def capture(
    matrix: Any,
    place: Place,
    history: History,
    policy: ExtentPolicy,
    part: Part,
    assume: Assume,
    side: Side,
) -> Sparse:
    patterns.check_rank(matrix)
    if matrix.format not in _INDEX_ARRAYS:
        raise CompileError(
            f"a {type(matrix).__name__} cannot be read by compiled code",
            "convert it with `.tocsr()` once it is built",
        )
    trace, names = current(), _INDEX_ARRAYS[matrix.format]
    seen = history.patterns.setdefault((place.path, matrix.shape), set())
    seen.add(hash(tuple(getattr(matrix, name).tobytes() for name in names)))
    may_vary = matrix.format in patterns.PLAIN_FORMATS and place.path not in trace.static
    shape, data = tuple(map(side, (0, 1))) if may_vary else matrix.shape, part("data")
    for axis, size in enumerate(shape):
        if not isinstance(size, Traced):
            assume(f".shape[{axis}]", size, "has another shape")
    if may_vary and (len(seen) > _MOST_PATTERNS or patterns.is_symbolic((*shape, *data.shape))):
        made = _with_indices(matrix, shape, data, [*map(part, names)], place.path)
    else:
        for name in names:
            indices = getattr(matrix, name)
            assume(f".{name}.tobytes()", indices.tobytes(), "has other indices")
            policy.note(Axis(f"{place.path}.{name}", 0, 1), len(indices))
        made = _with_known_pattern(matrix, data)
    trace.container(made, (place.path,), outermost=True).refusal = _refuse_change
    return made
