"""Which view of which storage an array is, where that depends on the path taken at run time.

Only returning such a view needs this, so a trace starts without it and restarts if it is needed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from mlir import ir

from loopgrad.frontend.tracer import views
from loopgrad.frontend.tracer.abstract_values import AbstractArray
from loopgrad.frontend.tracer.trace import current, prefer_static
from loopgrad.frontend.tracer.values import Array
from loopgrad.ir import memref
from loopgrad.ir.index import Index

_TRACKED = object()  # A member of `Trace.static`, which outlives a restart.


class Placement(NamedTuple):
    root: Index
    """A storage's number, or 0 for none. It is negated if the storage must be in C order."""
    offset: Index
    strides: list[Index]
    """Like the offset, they count the root's elements in C order."""


def are_tracked() -> bool:
    return _TRACKED in current().static


def require() -> None:
    prefer_static(frozenset([_TRACKED]))


def _placement(array: Array) -> Placement | None:
    b, storage = current().b, array.storage
    whole = Placement(storage.number, 0, memref.row_major(b, storage.extents))
    root, offset, strides = storage.placement or whole
    for k, step in enumerate(array.steps):
        if isinstance(step, views.Slice):
            pairs = list(zip(step.window, strides, strict=True))
            offset = b.index.sum([offset, *(b.index.mul(part.start, n) for part, n in pairs)])
            strides = [b.index.mul(part.step, n) for part, n in pairs if part.size is not None]
        elif isinstance(step, views.Permute):
            strides = [0 if axis is None else strides[axis] for axis in step.axes]
        elif not storage.placement and views.is_dense(b, storage.extents, array.steps[:k]):
            root, strides = -storage.number, memref.row_major(b, step.sizes)
        else:
            return None
    if not any(move is views.COMPACT for move in array.moves):
        return Placement(root, offset, strides)
    return None if storage.placement else Placement(-storage.number, offset, strides)


def flatten(aval: AbstractArray, value: Any) -> list[ir.Value]:
    is_kept = isinstance(value, Array) and value.element == aval.element
    root, offset, strides = (is_kept and _placement(value)) or (0, 0, [0] * len(aval.shape))
    return [current().b.index.value(number) for number in (root, offset, *strides)]


def unflatten(aval: AbstractArray, values: Iterator[ir.Value]) -> Placement:
    return Placement(next(values), next(values), [next(values) for _ in aval.shape])
