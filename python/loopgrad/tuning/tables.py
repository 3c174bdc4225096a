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
from loopgrad.support.files import decode

TIME = "time_ms"
_FAILED = "", "nan", "inf", "na", "n/a", "#n/a", "null", "none", "failed"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DIGIT_SPACE = re.compile(
    r"(?<=\d)[\u00a0\u202f](?=\d{3})"
)  # A thousands separator in many locales.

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
    return _DIGIT_SPACE.sub("", cell.strip())


def _records(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and the rows below it with their lines. The header shows the delimiter."""
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        header = next((row for row in reader if TIME in map(_name, row)), None)
        if header is not None:
            rows = [(reader.line_num, [*map(_plain, row)]) for row in reader]
            return [*map(_name, header)], [(line, row) for line, row in rows if any(row)]
    raise ValueError(f"it has no column named {TIME}")


def _cell(text: str) -> Cell:
    if _NUMBER.fullmatch(text) and math.isfinite(number := float(text.replace(",", "."))):
        return number
    word = text.casefold()
    return {"true": 1.0, "false": 0.0}.get(word, word)


def _check_marks(name: str, cells: list[tuple[int, str]]) -> None:
    """A column with both marks has thousands separators, and which is which would be a guess."""
    numbers = [(line, text) for line, text in cells if _NUMBER.fullmatch(text)]
    marked = [[each for each in numbers if mark in each[1]] for mark in ".,"]
    if all(marked):
        line, text = min(marked, key=len)[0]
        raise ValueError(f"line {line}: '{text}' has another decimal mark than the rest of {name}")
    some = marked[0] or marked[1]
    plain = [text for _, text in numbers if text.isdigit()]
    if some and plain and max(map(len, plain)) <= 3 and all(_GROUPED.fullmatch(x) for _, x in some):
        if len(plain) > len(some):
            line, text = some[0]
            raise ValueError(f"line {line}: write '{text}' without a thousands separator")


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
    header, rows = _records(text)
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
    for name, column in cells.items():
        _check_marks(name, column)
    times = np.array([_time(*cell) for cell in cells.pop(TIME)])
    columns = {name: [_cell(text) for _, text in cells[name]] for name in sorted(cells)}
    return Table(path, columns, times)


def read(path: Path) -> Table:
    try:
        return _parse(path, decode(path.read_bytes(), "replace"))
    except (OSError, ValueError, csv.Error) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise Error(f"cannot use the table {path}: {problem}") from None
