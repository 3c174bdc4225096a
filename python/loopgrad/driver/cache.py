"""The compile cache on disk.

An entry is a line with the format's version, a SHA-256 of the rest, a line of JSON, and the object
code. Its name is a hash of all that decides the code. A damaged entry only costs a compile.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import json
import os
import tempfile
import time
from pathlib import Path

from loopgrad._version import __version__
from loopgrad.runtime.executable import Executable
from loopgrad.support.files import cache_root

_HEADER = b"loopgrad compile cache 2\n"
_DIGEST_BYTES = 32
_SUFFIX, _PARTIAL = ".code", ".partial"
_ABANDONED_AFTER_SECONDS = 3600
MAX_BYTES = 1 << 30


def directory() -> Path:
    return cache_root() / "compiled"


@functools.cache
def _compiler_version() -> str:
    """A hash of the sizes and times of the compiler's files, as Python uses for bytecode."""
    from loopgrad.ir import _compiler
    from loopgrad.runtime import _native

    paths = [inspect.getfile(module) for module in (_compiler, _native)]
    for folder, inner, names in os.walk(Path(__file__).parents[1]):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        paths += [f"{folder}/{name}" for name in sorted(names) if name.endswith((".py", ".h"))]
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)]
    return hashlib.sha256(repr((__version__, _compiler.LLVM_VERSION, stamps)).encode()).hexdigest()


def key_for(*parts: object) -> str:
    return hashlib.sha256(repr((_compiler_version(), *parts)).encode()).hexdigest()


def _files(suffix: str) -> list[tuple[Path, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for path in directory().glob(f"*{suffix}"):
            with contextlib.suppress(OSError):
                found.append((path, path.stat()))
    return found


def entries() -> list[tuple[Path, os.stat_result]]:
    return _files(_SUFFIX)


def _seal(key: str, content: bytes) -> bytes:
    """An entry's header and checksum. That covers the key, so a renamed entry is not valid."""
    return _HEADER + hashlib.sha256(key.encode() + content).digest()


def load(key: str) -> Executable | None:
    path = directory() / (key + _SUFFIX)
    try:
        with path.open("rb") as file:
            # An entry is code that will run, and the folder may be one that others can write to.
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            seal, content = file.read(len(_HEADER) + _DIGEST_BYTES), file.read()
    except OSError:
        return None
    if seal != _seal(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    line, _, code = content.partition(b"\n")
    return Executable.of(code, json.loads(line))


def _trim() -> None:
    """Remove abandoned partial files, then the least recently used entries until the rest fit."""
    for path, status in _files(_PARTIAL):
        if time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS:
            path.unlink(missing_ok=True)
    total = 0
    for path, status in sorted(entries(), key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def store(key: str, executable: Executable) -> None:
    """Write an entry atomically. If the cache cannot be written, nothing is cached."""
    content = json.dumps(executable.described()).encode() + b"\n" + executable.code
    with contextlib.suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True, mode=0o700)
        handle, temporary = tempfile.mkstemp(dir=directory(), suffix=_PARTIAL)
        try:
            with open(handle, "wb") as file:
                file.write(_seal(key, content) + content)
            os.replace(temporary, directory() / (key + _SUFFIX))
        finally:
            Path(temporary).unlink(missing_ok=True)
        if key.startswith("00"):  # Looking at every entry is slow, so one store in 256 does it.
            _trim()
