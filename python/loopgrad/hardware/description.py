"""What the compiler knows of a CPU, and the file format that holds it."""

from __future__ import annotations

import dataclasses
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopgrad.errors import Error

FORMAT_VERSION = 1
BUILT_IN = {
    path.stem: path for path in sorted(Path(__file__).with_name("descriptions").glob("*.toml"))
}

_CHOICES: dict[str, tuple[object, ...]] = {
    "family": ("cpu",),
    "architecture": ("x86_64", "aarch64"),
    "vector_bytes": (16, 32, 64),
}
_MINIMUMS = {"vector_registers": 8, "l1_bytes": 1024, "l2_bytes": 16384}


@dataclass(frozen=True)
class Hardware:
    family: str
    name: str
    architecture: str
    llvm_cpu: str
    """LLVM's name for the processor or the instruction level."""
    requires: tuple[str, ...]
    """The features, by LLVM's names, that a machine needs to run the code."""
    vector_bytes: int
    vector_registers: int
    fma: bool
    l1_bytes: int
    l2_bytes: int
    """The data caches of one core."""
    llvm_features: str = ""


def _problem(entries: dict[str, Any]) -> str | None:
    if (version := entries.pop("version", None)) != FORMAT_VERSION:
        return f"it has version {version}, and this release reads version {FORMAT_VERSION}"
    kinds = {"str": str, "int": int, "bool": bool}
    fields = {field.name: field for field in dataclasses.fields(Hardware)}
    if unknown := entries.keys() - fields.keys():
        return f"'{min(unknown)}' is not a field"
    for name, field in fields.items():
        value, kind = entries.get(name, field.default), kinds.get(str(field.type), list)
        if value is dataclasses.MISSING:
            return f"'{name}' is missing"
        if type(value) is not kind or (kind is list and not all(type(x) is str for x in value)):
            return f"'{name}' must be of type {'list of str' if kind is list else kind.__name__}"
        if value not in _CHOICES.get(name, [value]):
            return f"'{name}' must be one of {', '.join(map(str, _CHOICES[name]))}"
        if name in _MINIMUMS and value < _MINIMUMS[name]:
            return f"'{name}' must be at least {_MINIMUMS[name]}"
    return None


def read(path: Path) -> Hardware:
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        problem = _problem(entries)
    except (OSError, ValueError) as error:
        problem = str(error)
    if problem:
        raise Error(f"cannot use the hardware description {path}: {problem}")
    return Hardware(**entries | {"requires": tuple(entries["requires"])})
