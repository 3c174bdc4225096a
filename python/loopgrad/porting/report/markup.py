"""HTML from plain values. A string is always text; only `Html` is markup."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

_ROWS_SHOWN = 15


class Html(str):
    """Is not escaped again."""


def join(*parts: object) -> Html:
    return Html(
        "".join(x if isinstance(x, Html) else html.escape(str(x)) for x in parts if x is not None)
    )


def tag(name: str, *parts: object, **attributes: object) -> Html:
    listed = "".join(f' {key.rstrip("_")}="{html.escape(str(x))}"' for key, x in attributes.items())
    return Html(f"<{name}{listed}>{join(*parts)}</{name}>")


def prose(text: str) -> Html:
    """One of our own sentences, with code between backticks."""
    return join(*(tag("code", x) if k % 2 else x for k, x in enumerate(text.split("`"))))


def table(columns: str, rows: Iterable[Sequence[object]]) -> Html:
    """A column's name starts with `>` if it holds numbers. Further rows unfold on a click."""
    names, listed = columns.split(", "), list(rows)
    kinds = ["number" if name.startswith(">") else "text" for name in names]
    head = tag(
        "tr", *(tag("th", x.lstrip(">"), class_=kind) for x, kind in zip(names, kinds, strict=True))
    )

    def part(some: Sequence[Sequence[object]]) -> Html:
        body = (
            tag("tr", *(tag("td", x, class_=kind) for x, kind in zip(row, kinds, strict=True)))
            for row in some
        )
        return tag("div", tag("table", head, *body), class_="scroll")

    if not listed:
        return tag("p", "None.")
    rest = listed[_ROWS_SHOWN:]
    more = tag("details", tag("summary", f"{len(rest)} more"), part(rest)) if rest else None
    return join(part(listed[:_ROWS_SHOWN]), more)


def bars(rows: Iterable[tuple[str, float, str, str]], mark: float | None = None) -> Html:
    """Each row has a label, a length from 0 to 1, a figure and a colour. `mark` draws a limit."""

    def track(length: float, colour: str) -> Html:
        bar = tag(
            "rect", width=f"{100 * min(1, max(0.003, length)):.1f}%", height="100%", class_=colour
        )
        place = f"{100 * (mark or 0):.1f}%"
        line = None if mark is None else tag("line", x1=place, x2=place, y1=0, y2="100%")
        return tag("svg", bar, line, role="img")

    cells = (
        join(tag("span", x), track(n, colour), tag("span", figure, class_="number"))
        for x, n, figure, colour in rows
    )
    return tag("div", *cells, class_="bars")
