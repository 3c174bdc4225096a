"""The native functions that sort and search, which lib/Foreign/Ordering.cpp defines."""

from __future__ import annotations

from loopgrad.errors import Error
from loopgrad.runtime.foreign import Native

RESOLVER = f"{__name__}:routine"

KEY_TYPES = ("float64", "float32", "int64", "int32")
"""In the order of `KeyType` in that file."""
NARROW_KEY_TYPES = {
    "bool": (1, 0),
    "uint8": (8, 0),
    "int8": (8, 0x80),
    "uint16": (16, 0x8000),
    "int16": (16, 0),
}
"""Only `argmax` and `argmin` take these. Each has its width, and the bits that give it the order
that lib/Foreign/NarrowExtrema.cpp searches in."""
_ROUTINES = ("sort", "partition", "argsort", "argpartition", "argmax", "argmin", "nonzero")


def routine(name: str, keys: str = KEY_TYPES[0], vector_bytes: int = 64) -> Native:
    """It uses the machine's widest vectors, up to `vector_bytes`."""
    if name in ("argmax", "argmin") and keys in NARROW_KEY_TYPES:
        bits, flip = NARROW_KEY_TYPES[keys]
        flip ^= 0 if name == "argmax" else (1 << bits) - 1
        return Native(f"argmax.{bits}", [flip, vector_bytes])
    if name not in _ROUTINES or keys not in KEY_TYPES:
        raise Error(f"the foreign function '{name}' is missing for {keys}")
    return Native(name, [KEY_TYPES.index(keys), vector_bytes])
