"""Tables whose rows start with a place in the user's source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from loopgrad.errors import Span, source_lines


def _place(span: Span | None) -> list[str]:
    if span is None:
        return ["", ""]
    text = "".join(source_lines(span.file)[span.line - 1 : span.line]).rstrip()
    if span.column < span.end_column:
        text = text.encode()[span.column - 1 : span.end_column - 1].decode(errors="ignore")
    return [f"{os.path.basename(span.file)}:{span.line}", text.strip()[:40]]


def table(title: str, columns: str, rows: Iterable[tuple[Span | None, Sequence[str]]]) -> list[str]:
    """A blank line and then the table's lines, or nothing if there are no rows."""
    cells = [[title, "", *columns.split(", ")], *([*_place(span), *row] for span, row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(f"{x:{'<' if k < 2 else '>'}{widths[k]}}" for k, x in enumerate(row))
        for row in cells
    )
    return ["", *lines] if len(cells) > 1 else []
