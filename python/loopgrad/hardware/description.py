"""What the compiler knows of a CPU, and the file format that holds it."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loopgrad._files import decode
from loopgrad.errors import Error
from loopgrad.ir import _compiler

FORMAT_VERSION = 1
BUILT_IN = {
    path.stem: path for path in sorted(Path(__file__).with_name("descriptions").glob("*.toml"))
}

_CHOICES: dict[str, tuple[object, ...]] = {
    "family": ("cpu",),
    "architecture": ("x86_64", "aarch64"),
    "vector_bytes": (16, 32, 64),
}
_RANGES = {"vector_registers": (8, 64), "l1_bytes": (2**10, 2**24), "l2_bytes": (2**14, 2**30)}
_KINDS: dict[str, type] = {"str": str, "int": int, "bool": bool}
_KIND_NAMES = {str: "a string", int: "an integer", bool: "true or false", list: "a list of strings"}
# The features that generated code and its calling convention cannot do without, or with.
_BASELINES = {"x86_64": {"64bit", "64bit-mode", "sse2"}, "aarch64": {"fp-armv8", "neon"}}
_UNUSABLE = {"16bit-mode", "32bit-mode", "soft-float"}


@functools.cache
def _features(architecture: str, cpu: str, changes: str) -> frozenset[str]:
    return frozenset(_compiler.enabled_features(architecture, cpu, changes))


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
    """Changes to the processor's features, as in "+fma,-avx512f"."""

    @property
    def features(self) -> frozenset[str]:
        """Every feature that LLVM may use in code for this machine."""
        return _features(self.architecture, self.llvm_cpu, self.llvm_features)


def _field_problem(name: str, value: Any, kind: type) -> str | None:
    is_mixed = isinstance(value, list) and not all(isinstance(each, str) for each in value)
    if is_mixed or _KIND_NAMES.get(type(value)) != _KIND_NAMES[kind]:
        return f"must be {_KIND_NAMES[kind]}"
    if value not in _CHOICES.get(name, [value]):
        return f"must be one of {', '.join(map(str, _CHOICES[name]))}"
    if name in _RANGES and not _RANGES[name][0] <= value <= _RANGES[name][1]:
        return "must be from {} to {}".format(*_RANGES[name])
    return None


def _parse(text: str) -> Hardware:
    """Raises ValueError for anything that is wrong."""
    entries = tomllib.loads(text)
    version = entries.pop("version", None)
    if type(version) is not int or version != FORMAT_VERSION:
        found = "no 'version'" if version is None else f"version {version!r}"
        raise ValueError(f"it has {found}, and this release reads version {FORMAT_VERSION}")
    fields = {field.name: field for field in dataclasses.fields(Hardware)}
    if unknown := entries.keys() - fields.keys():
        close = difflib.get_close_matches(min(unknown).lower(), fields, 1)
        hint = f"; did you mean '{close[0]}'?" if close else ""
        raise ValueError(f"'{min(unknown)}' is not a field{hint}")
    for name, field in fields.items():
        value = entries.get(name, field.default)
        if value is dataclasses.MISSING:
            raise ValueError(f"'{name}' is missing")
        if problem := _field_problem(name, value, _KINDS.get(str(field.type), list)):
            raise ValueError(f"'{name}' {problem}, not {value!r}")
    hardware = Hardware(requires=tuple(entries.pop("requires")), **entries)
    _check_with_llvm(hardware)
    return hardware


def _check_with_llvm(hardware: Hardware) -> None:
    """LLVM ends the process if it is asked for code for a processor that it cannot serve."""
    required = ",".join(f"+{name}" for name in hardware.requires)
    try:
        _features(hardware.architecture, hardware.llvm_cpu, required)
        missing = _BASELINES[hardware.architecture] - hardware.features
    except RuntimeError as error:
        raise ValueError(f"{error} on {hardware.architecture}") from None
    if missing:
        raise ValueError(f"'llvm_cpu' and 'llvm_features' must provide {min(missing)}")
    if unusable := _UNUSABLE & hardware.features:
        raise ValueError(f"'llvm_features' must not enable {min(unusable)}")


def read(path: Path) -> Hardware:
    try:
        return _parse(decode(path.read_bytes()))
    except (OSError, ValueError, RecursionError) as error:
        problem = error.strerror if isinstance(error, OSError) else error
        raise Error(f"cannot use the hardware description {path}: {problem}") from None
