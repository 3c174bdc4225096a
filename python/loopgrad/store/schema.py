"""The store's tables, and the checks on their rows, which may come from an edited file."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from loopgrad.choices import settings
from loopgrad.choices.candidates import Traffic, Work
from loopgrad.choices.chip import Chip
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


def _amount(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e30:
        raise ValueError(f"{value!r} is not an amount of work")
    return float(value)


def work_to_text(chip: Chip, work: Sequence[Work]) -> str:
    def entries(phase: Work) -> dict[str, Any]:
        given = {name: x for name, x in phase._asdict().items() if name != "traffic"}
        found = {k: float(x) for k, x in given.items() if x != Work._field_defaults[k]}
        return found | {"traffic": [[float(x), float(y), bool(z)] for x, y, z in phase.traffic]}

    return json.dumps({"chip": str(chip), "phases": [*map(entries, work)]}, separators=(",", ":"))


def work_from_text(text: str) -> tuple[Chip, list[Work]]:
    def phase(entries: dict[str, Any]) -> Work:
        moved = [Traffic(_amount(x), _amount(y), bool(z)) for x, y, z in entries.pop("traffic")]
        amounts: dict[str, Any] = {name: _amount(x) for name, x in entries.items()}
        return Work(traffic=moved, **amounts)

    try:
        found = json.loads(text)
        return settings.parse_chip(found["chip"]), [*map(phase, found["phases"])]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not a candidate's work ({error})") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is not a string")
    value.encode()  # JSON allows half of a surrogate pair, and SQLite does not.
    return value


def _kernel(value: Any) -> str:
    if not re.fullmatch(r"[0-9nx]+-[0-9a-f]+", _text(value)):
        raise ValueError(f"{value!r} does not name a kernel")
    return str(value)


def _choice(value: Any) -> str:
    if not settings.KEY.fullmatch(_text(value)):
        raise ValueError(f"{value!r} does not name a choice")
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
    "choice": _choice,
    "program": _text,
    "compiler": _text,
    "knobs": lambda value: settings.show_knobs(settings.parse_knobs(_text(value))),
    "work": lambda value: work_to_text(*work_from_text(_text(value))),
    "shape": lambda value: shape_to_text(shape_from_text(_text(value))),
    "plan": lambda value: str(plan.parse(_text(value))),
    "seconds": _optional(_positive),
    "failure": _optional(_text),
    **dict.fromkeys(("speedup", "flops", "cache_bytes", "memory_bytes"), _positive),
}
_OUTCOME = "seconds", "failure"
TABLES = {
    "kernels": ("kernel", "shape"),
    "machines": ("machine", "flops", "cache_bytes", "memory_bytes"),
    "trials": ("machine", "kernel", "compiler", "plan", *_OUTCOME),
    "plans": ("machine", "kernel", "compiler", "plan", "speedup"),
    "choice_trials": ("machine", "program", "compiler", "choice", "knobs", "work", *_OUTCOME),
    "choices": ("machine", "choice", "compiler", "knobs", "speedup"),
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
    if "failure" in TABLES[table] and (given["seconds"] is None) == (given["failure"] is None):
        raise ValueError("a trial has either 'seconds' or a 'failure'")
    return tuple(row)
