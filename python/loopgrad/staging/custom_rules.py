"""Functions with derivative rules of their own."""

from __future__ import annotations

from typing import Any, NamedTuple

from loopgrad.staging import Program

NO_FORWARD_MODE = "forward mode cannot differentiate a custom_vjp function"


@Program.register
class CustomJvp(NamedTuple):
    function: Any
    nondiff: tuple[int | str, ...]
    rule: Any = None
    parts: tuple[Any, ...] | None = None
    """In place of `rule`, one for each argument."""


@Program.register
class CustomVjp(NamedTuple):
    function: Any
    nondiff: tuple[int | str, ...]
    rule: Any = None
    pullback: Any = None
    is_transparent: bool = False
    """Whether forward mode ignores the rule."""


@Program.register
class EnclosingRegion(NamedTuple):
    """Gives the innermost run-time loop or branch around the call, or None."""
