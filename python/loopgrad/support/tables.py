"""Tables whose rows start with a place in the user's source."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from loopgrad.errors import Span


def _place(span: Span | None) -> list[str]:
    if span is None:
        return ["", ""]
    return [f"{os.path.basename(span.file)}:{span.line}", span.text()[:40]]


def table(
    title: str,
    columns: str,
    rows: Iterable[tuple[Span | None, Sequence[str]]],
    *,
    is_text: bool = False,
) -> list[str]:
    """A blank line and then the table's lines, or nothing if there are no rows.

    The columns hold numbers, which are aligned to the right, unless `is_text`.
    """
    cells = [[title, "", *columns.split(", ")], *([*_place(span), *row] for span, row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<" if k < 2 or is_text else ">" for k in range(len(widths))]
    lines = (
        "  ".join(f"{x:{sides[k]}{widths[k]}}" for k, x in enumerate(row)).rstrip() for row in cells
    )
    return ["", *lines] if len(cells) > 1 else []
