"""Where the operators of imported models run: the user's replacements, and counts of each route."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Replacement(NamedTuple):
    operator: str
    function: Callable[..., Any]
    target: str | None

    def remove(self) -> None:
        """Let the operator take its other routes again."""
        global revision
        _replacements[:] = [each for each in _replacements if each is not self]
        revision += 1

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


_replacements: list[Replacement] = []
revision = 0
"""Counts the changes to the replacements."""


def operator_name(operator: Any) -> str:
    """From a name such as "aten::gelu" or "Gelu", or from one of `torch.ops`."""
    if not isinstance(operator, str) and not type(operator).__module__.startswith("torch"):
        raise TypeError(f"an operator is a name or one of torch.ops, not {type(operator).__name__}")
    return str(operator).replace("::", ".").removeprefix("torch.ops.")


def names(pattern: str, operator: str) -> bool:
    """A name without an overload stands for all of them, and "*" for all operators."""
    return pattern in ("*", operator, operator.rpartition(".")[0])


def register(replacement: Replacement) -> Replacement:
    global revision
    _replacements.append(replacement)
    revision += 1
    return replacement


def replaced(target: str) -> list[str]:
    """The names that have a replacement on a target."""
    return [each.operator for each in _replacements if each.target in (None, target)]


def replacement_for(operator: str, target: str) -> Callable[..., Any] | None:
    for each in reversed(_replacements):
        if names(each.operator, operator) and each.target in (None, target):
            found: Callable[..., Any] = each.function
            return found
    return None


@dataclass(eq=False)
class Routes:
    """How often each operator of an imported model has run, by its route."""

    generated: Counter[str] = field(default_factory=Counter)
    replaced: Counter[str] = field(default_factory=Counter)
    fallback: Counter[str] = field(default_factory=Counter)
    random: Counter[str] = field(default_factory=Counter)
    """Random numbers come from the framework's generator, so that its seeds hold."""


counting: list[Routes] = []


@contextlib.contextmanager
def routes() -> Iterator[Routes]:
    """Count where the operators of imported models run, within a `with` statement."""
    counting.append(counts := Routes())
    try:
        yield counts
    finally:
        counting.remove(counts)
