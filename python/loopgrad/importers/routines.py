"""Control flow, in the Python that loopgrad compiles. These are traced, never run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_Body = Callable[..., Any]


def branch(condition: Any, then: _Body, otherwise: _Body) -> Any:
    return then() if condition else otherwise()


def repeat(goes_on: _Body, step: _Body, state: Any) -> Any:
    while goes_on(*state):
        state = step(*state)
    return state


def scan(step: _Body, count: Any, state: Any, stacks: Any) -> Any:
    """`step(k, state)` gives the next state, and the place and content of a row of each stack."""
    for k in range(count):
        state, places, rows = step(k, state)
        for stack, place, row in zip(stacks, places, rows, strict=True):
            stack[place] = row
    return state


def collect(step: _Body, limit: Any, goes_on: Any, state: Any) -> Any:
    """`step(k, flag, state)` gives whether there is another, the next state, and rows to keep."""
    k, found = 0, []
    while k < limit and goes_on:
        goes_on, state, rows = step(k, goes_on, state)
        if rows:
            found.append(rows)
        k += 1
    return state, found
