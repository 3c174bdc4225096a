"""The cache's folder, reading text as editors save it, and writing a file whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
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
    """UTF-8, or UTF-16 with a byte-order mark."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors)


def write_all(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all have been written in full."""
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
