"""Reading a table of parameters and times, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import io
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loopgrad.errors import Error
from loopgrad.support.files import decode_legacy

TIME = "time_ms"
_DELIMITERS = ";\t|,"
"""If a header has several, the first of these counts. A comma is the likeliest to be in a name."""
_HEADER = re.compile(rf'(^|[{_DELIMITERS}])[ "]*{TIME}[ "]*($|[{_DELIMITERS}])', re.IGNORECASE)
_FAILED = "", "nan", "inf", "na", "n/a", "#n/a", "null", "none", "failed"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[\u00a0\u202f](?=\d{3})")

Cell = float | str


class Table(NamedTuple):
    path: Path
    columns: dict[str, list[Cell]]
    """The parameters, sorted by name. Names and words are in lower case."""
    times: NDArray[np.float64]
    """In milliseconds. A row that failed has infinity."""


def _name(cell: str) -> str:
    return cell.strip().casefold()


def _plain(cell: str) -> str:
    return _THOUSANDS_SPACE.sub("", cell.strip())


def _header_line(lines: list[str]) -> int:
    """The index of the first line that has a cell `time_ms`. A title may come before it."""
    for index, line in enumerate(lines):
        if _HEADER.search(line.rstrip("\r\n")):
            return index
    raise ValueError(f"it has no column named {TIME}")


def _delimiter(header: str) -> str:
    if not set(header) & set(_DELIMITERS):
        raise ValueError("it has no columns of parameters")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    return sniffer.sniff(header, _DELIMITERS).delimiter


def _cell(text: str) -> Cell:
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text.replace(",", "."))):
        return number
    word = text.casefold()
    return {"true": 1.0, "false": 0.0}.get(word, word)


def _check_marks(name: str, cells: list[tuple[int, str]], delimiter: str, used: set[str]) -> None:
    """Refuse a column in which a point or a comma may separate thousands and not decimals.

    `used` has the marks that occur in the numbers of the whole table.
    """
    numbers = [(line, text) for line, text in cells if _NUMBER.fullmatch(text)]
    points, commas = ([each for each in numbers if mark in each[1]] for mark in ".,")
    if points and commas:
        line, text = min(points, commas, key=len)[0]
        raise ValueError(f"line {line}: '{text}' has another decimal mark than the rest of {name}")
    marked = points + commas
    if not marked or not all(_MAYBE_THOUSANDS.fullmatch(text) for _, text in marked):
        return
    if delimiter == ",":  # Such a file's usual decimal mark is the point.
        is_ambiguous = bool(commas)
    else:  # A spreadsheet that groups digits writes 900 and 1,200, or 1.5 and 1,200.
        digits = max((len(text) for _, text in numbers if text.isdigit()), default=0)
        is_ambiguous = 0 < digits <= 3 or len(used) > 1
    if is_ambiguous:
        line, text = marked[0]
        raise ValueError(
            f"line {line}: write '{text}' without a thousands separator, "
            f"or as '{text}0' if it has a decimal mark"
        )


def _time(line: int, text: str) -> float:
    if text.lower() in _FAILED:
        return math.inf
    value = _cell(text)
    if isinstance(value, str) or not value > 0 or not _NUMBER.fullmatch(text):
        raise ValueError(
            f"line {line}: {TIME} must be a positive number, or empty for a failure, not '{text}'"
        )
    return value


def _parse(path: Path, text: str) -> Table:
    lines = io.StringIO(text, newline="").readlines()
    start = _header_line(lines)
    delimiter = _delimiter(lines[start])
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = [_name(cell) for cell in next(reader)]
    if TIME not in header:
        raise ValueError(f"line {start + 1} has no column named {TIME} between its {delimiter!r}")
    rows = [(start + reader.line_num, [_plain(cell) for cell in row]) for row in reader]
    rows = [(line, row) for line, row in rows if any(row)]
    named = [name for name in header if name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise ValueError(f"it has two columns named {twice[0]}")
    if len(named) < 2 or not rows:
        raise ValueError("it has no rows" if len(named) > 1 else "it has no columns of parameters")
    needed = 1 + max(k for k, name in enumerate(header) if name and name != TIME)
    for line, row in rows:
        if len(row) < needed or any(row[len(header) :]):
            raise ValueError(f"line {line} has {len(row)} cells, and the header has {len(header)}")
        row += [""] * (len(header) - len(row))
    cells = {name: [(line, row[k]) for line, row in rows] for k, name in enumerate(header) if name}
    numbers = [text for column in cells.values() for _, text in column if _NUMBER.fullmatch(text)]
    used = {mark for mark in ".," if any(mark in text for text in numbers)}
    for name, column in cells.items():
        _check_marks(name, column, delimiter, used)
    times = np.array([_time(*cell) for cell in cells.pop(TIME)])
    columns = {name: [_cell(text) for _, text in cells[name]] for name in sorted(cells)}
    return Table(path, columns, times)


def read(path: Path) -> Table:
    try:
        return _parse(path, decode_legacy(path.read_bytes(), "cp1252"))
    except (OSError, ValueError, csv.Error) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise Error(f"cannot use the table {path}: {problem}") from None
