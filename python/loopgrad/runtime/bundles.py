"""Several object files as one string of bytes."""

from __future__ import annotations

from collections.abc import Sequence

_SIZE_BYTES = 8


def join(objects: Sequence[bytes]) -> bytes:
    return b"".join(len(each).to_bytes(_SIZE_BYTES) + each for each in objects)


def split(bundle: bytes) -> list[bytes]:
    objects, end = [], 0
    while end < len(bundle):
        start = end + _SIZE_BYTES
        end = start + int.from_bytes(bundle[end:start])
        objects.append(bundle[start:end])
    return objects
