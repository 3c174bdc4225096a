"""Where a value from outside a trace is found at each call, and what the user calls it."""

from __future__ import annotations

import enum
from typing import NamedTuple

from loopgrad.staging.arguments import STATIC, ArraySpec


class Role(enum.Enum):
    """How the numbers and containers at a place are treated."""

    ARGUMENT = "a number is an input, and a list or dict can be changed"
    CAPTURED = "a number is a constant until it has been seen to change"
    ATTRIBUTE = "a number is as if captured, and a list or dict can be changed"
    FIXED = "a number is always a constant"


class Place(NamedTuple):
    code: str
    """The binder's expression for the value."""
    path: str
    """A key that is the same in every trace of the function."""
    kind: str
    name: str
    """What the log shows: a `kind` such as "global", and a name such as "params['w']"."""
    role: Role = Role.CAPTURED
    spec: ArraySpec = STATIC
    depth: int = 0

    def __str__(self) -> str:
        return f"the {self.kind} `{self.name}`" if self.name else f"the {self.kind}"

    def attribute(self, step: str, role: Role = Role.CAPTURED) -> Place:
        """The place that a step such as `.rate` leads to."""
        code, path, name = self.code + step, self.path + step, self.name + step
        return Place(code, path, self.kind, name, role, STATIC, self.depth + 1)

    def item(self, key: object, key_code: str, role: Role) -> Place:
        """The place of a container's item. It inherits the container's specification."""
        code, step = f"{self.code}[{key_code}]", f"[{key!r}]"
        path, name = self.path + step, self.name + step
        return Place(code, path, self.kind, name, role, self.spec, self.depth + 1)

    def called(self, kind: str, name: str) -> Place:
        return self._replace(kind=kind, name=name)

    def contains(self, other: Place) -> bool:
        """Whether `other` is this place, or is reached through it."""
        return other.path == self.path or other.path.startswith((f"{self.path}.", f"{self.path}["))
