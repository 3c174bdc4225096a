"""#sched.plan, as data. Sched.td says what the fields mean."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from mlir import ir

_NUMBERS = "vector", "lanes"


@dataclass(frozen=True)
class Plan:
    order: tuple[int, ...]
    tiles: tuple[int, ...]
    unroll: tuple[int, ...]
    vector: int = 0
    lanes: int = 1
    parallel: tuple[int, ...] = ()
    stage: tuple[int, ...] = ()

    def __str__(self) -> str:
        return ", ".join(f"{name} = {json.dumps(value)}" for name, value in vars(self).items())

    def to_attribute(self) -> ir.Attribute:
        return ir.Attribute.parse(f"#sched.plan<{self}>")


def _read_fields(text: str) -> dict[str, Any]:
    inner = text.strip().removeprefix("#sched.plan<").removesuffix(">").strip().rstrip(",")
    try:
        found: dict[str, Any] = json.loads("{" + re.sub(r"(\w+)\s*=", r'"\1":', inner) + "}")
    except (ValueError, RecursionError):
        raise ValueError(
            f"a plan reads like 'unroll = [6, 4, 1], lanes = 8', not {text!r}"
        ) from None
    return found


def changed(plan: Plan | None, changes: str | Mapping[str, Any]) -> Plan:
    """A plan with other fields, or a new one. Raises ValueError if they are malformed."""
    given = _read_fields(changes) if isinstance(changes, str) else changes
    names = [field.name for field in fields(Plan)]
    found = dict(vars(plan)) if plan else {}
    for name, value in given.items():
        if name not in names:
            raise ValueError(f"'{name}' is not a field of a plan; it has {', '.join(names)}")
        numbers = [value] if name in _NUMBERS else value
        if not isinstance(numbers, list | tuple) or any(type(n) is not int for n in numbers):
            kind = "an integer" if name in _NUMBERS else "a list of integers"
            raise ValueError(f"a plan's '{name}' must be {kind}, not {value!r}")
        found[name] = value if name in _NUMBERS else tuple(value)
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"the plan has no '{missing[0]}'")
    return Plan(**found)


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Plan:
    return changed(None, text)


def from_attribute(attribute: ir.Attribute) -> Plan:
    return parse(str(attribute))
