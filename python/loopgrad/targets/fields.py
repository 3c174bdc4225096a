"""Declaring the fields of a hardware description, and checking a file's values against them."""

from __future__ import annotations

import dataclasses
import difflib
from typing import Any, TypeVar

_T = TypeVar("_T")

_KINDS: dict[str, type] = {"str": str, "int": int, "bool": bool}
_KIND_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "a list of strings"}


def required() -> Any:
    return dataclasses.field()


def one_of(*choices: object, default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"choices": choices})


def between(least: int, most: int, multiple: int = 1, default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"range": (least, most, multiple)})


def kind_of(field: dataclasses.Field[Any]) -> type:
    """str, int or bool. Any other annotation stands for a list of strings."""
    return _KINDS.get(getattr(field.type, "__name__", str(field.type)), list)


def _problem(field: dataclasses.Field[Any], value: Any) -> str | None:
    kind = kind_of(field)
    is_mixed = isinstance(value, list) and not all(isinstance(each, str) for each in value)
    if is_mixed or _KIND_NAMES.get(type(value)) != _KIND_NAMES[kind]:
        return f"must be {_KIND_NAMES[kind]}"
    if value not in (choices := field.metadata.get("choices", [value])):
        return f"must be one of {', '.join(map(str, choices))}"
    if "range" in field.metadata:
        least, most, multiple = field.metadata["range"]
        if not least <= value <= most:
            return f"must be from {least} to {most}"
        if value % multiple:
            return f"must be a multiple of {multiple}"
    return None


def build(kind: type[_T], entries: dict[str, Any]) -> _T:
    """Raises ValueError for anything that is wrong."""
    fields = {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    if unknown := entries.keys() - fields.keys():
        close = difflib.get_close_matches(min(unknown).lower(), fields, 1)
        hint = f"; did you mean '{close[0]}'?" if close else ""
        raise ValueError(f"'{min(unknown)}' is not a field{hint}")
    for name, field in fields.items():
        value = entries.get(name, field.default)
        if value is dataclasses.MISSING:
            raise ValueError(f"'{name}' is missing")
        if problem := _problem(field, value):
            raise ValueError(f"'{name}' {problem}, not {value!r}")
    return kind(**{k: tuple(x) if isinstance(x, list) else x for k, x in entries.items()})
