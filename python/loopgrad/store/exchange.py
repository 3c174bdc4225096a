"""The tuning store as JSON Lines. Each line stands alone, so files can be joined or filtered."""

from __future__ import annotations

import io
import json
import lzma
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from loopgrad.errors import Error
from loopgrad.store import schema
from loopgrad.store.queries import Rows
from loopgrad.support.files import decode

FORMAT_VERSION = 1


class BadLine(NamedTuple):
    file: str
    line: int
    problem: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.problem}"


def _lines(rows: Rows) -> Iterator[str]:
    for table, columns in schema.TABLES.items():
        for row in rows.get(table, ()):
            entry = {
                "version": FORMAT_VERSION,
                "table": table,
                **dict(zip(columns, row, strict=True)),
            }
            yield json.dumps(entry) + "\n"


def to_bytes(rows: Rows, path: Path) -> bytes:
    """The content of the file `path`, which is compressed if its name ends in .xz."""
    data = "".join(_lines(rows)).encode()
    return lzma.compress(data) if path.suffix == ".xz" else data


def _parse(line: str) -> tuple[str, tuple[Any, ...]]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({getattr(error, 'msg', error)})") from None
    if not isinstance(entry, dict) or "version" not in entry:
        raise ValueError("it is not a row of a tuning store")
    if entry["version"] != FORMAT_VERSION:
        found = entry["version"]
        raise ValueError(
            f"it has version {found!r}, and this release reads version {FORMAT_VERSION}"
        )
    if (table := str(entry.get("table"))) not in schema.TABLES:
        raise ValueError(f"'table' must be one of {', '.join(schema.TABLES)}")
    return table, schema.checked(table, entry)


def read(paths: list[Path]) -> tuple[Rows, list[BadLine]]:
    """The valid rows of some files, and the lines that are not valid."""
    rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in schema.TABLES}
    bad = []
    for path in paths:
        try:
            data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        except lzma.LZMAError as error:
            raise Error(f"cannot read {path}: {error}") from None
        if data.startswith(b"SQLite format"):
            raise Error(
                f"{path} is a store itself; `loopgrad store export` writes it as JSON Lines"
            )
        for number, line in enumerate(io.StringIO(decode(data, "replace"), newline=None), 1):
            try:
                # Where files were joined, a byte-order mark can start any line.
                if content := line.removeprefix("\ufeff").strip():
                    table, row = _parse(content)
                    rows[table].append(row)
            except ValueError as error:
                bad.append(BadLine(str(path), number, str(error)))
    return rows, bad
