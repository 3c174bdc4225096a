"""The program of `lg.pure_callback`, and the description of its results."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from loopgrad.staging import Program, native

VECTORIZED = ("expand_dims", "broadcast_all", "legacy_vectorized")
VMAP_METHODS = (None, "sequential", "sequential_unrolled", *VECTORIZED)
NOT_DECLARED = (
    "each leaf of `result_shape_dtypes` must have a `shape` and a `dtype`",
    "use `lg.ShapeDtypeStruct(shape, dtype)`, or an array that is like the result",
)


@Program.register
class PureCallback(NamedTuple):
    """Takes the callback, the description of its results, its arguments and its keywords."""

    vmap_method: Any

    @property
    def is_vectorized(self) -> bool:
        return self.vmap_method in VECTORIZED


@native
class ShapeDtypeStruct:
    """The shape and the dtype of an array, for `pure_callback`."""

    def __init__(self, shape: Iterable[int], dtype: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype})"
