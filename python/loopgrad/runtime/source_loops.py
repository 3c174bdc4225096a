"""The part of a profile that says how each loop of the source was compiled."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from loopgrad.errors import Span, source_lines
from loopgrad.support.tables import table

OVERLAP = "which another may read"
"""Part of the words for a dependence through an array's elements."""
_FORMS = ("kernel", "skewed", "threads", "vectors")
_LACKS = {
    "kernel": "no kernel",
    "threads": "no threads",
    "vectors": "no vectors",
    "skewed": "not skewed",
}


class SourceLoop(NamedTuple):
    """A `for`, a `while` or a comprehension, or the backward loop that a gradient makes of it."""

    span: Span
    is_backward: bool
    kernel: bool
    """Whether it became a kernel, as array code does."""
    skewed: bool
    threads: bool
    vectors: bool
    dependence: str
    """What keeps its iterations in order, or an empty string."""
    reasons: tuple[str, ...]
    """Any other reasons for what it did not get."""


class Remark(NamedTuple):
    span: Span | None
    sweep: str
    what: str
    why_not: str


def _is_written_loop(span: Span) -> bool:
    """The library's functions have loops too. Without the source, they cannot be told apart."""
    line = "".join(source_lines(span.file)[span.line - 1 : span.line])
    return not line or re.search(r"\b(for|while)\b", line.partition("#")[0]) is not None


def _summary(span: Span, is_backward: bool, remarks: Sequence[Remark]) -> SourceLoop:
    """A loop may have been compiled several times, or in parts. It has what any of those got."""
    got = {x.what for x in remarks if not x.why_not}
    if "kernel" in got:
        got = {what.removeprefix("kernel with ") for what in got}
    obstacles = [x.why_not for x in remarks if x.what == "independent" and x.why_not]
    dependence = "" if "skewed" in got else next(iter(obstacles), "")
    lacks = {x.what: x.why_not for x in remarks if x.what in _LACKS and x.what not in got}
    if OVERLAP not in dependence:  # Skewing serves no other dependence.
        lacks.pop("skewed", None)
    if dependence or got.intersection(_FORMS):
        lacks.pop("kernel", None)
    reasons = tuple(f"{_LACKS[what]}: {why}" for what, why in lacks.items())
    kernel, skewed, threads, vectors = (what in got for what in _FORMS)
    return SourceLoop(span, is_backward, kernel, skewed, threads, vectors, dependence, reasons)


def _runs(remarks: Sequence[Remark]) -> bool:
    """Whether they are of a loop that is still in the program, and not of other code."""
    return any(x.what == "independent" or (x.what in _FORMS and not x.why_not) for x in remarks)


def source_loops(remarks: Iterable[Remark]) -> list[SourceLoop]:
    """The forward loops by their lines, and then the backward ones."""
    groups: dict[tuple[bool, Span], list[Remark]] = {}
    for each in remarks:
        if each.span is not None and _is_written_loop(each.span):
            groups.setdefault((each.sweep == "backward", each.span), []).append(each)
    return [
        _summary(span, back, group)
        for (back, span), group in sorted(groups.items())
        if _runs(group)
    ]


def _row(loop: SourceLoop) -> tuple[Span, list[str]]:
    forms = ", ".join(what for what in _FORMS if getattr(loop, what))
    reasons = "; ".join(filter(None, (loop.dependence, *loop.reasons)))
    if not forms:
        return loop.span, ["in order", reasons or "nothing: its iterations are independent"]
    return loop.span, [forms, reasons]


def loop_tables(loops: Sequence[SourceLoop]) -> list[str]:
    lines = []
    for title, is_backward in (("Loops", False), ("Backward loops", True)):
        rows = (_row(x) for x in loops if x.is_backward == is_backward)
        lines += table(title, "Runs as, Stopped by", rows, is_text=True)
    return lines
