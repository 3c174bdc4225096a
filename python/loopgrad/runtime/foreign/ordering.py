"""The native functions that sort and search, which lib/Foreign/Ordering.cpp defines."""

from __future__ import annotations

from loopgrad.errors import Error
from loopgrad.runtime.foreign import Native

RESOLVER = f"{__name__}:routine"

KEY_TYPES = ("float64", "float32", "int64", "int32")
"""In the order of `KeyType` in that file."""
_ROUTINES = ("sort", "partition", "argsort", "argpartition", "argmax", "argmin", "nonzero")


def routine(name: str, keys: str = KEY_TYPES[0], vector_bytes: int = 64) -> Native:
    """It uses the machine's widest vectors, up to `vector_bytes`."""
    if name not in _ROUTINES or keys not in KEY_TYPES:
        raise Error(f"the foreign function '{name}' is missing for {keys}")
    return Native(name, [KEY_TYPES.index(keys), vector_bytes])
