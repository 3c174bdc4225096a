"""Generating the Python function that checks a call against a trace, and collects its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

Binder = Callable[[Any, tuple[Any, ...], dict[str, Any]], list[Any] | None]
"""Takes the program and its arguments. Gives the inputs, or None if an assumption does not hold."""

_TEMPLATE = """\
def bind(program, args, kwargs):
    try:
        {body}
    except (LookupError, AttributeError, ValueError):
        return None
"""


class Script:
    """A binder's source. It runs at every call, so it is straight-line code with no repeats."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._constants: dict[int, tuple[str, Any]] = {}

    def constant(self, value: Any) -> str:
        """An expression for this very object."""
        return self._constants.setdefault(id(value), (f"c{len(self._constants)}", value))[0]

    def assign(self, expression: str) -> str:
        """A variable that holds an expression's value."""
        if expression.isidentifier():
            return expression
        variable = f"v{len(self._lines)}"
        self._lines[f"{variable} = {expression}"] = None
        return variable

    def require(self, condition: str) -> None:
        self._lines[f"if not ({condition}): return None"] = None

    def require_is(self, expression: str, value: Any) -> None:
        self.require(f"{expression} is {self.constant(value)}")

    def finish(self, variables: Sequence[str]) -> Binder:
        body = "\n        ".join([*self._lines, f"return [{', '.join(variables)}]"])
        scope = dict(self._constants.values())
        exec(compile(_TEMPLATE.format(body=body), "<loopgrad guards>", "exec"), scope)
        found: Binder = scope["bind"]
        return found
