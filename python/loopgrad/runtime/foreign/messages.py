"""Putting run-time values into the message of a check that has failed.

A check passes a few 64-bit words, its notes. They hold the scalars of a message's expression. If
there is more to show, a foreign call makes the text first, and the first note is its ticket.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopgrad.dtypes import dtype_named
from loopgrad.runtime.foreign.expressions import Expression

NO_TICKET = -1
"""What stands for the foreign call on an accelerator, where it would keep a loop on the host."""
_SEPARATOR = "\x1fvalues:"
_INDEX_ERROR = re.compile(
    r"(IndexError: index)(?: \S+)?( is out of bounds for axis \d+)(?: with size \S+)?(.*)"
)

_texts: dict[int, str] = {}
_tickets = itertools.count()


class _Unknown:
    def __format__(self, _: str = "") -> str:
        return "<run-time value>"

    __repr__ = __str__ = __format__


def prepare(expression: Expression | list[Any]) -> Callable[..., Sequence[int]]:
    """The resolver for the foreign call, which gives a ticket."""
    evaluate = Expression.of(expression).evaluator()

    def run(*operands: Any) -> Sequence[int]:
        _texts[ticket := next(_tickets)] = evaluate(*operands)
        return [ticket]

    return run


def describe(expression: Any, noted: Sequence[int], has_ticket: bool) -> str:
    """A check's text, from an encoded expression and the operands that are among the notes."""
    return _SEPARATOR + json.dumps([expression, noted, has_ticket])


def _from_note(note: int, name: str) -> Any:
    dtype = dtype_named(name)
    return np.array(note).astype(f"i{dtype.itemsize}").view(dtype).item()


def _text(notes: Sequence[int], encoded: Any, noted: Sequence[int], has_ticket: bool) -> str:
    if has_ticket and notes[0] in _texts:
        return _texts.pop(notes[0])
    if encoded is not None:
        elements, outcome = Expression.of(encoded)
        values: list[Any] = [_Unknown()] * len(elements)
        for number, note in zip(noted, notes[has_ticket:], strict=False):
            values[number] = _from_note(note, elements[number])
        try:
            return str(outcome.wrap(lambda _: [])(values))
        except (TypeError, ValueError, IndexError):
            if not has_ticket:
                raise
    return "<a message with run-time values that an accelerator does not keep>"


def for_index(message: str) -> str | None:
    """An index error's message for two notes: the position from the start, and the extent."""
    found = _INDEX_ERROR.fullmatch(message)
    return found and f"{found[1]} {{}}{found[2]} with size {{}}{found[3]}"


def completed(message: str, notes: Sequence[int]) -> str:
    """A check's message, with the values that its notes hold."""
    heading, separator, described = message.partition(_SEPARATOR)
    if separator:
        fields, end = json.JSONDecoder().raw_decode(described)
        return heading + _text(notes, *fields) + described[end:]
    if message == for_index(message):
        place, size = notes[:2]
        notes = place - size if place < 0 else place, size
    for note in notes:
        message = message.replace("{}", str(note), 1)
    return message
