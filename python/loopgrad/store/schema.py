"""The store's tables, and the checks on their rows, which may come from an edited file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from loopgrad.schedule import plan
from loopgrad.schedule.shape import KernelShape, Operand
from loopgrad.targets import registry

_LARGEST = 1 << 48


def _integer(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value < _LARGEST:
        raise ValueError(f"{value!r} is out of place in a shape")
    return value


def shape_to_text(shape: KernelShape) -> str:
    optional = "product", "is_open_ended"
    entries = {name: x for name, x in asdict(shape).items() if x or name not in optional}
    return json.dumps(entries, separators=(",", ":"))


def shape_from_text(text: str) -> KernelShape:
    try:
        found = json.loads(text)
        operands = tuple(
            Operand(
                tuple(n if n is None else _integer(n, -_LARGEST) for n in x["strides"]),
                _integer(x["itemsize"], 1),
                bool(x["is_output"]),
                _integer(x["array"]),
                _integer(x["offset"]),
            )
            for x in found["operands"]
        )
        shape = KernelShape(
            tuple(n if n is None else _integer(n, 1) for n in found["extents"]),
            _integer(found["rank"]),
            operands,
            _integer(found["itemsize"], 1),
            _integer(found["inner_ops"]),
            _integer(found["outer_ops"]),
            _integer(found["sums"]),
            bool(found["is_costly"]),
            tuple(_integer(n, 1) for n in found["typical"]),
            tuple(map(_integer, found.get("product", ()))),
            bool(found.get("is_open_ended")),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not a kernel's shape ({error})") from None
    count = len(shape.extents)
    lengths = {len(x.strides) for x in operands} | {len(shape.typical) or count}
    if (
        not count
        or lengths != {count}
        or shape.rank > count
        or len(shape.product) not in (0, 3)
        or any(k >= len(operands) for k in shape.product[:2])
        or not any(x.is_output for x in operands)
    ):
        raise ValueError("the parts of the shape do not agree")
    return shape


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not a string")
    value.encode()  # JSON allows half of a surrogate pair, and SQLite does not.
    return value


def _kernel(value: Any) -> str:
    if not re.fullmatch(r"[0-9nx]+-[0-9a-f]+", _text(value)):
        raise ValueError(f"{value!r} does not name a kernel")
    return str(value)


def _positive(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < 1e30 or math.isnan(value):
        raise ValueError(f"{value!r} is not a positive number")
    return float(value)


def _optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else check(value)


_COLUMNS: dict[str, Callable[[Any], Any]] = {
    "machine": lambda value: str(registry.parse_machine(_text(value))),
    "kernel": _kernel,
    "compiler": _text,
    "shape": lambda value: shape_to_text(shape_from_text(_text(value))),
    "plan": lambda value: str(plan.parse(_text(value))),
    "seconds": _optional(_positive),
    "failure": _optional(_text),
    **dict.fromkeys(("speedup", "flops", "cache_bytes", "memory_bytes"), _positive),
}
TABLES = {
    "kernels": ("kernel", "shape"),
    "machines": ("machine", "flops", "cache_bytes", "memory_bytes"),
    "trials": ("machine", "kernel", "compiler", "plan", "seconds", "failure"),
    "plans": ("machine", "kernel", "compiler", "plan", "speedup"),
}


def checked(table: str, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """A row in canonical form. Raises a ValueError that names the bad column."""
    row = []
    for name in TABLES[table]:
        if name not in given:
            raise ValueError(f"'{name}' is missing")
        try:
            row.append(_COLUMNS[name](given[name]))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"'{name}': {error}") from None
    if table == "trials" and (given["seconds"] is None) == (given["failure"] is None):
        raise ValueError("a trial has either 'seconds' or a 'failure'")
    return tuple(row)
