"""Reading text as editors save it, and writing a file whole or not at all."""

from __future__ import annotations

import codecs
import os
import tempfile
from pathlib import Path


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 with a byte-order mark."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors)


def write_whole(path: Path, data: bytes) -> None:
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".loopgrad-") as folder:
        (draft := Path(folder, "draft")).write_bytes(data)
        draft.replace(target)
