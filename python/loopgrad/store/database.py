"""The tuning store's file: where it is, its schema, and what happens when it is damaged."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from loopgrad._version import __version__
from loopgrad.errors import Error
from loopgrad.ir import _compiler
from loopgrad.support.files import cache_root

FORMAT_VERSION = 1
COMPILER = f"loopgrad {__version__}, LLVM {_compiler.LLVM_VERSION}"
PINNED = "pinned"
"""The `compiler` of a pinned plan's row, since a pin holds for every compiler."""

_SCHEMA = (
    "CREATE TABLE kernels (kernel TEXT PRIMARY KEY, shape TEXT NOT NULL)",
    """CREATE TABLE machines (machine TEXT PRIMARY KEY,
        flops REAL NOT NULL, cache_bytes REAL NOT NULL, memory_bytes REAL NOT NULL)""",
    """CREATE TABLE trials (machine TEXT, kernel TEXT, compiler TEXT, plan TEXT,
        seconds REAL, failure TEXT, PRIMARY KEY (machine, kernel, compiler, plan))""",
    """CREATE TABLE plans (machine TEXT, kernel TEXT, compiler TEXT, plan TEXT NOT NULL,
        speedup REAL NOT NULL, PRIMARY KEY (machine, kernel, compiler))""",
)
# A store may lack these. Earlier releases ignore them, so they need no new version.
_ADDED = {
    "choice_trials": """(machine TEXT, program TEXT, compiler TEXT, choice TEXT, knobs TEXT,
        work TEXT NOT NULL, seconds REAL, failure TEXT,
        PRIMARY KEY (machine, program, compiler, choice, knobs))""",
    "choices": """(machine TEXT, choice TEXT, compiler TEXT, knobs TEXT NOT NULL,
        speedup REAL NOT NULL, PRIMARY KEY (machine, choice, compiler))""",
}
_WRITE_WAIT_SECONDS, _READ_WAIT_SECONDS = 60, 5
_WRONG_SCHEMA = "no such table", "no such column", "table ", "unsupported file format"

_Result = TypeVar("_Result")


def path() -> Path:
    return cache_root() / "tuning.sqlite"


def _add_tables(connection: sqlite3.Connection, writes: bool) -> None:
    """A read must leave the file as it is, so it gets empty tables that are only in memory."""
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    for name in sorted(_ADDED.keys() - present):
        connection.execute(f"CREATE {'' if writes else 'TEMP'} TABLE {name} {_ADDED[name]}")


def create_tables(connection: sqlite3.Connection) -> None:
    for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT_VERSION}"):
        connection.execute(statement)
    _add_tables(connection, writes=True)


def _inode(file: Path) -> int | None:
    try:
        return file.stat().st_ino
    except OSError:
        return None


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    """Whether the file is corrupt. One that is locked, read-only or on a full disk is not."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_ERROR:
        return str(error).startswith(_WRONG_SCHEMA)
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _set_aside(file: Path, inode: int | None, reason: Exception) -> None:
    if inode is None or _inode(file) != inode:  # Another process has moved it.
        return
    aside = f"{file}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    for suffix in ("-journal", ""):
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{file}{suffix}", aside + suffix)
    warnings.warn(f"the tuning store is damaged ({reason}); it is now {aside}", stacklevel=1)


def _is_ready(connection: sqlite3.Connection, file: Path) -> bool:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise Error(
            f"the tuning store {file} has version {version}, and this release reads version "
            f"{FORMAT_VERSION}; upgrade loopgrad, or set LOOPGRAD_CACHE_DIR to another folder"
        )
    return bool(version)


def _transact(
    file: Path, work: Callable[[sqlite3.Connection], _Result], writes: bool
) -> _Result | None:
    if writes:
        file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    elif _inode(file) is None:
        return None
    address = f"{file.absolute().as_uri()}?mode={'rwc' if writes else 'rw'}"
    wait = _WRITE_WAIT_SECONDS if writes else _READ_WAIT_SECONDS
    opened = sqlite3.connect(address, timeout=wait, isolation_level=None, uri=True)
    with contextlib.closing(opened) as connection:
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        if not _is_ready(connection, file):
            if not writes:
                return None
            create_tables(connection)
        _add_tables(connection, writes)
        result = work(connection)
        connection.execute("COMMIT")
        return result


def transact(work: Callable[[sqlite3.Connection], _Result], *, writes: bool) -> _Result | None:
    """Run `work` in one transaction. A read returns None if there is no store.

    A damaged store is moved aside, and the work is done again without it.
    """
    file = path()
    inode = _inode(file)
    try:
        try:
            return _transact(file, work, writes)
        except sqlite3.DatabaseError as error:
            if not _is_damage(error):
                raise
            _set_aside(file, inode, error)
            return _transact(file, work, writes)
    except (sqlite3.Error, OSError) as error:
        raise Error(f"cannot use the tuning store {file}: {error}") from None
