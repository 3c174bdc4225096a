"""The cache's folder, reading text as editors save it, and writing a file whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path


def cache_root() -> Path:
    """LOOPGRAD_CACHE_DIR, or else loopgrad's folder in the user's cache."""
    if chosen := os.environ.get("LOOPGRAD_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    shared = os.environ.get("XDG_CACHE_HOME", "")
    return Path(shared if os.path.isabs(shared) else os.path.expanduser("~/.cache"), "loopgrad")


def decode(data: bytes, errors: str = "strict") -> str:
    """Text in a format that requires Unicode: UTF-8 or UTF-16, less any byte-order mark."""
    return data.decode(json.detect_encoding(data), errors)


def decode_legacy(data: bytes, legacy: str | None) -> str:
    """Text that is Unicode or in the encoding `legacy`. With None, it may be in any encoding.

    A byte that does not decode becomes U+FFFD, and so does not pass for another character.
    """
    import chardet  # It takes a while to load, and running an artifact does not need it.

    allowed = None if legacy is None else ("utf-8", "utf-8-sig", "utf-16", legacy)
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=allowed, no_match_encoding="utf-8"
    )
    return data.decode(found["encoding"] or "utf-8", "replace")  # Binary data has no encoding.


def write_all(files: Mapping[Path, bytes]) -> None:
    """Write several files. None is replaced until all have been written in full."""
    with contextlib.ExitStack() as cleanup:
        drafts = {}
        for path, data in files.items():
            target = Path(os.path.realpath(path))
            folder = tempfile.TemporaryDirectory(dir=target.parent, prefix=".loopgrad-")
            drafts[target] = Path(cleanup.enter_context(folder), "draft")
            drafts[target].write_bytes(data)
        for target, draft in drafts.items():
            draft.replace(target)


def write_whole(path: Path, data: bytes) -> None:
    write_all({path: data})
